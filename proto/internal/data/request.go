package data

import (
	"math"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/wire"
)

type requestState uint8

const (
	queued    requestState = iota // no frame has been given to the link
	sent                          // a message that ends when the link has sent it
	offered                       // waits for Proceed
	exposed                       // the peer pulls it
	streaming                     // has chunks to send
	awaiting                      // waits for the exchange's end
)

// A request is a send, read, write or atomic of ours. If its operation is cancelled,
// it keeps its id until the peer ends the exchange.
type request struct {
	m        *Machine
	op       *core.Op // nil once that has completed
	live     list.Node[request]
	node     list.Node[request]
	kind     core.Kind
	state    requestState
	credited bool // it is in the stream of messages
	offer    bool // it counts against Limits.Offers
	matched  bool
	tried    bool    // it has been offered to the NIC
	faulted  bool    // its buffer has, which is why it is aborted
	placed   bool    // the NIC has written its bytes
	window   *window // through which the peer may pull it
	copy     []byte  // of an offer to libfabric that has been cancelled
	id       uint16
	lent     int      // frames that the link holds
	buf      core.Vec // what is left to send, or to fill
	size     int      // bytes that it moves
	unread   int      // bytes of a Read that are still to come
}

// ErrNoTags refuses a tagged operation that could crash the peer, or never match.
var ErrNoTags = &core.Error{Code: core.Unsupported, Detail: "a libfabric peer takes tagged messages only on a connectionless endpoint"}

var (
	errNoAtomics  = &core.Error{Code: core.Unsupported, Detail: "a libfabric peer has no atomics"}
	errNoExpected = &core.Error{Code: core.Unsupported, Detail: "a libfabric peer does not know the flag Expected"}
	errStaleKey   = &core.Error{Code: core.StaleKey}
	errRange      = &core.Error{Code: core.Range}

	errAbandoned = &core.Error{Code: core.Abandoned}
	refusals     = [...]*core.Error{
		wire.BadKey:      {Code: core.BadKey},
		wire.OutOfRange:  errRange,
		wire.Denied:      {Code: core.Denied},
		wire.Misaligned:  {Code: core.Alignment},
		wire.NotExpected: {Code: core.Unexpected},
		wire.Abandoned:   errAbandoned,
		wire.Faulted:     {Code: core.Fault, Detail: "the peer's memory is unmapped, protected, or past the end of its file"},
		wire.FileShort:   {Code: core.File, Detail: "the peer's file ends before the range does"},
		wire.DiskFull:    {Code: core.File, Errno: core.ENOSPC, Detail: "the peer's disk is full"},
		wire.FileFailed:  {Code: core.File, Errno: core.EIO, Detail: "the peer cannot use its file; its log says why"},
		wire.NoQueue:     {Code: core.Unsupported, Detail: "the peer's connection has no Queue for notifications"},
		wire.UseNIC:      {Code: core.Unsupported, Detail: "that region takes only the NIC's own atomics: fetch-add, compare-swap and load, over verbs, through a key that lasts and can be leased (see Stats.FailedRegistrations)"},
	}
)

// check finds what the peer cannot do.
func (m *Machine) check(op *core.Op) *core.Error {
	switch l := &m.limits; {
	case op.Flags&core.Tagged != 0 && !l.Tags:
		return ErrNoTags
	case op.Kind.Atomic() && !l.Atomics:
		return errNoAtomics
	case op.Flags&core.Expected != 0 && !l.Refusals:
		return errNoExpected
	case op.Flags&core.WithData != 0 && l.NoData:
		return core.Errorf(core.Unsupported, "iWARP cannot carry Op.Data to a libfabric peer")
	case l.Longest > 0 && op.Buf.Len() > l.Longest:
		return core.Errorf(core.Limit, "%d bytes are more than Config.RDMA.MaxPlainMessage, %d", op.Buf.Len(), l.Longest)
	case l.Longest > 0 && op.Data > math.MaxUint32:
		return core.Errorf(core.Limit, "a libfabric peer on verbs takes only 32 bits of Op.Data")
	case op.Kind == core.Send:
		return nil
	case op.Key.Incarnation != l.Incarnation && op.Key.Incarnation != 0 && l.Incarnation != 0:
		return errStaleKey
	case op.Key.Base+op.Offset < op.Offset:
		return errRange
	}
	return nil
}

// Post accepts a send, read, write or atomic, or refuses it.
func (m *Machine) Post(op *core.Op) *core.Error {
	if m.sendErr != nil {
		return m.sendErr
	}
	if m.link != nil {
		if err := m.check(op); err != nil {
			if err.Code == core.Unsupported {
				return err
			}
			m.shared.fail(op, err, true) // a bad key fails as it would have at the peer
			return nil
		}
	}
	if m.limits.NIC == nil || !m.postDirect(op) {
		m.enqueue(op)
	}
	return nil
}

// enqueue makes op go by frames.
func (m *Machine) enqueue(op *core.Op) *request {
	r := m.shared.requests.Get()
	r.m, r.op, r.kind, r.buf, r.size = m, op, op.Kind, op.Buf, op.Buf.Len()
	op.Holder = r
	m.live.Push(&r.live, r)
	line := &m.requests
	r.credited = op.Kind == core.Send || op.Flags&core.WithData != 0
	if r.credited {
		line = &m.messages
	}
	line.Push(&r.node, r)
	if line.Len() == 1 && m.link != nil { // the others go when the first does
		m.link.Wake()
	}
	return r
}

// Idle reports whether every operation that was posted has ended.
func (m *Machine) Idle() bool { return m.live.Len()+m.directs.Len() == 0 }

// Withdraw offers each operation of a Machine that has not started to take, and
// forgets those that it takes.
func (m *Machine) Withdraw(take func(op *core.Op) bool) {
	for r := m.live.Front(); r != nil; {
		next := r.live.Next()
		if take(r.op) {
			r.op = nil
			r.live.Remove()
			r.end(nil, true)
		}
		r = next
	}
}

// number gives r the id of a new exchange.
func (m *Machine) number(r *request, f *wire.Frame) {
	if last := len(m.freeIDs) - 1; last >= 0 {
		r.id, m.freeIDs = m.freeIDs[last], m.freeIDs[:last]
	} else {
		r.id, m.ids = uint16(len(m.ids)), append(m.ids, nil)
	}
	m.ids[r.id], f.ID, r.state = r, uint64(r.id), awaiting
	*m.counter(r)++
}

func (m *Machine) counter(r *request) *int {
	if r.credited {
		return &m.awaited
	}
	return &m.inFlight
}

// exchange returns the request that a frame from the peer answers.
func (m *Machine) exchange(f *wire.Frame) (*request, *core.Error) {
	if f.ID >= uint64(len(m.ids)) || m.ids[f.ID] == nil {
		return nil, violation("a %v for no request", f.Type)
	}
	return m.ids[f.ID], nil
}

// complete ends r's operation, and takes its buffer back.
func (r *request) complete(err *core.Error, untouched bool) {
	op := r.op
	if op == nil {
		return
	}
	if r.lent > 0 {
		r.m.link.Release(r)
	}
	r.op, r.lent, r.buf = nil, 0, core.Vec{}
	r.live.Remove()
	if err == nil && !r.kind.Atomic() {
		op.N, op.Len = op.Buf.Len(), op.Buf.Len()
	}
	op.Err, op.Untouched = err, untouched && !r.placed
	if r.window != nil {
		r.window.hold(op)
	} else {
		r.m.shared.Complete(op)
	}
}

// end completes and frees r, once the peer will say no more of it.
func (r *request) end(err *core.Error, untouched bool) {
	m := r.m
	r.complete(err, untouched)
	r.node.Remove()
	if r.window != nil {
		r.window.close()
	}
	if r.state >= offered {
		m.ids[r.id], m.freeIDs = nil, append(m.freeIDs, r.id)
		*m.counter(r)--
		if r.offer {
			m.offers--
		}
		if m.messages.Len()+m.requests.Len() > 0 {
			m.link.Wake()
		}
	}
	m.shared.requests.Put(r)
}

// Cancel implements core.Holder.
func (r *request) Cancel(_ *core.Op, err *core.Error) {
	m := r.m
	if r.state < offered {
		if r.state == queued && m.link != nil {
			m.link.Wake() // those behind it may not need what it waited for
		}
		r.end(err, r.state == queued)
		return
	}
	if r.offer && !m.limits.Refusals && r.state != awaiting && m.sendErr == nil {
		r.cancelOffer(err)
		return
	}
	r.complete(err, false)
	r.node.Remove()
	// A short read, write or atomic is about to be answered anyway.
	if m.limits.Refusals && (r.kind == core.Send || r.size > m.limits.Eager) {
		m.shared.Marks.HitIf(r.state == streaming, mark.CancelInMidTransfer)
		m.signals.Push(&r.node, r)
		m.link.Wake()
	}
}

// Faulted implements Lender.
func (r *request) Faulted() {
	r.lent--
	r.fault()
}

// fault fails an operation whose bytes cannot be sent.
func (r *request) fault() {
	r.faulted = true
	r.Cancel(r.op, core.ErrFault)
}

// faultInRead follows a frame that did not reach the buffer of a read.
func (r *request) faultInRead() {
	if r.unread == 0 {
		r.end(core.ErrFault, false)
	} else {
		r.Cancel(r.op, core.ErrFault)
	}
}

// Returned implements Lender.
func (r *request) Returned() {
	r.m.progressed = true
	r.lent--
	if r.state == sent {
		r.m.unconfirmed = true
		r.end(nil, false)
	}
}

func (m *Machine) handleProceed(f *wire.Frame) *core.Error {
	r, err := m.exchange(f)
	switch {
	case err != nil:
		return err
	case r.state != offered && r.state != exposed || f.Len > uint64(r.size):
		return violation("a proceed for %d bytes that were not offered", f.Len)
	}
	if r.window != nil {
		r.window.close() // the peer cannot pull after all
	}
	r.state, r.matched = streaming, true
	if m.limits.Refusals { // libfabric takes all of it
		r.buf = r.buf.Take(int(f.Len))
	}
	m.shared.Marks.HitIf(r.op == nil, mark.ProceedAfterCancel)
	switch {
	case r.op == nil && !m.limits.Refusals:
		r.proceedWithCopy()
	case r.op != nil && (f.Flags&wire.Direct == 0 || !r.expose()):
		r.stream()
	}
	return nil
}

func (r *request) stream() {
	r.state = streaming
	r.m.streams.Push(&r.node, r)
	r.m.link.Wake()
}

func (m *Machine) handleReply(f *wire.Frame) *core.Error {
	r, err := m.exchange(f)
	switch {
	case err != nil:
		return err
	case int(f.Status) >= len(refusals):
		return violation("a reply with the unknown status %d", f.Status)
	case f.Status == wire.OK && (r.state != awaiting && r.state != exposed || r.kind == core.Read):
		return violation("a reply before the bytes that it acknowledges")
	}
	if op := r.op; op != nil && r.kind.Atomic() {
		op.Value = f.Value
		if f.Status == wire.UseNIC && !r.tried && m.limits.NIC != nil {
			m.shared.Marks.Hit(mark.AtomicAskedAgain)
			r.op = nil
			r.live.Remove()
			r.end(nil, true)
			m.forgetDenial(op.Key.ID) // an atomic has no other way, so it asks again
			m.newDirect(op).advance()
			return nil
		}
	}
	r.end(refusals[f.Status], f.Status != wire.OK && f.Flags&wire.Untouched != 0)
	return nil
}

func (m *Machine) beginData(f *wire.Frame) *core.Error {
	r, err := m.exchange(f)
	switch {
	case err != nil:
		return err
	case r.kind != core.Read || f.Size > uint64(r.unread) || f.Size < uint64(r.unread) && !m.limits.Refusals:
		return violation("%d bytes of data that were not asked for", f.Size)
	}
	r.unread -= int(f.Size)
	m.shared.Marks.HitIf(r.op == nil, mark.DataAfterCancel)
	m.filling, m.fed = r, true
	return nil
}
