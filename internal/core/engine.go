package core

import (
	"net/netip"
	"time"
)

// The bounds of the protocol, which no configuration may pass.
const (
	MaxPrivateData = 256     // bytes in a request, accept or reject
	MinWindow      = 1 << 10 // bytes of credit
	MaxWindow      = 1 << 30
	MaxRequests    = 1024    // reads, writes and atomics in flight
	MaxPayload     = 1 << 20 // bytes in one frame between Go peers
)

// Config is what an Engine is made from. Every limit is set and valid.
type Config struct {
	IO     IO
	Random func() uint64 // unguessable

	Incarnation uint64
	Secret      []byte
	Plain       bool // speak only libfabric's protocol

	PeerTimeout time.Duration
	Window      int // the most credit that one peer gets
	MaxRequests int
	EagerLimit  int
	ChunkSize   int

	Buffered Budget // bytes of credit beyond each connection's base
	Conns    Budget
	Keys     Budget // grants
}

// An Engine runs the protocols of one loop. Neither it nor anything that it
// returns is safe for concurrent use, unless a method says so.
//
// The driving rule: call SetTime, make any calls, then Flush, and take all that
// Completed and Forwarded have. Call Expire when Deadline has passed.
type Engine interface {
	SetTime(now Time)
	Expire()
	Deadline() Time
	// Flush does the work that earlier calls left. With hold set it keeps output
	// back for a later Flush, so that more can share the system call.
	Flush(hold bool)
	// Completed takes the list of finished operations, in order.
	Completed() *Op
	// Collected gives back an event that the program has seen.
	Collected(event *Op)
	// Forwarded takes one piece of work to be run under another engine's lock.
	Forwarded() (to Engine, work func(), ok bool)
	// Probe reads the most recently active connection without a poll, and reports
	// whether there is one.
	Probe() bool

	// Cancel completes op at once, if it has not completed.
	Cancel(op *Op, err *Error)

	Listen(cfg ListenConfig) (Listener, *Error)
	// Dial completes op with a Handoff.
	Dial(cfg DialConfig, op *Op)
	// Adopt turns a Handoff from any engine into a connection. It consumes the
	// Handoff even if it fails.
	Adopt(h Handoff, cfg ConnConfig) (Conn, *Error)

	// Expose fails only for a grant.
	Expose(e Exposure) *Error
	// Withdraw ends a region's key and its grants. Nothing touches the memory
	// through them once it returns.
	Withdraw(region uint64)
	// Revoke does the same for one grant. It reports false if the key is live and
	// is not a grant of that region.
	Revoke(region, grant uint64) bool

	// AddStats adds this engine's counters to s.
	AddStats(s *Stats)
	// Close ends everything. Later calls fail with Closed.
	Close()
}

// A Handle is package fabric's object for one of the engine's, which only carries it.
type Handle interface {
	String() string
}

// ListenConfig configures a Listener.
type ListenConfig struct {
	Addr       netip.AddrPort
	MaxPending int
	Events     Sink // gets Requested events; if nil, requests wait for Next
}

// DialConfig configures a dial.
type DialConfig struct {
	Addrs           []netip.AddrPort // tried in turn
	Data            []byte
	Deadline        Time
	WaitForListener bool
}

// ConnConfig configures a Conn.
type ConnConfig struct {
	Handle Handle
	Events Sink // gets Ended and Notified events; may be nil
}

// A Listener takes connection requests.
type Listener interface {
	// Addr is safe for concurrent use.
	Addr() netip.AddrPort
	// Next completes op with a Request.
	Next(op *Op)
	Close()
}

// A Request is a connection that waits for an answer.
type Request interface {
	// Peer and Data are safe for concurrent use.
	Peer() netip.AddrPort
	Data() []byte
	// Accept completes op with a Handoff.
	Accept(data []byte, op *Op)
	Reject(data []byte) *Error
}

// A Handoff is a finished handshake that belongs to no engine yet.
type Handoff interface {
	Peer() netip.AddrPort
}

// A Target is something that operations are posted on.
type Target interface {
	// Post accepts op, or refuses it untouched.
	Post(op *Op) *Error
}

// A Conn is a connection.
type Conn interface {
	Target
	// Handle is safe for concurrent use.
	Handle() Handle
	Info() ConnInfo
	// Shutdown completes op once the connection has ended.
	Shutdown(op *Op)
	Close()
}

// Caps is a set of abilities beyond untagged messages, reads and writes.
type Caps uint8

// The abilities.
const (
	CanTag Caps = 1 << iota
	CanAtomic
	// Extended stands for the rest of the protocol between Go peers: ids, credits,
	// chunks, error replies, heartbeats and the goodbye.
	Extended
)

// ConnInfo describes a connection.
type ConnInfo struct {
	Local, Remote Addr
	Data          []byte
	Caps          Caps
	Version       int
	EagerLimit    int
	MaxRequests   int
	Buffered      int    // bytes of credit that unreceived messages hold
	Waiting       string // what holds up traffic, if anything
	Err           *Error // why it ended
}

// Stats are counters. Package fabric documents them.
type Stats struct {
	Conns, PendingHandshakes, BufferedBytes int64

	Operations, FailedOperations, BytesSent, BytesReceived, Writes uint64
	DialRetries, RefusedHandshakes, AcceptErrors, PollErrors       uint64
	CreditStalls, DroppedMessages                                  uint64
}
