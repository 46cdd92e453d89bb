package data

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/match"
)

// An Inbox is a receive context: where the messages of one peer, or of many, meet
// their receives.
type Inbox struct {
	shared       *Shared
	recvs, peeks match.Posted[*receive]
	unexpected   match.Unexpected[*inbound]
	anyone       list.List[receive] // those that any peer can match
}

// NewInbox returns an empty Inbox.
func NewInbox(shared *Shared) *Inbox { return &Inbox{shared: shared} }

// A receive is a posted Recv or Peek.
type receive struct {
	inbox *Inbox
	op    *core.Op
	match match.Receive[*receive]
	node  list.Node[receive]

	// A Multi receive is carved up, and ends after its parts.
	free  core.Vec
	parts list.List[inbound]
}

var errNoMessage = &core.Error{Code: core.NoMessage}

var errMaxMasks = core.Errorf(core.Limit, "the receives that wait here have %d different Ignore masks already", match.MaxMasks)

func pattern(op *core.Op, from *Peer) match.Pattern {
	p := match.Pattern{Envelope: match.Envelope{Tag: op.Tag, Tagged: op.Flags&core.Tagged != 0}, Ignore: op.Ignore}
	if from != nil {
		p.Source = from.Source
	}
	return p
}

// Has reports whether a message is there for op. A nil from means anyone.
func (x *Inbox) Has(op *core.Op, from *Peer) bool {
	return x.unexpected.Find(pattern(op, from)) != nil
}

// Post accepts a receive or a peek.
func (x *Inbox) Post(op *core.Op, from *Peer) {
	wanted := pattern(op, from)
	found := x.unexpected.Find(wanted)
	switch {
	case found == nil && op.Flags&core.NoWait != 0:
		x.shared.fail(op, errNoMessage, true)
	case (found == nil || op.Flags&core.Multi != 0) && !x.table(op).HasRoom(op.Ignore):
		x.shared.fail(op, errMaxMasks, true)
	case found == nil || op.Flags&core.Multi != 0:
		r := x.add(op, wanted, from)
		// No older receive matches a kept message, so each goes to r while that lasts.
		for found != nil && x.offer(found.Value) && !op.Done && r.match.Posted() {
			found = x.unexpected.Find(wanted)
		}
	case op.Kind == core.Peek:
		found.Value.describe(op)
		x.shared.Complete(op)
	default:
		found.Value.take(op)
	}
}

func (x *Inbox) add(op *core.Op, wanted match.Pattern, from *Peer) *receive {
	r := x.shared.receives.Get()
	r.inbox, r.op = x, op
	if op.Flags&core.Multi != 0 {
		r.free = op.Buf
	}
	r.match.Pattern, r.match.Value = wanted, r
	op.Holder = r
	r.table().Add(&r.match)
	x.receivesFrom(from).Push(&r.node, r)
	return r
}

func (x *Inbox) receivesFrom(p *Peer) *list.List[receive] {
	if p == nil {
		return &x.anyone
	}
	return &p.receives
}

func (x *Inbox) table(op *core.Op) *match.Posted[*receive] {
	if op.Kind == core.Peek {
		return &x.peeks
	}
	return &x.recvs
}

func (r *receive) table() *match.Posted[*receive] { return r.inbox.table(r.op) }

// remove takes r out of matching and frees it. It returns r's operation.
func (r *receive) remove() *core.Op {
	op := r.op
	if r.match.Posted() {
		r.table().Remove(&r.match)
	}
	r.node.Remove()
	r.inbox.shared.receives.Put(r)
	return op
}

// claim takes the oldest receive that matches e, if there is one and it is not Multi.
func (x *Inbox) claim(e match.Envelope) *core.Op {
	if found := x.recvs.Find(e); found != nil && found.Value.op.Flags&core.Multi == 0 {
		return found.Value.remove()
	}
	return nil
}

// offer gives in to the oldest receive that matches, and reports whether there is one.
func (x *Inbox) offer(in *inbound) bool {
	for {
		found := x.recvs.Find(in.match.Envelope)
		if found == nil {
			return false
		}
		switch r := found.Value; {
		case r.op.Flags&core.Multi == 0:
			if in.take(r.remove()) {
				return true
			}
		case r.op.N == 0 || in.len <= uint64(r.free.Len()):
			return in.take(r.carve(in))
		default: // a fresh buffer may hold it whole
			x.shared.Marks.Hit(mark.MultiTooShort)
			x.recvs.Remove(found)
			r.settle()
		}
	}
}

// carve returns the receive of one message within a Multi buffer.
func (r *receive) carve(in *inbound) *core.Op {
	whole := r.op
	part := r.inbox.shared.NewEvent(core.Recv, whole.Sink)
	part.ID, part.Flags = whole.ID, whole.Flags&core.Tagged|core.More
	part.Offset, part.Buf = uint64(whole.N), r.free.Take(int(in.len))
	whole.N += part.Buf.Len()
	in.multi = r
	r.parts.Push(&in.part, in)
	if r.free.Len() < whole.MinFree {
		r.inbox.recvs.Remove(&r.match)
	}
	return part
}

// retire makes a Multi receive take no more, and end with err.
func (r *receive) retire(err *core.Error) {
	r.op.Err = err
	if r.match.Posted() {
		r.inbox.recvs.Remove(&r.match)
	}
}

// settle completes a Multi receive that takes no more and has no part unfinished.
func (r *receive) settle() {
	shared := r.inbox.shared
	if !r.match.Posted() && r.parts.Len() == 0 {
		shared.Complete(r.remove())
	}
}

// Cancel implements core.Holder.
func (r *receive) Cancel(op *core.Op, err *core.Error) {
	shared := r.inbox.shared
	for in := r.parts.Pop(); in != nil; in = r.parts.Pop() {
		in.multi = nil
		in.Cancel(in.op, err)
	}
	r.remove()
	shared.fail(op, err, true)
}

// keep leaves in for a later receive, and shows it to the peeks that wait.
func (x *Inbox) keep(in *inbound, state inboundState) {
	in.state = state
	x.unexpected.Add(&in.match)
	in.m.peer.kept.Push(&in.node, in)
	for found := x.peeks.Find(in.match.Envelope); found != nil; found = x.peeks.Find(in.match.Envelope) {
		op := found.Value.remove()
		in.describe(op)
		x.shared.Complete(op)
	}
}

// FailReceives ends the receives that only from can match, or with nil those that
// anyone can.
func (x *Inbox) FailReceives(from *Peer, err *core.Error) {
	receives := x.receivesFrom(from)
	for r := receives.Front(); r != nil; r = receives.Front() {
		r.Cancel(r.op, err)
	}
}

// Bequeath passes the receives that were posted for p's address to a new Peer there.
func (p *Peer) Bequeath(heir *Peer) {
	for r := p.receives.Front(); r != nil; {
		next := r.node.Next()
		if r.op.Addr.IP.IsValid() && r.match.Posted() {
			r.table().Redirect(&r.match, heir.Source)
			r.op.Target = heir.Conn
			heir.receives.Push(&r.node, r)
		}
		r = next
	}
}

// Discard drops p's kept messages. Its machines must have failed.
func (p *Peer) Discard() {
	for in := p.kept.Front(); in != nil; in = p.kept.Front() {
		in.finish()
	}
}
