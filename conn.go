package fabric

import (
	"context"
	"runtime"
	"weak"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/loop"
	"github.com/fabric/fabric/proto"
)

// A Conn is a reliable connection. Any number of goroutines may share it, and cancelling one
// operation leaves the others unharmed.
//
// Close it when done, also after it has failed: until then it keeps the messages that arrived and were not yet received. The
// garbage collector closes a Conn that has ended and that the program can no longer reach, but never one that lives.
type Conn struct {
	fabric *Fabric
	loop   *loop.Loop
	conn   *proto.Conn
	remote Addr

	// These are guarded by the loop's lock.
	done    doneChan // made by Done
	cleanup runtime.Cleanup
	closed  bool // the program has closed c, so it needs no cleanup
}

// loopFor chooses the loop of a new connection, before its link is made.
func (f *Fabric) loopFor(shared *Endpoint) *loop.Loop {
	if shared != nil {
		return shared.loop
	}
	return f.group.Pick()
}

// adopt makes a connection from a finished handshake, on the loop that loopFor has chosen.
func (f *Fabric) adopt(op string, l *loop.Loop, h proto.Handoff, events *Queue, shared *Endpoint) (*Conn, error) {
	var cfg proto.ConnConfig
	if shared != nil {
		cfg.Shared = shared.reliable
	}
	c := &Conn{fabric: f, loop: l, remote: AddrFrom(h.Peer())}
	cfg.Handle, cfg.Events = c, events.sink(l)
	if !f.simulated { // a run must not depend on the collector
		cfg.Weaken = c.weaken
	}
	engine := l.Lock()
	defer l.Unlock()
	var err *core.Error
	if c.conn, err = engine.Adopt(h, cfg); err != nil {
		return nil, newError(op, c.String(), err)
	}
	return c, nil
}

// weaken is proto.ConnConfig.Weaken. It arranges for the connection to be closed once c is unreachable.
func (c *Conn) weaken() func() core.Handle {
	l, pointer := c.loop, weak.Make(c)
	if !c.closed {
		// The loop may be busy, and must not hold up the program's other cleanups.
		c.cleanup = runtime.AddCleanup(c, func(conn *proto.Conn) { go forgetConn(l, conn) }, c.conn)
	}
	return func() core.Handle { return pointer.Value() }
}

// String returns the peer's address.
func (c *Conn) String() string { return c.remote.String() }

// RemoteAddr returns the peer's address.
func (c *Conn) RemoteAddr() Addr { return c.remote }

// Done returns a channel that is closed when c has ended, at the moment of its [Closed] event. So
// after a clean end by the peer it waits until the messages that c keeps have been received, for
// up to [Config.PeerTimeout]. [ConnInfo.Err] gives the cause.
func (c *Conn) Done() <-chan struct{} {
	c.loop.Lock()
	defer c.loop.Unlock()
	if c.done == nil {
		c.done = make(doneChan)
		c.conn.AwaitEnd(&core.Op{Common: core.Common{Kind: core.Control, Sink: c.done}})
	}
	return c.done
}

// A doneChan is a core.Sink for one operation.
type doneChan chan struct{}

func (done doneChan) Deliver(int, core.Ops) bool {
	close(done)
	return true
}

// Shutdown ends c cleanly. It refuses new sends, reads, writes and atomics, and waits
// for those already accepted. Then it says goodbye, and lets the peer finish the operations
// that it has begun. The peer can still receive what was sent, and then gets [ErrShutdown].
//
// It fails with [ErrLost] if a message may have been lost. On any return c is closed. If ctx
// ends first, it is aborted as by [Conn.Abort].
func (c *Conn) Shutdown(ctx context.Context) error {
	_, err := c.loop.Control(ctx, func(_ *proto.Engine, op *core.Op) { c.conn.Shutdown(op) })
	if err != nil {
		return newError("shutdown", c.String(), withLoss(err, c.close(c.conn.Abandon)))
	}
	return c.Close()
}

// Close ends c's operations with [ErrClosed], and drops the messages that have not been received. It waits until the
// peer's library has every message whose send has succeeded. That needs nothing of the peer's program, and takes at most
// [Config.PeerTimeout]. If some may not have arrived, also because c ended earlier, it fails with [ErrLost].
//
// A Go peer can still receive those messages, and then gets [ErrShutdown], or [ErrReset] if a send or a write was
// cut short. When Close returns, the grants of c reach no memory. A second Close does nothing.
func (c *Conn) Close() error {
	if err := c.close(c.conn.Close); err != nil {
		return newError("close", c.String(), err)
	}
	return nil
}

// Abort is like [Conn.Close], but does not wait for the peer. Messages on their way may be
// lost, and a Go peer gets [ErrReset].
func (c *Conn) Abort() {
	_ = c.close(func(op *core.Op) { // Close only waits here for NICs to release memory; after an abort it returns no error
		c.conn.Abort()
		c.conn.Close(op)
	})
}

func (c *Conn) close(start func(op *core.Op)) *core.Error {
	_, err := c.loop.Control(context.Background(), func(_ *proto.Engine, op *core.Op) {
		c.closed = true
		c.cleanup.Stop()
		start(op)
	})
	return err
}

func forgetConn(l *loop.Loop, conn *proto.Conn) {
	l.Lock()
	defer l.Unlock()
	conn.Forget()
}
