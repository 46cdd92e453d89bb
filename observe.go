package fabric

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"sync/atomic"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/observe"
	"github.com/fabric/fabric/proto"
)

// relays carry what the engines observe to [Config.Logger] and [Config.Trace].
type relays []*observe.Relay

func (c Config) startRelays(host core.Host) (started relays, observers core.Observers) {
	if c.Logger != nil {
		r := observe.Start(host.Runtime, observe.Log(c.Logger, func(err *core.Error) string { return netCause{newError("", "", err)}.Error() }))
		started, observers.Life = append(started, r), r.Observe
	}
	if c.Trace != nil {
		r := observe.Start(host.Runtime, observe.Trace(c.Trace, traceName(host)))
		started, observers.Life, observers.Traffic = append(started, r), observers.Life.And(r.Observe), r.Observe
	}
	return started, observers
}

var traced atomic.Int64

// traceName returns a name that distinguishes a Fabric from all others in a view of several traces.
func traceName(host core.Host) string {
	if host.Name != "" {
		return host.Name
	}
	machine, _ := os.Hostname() // without it, the process id is name enough
	if n := traced.Add(1); n > 1 {
		return fmt.Sprintf("%s[%d.%d]", machine, os.Getpid(), n)
	}
	return fmt.Sprintf("%s[%d]", machine, os.Getpid())
}

func (rs relays) close() {
	for _, r := range rs {
		r.Close()
	}
}

// Conns describes f's connections, by [ConnInfo.ID]. It includes the peers of endpoints,
// and connections that have ended and still keep messages.
func (f *Fabric) Conns() []ConnInfo {
	var all []ConnInfo
	f.group.VisitConns(func(c *proto.Conn) { all = append(all, connInfo(c)) })
	slices.SortFunc(all, func(a, b ConnInfo) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// Stats is a snapshot of a [Fabric]'s gauges and counters.
type Stats struct {
	Conns             int64 // open connections
	PendingHandshakes int64 // inbound connections not yet accepted or refused
	BufferedBytes     int64 // held by messages that wait for a receive, overhead included

	Operations        uint64 // operations that have ended
	FailedOperations  uint64 // those among them that ended with an error
	BytesSent         uint64 // on connections, headers included
	BytesReceived     uint64 // on connections, headers included
	Flushes           uint64 // system calls that sent those bytes, or datagrams
	DialRetries       uint64 // attempts after a dial's first
	RefusedHandshakes uint64 // inbound connections dropped as strangers, too slow or unauthenticated; health checks do not count
	AcceptErrors      uint64 // failed accepts, as when descriptors run out
	PollErrors        uint64 // failed polls
	CreditStalls      uint64 // times that sending waited for a peer to receive
	DroppedMessages   uint64 // Expected messages that found no receive, and notifications that found no queue
	Resumptions       uint64 // times that a connection has gone on over a new link, after a fault

	Doorbells           uint64 // posts to an RDMA device
	DirectBytes         uint64 // bytes that a device moved for this side, with no copy
	FailedRegistrations uint64 // of memory, as at ulimit -l; the operations were copied instead
}

// Stats returns the current figures.
func (f *Fabric) Stats() Stats { return Stats(f.group.Stats()) }
