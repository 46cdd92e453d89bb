package sim

import (
	"context"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim/internal/sched"
)

// A Task stands in for a goroutine under [World.Run]. Under [Run] it is one.
type Task struct{ task *sched.Task }

// Go starts a task that belongs to no host, so that no pause or crash stops it. The
// name appears in the report of a hang.
func (w *World) Go(name string, run func()) *Task {
	defer w.enter()()
	return &Task{w.sched.Go(nil, name, run)}
}

// Wait waits until t has returned or its host has crashed. If ctx ends first, it
// returns ctx's error.
func (t *Task) Wait(ctx context.Context) error { return t.task.Join(ctx) }

// Sleep waits for d of virtual time. If ctx ends first, it returns ctx's error.
func (w *World) Sleep(ctx context.Context, d time.Duration) error { return w.sched.Sleep(ctx, d) }

// WithTimeout is [context.WithTimeout] in virtual time.
func (w *World) WithTimeout(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return w.sched.WithDeadline(parent, core.Time(w.Now()).Add(d))
}

// WithCancel is [context.WithCancel] for tasks.
func (w *World) WithCancel(parent context.Context) (context.Context, context.CancelFunc) {
	return w.sched.WithCancel(parent)
}

// A Cond lets tasks wait for a change in the memory that they share.
type Cond struct {
	world *World
	cond  sched.Cond
}

// NewCond returns a Cond that nobody waits on.
func (w *World) NewCond() *Cond { return &Cond{w, w.sched.NewCond()} }

// Wait waits until ready reports true. It asks at once, and after each
// [Cond.Broadcast]. If ctx ends first, it returns ctx's error.
func (c *Cond) Wait(ctx context.Context, ready func() bool) error { return c.cond.Wait(ctx, ready) }

// Broadcast makes every waiter look again.
func (c *Cond) Broadcast() {
	defer c.world.enter()()
	c.cond.Broadcast()
}
