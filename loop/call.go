package loop

import (
	"context"
	"time"

	"github.com/fabric/fabric/internal/core"
)

// A Call is a blocking operation: a post and a wait.
type Call struct {
	Op     core.Op
	loop   *Loop
	waiter waiter
}

// NewCall returns a Call with a zero Op.
func (l *Loop) NewCall() *Call {
	if c, ok := l.calls.Get().(*Call); ok {
		return c
	}
	return &Call{loop: l, waiter: waiter{signal: l.group.host.Runtime.NewSignal()}}
}

// Free gives c back for reuse.
func (c *Call) Free() {
	c.Op = core.Op{}
	c.waiter.state.Store(running)
	c.loop.calls.Put(c)
}

// Deliver implements core.Sink.
func (c *Call) Deliver(int, *core.Op, *core.Op, int) bool {
	c.waiter.finish(c.loop)
	return true
}

// Run posts c.Op on target, and returns when it has a result or is refused.
func (c *Call) Run(ctx context.Context, target core.Target) *core.Error {
	c.loop.group.Enter()
	err := ContextError(ctx)
	if err == nil {
		c.Op.Sink = c
		c.loop.Lock()
		err = c.loop.post(target, &c.Op)
		c.loop.release(c.loop.mayHold())
	}
	if err == nil {
		c.wait(ctx, c.loop.group.spin)
	}
	return err
}

// wait leaves the choice between a result and a cancellation to the engine.
func (c *Call) wait(ctx context.Context, spin time.Duration) {
	l := c.loop
	if !l.group.await(ctx, &c.waiter, l.set(), spin) {
		l.Lock().Cancel(&c.Op, ContextError(ctx))
		l.Unlock()
		l.group.await(context.Background(), &c.waiter, l.set(), spin) // a NIC may still have the memory
	}
}

// Control calls start under the lock, and waits for the engine to complete op.
func (l *Loop) Control(ctx context.Context, start func(e core.Engine, op *core.Op)) core.Result {
	l.group.Enter()
	if err := ContextError(ctx); err != nil {
		return core.Result{Err: err}
	}
	return l.control(ctx, start)
}

// control is Control even if ctx has ended.
func (l *Loop) control(ctx context.Context, start func(e core.Engine, op *core.Op)) core.Result {
	c := l.NewCall()
	defer c.Free()
	c.Op.Kind, c.Op.Sink = core.Control, c
	start(l.Lock(), &c.Op)
	l.Unlock()
	c.wait(ctx, controlSpins*l.group.spin)
	return c.Op.Result
}
