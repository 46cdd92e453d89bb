package campaign

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/campaign/drills"
	"github.com/fabric/fabric/verify/workload"
)

func drawForgeries(s workload.Source, sc *Scenario) {
	l := workload.Pick(s, sc.Plan.Links...)
	if sc.mayForge(l.To) {
		s.Repeat(2, 8, func() {
			sc.Faults = append(sc.Faults, Fault{Kind: Forgery, At: l.Start, Host: l.To, N: s.Below(len(drills.Forgeries()))})
		})
	}
}

// mayForge reports whether a host's listener reads a stranger's marked request, and has room for it.
func (sc *Scenario) mayForge(host int) bool {
	h := sc.Plan.Hosts[host]
	return !h.Plain && h.MaxPending == 0 && !sc.Plan.TLS && !sc.Plan.RDMACM
}

func (t *trial) forge(f Fault) {
	ctx, cancel := t.WithTimeout(context.Background(), aftermath)
	defer cancel()
	socket, err := t.stranger.Dial(ctx, netip.AddrPortFrom(t.hosts[f.Host].IPv4(), port))
	if err != nil {
		return // it does not listen there yet
	}
	defer socket.Close()
	r := drills.Forgeries()[f.N]
	roundTrip := 2 * t.Latency
	if r.HalfClose {
		t.sleep(roundTrip) // so that the listener waits for the request
	}
	_ = socket.Write(ctx, r.Bytes) // the listener may hang up first
	if r.HalfClose {
		socket.CloseWrite()
		resume := t.hosts[f.Host].Pause() // so that one poll shows both
		t.sleep(min(roundTrip, time.Millisecond))
		resume()
	}
	n, err := socket.Read(ctx, make([]byte, 1))
	// To the listener, a dialer that has half-closed has left. So a write that fails for now is not tried again.
	missed := r.HalfClose && t.hasRate(sim.Interrupt, sim.NoBuffers)
	if t.harmless() && (r.Answered != (n > 0) && !missed || errors.Is(err, context.DeadlineExceeded)) {
		t.Fail(fmt.Errorf("%w: host %d should answer the request %x: %t; a read has given %d bytes and %w", workload.Guarded, f.Host, r.Bytes, r.Answered, n, err))
	}
}
