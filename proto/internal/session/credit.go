package session

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/buffers"
	"github.com/fabric/fabric/proto/internal/wire"
)

const (
	// overhead is what a message costs beyond its payload. It covers an rxOp and its
	// place in the Inbox.
	overhead = 512
	// baseWindow is the credit that a connection has without the shared budget.
	baseWindow = 32 << 10
	// growth is the factor by which a window grows when its sender is starved.
	growth = 8
)

// BaseWindow returns the credit that each peer starts with.
func (env *Env) BaseWindow() int { return min(baseWindow, env.Window) }

// Reserve implements cm.Credit.
func (env *Env) Reserve() int { return env.BaseWindow() }

// Release implements cm.Credit.
func (*Env) Release(int) {}

// cost returns the credit for an eager message.
func cost(payload int) int { return overhead + buffers.Capacity(payload) }

// An allowance is the sender's side of a window. Towards libfabric there is none.
type allowance struct {
	credit, window, base int
	yield                int  // given up, and not yet told
	ask, asked           bool // a Starved is due; one has not been answered with credit
	capped               bool // the answer was that the window cannot grow
	used                 bool // since the last tick
}

// covers reports whether a frame of this price may go.
func (a *allowance) covers(price int) bool { return price <= min(a.credit, a.window>>1) }

func (a *allowance) spend(price int) { a.credit, a.used = a.credit-price, true }

// starve asks for more, unless that has been done.
func (a *allowance) starve(stats *core.Stats) {
	a.used = true
	if !a.asked {
		a.ask, a.asked = true, true
		stats.CreditStalls++
	}
}

func (a *allowance) handleCredit(f *wire.Frame) *core.Error {
	if f.Len > uint64(a.window-a.credit) || f.Value > uint64(core.MaxWindow-a.window) {
		return violation("credit that was never spent")
	}
	a.window += int(f.Value)
	a.credit += int(f.Len + f.Value)
	a.capped = f.Flags&wire.Capped != 0
	a.asked = a.asked && f.Len+f.Value == 0
	return nil
}

// tick gives up the credit of an idle sender, so that busy ones can have the peer's budget.
// It reports whether there is something to send.
func (a *allowance) tick(waiting bool) (wake bool) {
	if waiting || a.used {
		wake, a.used = a.capped, false
		if a.capped { // the budget may have room by now
			a.capped, a.asked = false, false
		}
		return wake
	}
	spare := max(min(a.credit, a.window-a.base), 0)
	a.credit, a.window, a.yield = a.credit-spare, a.window-spare, a.yield+spare
	return spare > 0
}

func (a *allowance) due() bool { return a.yield > 0 || a.ask }

// next gives the frame that is due.
func (a *allowance) next(f *wire.Frame) {
	if a.yield > 0 {
		f.Type, f.Len, a.yield = wire.Yield, uint64(a.yield), 0
	} else {
		f.Type, a.ask = wire.Starved, false
	}
}

// A window is the receiver's side: the memory that a peer's messages may take.
type window struct {
	env         *Env
	size, base  int
	held        int  // by messages
	owed, grown int  // free, and not yet told
	answer      bool // a Starved waits for its Credit
	urgent      bool // the peer is starved, so any credit goes at once
	capped      bool // it could not grow when it was last asked to
}

func newWindow(env *Env) window {
	return window{env: env, size: env.BaseWindow(), base: env.BaseWindow()}
}

// room returns what the peer may still use.
func (w *window) room() int { return w.size - w.held - w.owed - w.grown }

func (w *window) handleStarved() {
	step := min(w.size*min(growth-1, core.MaxWindow/w.size), w.env.Window-w.size)
	for step > 0 && !w.env.Buffered.Take(step) {
		step /= 2
		if step < overhead {
			step = 0
		}
	}
	w.size, w.grown = w.size+step, w.grown+step
	w.env.Marks.HitIf(step == 0, mark.WindowCapped)
	w.capped, w.answer, w.urgent = step == 0, true, true
}

func (w *window) handleYield(f *wire.Frame) *core.Error {
	if f.Len > uint64(min(w.size-w.base, w.room())) {
		return violation("a yield of credit that the peer does not have")
	}
	w.env.Marks.Hit(mark.CreditYielded)
	w.size, w.capped = w.size-int(f.Len), false
	w.env.Buffered.Give(int(f.Len))
	return nil
}

// stretch makes room for n more bytes from libfabric, and reports whether the budget allows
// that. Such a peer cannot be made to wait with an RTS, so it may outgrow Config.Window.
func (w *window) stretch(n int) (ok bool) {
	short, env := n-w.room(), w.env
	switch {
	case short <= 0:
		return true
	case short <= env.Window-w.size:
		ok = env.Buffered.Take(short)
	case short <= env.LibfabricWindow-w.size:
		ok = env.Buffered.TakeShare(w.size, short)
	}
	if ok {
		w.size += short
	}
	return ok
}

// shrink gives back to the budget what no message holds.
func (w *window) shrink() {
	if spare := w.size - max(w.held, w.base); spare > 0 {
		w.size -= spare
		w.env.Buffered.Give(spare)
	}
}

// owe notes credit that the peer may have back, and reports whether that is worth a send of its own.
func (w *window) owe(n int) bool {
	w.owed += n
	return w.urgent || w.owed >= w.size>>1
}

// tick returns credit that an idle peer could yield, and reports whether there is any.
func (w *window) tick() (wake bool) {
	wake = w.size > w.base && w.owed > 0
	w.answer = w.answer || wake
	return wake
}

// due reports whether a Credit is. From a quarter of the window on, one goes along with other frames.
func (w *window) due() bool { return w.answer || w.owed > 0 && (w.urgent || w.owed >= w.size>>2) }

// next gives the Credit that is due.
func (w *window) next(f *wire.Frame) {
	f.Type, f.Len, f.Value = wire.Credit, uint64(w.owed), uint64(w.grown)
	if w.capped {
		f.Flags = wire.Capped
	}
	w.urgent = w.urgent && w.owed+w.grown == 0
	w.owed, w.grown, w.answer = 0, 0, false
}

// tickCredit moves the budget from idle connections to busy ones.
func (s *Session) tickCredit() {
	if !s.native() {
		s.window.shrink()
		if s.in.mustPause() {
			s.rx.retryHeld()
		}
		return
	}
	yields, owes := s.allowance.tick(s.tx.messages.Len() > 0), s.window.tick()
	if yields || owes {
		s.Wake()
	}
}
