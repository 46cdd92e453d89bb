package nic

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim/internal/kernel"
)

// A window is a memory window of type 2. It has a place in the key table, as an MR does, and no
// memory or rights unless it is bound.
type window struct {
	mr
	firstKey uint32
}

func (d *domain) NewWindow() (core.Window, core.Errno) {
	a, errno := d.adapter, d.enter(kernel.VerbNewWindow)
	switch {
	case errno != 0:
	case !a.profile.Windows || a.profile.NoType2:
		errno = core.EOPNOTSUPP
	case a.keys.full():
		errno = core.ENOMEM
	}
	if d.leave(kernel.VerbNewWindow, errno) != 0 {
		return nil, errno
	}
	w := &window{mr: mr{object: d.child("a memory window"), domain: d, isWindow: true}}
	w.key = a.keys.add(&w.mr)
	w.firstKey = w.key
	d.context.mrs.Push(&w.inContext, &w.mr)
	return w, 0
}

func (w *window) FirstKey() uint32 { return w.firstKey }

func (m *mr) unbind() {
	if m.on != nil {
		m.on.users--
	}
	m.on, m.boundBy, m.memory, m.access = nil, nil, nil, 0
}

// runLocally carries out a bind or an invalidation.
func (q *qp) runLocally(r *request) core.WorkStatus {
	if r.Verb == core.VerbInvalidate {
		w := q.adapter.keys.find(q.domain, r.RemoteKey, 0)
		if w == nil || w.boundBy != q {
			return core.WorkBindFailed
		}
		w.unbind()
		return core.WorkOK
	}
	b := &r.binding
	w, on := b.Window.(*window), b.MR.(*mr)
	if !q.domain.accepts(&w.object, w.domain) || !q.domain.accepts(&on.object, on.domain) {
		return core.WorkBindFailed
	}
	offset, needs := r.RemoteAddr-on.addr, core.BindWindows
	if b.Access&(core.RemoteWrite|core.RemoteAtomic) != 0 {
		needs |= core.LocalWrite
	}
	if w.on != nil || on.access&needs != needs || r.RemoteKey>>variantBits != w.key>>variantBits ||
		b.Len < 1 || b.Len > len(on.memory) || offset > uint64(len(on.memory)-b.Len) {
		return core.WorkBindFailed
	}
	on.users++
	w.on, w.boundBy, w.key = on, q, r.RemoteKey
	w.memory, w.addr, w.access = on.memory[offset:][:b.Len], r.RemoteAddr, b.Access
	if q.adapter.profile.LooseWindows {
		w.memory, w.addr = on.memory, on.addr
	}
	return core.WorkOK
}
