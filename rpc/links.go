package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/fabric/fabric"
)

// redialTimeout is how long a client waits for a server that it has reached before.
const redialTimeout = 10 * time.Second

var (
	errClientClosed = fmt.Errorf("the client is %w", fabric.ErrClosed)
	errNoServer     = errors.New("what listens there is not a server of " + greeting)
)

// A link is one connection of a client. It is closed when it has been retired and has no users.
type link struct {
	conn   *fabric.Conn
	lastID uint64
	users  int
}

// heardFarewell reports whether the server has drained. It only peeks, since each open call asks.
func (l *link) heardFarewell(ctx context.Context) bool {
	_, err := l.conn.Do(context.WithoutCancel(ctx), fabric.Op{Kind: fabric.Peek, Flags: fabric.NoWait})
	return err == nil
}

// A dial is shared by all calls that need a link, and does not end with any of them.
type dial struct {
	done chan struct{}
	err  error
}

// links has the link that takes a client's new calls, and those that still carry earlier ones.
type links struct {
	fabric *fabric.Fabric
	addr   string
	life   context.Context
	end    context.CancelFunc
	tasks  sync.WaitGroup

	mu      sync.Mutex // never held during a call of the Fabric, which would stop the simulator
	opts    fabric.DialOptions
	current *link
	open    []*link
	dial    *dial
	closed  bool
}

func (s *links) init(f *fabric.Fabric, addr string, opts fabric.DialOptions) {
	s.fabric, s.addr, s.opts = f, addr, opts
	s.opts.Data, s.opts.Queue, s.opts.Shared = []byte(greeting), nil, nil
	s.life, s.end = context.WithCancel(context.Background())
}

// take returns a link to give back, and an id that is new on it.
func (s *links) take(ctx context.Context) (l *link, id uint64, err error) {
	for {
		s.fabric.Yield()
		s.mu.Lock()
		l, d, dials := s.current, s.dial, false
		switch {
		case s.closed:
			err = errClientClosed
		case l != nil:
			l.users, l.lastID, id = l.users+1, l.lastID+1, l.lastID+1
		case ctx.Err() != nil:
			err = ctx.Err()
		case d == nil:
			d, dials = &dial{done: make(chan struct{})}, true
			s.dial = d
			s.tasks.Add(1)
		}
		s.mu.Unlock()
		if err != nil || l != nil {
			return l, id, err
		}
		if dials {
			s.start(s.connect)
		}
		select {
		case <-d.done:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return nil, 0, fmt.Errorf("no connection to %s yet: %w", s.addr, ctx.Err())
		}
		if d.err != nil {
			return nil, 0, d.err
		}
	}
}

// start runs a task that has been added to tasks.
func (s *links) start(task func(context.Context)) {
	s.fabric.Go(s.life, func(ctx context.Context) {
		defer s.tasks.Done()
		task(ctx)
	})
}

func (s *links) connect(ctx context.Context) {
	conn, err := s.fabric.Dial(ctx, s.addr, s.opts)
	if rejection, ok := errors.AsType[*fabric.Error](err); ok && len(rejection.Data) > 0 {
		err = fmt.Errorf("%w: %q", err, rejection.Data)
	}
	if err == nil && string(conn.Info().Data) != greeting {
		conn.Abort()
		err = fmt.Errorf("%s: %w", s.addr, errNoServer)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err == nil:
		s.current = &link{conn: conn}
		s.open = append(s.open, s.current)
		if !s.opts.WaitForListener {
			s.opts.WaitForListener, s.opts.Timeout = true, cmp.Or(s.opts.Timeout, redialTimeout)
		}
	case s.closed:
		s.dial.err = errClientClosed
	default:
		s.dial.err = fmt.Errorf("%w: %w", Unavailable, err) // even if it has timed out, the call's deadline has not passed
	}
	close(s.dial.done)
	s.dial = nil
}

func (s *links) giveBack(l *link) {
	s.mu.Lock()
	l.users--
	last := l.users == 0 && l != s.current && !s.closed
	if last {
		s.open = slices.DeleteFunc(s.open, func(other *link) bool { return other == l })
		s.tasks.Add(1)
	}
	s.mu.Unlock()
	if last {
		s.start(func(context.Context) { l.close() })
	}
}

// close ignores a loss, since each call has told its own outcome.
func (l *link) close() { _ = l.conn.Close() }

// retire keeps new calls off a link that the caller is using.
func (s *links) retire(l *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.current == l {
		s.current = nil
	}
}

func (s *links) retireIfEnded(l *link) (ended bool) {
	ended = l.conn.Info().State != fabric.StateOpen
	if ended {
		s.retire(l)
	}
	return ended
}

// cancel tells the server that nobody waits for a call. It does not hold up the caller.
func (s *links) cancel(l *link, id uint64) {
	s.mu.Lock()
	closed := s.closed
	if !closed {
		l.users++
		s.tasks.Add(1)
	}
	s.mu.Unlock()
	if closed {
		return
	}
	s.start(func(ctx context.Context) {
		defer s.giveBack(l)
		_ = l.conn.Send(ctx, (&message{cancel: true, id: id}).appendTo(nil)) // the end of the connection cancels it too
	})
}

func (s *links) close() {
	s.fabric.Yield()
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.end()
	s.tasks.Wait()
	s.fabric.Yield()
	s.mu.Lock()
	open := s.open
	s.open, s.current = nil, nil
	s.mu.Unlock()
	for _, l := range open {
		l.close()
	}
}
