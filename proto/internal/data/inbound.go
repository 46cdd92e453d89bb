package data

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/match"
	"github.com/fabric/fabric/proto/internal/wire"
)

type inboundState uint8

const (
	arriving   inboundState = iota // its payload is on the way
	parked                         // a message whose payload waits in the link
	kept                           // a message or an offer in the Inbox
	proceeding                     // an offer whose Proceed is due
	reading                        // a read with data to send
	storing                        // a write that has all come, and waits for its file
	replying                       // its Reply is due
	over                           // only an event or the link still refers to it
)

// An inbound is a message, read, write or atomic that the peer has started.
type inbound struct {
	m     *Machine
	live  list.Node[inbound]
	node  list.Node[inbound] // in a queue to send, or among its Peer's kept
	part  list.Node[inbound] // among those that fill a Multi buffer
	match match.Message[*inbound]

	kind      wire.Type
	state     inboundState
	status    wire.Status
	flags     wire.Flags
	untouched bool
	taken     bool // a receive has matched it
	numbered  bool // it is in m.open
	served    bool // it counts against Limits.Requests
	pulling   bool // its Proceed has asked to pull it
	ackHeld   bool // it has a place in m.acks
	evented   bool // an event of it has not been collected
	id        uint16
	lent      int
	cost      int

	data, value uint64
	len, unread uint64
	buf         core.Vec // what is left to fill, or to send
	stored      []byte   // the payload of a message that came before its receive
	op          *core.Op // the receive that it has matched
	multi       *receive
	access      *access
	direct      *direct // has its receive while the NIC pulls it
}

// admit makes an inbound for f, if the peer has kept to its limits. Credit is
// charged at price, and a frame without a price needs one of Limits.Requests.
func (m *Machine) admit(f *wire.Frame, price int) (*inbound, *core.Error) {
	numbered := f.Flags&wire.InOrder == 0 && (f.Type != wire.Message || f.Opens())
	if !m.credited() && (price > 0 || m.served == m.limits.Requests) {
		price = overhead // such a peer knows no limits, so its excess pauses the link
	}
	switch {
	case numbered && (f.ID >= MaxIDs || m.opened(f.ID) != nil):
		return nil, violation("a %v with the id %d, which is not free", f.Type, f.ID)
	case price == 0 && m.served == m.limits.Requests:
		return nil, violation("more than the %d requests agreed", m.limits.Requests)
	case !m.fits(price) && m.credited():
		return nil, violation("a %v beyond its credit", f.Type)
	}
	in := m.newInbound(f.Type, f.Flags, price)
	in.data = f.Data
	if numbered {
		for uint64(len(m.open)) <= f.ID {
			m.open = append(m.open, nil)
		}
		m.open[f.ID], in.id, in.numbered = in, uint16(f.ID), true
	}
	in.served = price == 0
	if in.served {
		m.served++
	}
	return in, nil
}

func (m *Machine) newInbound(kind wire.Type, flags wire.Flags, price int) *inbound {
	in := m.shared.inbounds.Get()
	in.m, in.kind, in.flags = m, kind, flags
	m.inbounds.Push(&in.live, in)
	m.charge(in, price)
	return in
}

// detach ends in's hold on its id and on all memory.
func (in *inbound) detach() {
	m := in.m
	in.unnumber()
	if m.arriving == in {
		m.arriving = nil
	}
	if in.lent > 0 {
		m.link.Release(in)
		in.lent = 0
	}
	in.buf = core.Vec{}
	in.endAccess()
	in.unkeep()
	m.shared.buffers.put(in.stored)
	in.stored = nil
}

func (in *inbound) unnumber() {
	if in.numbered {
		in.m.open[in.id], in.numbered = nil, false
	}
}

func (in *inbound) unserve() {
	if in.served {
		in.served = false
		in.m.served--
	}
}

// finish ends the exchange, with a Reply if the peer expects one.
func (in *inbound) finish() {
	m := in.m
	in.detach()
	switch {
	case m.err != nil || in.flags&wire.WantAck == 0 && in.kind != wire.Read && in.kind != wire.Atomic:
		in.free()
	case !m.limits.Refusals:
		in.acknowledge()
		in.free()
	default:
		in.state = replying
		m.replies.Push(&in.node, in)
		m.link.Wake()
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
func (in *inbound) refuse(status wire.Status, untouched bool) {
	if in.direct != nil {
		in.direct.Cancel(nil, errAbandoned)
		return
	}
	in.deliver(errAbandoned)
	if m := in.m; !m.limits.Refusals {
		m.link.Fail(violation("a %v with %s, which libfabric's protocol cannot refuse alone", in.kind, statusNames[status]))
		in.detach()
		in.free()
		return
	}
	in.status, in.untouched = status, untouched
	in.finish()
}

// sever ends in with its connection. A whole message can still be received.
func (in *inbound) sever(err *core.Error) {
	if in.state == kept && in.kind == wire.Message {
		in.m.shared.Marks.Hit(mark.MessageOutlivesLink)
		in.live.Remove()
		in.unnumber()
		return
	}
	if in.direct != nil {
		in.live.Remove()
		in.direct.Cancel(nil, err)
		return
	}
	in.deliver(err)
	in.detach()
	in.free()
}

// free returns in's credit, once its event too has been collected.
func (in *inbound) free() {
	m := in.m
	in.state = over
	in.node.Remove()
	in.live.Remove()
	in.unserve()
	if !in.evented {
		m.refund(in)
		m.shared.inbounds.Put(in)
	}
}

// answer gives the frame that is due from in, or reports that there is none after all.
func (in *inbound) answer(out *Out) bool {
	m := in.m
	m.progressed = true
	out.ID = uint64(in.id)
	switch in.state {
	case proceeding:
		out.Type, out.Len, in.state = wire.Proceed, in.unread, arriving
		in.pulling = !in.pulling && in.wantsPull()
		if in.pulling {
			out.Flags = wire.Direct
		}
	case reading:
		return in.nextData(out)
	default:
		out.Type, out.Status, out.Value = wire.Reply, in.status, in.value
		if in.untouched {
			out.Flags = wire.Untouched
		}
		in.free()
	}
	return true
}

// Cancel implements core.Holder, for a matched receive and for an event.
func (in *inbound) Cancel(op *core.Op, err *core.Error) {
	if op.Done {
		in.evented = false
		if in.state == over {
			in.free()
		}
		return
	}
	in.m.shared.Marks.Hit(mark.MatchedReceiveCanceled)
	in.abandon(wire.Abandoned, err)
}

// abandon fails in's receive. The rest of the message is refused, or else dropped as it comes.
func (in *inbound) abandon(status wire.Status, err *core.Error) {
	in.deliver(err)
	if in.m.limits.Refusals {
		in.refuse(status, false)
	}
}

// hold makes an event keep in's credit, so that a peer cannot flood a Queue.
func (in *inbound) hold(event *core.Op) {
	event.Holder, in.evented = in, true
}
