package data

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/proto/internal/region"
)

// A Peer is the other side. It can outlive a Machine, and have another.
type Peer struct {
	Conn    core.Conn
	Source  uint64 // its name in matching; not 0
	Inbox   *Inbox
	Events  core.Sink
	Grantee region.Grantee
	// Drained is called when Kept, Holds or Pinned may have come to nothing.
	Drained func()

	receives list.List[receive] // those that only it can match
	kept     list.List[inbound] // its messages in the Inbox
	pinned   int
	fileIOs  int        // that are running
	held     int        // credit, in all its machines
	ended    []*Machine // that held credit when they failed, and are not retired
}

// Holds reports whether messages, events or file I/O of p's still take memory.
func (p *Peer) Holds() bool { return p.held+p.fileIOs > 0 }

// Retire moves what p's ended machines hold into the shared budget, and reports whether
// there is then room for another. Each has a window of its own, so a peer could
// otherwise take any amount by reconnecting.
func (p *Peer) Retire() bool {
	for len(p.ended) > 0 {
		m := p.ended[0]
		if !m.shared.Budget.Take(min(m.window.held, m.window.base)) {
			return false
		}
		m.window.size, m.window.base, p.ended = m.window.held, 0, p.ended[1:]
	}
	return p.held <= p.Inbox.shared.MaxWindow
}

// Pinned reports whether a NIC has yet to let go of the memory of an operation, or of
// memory that is being taken from it.
func (p *Peer) Pinned() bool { return p.pinned > 0 }

func (p *Peer) unpin() {
	p.pinned--
	if p.pinned == 0 {
		p.Drained()
	}
}

// Kept returns how many of p's messages wait for a receive.
func (p *Peer) Kept() int { return p.kept.Len() }

// Receives returns how many wait for p alone.
func (p *Peer) Receives() int { return p.receives.Len() }

// Awaited reports whether any does.
func (p *Peer) Awaited() bool { return p.Receives() > 0 }
