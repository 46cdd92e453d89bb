package data

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/region"
	"github.com/fabric/fabric/proto/internal/wire"
)

// Next puts the next frame to send into a zero Out, or reports false. Its operation
// counts as executed from here on, so a Link asks only when it is about to send.
//
// Replies, messages and requests take turns, and after each chunk of a long transfer
// they get as many bytes again. If a payload faults, Next wakes the Link to ask anew.
func (m *Machine) Next(out *Out) bool {
	if m.leaving || m.err != nil {
		// A goodbye makes the peer take its memory away, which would break a pull.
		if !m.gone && m.leaving && m.replies.Len() == 0 && (m.err != nil || m.leases.written.Len()+m.pulls+m.acks.due == 0) {
			out.Type, m.gone = wire.Goodbye, true
			return true
		}
		if m.gone || m.err != nil {
			return false
		}
	}
	if m.files.changed {
		m.resumeFiles()
	}
	beat := m.beat
	m.beat = false
	switch {
	case m.controlDue():
		m.nextControl(&out.Frame)
	case m.chunkDue() && m.sinceChunk >= m.limits.Chunk:
		return m.nextChunk(out)
	case m.nextShort(out):
		m.sinceChunk += min(wire.MaxHeader+out.Payload.Len(), m.limits.Chunk-m.sinceChunk)
	case m.allowance.ask: // a message has just run out of credit
		m.nextCredit(&out.Frame)
	case m.chunkDue():
		return m.nextChunk(out)
	case beat:
		m.heartbeat(&out.Frame)
	default:
		return false
	}
	return true
}

func (m *Machine) heartbeat(f *wire.Frame) {
	f.Type = wire.Heartbeat
	if m.shared.Crowded() {
		f.Flags = wire.Crowded
	}
	if m.taking {
		f.Flags, m.taking = f.Flags|wire.Taking, false
	}
}

func (m *Machine) controlDue() bool {
	return m.signals.Len()+m.leases.written.Len()+len(m.leases.notices)+m.acks.due > 0 || m.taking || m.creditDue()
}

func (m *Machine) nextControl(f *wire.Frame) {
	switch r := m.signals.Pop(); {
	case r != nil:
		r.signal(f)
	case m.acks.due > 0:
		m.nextAck(f)
	case m.taking:
		m.heartbeat(f)
	case m.creditDue():
		m.nextCredit(f)
	default:
		m.nextNotice(f)
	}
}

// signal gives r's Exposed, or if its operation has ended, its Abort.
func (r *request) signal(f *wire.Frame) {
	f.ID = uint64(r.id)
	switch {
	case r.op != nil:
		f.Type, f.NumSpans, f.Spans[0] = wire.Exposed, 1, r.window.span(r.buf.Len())
	case r.faulted:
		f.Type, f.Status = wire.Abort, wire.Faulted
	default:
		f.Type = wire.Abort
	}
}

func (m *Machine) nextShort(out *Out) (found bool) {
	if m.replies.Len()+m.requests.Len() == 0 {
		return m.messages.Len() > 0 && m.openMessage(m.messages.Front(), out)
	}
	const sources = 3
	for i := 0; i < sources && !found; i++ {
		m.turn = (m.turn + 1) % sources
		switch {
		case m.turn == 0 && m.replies.Len() > 0:
			found = m.replies.Pop().answer(out)
		case m.turn == 1 && m.messages.Len() > 0:
			found = m.openMessage(m.messages.Front(), out)
		case m.turn == 2 && m.requests.Len() > 0 && m.inFlight < m.limits.Requests:
			found = m.openRequest(m.requests.Pop(), out)
		}
	}
	return found
}

func (m *Machine) chunkDue() bool { return m.reads.Len()+m.streams.Len() > 0 }

// nextChunk goes round the long transfers, ours and the peer's.
func (m *Machine) nextChunk(out *Out) bool {
	m.bulkTurn, m.sinceChunk = !m.bulkTurn, 0
	if m.reads.Len() > 0 && (m.bulkTurn || m.streams.Len() == 0) {
		return m.reads.Pop().answer(out)
	}
	r := m.streams.Pop()
	if r.op == nil {
		r.sendCopy(out)
	} else if !r.lend(out, m.limits.Chunk) {
		return false
	}
	out.Type, out.ID, r.state = wire.Chunk, uint64(r.id), awaiting
	r.streamRest()
	return true
}

// openMessage starts r, if there is credit for it and an id.
func (m *Machine) openMessage(r *request, out *Out) bool {
	op := r.op
	eager := op.Kind == core.Send && m.eager(r)
	awaits := !eager || op.Flags&core.Delivered != 0
	price := overhead
	if eager && m.credited() {
		price = cost(r.size)
	}
	offers := op.Kind == core.Send && !eager
	if awaits && m.awaited == MaxAwaited || offers && m.offers == m.limits.Offers || !m.spend(price) {
		return false
	}
	r.node.Remove()
	out.Flags, out.Tag, out.Data = flagsOnWire[int(op.Flags)%len(flagsOnWire)], op.Tag, op.Data
	opened := true
	switch {
	case op.Kind == core.Write:
		opened = m.openRequest(r, out)
	case eager:
		opened = m.openEager(r, out, awaits)
	default:
		m.number(r, &out.Frame)
		out.Type, out.Len, r.state = wire.Offer, uint64(r.size), offered
		out.Flags |= wire.WantAck
		r.offer = true
		m.offers++
	}
	if !opened && m.credited() {
		m.allowance.credit += price
	}
	return opened
}

func (m *Machine) openEager(r *request, out *Out, awaits bool) bool {
	if !r.lend(out, r.size) {
		return false
	}
	out.Type, r.state = wire.Message, sent
	if awaits {
		m.number(r, &out.Frame)
	}
	return true
}

func (m *Machine) openRequest(r *request, out *Out) bool {
	op := r.op
	withPayload := op.Kind == core.Write && !r.placed && r.size <= m.limits.Eager
	if withPayload && !r.lend(out, r.size) {
		return false
	}
	m.number(r, &out.Frame)
	out.NumSpans = 1
	out.Spans[0] = wire.Span{Offset: op.Key.Base + op.Offset, Len: uint64(r.size), Key: op.Key.ID}
	switch op.Kind {
	case core.Read:
		out.Type, r.unread = wire.Read, r.size
	case core.Write:
		out.Type = wire.Write
		out.Flags |= wire.WantAck
		if r.placed {
			out.Flags, r.buf = out.Flags|wire.Direct, core.Vec{}
		}
		r.streamRest()
	default:
		out.Type, out.Atomic, out.Value, out.Compare = wire.Atomic, op.Kind, op.Operand, op.Compare
		out.Spans[0].Len, r.size = region.WordSize, 0
	}
	return true
}

// lend makes the next bytes of r, up to n, the payload of out. If they fault, it fails r's
// operation, zeroes out and reports false.
func (r *request) lend(out *Out, n int) bool {
	inPlace := r.kind == core.Send && r.state == streaming
	if !r.m.cutPayload(out, &r.buf, n, inPlace) {
		r.fault()
		return false
	}
	out.Lender = r
	r.lent++
	return true
}

func (r *request) streamRest() {
	if r.buf.Len() > 0 {
		r.stream()
	}
}

// flagsOnWire has the frame's flags for each set of an operation's.
var flagsOnWire = func() (table [2 * core.Expected]wire.Flags) {
	for _, pair := range [...]struct {
		op    core.Flags
		frame wire.Flags
	}{{core.Tagged, wire.Tagged}, {core.WithData, wire.WithData}, {core.Delivered, wire.WantAck}, {core.Expected, wire.Expected}} {
		for flags := range core.Flags(len(table)) {
			if flags&pair.op != 0 {
				table[flags] |= pair.frame
			}
		}
	}
	return table
}()
