package fabric

import (
	"context"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/loop"
)

// A Conn is a reliable connection. Any number of goroutines may share it, and
// cancelling one's operation leaves the others unharmed.
//
// Close it when done, also after it has failed: until then it keeps the messages
// that arrived and were not yet received.
type Conn struct {
	fabric *Fabric
	loop   *loop.Loop
	conn   core.Conn
	remote Addr
}

// adopt makes a connection from a finished handshake, on l unless shared has another loop.
func (f *Fabric) adopt(op string, l *loop.Loop, h core.Handoff, events *Queue, shared *Endpoint) (*Conn, error) {
	var cfg core.ConnConfig
	if shared != nil {
		l, cfg.Shared = shared.loop, shared.reliable
	}
	c := &Conn{fabric: f, loop: l, remote: AddrFrom(h.Peer())}
	cfg.Handle, cfg.Events = c, events.sink(l)
	engine := l.Lock()
	defer l.Unlock()
	var err *core.Error
	if c.conn, err = engine.Adopt(h, cfg); err != nil {
		return nil, newError(op, c.String(), err)
	}
	return c, nil
}

// String returns the peer's address.
func (c *Conn) String() string { return c.remote.String() }

// RemoteAddr returns the peer's address.
func (c *Conn) RemoteAddr() Addr { return c.remote }

// ConnInfo describes a connection.
type ConnInfo struct {
	ID uint64 // names it in its Fabric's log and trace

	// State is "open", "closing" or "ended". A peer of an [Endpoint] can also be
	// "connecting", or "idle" while it needs no link.
	State string

	Transport     string // "tcp" or "verbs"
	Device        string // with verbs, the device, port and GID, in words
	Fallback      error  // with TCP, why it is not verbs, if the address allowed that
	Local, Remote Addr
	Data          []byte // the peer's private data

	// Version is that of the protocol between Go peers. It is 0 if the peer speaks
	// only libfabric's.
	Version int
	Tagged  bool // the peer takes tagged messages
	Atomics bool // the peer applies atomics

	EagerLimit  int // longer messages wait for their receive; 0 if none do
	MaxRequests int // reads, writes and atomics in flight

	Sending   int    // sends, reads, writes and atomics that have not ended
	Receiving int    // receives that wait for a message from this peer alone
	Buffered  int    // bytes of its window that the peer's unreceived messages hold
	Waiting   string // what holds up traffic, if anything, in words
	Err       error  // why the connection ended; nil while it lives

	// Lost is set once a peer of an [Endpoint] has lost a link that carried sends without
	// [Delivered]. Some of those may be missing, though later ones arrive.
	Lost error
}

// Info describes c as it is now.
func (c *Conn) Info() ConnInfo {
	c.loop.Lock()
	in := c.conn.Info()
	c.loop.Unlock()
	return connInfo(&in)
}

func connInfo(in *core.ConnInfo) ConnInfo {
	peer := Addr{in.Remote}.String()
	info := ConnInfo{
		ID: in.ID, State: in.State, Sending: in.Sending, Receiving: in.Receiving,
		Transport: in.Transport(), Device: in.Device, Local: Addr{in.Local}, Remote: Addr{in.Remote}, Data: in.Data,
		Version: in.Version, Tagged: in.Caps&core.CanTag != 0, Atomics: in.Caps&core.CanAtomic != 0,
		EagerLimit: in.EagerLimit, MaxRequests: in.MaxRequests, Buffered: in.Buffered, Waiting: in.Waiting,
	}
	if in.Fallback != nil {
		info.Fallback = newError("verbs to", peer, in.Fallback)
	}
	if in.Lost != nil {
		info.Lost = newError(Send.String(), peer, in.Lost)
	}
	if in.Err != nil {
		info.Err = newError(Closed.String(), peer, in.Err)
	}
	return info
}

// Shutdown ends c cleanly. It refuses new sends, reads, writes and atomics, waits
// for those already accepted, says goodbye, and waits for the peer to
// answer. The peer can still receive what was sent, and then gets [ErrShutdown].
//
// It fails if [ConnInfo.Lost] is set. On any return c is closed. If ctx ends first, it is aborted as by [Conn.Close].
func (c *Conn) Shutdown(ctx context.Context) error {
	result := c.loop.Control(ctx, func(_ core.Engine, op *core.Op) { c.conn.Shutdown(op) })
	_ = c.Close() // it cannot fail
	if result.Err != nil {
		return newError("shutdown", c.String(), result.Err)
	}
	return nil
}

// Close aborts c. Its operations end with [ErrClosed], messages on their way may be
// lost, and a Go peer gets [ErrReset]. A second Close does nothing.
func (c *Conn) Close() error {
	c.loop.Lock()
	defer c.loop.Unlock()
	c.conn.Close()
	return nil
}
