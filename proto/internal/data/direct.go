package data

import (
	"cmp"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/region"
)

// A NIC moves registered memory with no copy, and without the peer's processor. A
// Link may have one. Whatever it cannot do goes by frames.
type NIC interface {
	Atomics() bool
	// Register calls done later, with nil if it failed. With no rights, the memory is
	// for our own Transfers.
	Register(memory []byte, remote core.Access, done func(core.MR))
	// Deregister calls done once the NIC has let go.
	Deregister(mr core.MR, done func())
	// Start runs t. Its Owner is told once the NIC has let go of its memory.
	Start(t *Transfer)
	// Stop follows t.Stopped being set. It may tell the Owner before it returns.
	Stop(t *Transfer)
	// Moved reports whether a part of a Transfer has completed since the last call.
	Moved() bool
}

// A Transfer is a read, write or atomic of the NIC's.
type Transfer struct {
	Verb                core.Verb
	Local               []byte // what is not yet posted
	Addr                uint64
	LocalKey, RemoteKey uint32
	CompareAdd, Swap    uint64
	Readable            bool // RemoteKey allows reads
	Stopped             bool
	Owner               Owner

	// The NIC's.
	Node             list.Node[Transfer]
	Pieces           int
	Begun, Whole, OK bool
	Declined         bool // it has not begun, and can still go by frames
	Unconfirmed      bool // a write has only been sent, and the peer must say that it has landed
	Value            uint64
}

// An Owner is told when the NIC has let go of a Transfer.
type Owner interface{ Transferred() }

// A direct has an operation whose memory the NIC may touch. Such an operation ends
// only when the NIC has let go, however it is cancelled.
type direct struct {
	m        *Machine
	op       *core.Op
	live     list.Node[direct]
	node     list.Node[direct] // among those that wait for a lease or a pin
	transfer Transfer
	running  bool
	err      *core.Error

	local []byte
	pin   *window
	lease *lease
	in    *inbound // of a message that is being pulled
}

// contiguous returns v's memory if that is one piece.
func contiguous(v core.Vec) []byte {
	b := v.Next(v.Len())
	if v.Len() == 0 {
		return b
	}
	return nil
}

func (m *Machine) newDirect(op *core.Op) *direct {
	d := m.shared.directs.Get()
	d.m, d.op, op.Holder = m, op, d
	m.directs.Push(&d.live, d)
	m.peer.pinned++
	return d
}

// postDirect takes a read or write of registered memory, or an atomic on a word that
// is known to be the NIC's. It reports false for what goes by frames.
func (m *Machine) postDirect(op *core.Op) bool {
	var local []byte
	switch {
	case op.Kind == core.Send:
		return false
	case op.Kind.Atomic():
		if l := m.leases.held[op.Key.ID]; l == nil || l.access&core.NICAtomic == 0 {
			return false
		}
	default:
		if local = contiguous(op.Buf); m.shared.Regions.Holding(local) == 0 {
			return false
		}
	}
	d := m.newDirect(op)
	d.local = local
	d.advance()
	return true
}

// advance starts d once it has its lease and its pin, or gives it up to frames.
func (d *direct) advance() {
	m, op := d.m, d.op
	offset, size := op.Key.Base+op.Offset, uint64(len(d.local))
	l, pin, need := m.lease(op.Key.ID), (*window)(nil), core.NICAtomic
	if op.Kind.Atomic() {
		size = region.WordSize
	} else {
		pin, need = m.pin(d.local), core.MayRead
	}
	if op.Kind == core.Write {
		need = core.MayWrite
	}
	switch {
	case l == nil || pin == nil && !op.Kind.Atomic():
		d.byFrames(false)
	case l.asking || pin != nil && pin.mr == nil:
		m.unleased.Push(&d.node, d)
	// A mistake goes by frames, because in the NIC it would end the connection.
	case l.recalled || l.access&need == 0 || offset > l.len || size > l.len-offset || !d.describe(l.addr+offset):
		d.byFrames(false)
	default:
		d.lease, d.transfer.Readable = l, l.access&core.MayRead != 0
		l.busy++
		d.start(pin, l.addr+offset, l.key)
	}
}

// describe fills in the verb, or reports that the NIC has none for d.
func (d *direct) describe(addr uint64) bool {
	t, op := &d.transfer, d.op
	switch op.Kind {
	case core.Read:
		t.Verb = core.VerbRead
	case core.Write:
		t.Verb = core.VerbWrite
	case core.FetchAdd:
		t.Verb, t.CompareAdd = core.VerbFetchAdd, op.Operand
	case core.Load:
		t.Verb = core.VerbFetchAdd
	case core.CompareSwap:
		t.Verb, t.CompareAdd, t.Swap = core.VerbCompareSwap, op.Compare, op.Operand
	default:
		return false
	}
	return !op.Kind.Atomic() || addr%region.WordSize == 0 && d.m.limits.NIC.Atomics()
}

func (d *direct) start(pin *window, addr uint64, key uint32) {
	t := &d.transfer
	t.Local, t.Addr, t.RemoteKey, t.Owner = d.local, addr, key, d
	d.pin = pin
	if pin != nil {
		t.LocalKey = pin.mr.LocalKey()
		pin.busy++
	}
	d.node.Remove()
	d.running = true
	d.m.limits.NIC.Start(t)
}

// retryDirects looks again at those that wait, after a lease or a pin has changed.
func (m *Machine) retryDirects() {
	for range m.unleased.Len() {
		if d := m.unleased.Pop(); d != nil {
			d.advance()
		}
	}
}

// free returns d's operation, which the caller must complete or pass on.
func (d *direct) free() *core.Op {
	m, op := d.m, d.op
	d.node.Remove()
	d.live.Remove()
	m.shared.directs.Put(d)
	m.peer.unpin()
	return op
}

// byFrames passes d's operation on. With placed set, only its notification or its
// confirmation is left.
func (d *direct) byFrames(placed bool) {
	m := d.m
	r := m.enqueue(d.free())
	r.placed, r.tried = placed, true
}

// Cancel implements core.Holder.
func (d *direct) Cancel(_ *core.Op, err *core.Error) {
	if d.err != nil {
		return
	}
	d.err = err
	d.live.Remove()
	m, untouched := d.m, !d.transfer.Begun
	if d.running {
		m.shared.Marks.Hit(mark.CancelWaitsForNIC)
		d.transfer.Stopped = true
		m.limits.NIC.Stop(&d.transfer)
	} else {
		m.shared.fail(d.free(), err, untouched)
	}
}

var errNICFailed = &core.Error{Code: core.Reset, Detail: "the queue pair has failed"}

// Transferred implements Owner.
func (d *direct) Transferred() {
	m, op, t, in, err := d.m, d.op, d.transfer, d.in, d.err
	m.progressed = true
	framed := op.Flags&core.WithData != 0 || t.Unconfirmed // a frame must follow the bytes
	if d.pin != nil {
		d.pin.unuse()
	}
	if d.lease != nil {
		m.unuse(d.lease, t.OK && op.Kind == core.Write && !framed)
	}
	if !t.OK {
		err = cmp.Or(err, m.err)
	}
	switch {
	case t.Declined && err == nil && in != nil:
		in.direct, in.op, in.buf, op.Holder = nil, op, core.NewVec(d.local, nil), in
		d.free()
		m.pulls--
		in.proceedByFrames()
	case t.Declined && err == nil:
		d.byFrames(false)
	case in != nil:
		d.free()
		in.pulled(op, t.OK, cmp.Or(err, errNICFailed))
	case !t.OK && err == nil:
		// The link has failed. Why is not known yet: the peer may have restarted.
		m.shared.Marks.Hit(mark.LinkFailedUnderNIC)
		d.running = false
	case !t.OK:
		m.shared.fail(d.free(), err, !t.Begun)
	case !framed:
		op.N, op.Len, op.Value = len(d.local), len(d.local), t.Value
		m.shared.Complete(d.free())
	case err == nil && m.sendErr == nil:
		d.byFrames(true)
	default:
		m.shared.fail(d.free(), cmp.Or(err, m.sendErr), false)
	}
}

// tickNIC counts the NIC's work as progress, since a transfer can outlast any timeout.
// So can the registration of a large region. A peer that waits for that, or whose
// message we pull, cannot see the work, and is told.
func (m *Machine) tickNIC() {
	if m.limits.NIC == nil || !m.limits.NIC.Moved() && m.registering == 0 {
		return
	}
	m.progressed, m.fed, m.took = true, true, m.took || m.pulls+m.registering > 0
}
