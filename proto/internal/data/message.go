package data

import (
	"math"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/match"
	"github.com/fabric/fabric/proto/internal/wire"
)

var errTruncated = &core.Error{Code: core.Truncated}

func (m *Machine) envelope(f *wire.Frame) match.Envelope {
	if f.Flags&wire.Tagged == 0 {
		return match.Envelope{Source: m.peer.Source}
	}
	return match.Envelope{Source: m.peer.Source, Tag: f.Tag, Tagged: true}
}

// Deliver is Begin, Sink and End for the usual frame: a message that has come whole, needs
// no reply and has a receive. For any other it does nothing, and reports false.
func (m *Machine) Deliver(f *wire.Frame, payload []byte) bool {
	price := cost(len(payload))
	if f.Type != wire.Message || f.Opens() || len(payload) > m.limits.Eager || m.err != nil || !m.credited() || !m.fits(price) {
		return false
	}
	op := m.peer.Inbox.claim(m.envelope(f))
	for op != nil && !op.Buf.Copy(payload) {
		m.shared.fail(op, core.ErrFault, true) // the message is still whole, for the next receive
		op = m.peer.Inbox.claim(m.envelope(f))
	}
	if op == nil {
		return false
	}
	m.took = m.took || len(payload) > 0
	m.owe(price)
	m.describe(op, f.Flags, len(payload), f.Tag, f.Data)
	m.shared.fail(op, consume(op, nil), false)
	return true
}

func (m *Machine) beginMessage(f *wire.Frame) *core.Error {
	size, price := f.Len, overhead
	switch {
	case f.Flags&wire.Tagged != 0 && !m.limits.Tags:
		return violation("a tagged message on a connected endpoint")
	case f.Size > uint64(m.limits.Eager) || f.Len > math.MaxInt:
		return violation("a message of %d bytes in one frame", max(f.Size, f.Len))
	case f.Type == wire.Message:
		size = f.Size
		if m.credited() {
			price = cost(int(size))
		}
	}
	in, err := m.admit(f, price)
	if err != nil {
		return err
	}
	in.len = size
	in.match.Value = in
	in.match.Envelope = m.envelope(f)
	if f.Type == wire.Message {
		m.arriving = in
	}
	switch inbox := m.peer.Inbox; {
	case inbox.offer(in):
	case f.Flags&wire.Expected != 0:
		m.shared.Stats.DroppedMessages++
		in.refuse(wire.NotExpected, true)
	case f.Type == wire.Offer:
		inbox.keep(in, kept)
	case !in.store():
		m.shared.Marks.Hit(mark.MessageParked)
		inbox.keep(in, parked)
	case size > uint64(m.shared.EagerLimit): // only libfabric's; a receive that comes meanwhile saves a copy
		inbox.keep(in, arriving)
	}
	return nil
}

// store finds memory for the payload of a message that has no receive, if it may.
func (in *inbound) store() bool {
	m := in.m
	if !m.credited() {
		// Until it is stored, nothing behind it can be read: neither acks nor other messages.
		if in.len > core.MaxWindow || !m.fits(cost(int(in.len))-overhead) {
			return false
		}
		m.charge(in, cost(int(in.len))-overhead)
	}
	in.state, in.stored = arriving, m.shared.buffers.get(int(in.len))
	in.buf.Set(in.stored, nil)
	return true
}

// unpark looks again for room for what pauses the link.
func (m *Machine) unpark() {
	if in := m.arriving; in == nil {
		m.fits(0)
	} else if in.state == parked {
		in.store() // it stays in the Inbox, where a peek may have seen it
	}
}

// arrived follows the last byte of a message.
func (in *inbound) arrived() {
	m := in.m
	if in.taken {
		in.deliver(nil)
		in.finish()
		return
	}
	shown := in.match.Waiting()
	in.state = kept
	if !shown && m.peer.Inbox.offer(in) {
		return
	}
	switch {
	case in.flags&wire.InOrder == 0 || in.flags&wire.WantAck == 0:
	case in.match.Tagged: // these are received in any order, so their acks cannot wait
		in.flags &^= wire.WantAck
		in.acknowledge()
	default:
		m.shared.Marks.Hit(mark.AckHeld)
		in.ackHeld = true
		m.acks.hold()
	}
	if !shown {
		m.peer.Inbox.keep(in, kept)
	}
}

// take makes op the receive of in, and reports whether that has used in up.
func (in *inbound) take(op *core.Op) bool {
	if in.kind == wire.Message && in.state == kept {
		return in.takeWhole(op)
	}
	m := in.m
	in.assign(op)
	arrived := in.stored[:max(len(in.stored)-in.buf.Len(), 0)]
	op.Holder, in.buf = in, op.Buf
	in.buf.Fill(arrived)
	m.shared.buffers.put(in.stored)
	in.stored = nil
	switch {
	case in.kind == wire.Offer:
		in.unread = in.len
		if m.limits.Refusals {
			in.unread = min(in.len, uint64(op.Buf.Len()))
		}
		in.state = proceeding
		m.replies.Push(&in.node, in)
		m.link.Wake()
	case in.state == parked:
		in.state = arriving
		m.link.Wake()
	}
	return true
}

// takeWhole is take for a message that has all arrived. If the buffer faults, the message
// is left for another receive, unless a part of a Multi buffer has been carved out for it.
func (in *inbound) takeWhole(op *core.Op) bool {
	var err *core.Error
	if !op.Buf.Copy(in.stored) {
		if in.multi == nil {
			in.m.shared.fail(op, core.ErrFault, true)
			return false
		}
		err, in.status = core.ErrFault, wire.Faulted
	}
	in.assign(op)
	in.deliver(err)
	in.finish()
	return true
}

func (in *inbound) assign(op *core.Op) {
	in.unkeep()
	in.op, in.taken = op, true
	in.describe(op)
}

// describe tells op of the message.
func (in *inbound) describe(op *core.Op) {
	in.m.describe(op, in.flags, int(in.len), in.match.Tag, in.data)
}

func (m *Machine) describe(op *core.Op, flags wire.Flags, length int, tag, data uint64) {
	op.Conn, op.Len, op.Tag = m.peer.Conn, length, tag
	if flags&wire.WithData != 0 {
		op.Flags, op.Data = op.Flags|core.WithData, data
	}
}

// consume notes that op has used up its message, and returns its error.
func consume(op *core.Op, err *core.Error) *core.Error {
	op.Consumed = true
	if err != nil {
		return err
	}
	if op.N = min(op.Len, op.Buf.Len()); op.N < op.Len {
		return errTruncated
	}
	return nil
}

// deliver completes in's receive, if it has one.
func (in *inbound) deliver(err *core.Error) {
	op := in.op
	if op == nil {
		return
	}
	in.op, in.buf = nil, core.Vec{}
	if op.Event {
		in.hold(op)
	}
	in.m.shared.fail(op, consume(op, err), false)
	if r := in.multi; r != nil {
		in.multi = nil
		in.part.Remove()
		if err == core.ErrFault {
			r.retire(err)
		}
		r.settle()
	}
}

// unkeep takes in out of the Inbox, if it is there.
func (in *inbound) unkeep() {
	if !in.match.Waiting() {
		return
	}
	p := in.m.peer
	p.Inbox.unexpected.Remove(&in.match)
	in.node.Remove()
	if p.kept.Len() == 0 {
		p.Drained()
	}
}
