package core

import (
	"net/netip"
	"time"

	"github.com/fabric/fabric/internal/mark"
)

// The bounds of the protocol, which no configuration may pass.
const (
	MaxPrivateData = 256     // bytes in a request, accept or reject
	MinWindow      = 1 << 10 // bytes of credit
	MaxDatagram    = 1472    // bytes that we send in one, as libfabric does
	MaxWindow      = 1 << 30
	MaxRequests    = 1024    // reads, writes and atomics in flight
	MaxPayload     = 1 << 20 // bytes in one frame between Go peers
)

// Config is what an Engine is made from. Every limit is set and valid.
type Config struct {
	IO     IO
	RDMA   RDMA
	FileIO Background
	Random func() uint64 // unguessable

	Incarnation uint64
	Secret      []byte
	Plain       bool // speak only libfabric's protocol

	PeerTimeout time.Duration
	Window      int // the most credit that one peer gets
	PlainWindow int // the most that is kept for one libfabric peer
	MaxRequests int
	EagerLimit  int
	ChunkSize   int

	MaxBareMessage int // to or from libfabric over verbs
	// AnyAddress has verbs tried also on loopback, because the device has been named.
	AnyAddress bool

	Buffered Budget // bytes of credit beyond each connection's base
	Conns    Budget
	Keys     Budget // grants

	Loop, Loops int // which of how many, so that the ids of connections differ
	Observers
	Marks *mark.Counts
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
	// Probe reads the most recently active socket without a poll, if there is one,
	// and reports whether it had input. A socket that is probed again and again may leave the poller.
	Probe() (exists, input bool)
	// Rest follows the last Probe before the poller is relied on. Flush must follow it.
	Rest()

	// Cancel completes op, if it has not completed: at once, unless a NIC has its memory.
	Cancel(op *Op, err *Error)

	Listen(cfg ListenConfig) (Listener, *Error)
	// Dial completes op with a Handoff.
	Dial(cfg DialConfig, op *Op)
	// Adopt turns a Handoff from any engine into a connection. It consumes the
	// Handoff even if it fails.
	Adopt(h Handoff, cfg ConnConfig) (Conn, *Error)

	Pipes

	// NewEndpoint returns a receive context with no address.
	NewEndpoint(cfg EndpointConfig) (Endpoint, *Error)
	// Datagrams returns an unreliable endpoint.
	Datagrams(addr netip.AddrPort) (Datagrams, *Error)
	// RDMADatagrams completes op with an unreliable endpoint on a NIC.
	RDMADatagrams(home Home, op *Op)

	// Expose adds a region, or a further key to one.
	Expose(e Exposure) *Error
	// Withdraw ends a region's key and its grants. The engine does not touch the
	// memory through them once it returns.
	Withdraw(region uint64)
	// Revoke does the same for one grant. It reports false if the key is live and
	// is not a grant of that region.
	Revoke(region, grant uint64) bool
	// Exposed reports whether, after Withdraw or Revoke, a NIC may still touch the
	// memory. A key of 0 stands for all of the region's.
	Exposed(region, key uint64) bool
	// Fence completes op once it may not. Cancelling op hastens that, and may end a
	// connection.
	Fence(region, key uint64, op *Op)

	// Moved returns how many bytes have been sent and received.
	Moved() uint64
	// AddStats adds this engine's counters to s.
	AddStats(s *Stats)
	// AppendConns describes each connection that counts against the bound.
	AppendConns(to []ConnInfo) []ConnInfo
	// Close ends everything. Later calls fail with Closed.
	Close()
}

// A Handle is package fabric's object for one of the engine's, which only carries it.
type Handle interface {
	String() string
}

// A Transport says what an address allows.
type Transport uint8

// The transports.
const (
	AnyTransport Transport = iota // the handshake over IP, and data over verbs if a probe proves the path
	OnlyTCP
	OnlyRDMA // through rdma_cm
)

// ConnConfig configures a Conn.
type ConnConfig struct {
	Handle Handle
	// Weaken, if set, is called once the Conn has ended and only Handle leads to the
	// messages that it keeps. The engine then lets go of Handle, and gets it from the
	// result when it needs it.
	Weaken func() (handle func() Handle)
	Events Sink     // gets Ended and Notified events; may be nil
	Shared Endpoint // of the same engine, to receive through; may be nil
}

// EndpointConfig configures an Endpoint.
type EndpointConfig struct {
	Events          Sink
	WaitForListener bool
	// NewHandle makes the Handle of a peer's Conn.
	NewHandle func(c Conn, peer Addr) Handle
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
	Handle() Handle
	// ID tells it from the Fabric's other connections. It is never 0.
	ID() uint64
	Info() ConnInfo
	// Shutdown completes op once the connection has ended.
	Shutdown(op *Op)
	Close()
}

// Datagrams is an unreliable endpoint. A send's destination is in Op.Addr.
type Datagrams interface {
	Station
	// Bound returns the address of its socket.
	Bound() netip.AddrPort
}

// A Station is an endpoint of any kind.
type Station interface {
	Target
	Close()
}

// An Endpoint is a receive context that many connections share. With an address it
// also makes them on demand, for each Op.Addr.
type Endpoint interface {
	Station
	// Listen gives lane 0 an address, which it returns. Before it is used, every
	// lane must be told of it by Join.
	Listen(home Home) (Identity, *Error)
	Join(id Identity, lane int, lanes []Endpoint)
	// Peer finds a peer, or with insert set adds it. Otherwise it may return nil.
	Peer(addr Addr, insert bool) (Conn, *Error)
	// Leave starts to shut every connection down.
	Leave()
	// Shutdown follows Leave, and completes op once every connection has ended.
	Shutdown(op *Op)
}
