package session

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/proto/internal/region"
)

// A Peer is the other side of a connection. It can outlive a Session, and have another. Its
// Changed task is queued when a Session is Lost, and when the last unexpected message or held byte goes.
type Peer struct {
	core.Account
	Inbox   *Inbox
	Events  core.Sink
	Grantee region.Grantee

	receives   list.List[receive] // those that only it can match
	unexpected list.List[rxOp]    // its messages in the Inbox
	fileIOs    int                // that are running
	held       int                // credit, in all its sessions
	ended      []*window          // of sessions that held credit when they failed
}

// Holds reports whether messages, events or file I/O of p's still take memory.
func (p *Peer) Holds() bool { return p.held+p.fileIOs > 0 }

// MakeRoom moves what p's ended sessions hold into the shared budget, and reports whether there
// is then room for another. Each has a window of its own, so a peer could otherwise take any
// amount by reconnecting.
func (p *Peer) MakeRoom() bool {
	env := p.Inbox.env
	for len(p.ended) > 0 {
		w := p.ended[0]
		if !env.Buffered.Take(min(w.held, w.base)) {
			return false
		}
		w.size, w.base, p.ended = w.held, 0, p.ended[1:]
	}
	return p.held <= env.Window
}

// Unexpected returns how many of p's messages wait for a receive.
func (p *Peer) Unexpected() int { return p.unexpected.Len() }

// Receives returns how many receives wait for a message from p alone.
func (p *Peer) Receives() int {
	if p.Inbox.queued == p {
		return p.receives.Len() + p.Inbox.queue.Len
	}
	return p.receives.Len()
}

// MoveReceives passes the receives that were posted for p's address to a new Peer there.
func (p *Peer) MoveReceives(to *Peer) {
	for r := p.receives.Front(); r != nil; {
		next := r.node.Next()
		if r.op.Addr.IP.IsValid() && r.match.Posted() {
			r.table().Redirect(&r.match, to.ID)
			r.op.Conn = &to.Account
			to.receives.Push(&r.node, r)
		}
		r = next
	}
}

// Discard drops p's unexpected messages. Its sessions must have failed.
func (p *Peer) Discard() {
	for rx := p.unexpected.Front(); rx != nil; rx = p.unexpected.Front() {
		rx.finish()
	}
}
