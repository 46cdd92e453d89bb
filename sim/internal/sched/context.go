package sched

import (
	"context"
	"errors"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/sim/internal/clock"
)

// epoch is the date at which virtual time begins, here as in a synctest bubble.
var epoch = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

var errForeign = errors.New("a context from package context cannot wake a task: use World.WithTimeout or World.WithCancel")

// A scope is a context that knows who waits on it, so that its end wakes only them.
type scope struct {
	sched    *Scheduler
	parent   context.Context //nolint:containedctx // it is a context
	deadline core.Time
	err      error
	done     chan struct{} // made on demand
	timer    clock.Timer
	waiters  list.List[Task]
	children list.List[scope]
	inParent list.Node[scope]
}

type scopeKey struct{}

// WithCancel is context.WithCancel for tasks.
func (s *Scheduler) WithCancel(parent context.Context) (context.Context, context.CancelFunc) {
	return s.WithDeadline(parent, core.Never)
}

// WithDeadline is context.WithDeadline for tasks.
func (s *Scheduler) WithDeadline(parent context.Context, deadline core.Time) (context.Context, context.CancelFunc) {
	if s.driver != nil && deadline == core.Never {
		return context.WithCancel(parent)
	} else if s.driver != nil {
		return context.WithDeadline(parent, s.epoch.Add(time.Duration(deadline)))
	}
	c := &scope{sched: s, parent: parent, deadline: deadline, err: parent.Err()}
	if c.err == nil {
		if above := s.own(parent); above != nil {
			c.deadline = min(deadline, above.deadline)
			above.children.Push(&c.inParent, c)
		}
		c.timer.Fire = func() { c.end(context.DeadlineExceeded) }
		if deadline <= s.clock.Now() {
			c.timer.Fire()
		} else {
			s.clock.Set(&c.timer, deadline)
		}
	}
	return c, func() { c.end(context.Canceled) }
}

// own returns the scope whose end also ends ctx, or nil if ctx never ends.
func (s *Scheduler) own(ctx context.Context) *scope {
	if c, ok := ctx.(*scope); ok {
		return c
	}
	done := ctx.Done()
	if done == nil {
		return nil
	}
	c, ok := ctx.Value(scopeKey{}).(*scope)
	if !ok || c.Done() != done {
		s.Abort(errForeign)
	}
	return c
}

func (c *scope) end(err error) {
	if c.err != nil {
		return
	}
	c.err = err
	c.sched.clock.Stop(&c.timer)
	c.inParent.Remove()
	if c.done != nil {
		close(c.done)
	}
	for t := c.waiters.Pop(); t != nil; t = c.waiters.Pop() {
		t.wake()
	}
	for child := c.children.Pop(); child != nil; child = c.children.Pop() {
		child.end(err)
	}
}

func (c *scope) Err() error { return c.err }

func (c *scope) Deadline() (time.Time, bool) {
	if c.deadline == core.Never {
		return time.Time{}, false
	}
	return epoch.Add(time.Duration(c.deadline)), true
}

func (c *scope) Done() <-chan struct{} {
	if c.done == nil {
		c.done = make(chan struct{})
		if c.err != nil {
			close(c.done)
		}
	}
	return c.done
}

func (c *scope) Value(key any) any {
	if key == (scopeKey{}) {
		return c
	}
	return c.parent.Value(key)
}
