package sched

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
)

// await parks the calling task until it is woken or ctx ends.
func (s *Scheduler) await(ctx context.Context) {
	t := s.running()
	if t.guest != nil {
		t.guest.done = ctx.Done()
	} else if c := s.own(ctx); c != nil {
		c.waiters.Push(&t.inContext, t)
	}
	t.park()
	t.inContext.Remove()
}

// Sleep waits for d, or until ctx ends.
func (s *Scheduler) Sleep(ctx context.Context, d time.Duration) error {
	s.Enter()
	defer s.Leave()
	t, until := s.running(), s.clock.Now().Add(d)
	s.clock.Set(&t.timer, until)
	for t.timer.Pending() || until == core.Never {
		if err := ctx.Err(); err != nil {
			s.clock.Stop(&t.timer)
			return err
		}
		s.await(ctx)
	}
	return nil
}

// A Cond is a list of waiting tasks.
type Cond struct {
	sched   *Scheduler
	waiters list.List[Task]
}

// NewCond returns a Cond, which must not be copied once used.
func (s *Scheduler) NewCond() Cond { return Cond{sched: s} }

// Wait waits until ready reports true, or ctx ends.
func (c *Cond) Wait(ctx context.Context, ready func() bool) error {
	c.sched.Enter()
	defer c.sched.Leave()
	for !ready() {
		if err := ctx.Err(); err != nil {
			return err
		}
		t := c.sched.running()
		c.waiters.Push(&t.inCond, t)
		c.sched.await(ctx)
		t.inCond.Remove()
	}
	return nil
}

// Broadcast wakes every waiter.
func (c *Cond) Broadcast() {
	for t := c.waiters.Pop(); t != nil; t = c.waiters.Pop() {
		t.wake()
	}
}

type signal struct {
	sched    *Scheduler
	notified bool
	waiter   *Task
}

// NewSignal returns a signal for s's tasks.
func (s *Scheduler) NewSignal() core.Signal {
	if s.driver != nil {
		return &sharedSignal{sched: s}
	}
	return &signal{sched: s}
}

func (g *signal) Notify() {
	g.notified = true
	if g.waiter != nil {
		g.waiter.wake()
	}
}

func (g *signal) Wait(ctx context.Context) bool {
	for !g.notified && ctx.Err() == nil {
		if g.waiter != nil && !g.waiter.killed {
			panic("sim: two tasks wait on one Signal")
		}
		g.waiter = g.sched.running()
		g.sched.await(ctx)
		g.waiter = nil
	}
	// When both have happened, a select may take either.
	if !g.notified || ctx.Err() != nil && g.sched.dice.Chance(0.5) {
		return false
	}
	g.notified = false
	return true
}

// A sharedSignal is for a Driver, where any goroutine may notify, guest or not.
type sharedSignal struct {
	sched    *Scheduler
	notified atomic.Bool
	waiter   atomic.Pointer[Task]
}

func (g *sharedSignal) Notify() {
	g.notified.Store(true)
	if t := g.waiter.Load(); t != nil {
		g.sched.driver.stir(t)
	}
}

func (g *sharedSignal) Wait(ctx context.Context) bool {
	s := g.sched
	s.Enter()
	defer s.Leave()
	if g.waiter.Swap(s.current) != nil {
		panic("sim: two goroutines wait on one Signal")
	}
	for !g.notified.Load() && ctx.Err() == nil {
		s.await(ctx)
	}
	g.waiter.Store(nil)
	return (ctx.Err() == nil || s.dice.Chance(0.5)) && g.notified.Swap(false)
}
