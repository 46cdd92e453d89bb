package sched

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim/internal/stacks"
)

// An Ungated is a Driver in real time, whose guests merely share a mutex. It asks
// nothing of what goroutines do between their visits, and repeats nothing.
//
// It has no goroutine of its own. Whoever takes the mutex brings the clock up to date,
// and whoever gives it back wakes the guests that have become ready.
type Ungated struct {
	sched  *Scheduler
	spawns atomic.Int64
	ended  chan struct{}

	mu    sync.Mutex
	owner atomic.Uint64 // the goroutine that has entered
	depth int           // of its calls of Enter
	alarm *time.Timer
	over  bool
}

// NewUngated makes s's tasks goroutines.
func (s *Scheduler) NewUngated() *Ungated {
	u := &Ungated{sched: s, ended: make(chan struct{})}
	u.alarm = time.AfterFunc(time.Duration(core.Never), func() {
		u.lock()
		u.unlock()
	})
	s.driver, s.epoch = u, time.Now()
	s.roster.overlook(stacks.Others(0))
	return u
}

// Now implements Driver.
func (u *Ungated) Now() core.Time { return u.sched.At(time.Now()) }

// Drive implements Driver.
func (u *Ungated) Drive(start func(), limit core.Time) error {
	start()
	patience := time.NewTimer(time.Duration(limit))
	defer patience.Stop()
	select {
	case <-u.ended:
	case <-patience.C:
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.over {
		u.sched.Fail(u.sched.overdue(limit))
		u.finish()
	}
	return u.sched.err
}

func (u *Ungated) finish() {
	u.over = true
	u.alarm.Stop()
	close(u.ended)
}

func (u *Ungated) lock() {
	u.sched.abandoned.halt()
	u.mu.Lock()
	clock, now := u.sched.clock, u.Now()
	if !u.over {
		for !clock.Skip(now) {
			clock.Step(now)
		}
	}
}

func (u *Ungated) unlock() {
	s := u.sched
	defer u.mu.Unlock()
	if u.over {
		return
	}
	if s.err != nil || s.tasks.Len() == 0 && s.begun == u.spawns.Load() {
		u.finish()
		return
	}
	for _, t := range s.ready {
		u.stir(t)
	}
	clear(s.ready)
	s.ready = s.ready[:0]
	u.alarm.Reset(s.clock.Next().Sub(u.Now()))
}

// own makes the goroutine that has the mutex a guest, or with nil ends its visit.
func (u *Ungated) own(t *Task, goroutine uint64, depth int) {
	u.sched.current, u.depth = t, depth
	u.owner.Store(goroutine)
}

func (u *Ungated) enter() {
	if self := stacks.SelfID(); u.owner.Load() == self {
		u.depth++
	} else {
		u.lock()
		u.own(u.sched.newGuest(), self, 1)
	}
}

func (u *Ungated) leave() {
	u.depth--
	if u.depth == 0 {
		u.own(nil, 0, 0)
		u.unlock()
	}
}

func (u *Ungated) spawned() { u.spawns.Add(1) }

func (u *Ungated) suspend(t *Task, done <-chan struct{}) {
	self, depth := u.owner.Load(), u.depth
	u.own(nil, 0, 0)
	u.unlock()
	select {
	case <-t.guest.orders:
	case <-done:
	}
	u.lock()
	u.own(t, self, depth)
	t.parked = false
}

func (u *Ungated) stir(t *Task) {
	select {
	case t.guest.orders <- proceed:
	default: // it has yet to take the last
	}
}

// overdue is the failure of goroutines that have not ended in time.
func (s *Scheduler) overdue(limit core.Time) error {
	return fmt.Errorf("%w: goroutines still wait at the time limit, %v%s", ErrHang, time.Duration(limit), s.Describe())
}
