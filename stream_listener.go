package fabric

import (
	"cmp"
	"context"
	"net"

	"github.com/fabric/fabric/internal/loop"
)

// ListenStream is [Fabric.Listen] for byte streams. Each connection is a [*Stream].
//
// As with TCP, dials succeed ahead of Accept, up to [ListenOptions.MaxPending] of them, and
// closing the listener resets those. The options cannot have a Queue.
func (f *Fabric) ListenStream(ctx context.Context, addr string, opts ListenOptions) (net.Listener, error) {
	const op = "listen"
	if opts.Queue != nil {
		return nil, netError(op, addr, invalid(op, addr, "a stream takes no ListenOptions.Queue"))
	}
	inner, err := f.Listen(ctx, addr, opts)
	if err != nil {
		return nil, netError(op, addr, err)
	}
	l := &streamListener{inner: inner, room: cmp.Or(opts.MaxPending, defaultMaxPending)}
	if err := l.state.Init(f.group, func() { l.stop(net.ErrClosed) }); err != nil {
		return nil, netError(op, addr, newError(op, addr, err))
	}
	f.runtime.Go(l.takeRequests)
	return l, nil
}

// A streamListener accepts each request in a task of its own, so that a slow dialer
// holds up no other.
type streamListener struct {
	inner *Listener

	state   loop.Cond
	room    int // in the backlog, less the accepts in progress
	backlog []*Stream
	err     error // why it takes no more
	closed  bool
}

// takeRequests runs until the listener, its Fabric or its device is gone.
func (l *streamListener) takeRequests() {
	for l.reserve() {
		request, err := l.inner.Next(context.Background())
		if err != nil {
			l.stop(err)
			break
		}
		l.inner.fabric.runtime.Go(func() { l.admit(request) })
	}
	l.state.Release()
	l.resetBacklog()
}

// reserve waits for a place in the backlog, and reports false if l has stopped.
func (l *streamListener) reserve() bool {
	l.state.Lock()
	defer l.state.Unlock()
	l.state.Wait(func() bool { return l.room > 0 || l.err != nil })
	l.room--
	return l.err == nil
}

func (l *streamListener) admit(request *Request) {
	var s *Stream
	if conn, err := request.Accept(context.Background(), AcceptOptions{}); err == nil {
		s = newStream(conn)
	}
	l.state.Lock()
	if s == nil {
		l.room++ // the dialer has given up
	} else {
		l.backlog = append(l.backlog, s)
	}
	late := l.err != nil
	l.state.Broadcast()
	l.state.Unlock()
	if late {
		l.resetBacklog()
	}
}

// stop ends every wait.
func (l *streamListener) stop(err error) {
	l.state.Lock()
	defer l.state.Unlock()
	l.err = cmp.Or(l.err, err)
	l.state.Broadcast()
}

func (l *streamListener) resetBacklog() {
	l.state.Lock()
	backlog := l.backlog
	l.backlog = nil
	l.state.Unlock()
	for _, s := range backlog {
		s.conn.Close()
	}
}

func (l *streamListener) Accept() (net.Conn, error) {
	l.state.Lock()
	defer l.state.Unlock()
	l.state.WaitInLine(func() bool { return len(l.backlog) > 0 || l.err != nil })
	if l.err != nil {
		return nil, netError("accept", l.Addr().String(), l.err)
	}
	s := l.backlog[0]
	l.backlog[0], l.backlog = nil, l.backlog[1:]
	if l.room++; l.room == 1 {
		l.state.Broadcast()
	}
	return s, nil
}

func (l *streamListener) Close() error {
	l.state.Lock()
	again := l.closed
	l.closed = true
	l.state.Unlock()
	if again {
		return netError("close", l.Addr().String(), net.ErrClosed)
	}
	l.stop(net.ErrClosed)
	l.inner.fabric.group.Promptly(func() { l.inner.Close() })
	return nil
}

func (l *streamListener) Addr() net.Addr { return l.inner.Addr() }
