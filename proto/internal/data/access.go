package data

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/region"
	"github.com/fabric/fabric/proto/internal/wire"
)

// An access is the memory that a peer's read, write or atomic has been allowed.
type access struct {
	uses   [wire.MaxSpans]region.Use
	memory [wire.MaxSpans][]byte
	n      int
	file   *fileAccess // nil for memory
}

var rights = [...]core.Access{wire.Read: core.MayRead, wire.Write: core.MayWrite, wire.Atomic: core.MayAtomic}

func (m *Machine) beginAccess(f *wire.Frame) *core.Error {
	price, notifies := 0, f.Type == wire.Write && f.Flags&wire.WithData != 0
	if notifies {
		price = overhead
	}
	if f.Type == wire.Atomic && f.Spans[0].Len != region.WordSize {
		return violation("an atomic on %d bytes", f.Spans[0].Len)
	}
	in, err := m.admit(f, price)
	if err != nil {
		return err
	}
	m.accesses++
	status := wire.NoQueue
	if !notifies || m.peer.Events != nil || !m.limits.Refusals {
		status = in.allow(f)
	}
	switch size := uint64(in.buf.Len()); {
	case status != wire.OK:
		in.refuse(status, true)
	case in.access.uses[0].File().Storage != nil && f.Spans[0].Len > 0 && f.Flags&wire.Direct == 0:
		return in.beginFile(f)
	case f.Type == wire.Atomic:
		in.apply(f)
	case f.Type == wire.Read:
		in.state = reading
		in.queueData()
		m.link.Wake()
	case f.Flags&wire.Direct != 0:
		in.written()
	case f.Size > size || f.Size < size && !m.limits.Refusals:
		return violation("a write of %d bytes to a range of %d", f.Size, size)
	default:
		in.unread, m.arriving = size-f.Size, in
	}
	return nil
}

// allow checks f's spans, and points in.buf at their memory.
func (in *inbound) allow(f *wire.Frame) wire.Status {
	m := in.m
	a := m.shared.accesses.Get()
	in.access = a
	for i, span := range f.Spans[:f.NumSpans] {
		if status := m.shared.Regions.Begin(&a.uses[i], in, &m.peer.Grantee, span, rights[f.Type]); status != wire.OK {
			return status
		}
		a.memory[i] = a.uses[i].Memory
		a.n++
		if f.NumSpans > 1 && a.uses[i].File().Storage != nil {
			return wire.Denied // only libfabric names several ranges
		}
	}
	in.buf = core.NewSharedVec(a.memory[:a.n])
	return wire.OK
}

func (in *inbound) apply(f *wire.Frame) {
	old, ok := in.access.uses[0].Apply(f.Atomic, f.Value, f.Compare)
	if !ok {
		in.fail(wire.Faulted, errRegionFault, true)
		return
	}
	in.value = old
	in.finish()
}

var errRegionFault = &core.Error{Code: core.Fault, Errno: core.EFAULT, Detail: "the region is unmapped, protected, or past the end of its file"}

// fail refuses an access through no fault of the peer's. This side has no operation to
// fail, so the log is told.
func (in *inbound) fail(status wire.Status, why *core.Error, untouched bool) {
	m := in.m
	m.shared.Life.Tell(core.Observation{Step: core.AccessFailed, Name: in.kind.String(), Conn: m.peer.Conn.ID(), Err: why})
	in.refuse(status, untouched)
}

func (in *inbound) endAccess() {
	a := in.access
	if a == nil {
		return
	}
	if in.onFile() {
		in.endFile()
	}
	in.access = nil
	for i := range a.n {
		in.m.shared.Regions.End(&a.uses[i])
	}
	in.m.shared.accesses.Put(a)
}

// written follows the last byte of a write.
func (in *inbound) written() {
	m := in.m
	in.access.uses[0].Written(1)
	switch {
	case in.flags&wire.WithData == 0:
	case m.peer.Events == nil:
		m.shared.Stats.DroppedMessages++
	default:
		event := m.shared.NewEvent(core.Notified, m.peer.Events)
		event.Conn, event.Flags, event.Data = m.peer.Conn, core.WithData, in.data
		if in.onFile() {
			event.N = int(in.access.file.size)
		}
		for _, memory := range in.access.memory {
			event.N += len(memory)
		}
		event.Len = event.N
		in.hold(event)
		m.shared.Complete(event)
	}
	in.finish()
}

// queueData puts a read in line: a short one with the replies, a long one with the chunks.
func (in *inbound) queueData() {
	m := in.m
	if in.unsent() <= int64(min(m.limits.Eager, m.limits.Chunk)) {
		m.replies.Push(&in.node, in)
	} else {
		m.reads.Push(&in.node, in)
	}
}

// unsent returns how many bytes of a read have yet to go to the link.
func (in *inbound) unsent() int64 {
	if in.onFile() {
		return in.access.file.unsent
	}
	return int64(in.buf.Len())
}

// nextData reports false, and leaves out zero, if the region has faulted.
func (in *inbound) nextData(out *Out) bool {
	if in.onFile() {
		in.nextFileData(out)
		return true
	}
	if !in.m.cutPayload(out, &in.buf, in.m.limits.Chunk, true) {
		in.fail(wire.Faulted, errRegionFault, false)
		return false
	}
	out.Type, out.Lender = wire.Data, in
	in.lent++
	if in.buf.Len() > 0 {
		in.queueData()
		return true
	}
	// The peer may start another as soon as it has this frame.
	in.state = over
	in.unnumber()
	in.unserve()
	return true
}

// Returned implements Lender.
func (in *inbound) Returned() {
	in.m.progressed = true
	in.lent--
	if in.lent == 0 && in.state == over {
		in.detach()
		in.free()
	}
}

// Faulted implements Lender.
func (in *inbound) Faulted() {
	in.lent--
	in.fail(wire.Faulted, errRegionFault, false)
}

// Revoked implements region.User.
func (in *inbound) Revoked() {
	in.m.shared.Marks.HitIf(in.kind == wire.Write, mark.RevokeInMidWrite)
	if in.state == over { // the link copies what is left of the last frame
		in.m.shared.Marks.Hit(mark.RevokeInLastFrame)
		in.detach()
		in.free()
		return
	}
	in.refuse(wire.BadKey, false)
}
