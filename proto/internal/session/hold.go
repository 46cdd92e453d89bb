package session

import (
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/wire"
)

// A long message takes its receive before its bytes have come. If the receive is open to any
// peer, a sender that stalls would hold up all the others.

// minHeldBytes is the least that a peer must bring into the shared receives that it has matched, in one PeerTimeout.
const minHeldBytes = 4 << 10

// A hold measures how the peer fills the shared receives that it has matched.
type hold struct {
	moved   int
	stalled time.Duration
}

func (rx *rxOp) holdsShared() bool { return rx.op != nil && rx.origin.from == nil }

// tickHold takes the shared receives from a peer that has stalled, if other peers' messages wait for them.
func (t *target) tickHold(passed time.Duration) {
	h, holds := &t.hold, false
	for rx := t.live.Front(); rx != nil; rx = rx.live.Next() {
		if rx.holdsShared() {
			holds, h.moved, rx.lastLeft = true, h.moved+rx.lastLeft-rx.buf.Len(), rx.buf.Len()
		}
	}
	h.stalled += passed
	if !holds || h.moved >= minHeldBytes || t.s.in.paused {
		*h = hold{}
	}
	if h.stalled < t.s.env.PeerTimeout {
		return
	}
	var holders []*rxOp
	for rx := t.live.Front(); rx != nil; rx = rx.live.Next() {
		if rx.holdsShared() {
			holders = append(holders, rx)
		}
	}
	for _, rx := range holders {
		if t.s.peer.Inbox.contested(rx) {
			rx.evict()
		}
	}
}

var errHeldReceive = &core.Error{Code: core.Unreachable, Detail: "it has stalled for the PeerTimeout in the middle of a message, whose receive others are waiting for"}

// evict gives rx's receive to another message. A message of libfabric's cannot be refused, so
// the rest of it goes into memory of ours, or else its connection ends.
func (rx *rxOp) evict() {
	switch {
	case rx.s.native():
		rx.refuse(wire.Abandoned, false)
	case rx.divert():
		rx.returnReceive()
	default:
		rx.putBack(errHeldReceive)
		rx.s.abort(errHeldReceive)
	}
}

// divert moves a libfabric peer's message, which is still arriving, from its receive to memory of ours. It reports
// whether the message is safe there, to be matched again once it is whole.
func (rx *rxOp) divert() bool {
	filled := rx.op.Buf
	fits := rx.len <= uint64(filled.Len())
	filled = filled.Take(filled.Len() - rx.buf.Len())
	if rx.kind != wire.Message || rx.multi != nil || rx.peeked || !fits || rx.buf.Faulted() || !rx.store() {
		return false
	}
	rx.buf.Skip(len(filled.AppendTo(rx.stored[:0])))
	rx.matched = filled.Faulted()
	return !rx.matched
}
