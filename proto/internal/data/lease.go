package data

import (
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/wire"
)

const (
	// maxLeases bounds the keys whose hardware keys a connection holds, each way.
	// Beyond it, operations go by frames.
	maxLeases = 256
	// maxNotices bounds the frames about leases that wait to be sent. A peer that keeps
	// the rules, and reads, cannot cause as many.
	maxNotices = 4 * maxLeases
	// maxWrote bounds the writes that one frame can claim, so that a count cannot be wrapped.
	maxWrote = 1 << 31
)

// A lease is the peer's hardware key for one of its keys.
type lease struct {
	id        uint64
	addr, len uint64
	key       uint32
	access    core.Access // none if the peer has said no
	asking    bool
	recalled  bool
	busy      int
	wrote     uint64 // writes that the peer has not been told of
	node      list.Node[lease]
}

// leases is both sides' state.
type leases struct {
	held            map[uint64]*lease
	denied, written list.List[lease]
	lent            map[uint64]*window
	notices         []wire.Frame
	sent            int
	deniedFor       time.Duration // the age of the oldest denial
}

func (m *Machine) notice(f wire.Frame) {
	ls := &m.leases
	if ls.notices = append(ls.notices, f); len(ls.notices)-ls.sent > maxNotices {
		m.link.Fail(violation("it asks for leases and does not read the answers"))
	}
	m.link.Wake()
}

func keyFrame(t wire.Type, key uint64) wire.Frame { return wire.Frame{Type: t, Tag: key} }

// nextNotice gives the frame about leases that is due. After the last, notices is empty.
func (m *Machine) nextNotice(f *wire.Frame) {
	ls := &m.leases
	if l := ls.written.Pop(); l != nil {
		*f = keyFrame(wire.Wrote, l.id)
		f.Len, l.wrote = l.wrote, 0
		return
	}
	*f = ls.notices[ls.sent]
	m.progressed = true
	ls.sent++
	if ls.sent > len(ls.notices)/2 {
		ls.notices, ls.sent = ls.notices[:copy(ls.notices, ls.notices[ls.sent:])], 0
	}
}

// lease returns ours for a key, and asks for one if need be. It is nil at the bound.
func (m *Machine) lease(key uint64) *lease {
	ls := &m.leases
	l := ls.held[key]
	if l == nil && len(ls.held) == maxLeases && ls.denied.Len() > 0 {
		delete(ls.held, ls.denied.Pop().id)
	}
	if l == nil && len(ls.held) < maxLeases {
		if ls.held == nil {
			ls.held = map[uint64]*lease{}
		}
		l = &lease{id: key, asking: true}
		ls.held[key] = l
		m.notice(keyFrame(wire.Lease, key))
	}
	return l
}

func (m *Machine) forgetDenial(key uint64) {
	if l := m.leases.held[key]; l != nil && !l.asking && l.access == 0 {
		l.node.Remove()
		delete(m.leases.held, key)
	}
}

// age forgets old denials, since the peer may only have been short of locked memory.
func (ls *leases) age(passed, timeout time.Duration) {
	ls.deniedFor += passed
	if ls.deniedFor >= timeout {
		for l := ls.denied.Pop(); l != nil; l = ls.denied.Pop() {
			delete(ls.held, l.id)
		}
	}
	if ls.denied.Len() == 0 {
		ls.deniedFor = 0
	}
}

func (m *Machine) handleLeased(f *wire.Frame) *core.Error {
	l := m.leases.held[f.Tag]
	if l == nil || !l.asking {
		return violation("a lease that was not asked for")
	}
	span := f.Spans[0]
	l.asking, l.addr, l.len, l.key, l.access = false, span.Offset, span.Len, uint32(span.Key), core.Access(f.Value)
	if l.access == 0 {
		m.leases.denied.Push(&l.node, l)
	}
	m.retryDirects()
	return nil
}

func (m *Machine) handleRecall(f *wire.Frame) *core.Error {
	l := m.leases.held[f.Tag]
	if l == nil || l.access == 0 || l.recalled {
		return violation("a recall of no lease")
	}
	l.recalled = true
	l.busy++
	for d := m.directs.Front(); d != nil; {
		next := d.live.Next()
		if d.lease == l {
			m.shared.Marks.Hit(mark.RecallUnderTransfer)
			d.Cancel(d.op, refusals[wire.BadKey])
		}
		d = next
	}
	m.unuse(l, false)
	return nil
}

// unuse follows a transfer, and gives a recalled lease back after its last.
func (m *Machine) unuse(l *lease, wrote bool) {
	if wrote {
		l.wrote++
		m.leases.written.Push(&l.node, l)
		m.link.Wake()
	}
	l.busy--
	if l.busy == 0 && l.recalled {
		delete(m.leases.held, l.id)
		m.notice(keyFrame(wire.Release, l.id))
	}
}

// handleLease registers what a key covers, with its rights, for this peer alone.
func (m *Machine) handleLease(f *wire.Frame) *core.Error {
	ls, key := &m.leases, f.Tag
	if m.limits.NIC == nil || ls.lent[key] != nil || len(ls.lent) == maxLeases {
		return violation("a request for a lease, out of turn")
	}
	memory, access, region := m.shared.Regions.Lendable(key, &m.peer.Grantee)
	if !m.limits.NIC.Atomics() {
		access &^= core.NICAtomic
	}
	if len(memory) == 0 || access == 0 {
		m.notice(leased(key))
		return nil
	}
	w := m.newWindow(memory, access, func(w *window) {
		if w.mr == nil {
			m.deny(w)
			w.close()
			return
		}
		f := leased(key)
		f.Spans[0], f.Value = w.span(len(memory)), uint64(access)
		m.notice(f)
	})
	m.shared.Regions.Watch(&w.use, w, key)
	if access&core.MayWrite != 0 {
		w.writes = m.shared.Regions.Counter(key)
	}
	w.loan, w.region, w.key = true, region, key
	if ls.lent == nil {
		ls.lent = map[uint64]*window{}
	}
	ls.lent[key] = w
	return nil
}

func leased(key uint64) wire.Frame { return wire.Frame{Type: wire.Leased, Tag: key, NumSpans: 1} }

func (m *Machine) deny(w *window) {
	m.shared.Marks.Hit(mark.LeaseDenied)
	delete(m.leases.lent, w.key)
	m.notice(leased(w.key))
}

func (m *Machine) recall(w *window) { m.notice(keyFrame(wire.Recall, w.key)) }

func (m *Machine) handleRelease(f *wire.Frame) *core.Error {
	w := m.leases.lent[f.Tag]
	if w == nil || w.registering {
		return violation("a release of no lease")
	}
	delete(m.leases.lent, w.key)
	w.close()
	return nil
}

func (m *Machine) handleWrote(f *wire.Frame) {
	if w := m.leases.lent[f.Tag]; w != nil && w.writes != nil {
		w.writes.Add(min(f.Len, maxWrote))
	}
}
