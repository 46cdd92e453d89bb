package session

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/link"
	"github.com/fabric/fabric/proto/internal/wire"
)

// These bounds let other connections, and input, have their turn. maxWrites bounds one flush,
// and maxTurnBytes all flushes under one hold of the loop's lock.
const (
	maxWrites    = 8
	maxTurnBytes = 2 << 20
)

type outputState uint8

const (
	flowing outputState = iota
	blocked             // the link holds frames, and waits to be Writable
	dead                // nothing more can be sent, though input may still be waiting
)

// output gives frames to the link, and keeps track of the operations that wait for it to send them.
type output struct {
	s     *Session
	task  core.Task
	state outputState
	err   *core.Error // why it is dead
	schedule

	taken, sent uint64 // frames
	turn        uint64 // an Env.Turn
	spent       int    // bytes sent in that turn

	copied     core.Ops // sends that have taken the short path
	lastCopied uint64   // the frame of the last of them
	loans      []loan   // in the order of their frames, which all follow that one
	returned   int      // of the loans
}

// An outFrame is a frame to send.
type outFrame struct {
	wire.Frame
	link.Payload
	lender lender // may be nil
}

// A lender owns a payload.
type lender interface {
	// returned is called once for each frame, when the link has sent all of it. If the payload
	// was Fragile and has faulted, zeros went instead, and intact is false.
	returned(intact bool)
}

// A loan is a frame that the link has yet to send.
type loan struct {
	frame  uint64
	lender lender // nil once that has reclaimed its memory
}

// SendAtOnce is the short path of Post, for a send. With nothing queued and credit in hand, a short message
// is copied straight into the link's batch, and needs no txOp. For any other it does
// nothing, and reports false.
func (s *Session) SendAtOnce(op *core.Op) bool {
	o, payload := &s.out, op.Buf.First()
	price := cost(len(payload))
	if s.state != open || o.state != flowing || s.tx.messages.Len()|len(o.loans) != 0 || op.Flags&^(core.Tagged|core.Chained) != 0 ||
		len(payload) != op.Buf.Len() || len(payload) > s.terms.Eager || !s.allowance.covers(price) {
		return false
	}
	if !s.link.SendCopy(payload, op.Flags&core.Tagged != 0, op.Tag) {
		return false
	}
	s.allowance.spend(price)
	o.taken++
	o.lastCopied = o.taken
	op.Canceler, op.N, op.Len = o, op.Buf.Len(), op.Buf.Len()
	o.copied.Push(op)
	if o.copied.Len == 1 {
		o.task.Queue(&s.env.Output)
	}
	if s.observed {
		s.observe(core.FrameSent, o.taken, &wire.Frame{Flags: wireFlags(op.Flags), Tag: op.Tag, Size: uint64(op.Len)})
	}
	return true
}

// Cancel implements core.Canceler for a send on the short path. Its frame still goes.
func (o *output) Cancel(op *core.Op, err *core.Error) {
	var earlier core.Ops
	for other := o.copied.Pop(); other != op; other = o.copied.Pop() {
		earlier.Push(other)
	}
	if o.copied.Len > 0 {
		earlier.Append(o.copied)
	}
	o.copied, op.N, op.Len = earlier, 0, 0
	o.s.env.End(op, err)
}

// transmit sends batches until there is nothing left, the link is full, or the turn is over.
func (o *output) transmit() {
	s := o.s
	if o.state == dead {
		o.discard()
		return
	}
	if o.turn != s.env.Turn {
		o.turn, o.spent = s.env.Turn, 0
	}
	for writes := 0; s.broken == nil; writes++ {
		if o.due() {
			o.fill()
		}
		switch {
		case o.sent == o.taken && o.state == flowing:
			return
		case writes == maxWrites || o.spent >= maxTurnBytes:
			o.state = blocked
			return
		case !o.flush():
			return
		}
	}
}

// fill gives the link all the frames that it has room for.
func (o *output) fill() {
	s := o.s
	for out := &s.env.outgoing; s.broken == nil && s.link.HasRoom() && o.next(out); *out = (outFrame{}) {
		if s.broken != nil {
			continue // libfabric would take this frame for the answer that is missing
		}
		o.taken++
		if s.observed {
			s.observe(core.FrameSent, o.taken, &out.Frame)
		}
		if out.lender != nil {
			if o.loans == nil {
				o.loans, s.env.loans = s.env.loans, nil
			}
			o.loans = append(o.loans, loan{o.taken, out.lender})
		}
		s.link.Send(&out.Frame, &out.Payload)
	}
}

var errFaultInFrame = &core.Error{Code: core.Fault, Errno: core.EFAULT, Detail: "a buffer faulted in the middle of a frame, which ends the connection"}

// flush has the link send its batch, and reports whether it took all of that.
func (o *output) flush() bool {
	s := o.s
	p := s.link.Flush()
	if p.Bytes > 0 {
		o.spent += p.Bytes
		s.env.Flood.Sent()
		s.live.spoken(p.Blocked)
	}
	o.sent, o.state, o.fastUntil = p.Sent, flowing, p.FastUntil
	if p.Blocked {
		o.state = blocked
	}
	if o.copied.Len > 0 && o.lastCopied <= p.Sent {
		s.live.progressed, s.tx.unconfirmed = true, true
		s.env.CompleteSends(&o.copied)
	}
	if len(o.loans) > 0 {
		o.returnLoans(p.Spoiled)
	}
	switch {
	case p.Err == nil:
	case p.Err.Code == core.Fault:
		o.stop(errFaultInFrame)
		s.abort(errFaultInFrame)
	default:
		o.stop(p.Err)
	}
	return o.state == flowing
}

func (o *output) returnLoans(lastSpoiled bool) {
	for o.returned < len(o.loans) && o.loans[o.returned].frame <= o.sent {
		l := o.loans[o.returned]
		o.returned++
		if l.lender != nil {
			o.s.live.progressed = true
			l.lender.returned(!lastSpoiled || l.frame != o.sent)
		}
	}
	if o.returned == len(o.loans) {
		o.dropLoans()
	}
}

// dropLoans gives their memory to the Env, so that an idle session holds none.
func (o *output) dropLoans() {
	if o.loans != nil {
		clear(o.loans)
		o.s.env.loans, o.loans, o.returned = o.loans[:0], nil, 0
	}
}

var errHalfSent = &core.Error{
	Code:   core.Reset,
	Detail: "a long transfer was cut off half-way, which libfabric's protocol cannot survive",
}

// reclaim makes the link let go, now, of the payloads that it holds for l. A frame that has begun
// must be finished, so the link copies what is left: between Go peers, a few chunks at most.
func (o *output) reclaim(l lender) {
	for i := o.returned; i < len(o.loans); i++ {
		if o.loans[i].lender != l {
			continue
		}
		o.loans[i].lender = nil
		if !o.s.link.Reclaim(o.loans[i].frame) {
			o.stop(errHalfSent)
			o.s.abort(errHalfSent)
		}
	}
}

// stop gives up the output. The link is not flushed again, and so reads no more payloads. The
// operations learn of it when the input has ended, since that may tell a better cause.
func (o *output) stop(err *core.Error) {
	if o.state != dead {
		o.state, o.err = dead, err
		o.dropLoans()
	}
}

// discard keeps replies that can no longer go from pausing the input.
func (o *output) discard() {
	o.s.stopSending(o.err)
	for out := &o.s.env.outgoing; o.next(out); *out = (outFrame{}) {
		if out.lender != nil {
			out.lender.returned(true)
		}
	}
}
