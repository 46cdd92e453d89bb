package agenda

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
)

// soloAfter is how many probes in a row must have found input before a socket leaves
// the poller. Each arrival then spares its sender the poller's bookkeeping.
const soloAfter = 8

// A Prober has a socket that can be read without a poll.
type Prober interface {
	// Probe reads it, and reports whether there was input.
	Probe() bool
	// Wake makes it watch its socket anew.
	Wake()
}

// Hot is the socket that was last active. A spinning caller reads that one directly, which
// saves it the system call that would tell it to.
type Hot struct {
	Prober Prober
	hits   int
}

// Heat makes p the one that is probed, in place of another.
func (h *Hot) Heat(p Prober) {
	h.Rest()
	h.Prober = p
}

// Forget is for a p that has closed.
func (h *Hot) Forget(p Prober) {
	if h.Prober == p {
		*h = Hot{}
	}
}

// Rest puts the socket back into the poller, if it has left.
func (h *Hot) Rest() {
	if h.hits >= soloAfter {
		h.Prober.Wake()
	}
	h.hits = 0
}

// Interest returns what p must be watched for, of the events that it waits for.
func (h *Hot) Interest(p Prober, events core.Events) core.Events {
	if h.hits >= soloAfter && events == core.Readable && h.Prober == p {
		return 0
	}
	return events
}

// Probe reads the hot socket, if there is one.
func (a *Agenda) Probe() (exists, input bool) {
	h, p := &a.Hot, a.Hot.Prober
	input = p != nil && p.Probe()
	if input && h.hits < soloAfter && h.Prober == p {
		h.hits++
		a.Marks.HitIf(h.hits == soloAfter, mark.SocketLeftPoller)
	}
	return p != nil, input
}
