package core

import "net/netip"

// RDMAChoice narrows the choice of a NIC. The zero value leaves it to the address.
type RDMAChoice struct {
	Device string
	Port   uint8
	GID    int // counts only with HasGID, since 0 is an index
	HasGID bool
}

// Background runs slow with no lock held, and later then under the loop's.
type Background func(slow, then func())

// An RDMAStack is the NICs of one host, as all its loops share them. It is safe for
// concurrent use.
type RDMAStack interface {
	// Ports describes each port of each NIC. It is slow.
	Ports() ([]RDMAPort, *Error)
	// Listen starts a listener, for RDMA.Adopt. The IPv6 wildcard stands for both
	// families, or for IPv4 where there is no IPv6. It is slow.
	Listen(addr netip.AddrPort) (CMListener, *Error)
	// Driver returns the RDMA of one loop, which watches its descriptors with sockets.
	Driver(sockets Driver, background Background, random func() uint64) RDMA
}

// RDMA is to queue pairs what IO is to sockets. Nothing here blocks. A done function
// is called later, exactly once, as an input to the engine, even if that has closed.
type RDMA interface {
	// Absent says why no NIC can be had, if a recent search has shown that.
	Absent(now Time) *Error
	// NewQueuePair makes a queue pair, in QPInit, on the NIC that serves a local address.
	NewQueuePair(local netip.Addr, kind QPType, done func(QueuePair, *Error))
	// Dial starts to resolve a route with rdma_cm.
	Dial(from netip.Addr, to netip.AddrPort) CMConn
	// Adopt takes over a new listener.
	Adopt(port CMListener)
}

// A CMListener is a listener of rdma_cm.
type CMListener interface {
	Socket
	// Accept is as for an Acceptor. After ErrDeviceGone no request will come.
	Accept() (CMConn, *Error)
}

// An RDMAPort describes a port of a NIC.
type RDMAPort struct {
	Device, Protocol, Interface string
	Port, MTU                   int
	Datagrams                   bool
	Err                         *Error // why it cannot be used
}

// The depths of every queue pair.
const (
	SendDepth = 64
	RecvDepth = 64
)

// A QueuePairAddr is what a peer must know to reach a queue pair.
type QueuePairAddr struct {
	QP, PSN    uint32
	LID        uint16
	GID        GID
	MTU        PathMTU
	Reads      uint8 // that it serves at once
	InfiniBand bool  // rather than RoCE
}

// A Place is a device, one of its ports, and an index into that one's GIDs.
type Place struct {
	Device, Protocol string
	Port, GID        int
}

// QueuePairInfo describes a QueuePair.
type QueuePairInfo struct {
	Addr    QueuePairAddr
	Where   Place
	Inline  int
	IWARP   bool
	Atomics bool
}

// A QueuePair is a queue pair with a protection domain of its own, so that no other peer
// can use the keys that are made for it.
type QueuePair interface {
	Info() *QueuePairInfo
	// Connect takes the pair to QPReadyToSend. A UD pair ignores peer.
	Connect(peer QueuePairAddr, done func(*Error))
	// CreateAH makes the address handle for a datagram. It lasts until DestroyAH or Close.
	CreateAH(peer QueuePairAddr, done func(AH, *Error))
	DestroyAH(ah AH)
	Register(memory []byte, access NICAccess, done func(MR, *Error))
	Deregister(mr MR, done func())

	PostSend(work []SendWork) *Error
	PostRecv(work []RecvWork) *Error
	// Poll also reports that the NIC has failed.
	Poll(completions []WorkCompletion) (int, *Error)
	// Watch tells h when the NIC fails or an Arm is answered, or with nil tells nobody.
	Watch(h Handler) *Error
	// Arm asks for word of the next completion. Poll after it, for those that came before.
	Arm()

	// MoveTo gives an unwatched pair, with no done outstanding, to another loop.
	MoveTo(to RDMA)
	// Close calls done once the NIC touches none of the pair's memory. Only slow calls may follow.
	Close(done func())
}

// A CMConnPhase is how far a CMConn has come.
type CMConnPhase uint8

// The phases.
const (
	CMConnResolving CMConnPhase = iota
	CMConnIdle                  // it waits for Connect, or for Accept or Reject
	CMConnConnecting
	CMConnEstablished
	CMConnEnded
)

// CMConnState is the state of a CMConn.
type CMConnState struct {
	Phase CMConnPhase
	Data  []byte // the peer's latest private data, perhaps padded
	Err   *Error // why it has ended: EOF for a disconnect, and Rejected with Data
}

// A CMConn is a connection of rdma_cm.
type CMConn interface {
	State() CMConnState
	LocalAddr() netip.AddrPort
	PeerAddr() netip.AddrPort
	// Watch tells h when State changes, or with nil tells nobody.
	Watch(h Handler) *Error
	// NewQueuePair makes the pair that Connect or Accept will use. The caller closes it.
	NewQueuePair(done func(QueuePair, *Error))
	Connect(data []byte)
	Accept(data []byte)
	Reject(data []byte)
	// MoveTo is as for a QueuePair.
	MoveTo(to RDMA)
	Close()
}

// ErrDeviceGone ends whatever depends on a NIC that has failed or been removed.
var ErrDeviceGone = &Error{Code: DeviceGone}

// DatagramName is what the sender's IP and port take at the start of a UD datagram.
const DatagramName = 16 + 2

// DatagramKey is the queue key of every UD pair.
const DatagramKey = 0x0fab1c01
