package kernel

import (
	"context"
	"slices"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
)

// A watch is an interest in a socket: a poller's, or that of a task in Await.
type watch struct {
	socket *socket
	events core.Events
	token  uint64
	poller *poller
	waiter core.Signal // if poller is nil

	inReady list.Node[watch]
	index   int // in the poller's watches
}

func (w *watch) ready() core.Events { return w.socket.events() & (w.events | core.Broken) }

// check tells w's poller, or wakes its task, if the socket is ready.
func (w *watch) check() {
	switch {
	case w.ready() == 0:
	case w.poller == nil:
		w.waiter.Notify()
	default:
		w.poller.list(w)
	}
}

func (w *watch) end() {
	s := w.socket
	s.watches = slices.DeleteFunc(s.watches, func(other *watch) bool { return other == w })
	if w.poller == nil {
		w.waiter.Notify()
	} else {
		w.poller.forget(w)
	}
}

// Await blocks until a socket has one of the events, breaks or is closed. It reports
// false if ctx ended first.
func (p *Process) Await(ctx context.Context, fd core.FD, events core.Events) bool {
	s := p.socket(callPoll, fd)
	if s == nil {
		return true
	}
	w := &watch{socket: s, events: events, waiter: p.machine.net.Tasks.NewSignal()}
	s.watches = append(s.watches, w)
	defer w.end()
	w.check()
	return w.waiter.Wait(ctx)
}
