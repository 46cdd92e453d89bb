package data

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/wire"
)

// wantsPull reports whether the NIC can fetch in's message into its receive.
func (in *inbound) wantsPull() bool {
	if in.m.limits.NIC == nil || in.m.leaving || in.op == nil || in.multi != nil || in.unread == 0 {
		return false
	}
	pin := in.m.pin(contiguous(in.buf))
	return pin != nil && pin.mr != nil
}

// handleExposed starts to pull a message. If the pin has gone since we asked, the
// message comes by frames after all.
func (m *Machine) handleExposed(f *wire.Frame) *core.Error {
	in := m.opened(f.ID)
	switch {
	case in == nil:
		return nil // it has crossed our refusal
	case in.state != arriving || !in.pulling || in.direct != nil:
		return violation("a message was exposed that was not asked for")
	case !in.wantsPull():
		m.shared.Marks.Hit(mark.PinGoneBeforePull)
		in.proceedByFrames()
		return nil
	}
	d := m.newDirect(in.op)
	d.in, d.local, d.transfer.Verb = in, contiguous(in.buf)[:in.unread], core.VerbRead
	d.live.Remove() // it ends with the connection, not with our sending
	in.op, in.buf, in.direct = nil, core.Vec{}, d
	m.pulls++
	d.start(m.pin(d.local), f.Spans[0].Offset, uint32(f.Spans[0].Key))
	return nil
}

// proceedByFrames asks again for a message that we had meant to pull.
func (in *inbound) proceedByFrames() {
	in.state = proceeding
	in.m.replies.Push(&in.node, in)
	in.m.link.Wake()
}

// pulled ends a message that the NIC has let go of. Only now may the sender be told.
func (in *inbound) pulled(op *core.Op, ok bool, err *core.Error) {
	in.direct, in.op = nil, op
	in.m.pulls--
	if ok {
		err = nil
	} else {
		in.status = wire.Abandoned
	}
	in.deliver(err)
	in.finish()
}

// expose lets the peer pull r's message, or reports that it must go by frames.
func (r *request) expose() bool {
	m := r.m
	memory := contiguous(r.buf)
	if m.limits.NIC == nil || len(memory) == 0 || r.tried {
		return false
	}
	r.state, r.tried = exposed, true
	r.window = m.newWindow(memory, core.MayRead, func(w *window) {
		switch {
		case r.op == nil: // cancelled; the peer's reply will close the window
		case w.mr == nil:
			r.stream()
		default:
			m.signals.Push(&r.node, r)
			m.link.Wake()
		}
	})
	return true
}

// A held operation is a send that has its result, and waits for its window to close.
type held struct{}

// Cancel implements core.Holder.
func (held) Cancel(*core.Op, *core.Error) {}
