package data

import (
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/region"
	"github.com/fabric/fabric/proto/internal/wire"
)

// maxPins bounds the regions that one connection has registered for its own use.
const maxPins = 256

// A window is memory that is registered with the NIC: a region that we transfer from
// or to (a pin), what a key covers (a loan), or a message that the peer pulls.
type window struct {
	m      *Machine
	live   list.Node[window]
	use    region.Use
	mr     core.MR // nil until it is registered, and if that has failed
	opened func(*window)

	region, key uint64 // of a pin or a loan
	loan        bool
	writes      core.Counter // of a loan; the last are told of after its key has ended
	busy        int          // transfers that use a pin

	registering, closing, shutting, closed bool

	fence    list.Node[window] // while a revoke waits for it
	patience time.Duration     // how long a recall has gone unanswered, or since a pin failed
	op       *core.Op          // completes when it has closed
}

// newWindow calls opened when the registration is over, unless the window has been closed.
func (m *Machine) newWindow(memory []byte, rights core.Access, opened func(*window)) *window {
	w := &window{m: m, registering: true, opened: opened}
	m.windows.Push(&w.live, w)
	m.registering++
	m.limits.NIC.Register(memory, rights, func(mr core.MR) {
		m.registering--
		w.mr, w.registering = mr, false
		if w.closing {
			m.shared.Marks.Hit(mark.CloseWhileRegistering)
			w.close()
		} else {
			w.opened(w)
		}
	})
	return w
}

// close takes the memory from the NIC, as soon as no transfer of ours uses it.
func (w *window) close() {
	m := w.m
	if !w.closing {
		m.peer.pinned++
	}
	// A revoke that comes now no longer finds w by its key, and still has to wait.
	w.closing = true
	if w.region != 0 && !w.fence.Linked() && !w.closed {
		m.shared.fences.Push(&w.fence, w)
	}
	w.live.Remove()
	m.shared.Regions.End(&w.use)
	if m.pins[w.region] == w {
		delete(m.pins, w.region)
	}
	switch {
	case w.registering || w.busy > 0 || w.shutting:
	case w.mr == nil:
		w.shut()
	default:
		w.shutting = true
		m.limits.NIC.Deregister(w.mr, w.shut)
	}
}

func (w *window) shut() {
	m := w.m
	w.shutting, w.closed = true, true
	if w.fence.Linked() {
		w.fence.Remove()
		m.shared.Fenced()
	}
	if op := w.op; op != nil {
		w.op = nil
		m.shared.Complete(op)
	}
	m.peer.unpin()
}

// hold makes op, which has its result, complete when w has closed.
func (w *window) hold(op *core.Op) {
	if w.closed {
		w.m.shared.Complete(op)
		return
	}
	w.op, op.Holder = op, held{}
}

// span returns the first n bytes of w, as a peer's NIC names them.
func (w *window) span(n int) wire.Span {
	return wire.Span{Offset: w.mr.Addr(), Len: uint64(n), Key: uint64(w.mr.RemoteKey())}
}

func (w *window) unuse() {
	w.busy--
	if w.closing {
		w.close()
	}
}

// Revoked implements region.User. A loan is recalled first, because taking it from
// under the peer's NIC would end the connection.
func (w *window) Revoked() {
	m := w.m
	m.shared.fences.Push(&w.fence, w)
	if w.loan && w.mr != nil && m.err == nil {
		m.shared.Regions.End(&w.use)
		m.recall(w)
		return
	}
	if w.loan {
		m.deny(w)
	}
	w.close()
	m.retryDirects()
}

// pin returns the window for the region that holds memory, or nil if there is none
// to be had. Its mr is nil while it is being registered.
func (m *Machine) pin(memory []byte) *window {
	id := m.shared.Regions.Holding(memory)
	w := m.pins[id]
	if w == nil && id != 0 && len(m.pins) < maxPins && m.err == nil {
		w = m.newWindow(m.shared.Regions.Memory(id), 0, func(*window) { m.retryDirects() })
		m.shared.Regions.Watch(&w.use, w, id)
		w.region, w.key = id, id
		if m.pins == nil {
			m.pins = map[uint64]*window{}
		}
		m.pins[id] = w
	}
	if w != nil && w.failed() {
		return nil
	}
	return w
}

func (w *window) failed() bool { return w.mr == nil && !w.registering }

// Age takes back the loans whose recall has gone unanswered for the timeout. After as
// long, a pin or a lease that could not be had may be tried again.
func (m *Machine) Age(passed, timeout time.Duration) {
	m.leases.age(passed, timeout)
	for w := m.windows.Front(); w != nil; {
		next := w.live.Next()
		if w.fence.Linked() || w.failed() && m.pins[w.region] == w {
			w.patience += passed
			if w.patience >= timeout {
				w.close()
			}
		}
		w = next
	}
}

// Reachable reports whether a NIC may still touch memory, or a worker a file, through a key that has
// been revoked. A key of 0 stands for all of the region's. With force set it stops waiting
// for peers, which ends the connection of one that is still at work.
func (s *Shared) Reachable(region, key uint64, force bool) (reachable bool) {
	reachable = s.fileInUse(region, key)
	for w := s.fences.Front(); w != nil; {
		next := w.fence.Next()
		if w.region == region && (key == 0 || w.key == key) {
			if force {
				s.Marks.Hit(mark.RevokeForced)
				w.close()
			}
			reachable = reachable || !w.closed
		}
		w = next
	}
	return reachable
}
