package loop

import (
	"cmp"
	"context"

	"github.com/fabric/fabric/internal/core"
)

// A SyncPair is a send and a receive that one caller waits for. It is woken once, not for each.
type SyncPair struct {
	Send, Recv core.Op
	loop       *Loop
	waiter     waiter
	open       int  // operations that have not been delivered
	canceling  bool // the caller already knows of a failure
}

// NewSyncPair returns a SyncPair with zero Ops.
func (l *Loop) NewSyncPair() *SyncPair {
	if p, ok := l.syncPairs.Get().(*SyncPair); ok {
		return p
	}
	return &SyncPair{loop: l, waiter: waiter{signal: l.group.host.Runtime.NewSignal()}}
}

// Free gives p back for reuse.
func (p *SyncPair) Free() {
	p.Send.Clear()
	p.Recv.Clear()
	p.canceling = false
	p.waiter.state.Store(running)
	p.loop.syncPairs.Put(p)
}

// Deliver implements core.Sink.
func (p *SyncPair) Deliver(_ int, ops core.Ops) bool {
	p.open--
	if p.open == 0 || !p.canceling && ops.First == &p.Send && p.Send.Err != nil {
		p.waiter.finish(p.loop)
	}
	return true
}

// Run posts the receive and then the send, and returns when both have ended. A send that fails
// cancels the receive. It reports whether the receive was posted, and why the send was not.
func (p *SyncPair) Run(ctx context.Context, target core.Target) (posted bool, refusal *core.Error) {
	l := p.loop
	l.group.Enter()
	if err := ContextError(ctx); err != nil {
		return false, err
	}
	p.Send.Sink, p.Recv.Sink = p, p
	l.beginPost()
	if err := l.post(target, &p.Recv); err != nil {
		l.endPost(false)
		return false, err
	}
	p.open = 1
	if refusal = l.post(target, &p.Send); refusal == nil {
		p.open++
	}
	l.endPost(refusal == nil && l.mayHold())
	if refusal != nil || !l.group.await(ctx, &p.waiter, l.set, l.group.spin) || p.Send.Err != nil {
		p.cancel(cmp.Or(ContextError(ctx), errCanceled), refusal == nil)
	}
	return true, refusal
}

func (p *SyncPair) cancel(err *core.Error, sendPosted bool) {
	l := p.loop
	engine := l.Lock()
	if p.open > 0 {
		p.canceling = true
		p.waiter.state.Store(running)
		engine.Cancel(&p.Recv, err)
		if sendPosted {
			engine.Cancel(&p.Send, err)
		}
	}
	l.Unlock()
	l.group.await(context.Background(), &p.waiter, l.set, l.group.spin) // a NIC may still have the memory
}
