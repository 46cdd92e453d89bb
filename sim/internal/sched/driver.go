package sched

import (
	"fmt"
	"runtime"
	"sync/atomic"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim/internal/stacks"
)

// A Driver lets ordinary goroutines use a Scheduler in place of coroutines. From Enter
// to Leave a goroutine is a Task like any other, a guest, and only one guest runs at a
// time. Those of a Bubble are let in by the seed, and those of an Ungated as they come.
type Driver interface {
	// Drive runs start, which makes the first task. It returns when every task has
	// ended, the run has failed or the clock has reached limit.
	Drive(start func(), limit core.Time) error
	// Now returns the time. Any goroutine of the run may call it.
	Now() core.Time

	enter()
	leave()
	spawned()
	// suspend blocks a guest until it is woken or done is closed.
	suspend(t *Task, done <-chan struct{})
	// stir wakes t, as Task.wake does, but may be called by a goroutine that has not entered.
	stir(t *Task)
}

// A guest is the extra state of a Task that stands for a goroutine, from its Enter to its
// Leave.
type guest struct {
	orders chan order
	done   <-chan struct{} // of the context that it is about to wait on

	// In a Bubble:
	number    uint64 // in order of admission
	rank      stacks.Rank
	suspended bool
}

type order uint8

const (
	proceed order = iota
	identify
)

func (s *Scheduler) newGuest() *Task {
	t := &Task{sched: s, name: "a goroutine", guest: &guest{orders: make(chan order, 1)}}
	t.timer.Fire = t.wake
	return t
}

// Enter makes the calling goroutine the one that runs, until Leave. Pairs may nest. A
// coroutine needs neither.
func (s *Scheduler) Enter() {
	if s.driver != nil {
		s.driver.enter()
	}
}

// Leave ends an Enter.
func (s *Scheduler) Leave() {
	if s.driver != nil {
		s.driver.leave()
	}
}

// Requeue is for a guest that has woken goroutines. In a Bubble it waits until those
// have blocked again, so that it does not race with them.
func (s *Scheduler) Requeue() {
	s.Enter()
	s.Leave()
}

// spawn is Go, for any goroutine.
func (s *Scheduler) spawn(t *Task, run func()) {
	s.driver.spawned()
	go func() {
		if t.name != Internal {
			defer s.roster.name(t)()
		}
		s.Enter()
		s.tasks.Push(&t.inScheduler, t)
		if t.group != nil {
			t.group.Enter()
		}
		s.begun++
		s.Leave()
		returned := false
		defer func() {
			r, stack := recover(), ""
			if r != nil {
				stack = callers()
			}
			s.Enter()
			defer s.Leave()
			if r != nil {
				s.Fail(fmt.Errorf("%w in %v: %v%s", ErrPanic, t, r, stack))
			} else if !returned && t.group != nil {
				s.Fail(fmt.Errorf("%v ended without returning, as it does by t.Fatal", t))
			}
			t.end()
		}()
		run()
		returned = true
	}()
}

// An ending keeps goroutines out of a run that has failed.
type ending struct {
	by atomic.Uint64 // the goroutine that called Abandon
}

// Abandon gives up a failed run. Goroutines that come to it stay there for ever. The
// caller is ended instead, so that a test's cleanups cannot hang.
func (s *Scheduler) Abandon() { s.abandoned.by.Store(stacks.SelfID()) }

// halt does not return if the run has been abandoned.
func (e *ending) halt() {
	if by := e.by.Load(); by != 0 {
		if by == stacks.SelfID() {
			runtime.Goexit()
		}
		select {}
	}
}
