package data

import (
	"math/bits"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/wire"
)

const (
	// overhead is what a message costs beyond its payload. It covers an inbound and
	// its place in the Inbox.
	overhead = 512
	// baseWindow is the credit that a connection has without the shared budget.
	baseWindow = 32 << 10
	// growth is the factor by which a window grows when its sender is starved.
	growth = 8
)

// BaseWindow returns the credit that each peer starts with.
func (s *Shared) BaseWindow() int { return min(baseWindow, s.MaxWindow) }

// cost returns the credit for an eager message, whose buffer is a power of two.
func cost(payload int) int {
	if payload == 0 {
		return overhead
	}
	return overhead + 1<<sizeClass(payload)
}

func sizeClass(n int) int { return bits.Len(uint(n - 1)) }

// An allowance is the sender's side of a window.
type allowance struct {
	credit, window, base int
	yield                int  // given up, and not yet told
	ask, asked           bool // for more
	capped               bool // the answer was that the window cannot grow
	used                 bool // since the last tick
}

// A creditWindow is the receiver's side. The peer may still use size-held-owed-grown.
type creditWindow struct {
	size, base  int
	held        int  // by messages
	owed, grown int  // free, and not yet told
	answer      bool // a Starved waits for its Credit
	urgent      bool // the peer is starved, so any credit goes at once
	capped      bool
}

func (m *Machine) credited() bool { return m.limits.Credit > 0 }

// spend takes credit for a frame, or asks for more.
func (m *Machine) spend(n int) bool {
	a := &m.allowance
	a.used = true
	if !m.credited() {
		return true
	}
	if n <= a.credit && n <= a.window/2 {
		a.credit -= n
		return true
	}
	if !a.asked {
		a.ask, a.asked = true, true
		m.shared.Stats.CreditStalls++
	}
	return false
}

// eager reports whether a send can go ahead of its receive. One that costs over half of a
// window that cannot grow might wait for credit for ever.
func (m *Machine) eager(r *request) bool {
	if !m.credited() {
		return r.size <= m.shared.EagerLimit || r.op.Flags&core.Tagged == 0 || m.limits.Offers == 0
	}
	a := &m.allowance
	return r.size <= m.limits.Eager && (!a.capped || cost(r.size) <= a.window/2)
}

func (m *Machine) handleCredit(f *wire.Frame) *core.Error {
	a := &m.allowance
	if f.Len > uint64(a.window-a.credit) || f.Value > uint64(core.MaxWindow-a.window) {
		return violation("credit that was never spent")
	}
	a.window += int(f.Value)
	a.credit += int(f.Len + f.Value)
	a.capped = f.Flags&wire.Capped != 0
	a.asked = a.asked && f.Len+f.Value == 0
	if m.messages.Len() > 0 {
		m.link.Wake()
	}
	return nil
}

func (m *Machine) handleStarved() {
	w := &m.window
	step := m.grow(w.size * min(growth-1, core.MaxWindow/w.size))
	w.grown += step
	m.shared.Marks.HitIf(step == 0, mark.WindowCapped)
	w.capped, w.answer, w.urgent = step == 0, true, true
	m.link.Wake()
}

// grow adds up to want to the window, and returns how much the budget allowed.
func (m *Machine) grow(want int) int {
	w := &m.window
	step := min(want, m.shared.MaxWindow-w.size)
	for step > 0 && !m.shared.Budget.Take(step) {
		step /= 2
		if step < overhead {
			step = 0
		}
	}
	w.size += step
	return step
}

func (m *Machine) handleYield(f *wire.Frame) *core.Error {
	w := &m.window
	if f.Len > uint64(min(w.size-w.base, w.size-w.held-w.owed-w.grown)) {
		return violation("a yield of credit that the peer does not have")
	}
	w.size -= int(f.Len)
	m.shared.Marks.Hit(mark.CreditYielded)
	w.capped = false
	m.shared.Budget.Give(int(f.Len))
	return nil
}

// fits reports whether the window has room for n more. For a peer that knows no
// credits, it grows on demand.
func (m *Machine) fits(n int) bool {
	w := &m.window
	if short := n - (w.size - w.held - w.owed - w.grown); short > 0 {
		if m.credited() || !m.shared.growPlain(w.size, short) {
			return false
		}
		w.size += short
	}
	return true
}

// growPlain takes n more from the budget for a window of the given size. A peer without
// credits cannot be made to offer what does not fit, so it may outgrow MaxWindow.
func (s *Shared) growPlain(size, n int) bool {
	if n <= s.MaxWindow-size {
		return s.Budget.Take(n)
	}
	return n <= s.PlainWindow-size && s.Budget.TakeShare(size, n)
}

// charge makes in hold n of the window.
func (m *Machine) charge(in *inbound, n int) {
	in.cost += n
	m.window.held += n
	m.peer.held += n
	m.shared.Stats.BufferedBytes += int64(n)
}

// refund frees the credit that in holds.
func (m *Machine) refund(in *inbound) {
	w := &m.window
	paused := m.Paused()
	w.held -= in.cost
	m.peer.held -= in.cost
	m.shared.Stats.BufferedBytes -= int64(in.cost)
	switch {
	case m.err != nil:
		m.shrink()
		if m.peer.held == 0 {
			m.peer.Drained()
		}
	case m.credited():
		m.owe(in.cost)
	case paused:
		m.unpark()
		m.link.Wake()
	}
}

// owe notes credit that the peer may have back.
func (m *Machine) owe(n int) {
	w := &m.window
	w.owed += n
	if w.urgent || w.owed >= w.size/2 {
		m.link.Wake()
	}
}

// shrink gives back to the budget what no message holds.
func (m *Machine) shrink() {
	w := &m.window
	if spare := w.size - max(w.held, w.base); spare > 0 {
		w.size -= spare
		m.shared.Budget.Give(spare)
	}
}

// tickCredit moves the budget from idle connections to busy ones.
func (m *Machine) tickCredit() {
	switch a := &m.allowance; {
	case !m.credited():
		m.shrink()
		if m.Paused() {
			m.unpark()
			m.link.Wake()
		}
	case m.messages.Len() > 0 || a.used:
		a.used = false
		if a.capped { // the budget may have room by now
			a.capped, a.asked = false, false
			m.link.Wake()
		}
	default:
		if spare := min(a.credit, a.window-a.base); spare > 0 {
			a.credit, a.window, a.yield = a.credit-spare, a.window-spare, a.yield+spare
			m.link.Wake()
		}
	}
	if w := &m.window; w.size > w.base && w.owed > 0 { // the peer can yield only what it has
		w.answer = true
		m.link.Wake()
	}
}

// due reports whether a Credit is. A quarter of the window rides along with other
// frames, and half is worth a send of its own.
func (w *creditWindow) due() bool { return w.answer || w.owed > 0 && (w.urgent || w.owed >= w.size>>2) }

func (m *Machine) creditDue() bool { return m.window.due() || m.allowance.yield > 0 || m.allowance.ask }

// nextCredit gives the frame about credit that is due.
func (m *Machine) nextCredit(f *wire.Frame) {
	switch a, w := &m.allowance, &m.window; {
	case w.due():
		f.Type, f.Len, f.Value = wire.Credit, uint64(w.owed), uint64(w.grown)
		if w.capped {
			f.Flags = wire.Capped
		}
		w.urgent = w.urgent && w.owed+w.grown == 0
		w.owed, w.grown, w.answer = 0, 0, false
	case a.yield > 0:
		f.Type, f.Len = wire.Yield, uint64(a.yield)
		a.yield = 0
	default:
		f.Type, a.ask = wire.Starved, false
	}
}
