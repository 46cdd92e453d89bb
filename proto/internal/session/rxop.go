package session

import (
	"cmp"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/match"
	"github.com/fabric/fabric/proto/internal/rma"
	"github.com/fabric/fabric/proto/internal/wire"
)

type rxState uint8

const (
	arriving   rxState = iota // its payload is on the way
	held                      // a message that has no room, and blocks the link with its payload
	unexpected                // a message or an RTS in the Inbox
	recanted                  // an RTS that a peek has reported, and that its sender has given up since
	clearing                  // an RTS whose CTS is due
	reading                   // a read with data to send
	storing                   // a write that has all come, and waits for its file
	replying                  // its Reply is due
	over                      // only an event or the link still refers to it
)

// An rxOp is a message, read, write or atomic that the peer has started.
type rxOp struct {
	s     *Session
	live  list.Node[rxOp]
	node  list.Node[rxOp] // in a queue to send, or among its Peer's unexpected messages
	part  list.Node[rxOp] // among those that fill a Multi buffer
	match match.Message[*rxOp]

	kind        wire.Type
	state       rxState
	status      wire.Status
	flags       wire.Flags
	notExecuted bool
	matched     bool // a receive has taken it
	peeked      bool // a peek has reported it
	numbered    bool // it is among the target's ids
	served      bool // it counts against Terms.Requests
	askedToPull bool // its CTS has asked the sender to expose the buffer
	ackHeld     bool // it has a place in the ackQueue
	inEvent     bool // an event for it has not been collected
	id          uint16
	lent        int     // frames that the link holds
	cost        int     // the credit that it holds
	credit      *credit // the kind of credit that cost is of
	lastLeft    int     // the room left in its receive's buffer at the last tick

	data, value uint64
	len, unread uint64
	dropped     uint64   // the bytes of an RTS's message for which its receive has no room
	buf         core.Vec // what is left to fill, or to send
	stored      []byte   // the payload of a message that came before its receive
	op          *core.Op // the receive that it has matched
	origin      origin   // of that receive
	multi       *receive
	access      *access
	pull        *rma.Op // has the receive while the NIC fetches the message, or moves an offered buffer
}

// charge makes rx hold n more of the window.
func (rx *rxOp) charge(n int) {
	s := rx.s
	rx.cost += n
	rx.credit.held, rx.credit.used = rx.credit.held+n, true
	s.peer.held += n
	s.env.Stats.BufferedBytes += int64(n)
}

// refund frees the credit that rx holds.
func (rx *rxOp) refund() {
	s, n := rx.s, rx.cost
	paused := !s.native() && s.in.mustPause()
	rx.charge(-n)
	switch {
	case s.err != nil:
		s.window.forget(n)
		if s.peer.held == 0 || !s.peer.Unbudgeted() && rx.kind == wire.Write {
			s.peer.Changed.Queue(&s.env.Due)
		}
	case paused:
		s.rx.retryHeld()
	case s.native() && n > 0:
		s.window.owe(rx.credit, n)
	}
}

// endFrame is called after the last byte of a frame's payload.
func (rx *rxOp) endFrame() {
	switch {
	case rx.buf.Faulted() && rx.kind == wire.Write:
		rx.fail(wire.Faulted, errRegionFault, false)
	case rx.buf.Faulted() && rx.s.native():
		rx.abandon(wire.Faulted, core.ErrFault)
	case rx.buf.Faulted():
		rx.deliver(core.ErrFault)
		rx.finish() // libfabric's message is one frame, so this was all of it
	case rx.onFile():
		rx.storePayload()
	case rx.unread > 0:
	case rx.kind == wire.Write:
		rx.written()
	default:
		rx.arrived()
	}
}

// detach ends rx's hold on its id and on all memory.
func (rx *rxOp) detach() {
	s := rx.s
	rx.unnumber()
	if s.in.rx == rx {
		s.in.rx = nil
	}
	if rx.lent > 0 {
		s.out.reclaim(rx, rx.lent, max(rx.status, wire.BadKey))
		rx.lent = 0
	}
	rx.buf = core.Vec{}
	rx.endAccess()
	rx.leaveInbox()
	s.env.Buffers.Put(rx.stored)
	rx.stored = nil
}

func (rx *rxOp) unnumber() {
	if rx.numbered {
		rx.s.rx.ids.set(rx.id, nil)
		rx.numbered = false
	}
}

func (rx *rxOp) unserve() {
	if rx.served {
		rx.served = false
		rx.s.rx.served--
	}
}

// queueAnswer puts rx in line for the frame that its new state calls for.
func (rx *rxOp) queueAnswer(state rxState) {
	rx.state = state
	rx.s.rx.replies.Push(&rx.node, rx)
	rx.s.Wake()
}

// finish ends the exchange, with a Reply if the peer expects one.
func (rx *rxOp) finish() {
	s := rx.s
	rx.detach()
	switch {
	case s.err != nil || rx.flags&wire.WantAck == 0 && rx.kind != wire.Read && rx.kind != wire.Atomic:
		rx.free()
	case s.native():
		rx.queueAnswer(replying)
	default:
		rx.acknowledge()
		rx.free()
	}
}

var statusNames = [...]string{
	wire.BadKey:     "a key that is unknown or revoked",
	wire.OutOfRange: "a range outside its key",
	wire.Denied:     "a key without the right",
	wire.Faulted:    "memory that faults",
	wire.FileShort:  "a file that is too short",
	wire.DiskFull:   "a full disk",
	wire.FileFailed: "a failing file",
}

// refuse ends the exchange early.
func (rx *rxOp) refuse(status wire.Status, notExecuted bool) {
	if rx.pull != nil {
		rx.pull.Cancel(nil, errAbandoned)
		if rx.access != nil { // a revoke waits for the NIC by itself
			rx.status, rx.buf = status, core.Vec{}
			rx.endAccess()
		}
		return
	}
	rx.putBack(errAbandoned)
	if !rx.s.native() {
		rx.s.abort(violation("a %v with %s, which libfabric's protocol cannot refuse alone", rx.kind, statusNames[status]))
		rx.detach()
		rx.free()
		return
	}
	rx.status, rx.notExecuted = status, notExecuted
	rx.finish()
}

// withdrawn is called after the sender's Abort, or a void frame. An RTS that a peek has reported stays in the Inbox,
// to fail the receive that was sized for it. That receive could otherwise take a longer message.
func (rx *rxOp) withdrawn(cause wire.Status) {
	s := rx.s
	if rx.state == unexpected && rx.kind == wire.RTS && s.inStandoff() {
		s.tx.stoodOff = true
	}
	if rx.state == unexpected && rx.peeked && rx.numbered {
		reply := s.env.rxOps.Get()
		reply.s, reply.credit, reply.id, reply.status = s, rx.credit, rx.id, wire.Abandoned
		s.rx.live.Push(&reply.live, reply)
		reply.queueAnswer(replying)
		rx.recant()
		return
	}
	status := wire.Abandoned
	if cause == wire.Faulted {
		status = wire.Faulted
		rx.deliver(refusals[status])
	}
	rx.refuse(status, false)
}

// recant ends rx's exchange with the peer, while rx stays in the Inbox.
func (rx *rxOp) recant() {
	rx.unnumber()
	rx.flags &^= wire.WantAck
	if rx.kind == wire.RTS && rx.state == unexpected {
		rx.s.env.Marks.Hit(mark.PeekedOfferWithdrawn)
		rx.state = recanted
		rx.s.rx.announced--
	}
}

// sever ends rx with its connection. A whole message can still be received.
func (rx *rxOp) sever(err *core.Error) {
	rx.live.Remove()
	switch {
	case rx.state == unexpected && rx.kind == wire.Message:
		rx.s.env.Marks.Hit(mark.MessageOutlivesLink)
		rx.unnumber()
	case rx.peeked && rx.match.Waiting() && rx.kind == wire.RTS:
		rx.recant()
	case rx.pull != nil:
		rx.pull.Cancel(nil, err)
	default:
		if rx.s.native() {
			rx.putBack(err)
		}
		rx.deliver(err)
		rx.status = cmp.Or(rx.status, wire.Abandoned) // the cause of the void, if a later link replays the data of a read
		rx.detach()
		rx.free()
	}
}

// free returns rx's credit, or leaves that until its event has been collected.
func (rx *rxOp) free() {
	rx.state = over
	rx.node.Remove()
	rx.live.Remove()
	rx.unserve()
	if !rx.inEvent {
		rx.refund()
		rx.s.env.rxOps.Put(rx)
	}
}

// answer puts the frame that is due from rx into out. It reports false if there is none after all.
func (rx *rxOp) answer(out *outFrame) bool {
	rx.s.live.progressed = true
	out.ID = uint64(rx.id)
	switch rx.state {
	case clearing:
		out.Type, out.Len, rx.state = wire.CTS, rx.unread, arriving
		rx.askedToPull = !rx.askedToPull && rx.canPull()
		if rx.askedToPull {
			out.Flags = wire.Direct
		}
	case reading:
		return rx.nextData(out)
	default:
		out.Type, out.Status, out.Value = wire.Reply, rx.status, rx.value
		if rx.notExecuted {
			out.Flags = wire.NotExecuted
		}
		rx.free()
	}
	return true
}

// Cancel implements core.Canceler, for a matched receive and for an event.
func (rx *rxOp) Cancel(op *core.Op, err *core.Error) {
	if op.Done {
		rx.inEvent = false
		if rx.kind == wire.Write {
			rx.s.peer.notices--
		}
		if rx.state == over {
			rx.free()
		}
		return
	}
	rx.s.env.Marks.Hit(mark.MatchedReceiveCanceled)
	// libfabric reports a send as done once it has left, so nobody could tell its sender that the message was dropped.
	if !rx.s.native() && !op.Event && rx.divert() {
		rx.op = nil
		rx.s.env.Refuse(op, err)
		return
	}
	rx.abandon(wire.Abandoned, err)
}

// abandon fails rx's receive. The rest of the message is refused, or else dropped as it comes.
func (rx *rxOp) abandon(status wire.Status, err *core.Error) {
	rx.deliver(err)
	if rx.s.native() {
		rx.refuse(status, false)
	}
}

// holdCredit makes an event keep rx's credit until it is collected, so that a peer cannot flood a Queue.
func (rx *rxOp) holdCredit(event *core.Op) { event.Canceler, rx.inEvent = rx, true }
