package verbs

import (
	"maps"
	"net/netip"
	"sync"
	"time"

	"github.com/fabric/fabric/internal/core"
)

const (
	// avoidFor is how long a route that has failed is not tried again.
	avoidFor = 30 * time.Second
	// maxAvoided bounds the routes that are remembered. Beyond it a dial only pays for its probe.
	maxAvoided = 1 << 14
)

// A route is one of our ports, on the way to a peer.
type route struct {
	nic  string
	port int
	peer netip.Addr
}

// rails spreads connections over the ports that serve equally well.
type rails struct {
	mu      sync.Mutex
	turn    int
	avoided map[route]absence
}

// pick returns an index into ports. A dialer takes them in turn, and a listener follows the dialer.
func (r *rails) pick(ports []attachment, request core.PairRequest, now core.Time) (int, *core.Error) {
	if !request.Dialer {
		return int(request.Rail) % len(ports), nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var why *core.Error
	for range ports {
		i := r.turn % len(ports)
		r.turn++
		failed, known := r.avoided[route{ports[i].nic, int(ports[i].gid.Port), request.Peer}]
		if !known || now >= failed.until {
			return i, nil
		}
		why = failed.err
	}
	return 0, why
}

func (r *rails) avoid(way route, why *core.Error, now core.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.avoided == nil {
		r.avoided = map[route]absence{}
	}
	if len(r.avoided) == maxAvoided {
		maps.DeleteFunc(r.avoided, func(_ route, failed absence) bool { return now >= failed.until })
	}
	if len(r.avoided) < maxAvoided {
		err := core.Errorf(why.Code, "on an earlier dial from %s port %d, %s; that is tried again after %v", way.nic, way.port, why.Detail, avoidFor)
		r.avoided[way] = absence{err, now.Add(avoidFor)}
	}
}
