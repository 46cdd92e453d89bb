package fabric

import (
	"context"
	"runtime"
	"weak"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/loop"
	"github.com/fabric/fabric/proto"
)

// A Conn is a reliable connection. Any number of goroutines may share it, and
// cancelling one's operation leaves the others unharmed.
//
// Close it when done, also after it has failed: until then it keeps the messages
// that arrived and were not yet received. The garbage collector closes one that has
// ended and that the program can no longer reach, but never one that lives.
type Conn struct {
	fabric *Fabric
	loop   *loop.Loop
	conn   *proto.Conn
	remote Addr

	// Under the loop's lock.
	cleanup runtime.Cleanup
	closed  bool // by the program, so it needs no cleanup
}

// adopt makes a connection from a finished handshake, on l unless shared has another loop.
func (f *Fabric) adopt(op string, l *loop.Loop, h proto.Handoff, events *Queue, shared *Endpoint) (*Conn, error) {
	var cfg proto.ConnConfig
	if shared != nil {
		l, cfg.Shared = shared.loop, shared.reliable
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

// weaken is proto.ConnConfig.Weaken. It has c's connection closed once c is unreachable.
func (c *Conn) weaken() func() core.Handle {
	l, pointer := c.loop, weak.Make(c)
	if !c.closed {
		// The loop may be busy, and must not hold up the program's other cleanups.
		c.cleanup = runtime.AddCleanup(c, func(conn *proto.Conn) { go closeConn(l, conn) }, c.conn)
	}
	return func() core.Handle { return pointer.Value() }
}

// String returns the peer's address.
func (c *Conn) String() string { return c.remote.String() }

// RemoteAddr returns the peer's address.
func (c *Conn) RemoteAddr() Addr { return c.remote }

// Shutdown ends c cleanly. It refuses new sends, reads, writes and atomics, waits
// for those already accepted, says goodbye, and waits for the peer to
// answer. The peer can still receive what was sent, and then gets [ErrShutdown].
//
// It fails if [ConnInfo.Lost] is set. On any return c is closed. If ctx ends first, it
// is aborted as by [Conn.Close].
func (c *Conn) Shutdown(ctx context.Context) error {
	_, err := c.loop.Control(ctx, func(_ *proto.Engine, op *core.Op) { c.conn.Shutdown(op) })
	_ = c.Close() // it cannot fail
	if err != nil {
		return newError("shutdown", c.String(), err)
	}
	return nil
}

// Close aborts c. Its operations end with [ErrClosed], messages on their way may be
// lost, and a Go peer gets [ErrReset]. A second Close does nothing.
func (c *Conn) Close() error {
	c.loop.Lock()
	defer c.loop.Unlock()
	c.closed = true
	c.cleanup.Stop()
	c.conn.Close()
	return nil
}

func closeConn(l *loop.Loop, conn *proto.Conn) {
	l.Lock()
	defer l.Unlock()
	conn.Close()
}
