package session

import (
	"slices"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/wire"
)

// The target holds the exchanges that the peer has started.
type target struct {
	s              *Session
	live           list.List[rxOp]
	replies, reads list.List[rxOp] // that have a short frame to send, or a chunk
	ids            []*rxOp
	served         int    // exchanges that count against Terms.Requests
	accesses       uint64 // reads, writes and atomics so far
	acks           ackQueue
}

// admit makes an rxOp for f, if the peer has kept to its limits. Credit is charged at price,
// and a frame without a price needs one of Terms.Requests.
func (t *target) admit(f *wire.Frame, price int) (*rxOp, *core.Error) {
	s := t.s
	numbered := f.Type == wire.RTS || s.native() && (f.Type != wire.Message || f.Opens())
	if !s.native() && (price > 0 || t.served == s.terms.Requests) {
		price = overhead // such a peer knows no limits, so its excess pauses the input
	}
	switch {
	case numbered && (f.ID >= maxIDs || t.find(f.ID) != nil):
		return nil, violation("a %v with the id %d, which is not free", f.Type, f.ID)
	case price == 0 && t.served == s.terms.Requests:
		return nil, violation("more than the %d requests agreed", s.terms.Requests)
	case !s.native():
		s.window.stretch(price)
	case price > s.window.room():
		return nil, violation("a %v beyond its credit", f.Type)
	}
	rx := s.env.rxOps.Get()
	rx.s, rx.kind, rx.flags, rx.data = s, f.Type, f.Flags, f.Data
	t.live.Push(&rx.live, rx)
	rx.charge(price)
	if numbered {
		for uint64(len(t.ids)) <= f.ID {
			t.ids = append(t.ids, nil)
		}
		t.ids[f.ID], rx.id, rx.numbered = rx, uint16(f.ID), true
	}
	rx.served = price == 0
	if rx.served {
		t.served++
	}
	return rx, nil
}

func (t *target) find(id uint64) *rxOp {
	if id >= uint64(len(t.ids)) {
		return nil
	}
	return t.ids[id]
}

// holdsReceive reports whether the peer has matched a receive and owes its bytes.
func (t *target) holdsReceive() bool {
	return slices.ContainsFunc(t.ids, func(rx *rxOp) bool { return rx != nil && rx.op != nil })
}

// expectsProgress reports whether an exchange is open that does not wait for our program.
func (t *target) expectsProgress() bool {
	return slices.ContainsFunc(t.ids, func(rx *rxOp) bool { return rx != nil && !rx.match.Waiting() })
}

// beginChunk drops a chunk for no exchange, since it may have crossed our refusal.
func (t *target) beginChunk(f *wire.Frame) *core.Error {
	s, rx := t.s, t.find(f.ID)
	switch {
	case rx == nil && s.native():
		s.env.Marks.Hit(mark.ChunkCrossedRefusal)
		return nil
	case rx == nil || rx.state != arriving || rx.pull != nil || f.Size > rx.unread || f.Size < rx.unread && !s.native():
		return violation("a chunk of %d bytes that were not asked for", f.Size)
	}
	rx.unread, rx.askedToPull = rx.unread-f.Size, false
	s.in.rx, s.live.fed = rx, s.live.fed || f.Size > 0
	if rx.onFile() {
		return rx.bufferPayload(f.Size)
	}
	return nil
}

// handleAbort ignores an exchange that has ended, since its end crossed the abort.
func (t *target) handleAbort(f *wire.Frame) {
	rx := t.find(f.ID)
	if rx == nil {
		t.s.env.Marks.Hit(mark.AbortCrossedEnd)
		return
	}
	if f.Status == wire.Faulted {
		rx.deliver(refusals[wire.Faulted])
	}
	rx.refuse(wire.Abandoned, false)
}
