package core

import (
	"time"

	"github.com/fabric/fabric/internal/mark"
)

// The bounds of the protocol, which no configuration may pass.
const (
	MaxPrivateData = 256     // bytes in a request, accept or reject
	MinWindow      = 1 << 10 // bytes of credit
	MaxDatagram    = 1472    // bytes that we send in one datagram, as libfabric does
	MaxWindow      = 1 << 30
	MaxRequests    = 1024    // reads, writes and atomics in flight
	MaxPayload     = 1 << 20 // bytes in one frame between Go peers
)

// Config is what an engine is made from. Every limit is set and valid.
type Config struct {
	IO     IO
	RDMA   RDMA
	FileIO Background
	Random func() uint64 // unguessable

	Callouts      Background // for TLS handshakes and the program's hooks
	ClearAfterTLS bool       // frames may leave TLS for a link that is not encrypted
	AcceptSecrets [][]byte   // the secrets that a dialer may prove in place of Secret

	Incarnation uint64
	Secret      []byte
	Plain       bool // speak only libfabric's protocol
	Resume      bool // sessions outlive their links, if the peer agrees
	Sessions    Directory

	PeerTimeout     time.Duration
	Window          int // the most credit that one peer gets
	LibfabricWindow int // the most that is kept for one libfabric peer
	MaxRequests     int
	EagerLimit      int
	MaxPooled       int // the longest message that a Pooled receive takes
	ChunkSize       int
	// FastChunkSize is for a link that moves over 1 GB/s. Linux is a fifth faster with writes of 1 MiB.
	FastChunkSize int

	MaxLibfabricSend int // the longest transfer to or from libfabric over verbs
	// AnyAddress has verbs tried also on loopback, because the device has been named.
	AnyAddress bool

	Shared       SharedSys // nil if there is no shared memory
	NoShared     *Error    // why Shared is nil
	MaxShared    int
	SharedBudget Budget // bytes of shared memory, of which there are MaxShared
	NoTCP        *Error // why no frames may go over TCP, or nil if they may

	MaxBuffered int
	Buffered    Budget // bytes of credit, of which there are MaxBuffered
	Idle        Budget // the part of Buffered that peers hold without having asked; at most half
	Kept        Budget // bytes of output that wait to be confirmed, of which there are also MaxBuffered
	Conns       Budget
	Keys        Budget // grants

	KeyLife int64 // see DefaultKeyLife

	Loop, Loops int // this engine's index and the number of engines, so that the ids of connections differ
	Observers
	Marks *mark.Counts
}

// A Transport says what an address allows.
type Transport uint8

// The transports.
const (
	AnyTransport Transport = iota // the handshake over IP, and data through shared memory, or over verbs if a probe proves the path
	OnlyTCP
	OnlyRDMA // through rdma_cm
	DAPL     // through DAPL's socket CM
)
