package proto

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
)

// soloAfter is how many probes in a row must have found input before a socket leaves
// the poller. Each arrival then spares its sender the poller's bookkeeping.
const soloAfter = 8

// A prober is a socket that can be read without a poll.
type prober interface {
	// probe reports whether there was input.
	probe() bool
	// wake makes it watch its socket anew.
	wake()
}

// hot is the socket that was last active.
type hot struct {
	prober prober
	hits   int
}

// heat makes p the socket that Probe reads.
func (h *hot) heat(p prober) {
	if h.prober != p {
		h.rest()
		h.prober = p
	}
}

// cool forgets p, which has closed.
func (h *hot) cool(p prober) {
	if h.prober == p {
		*h = hot{}
	}
}

func (h *hot) rest() {
	if h.hits >= soloAfter {
		h.prober.wake()
	}
	h.hits = 0
}

// interest returns what p must be watched for, of the events that it waits for.
func (h *hot) interest(p prober, events core.Events) core.Events {
	if h.prober == p && h.hits >= soloAfter && events == core.Readable {
		return 0
	}
	return events
}

func (e *engine) Probe() (exists, input bool) {
	h, p := &e.hot, e.hot.prober
	input = p != nil && p.probe()
	if input && h.prober == p && h.hits < soloAfter {
		h.hits++
		e.cfg.Marks.HitIf(h.hits == soloAfter, mark.SocketLeftPoller)
	}
	return p != nil, input
}

func (e *engine) Rest() { e.hot.rest() }
