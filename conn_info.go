package fabric

import (
	"crypto/tls"

	"github.com/fabric/fabric/proto"
)

// A ConnState is how far a connection has come.
type ConnState string

// The states. Only a peer of an [Endpoint] has the first two.
const (
	StateIdle       ConnState = "idle" // it needs no link
	StateConnecting ConnState = "connecting"
	StateOpen       ConnState = "open"
	StateClosing    ConnState = "closing"
	StateEnded      ConnState = "ended"
)

// ConnInfo describes a connection.
type ConnInfo struct {
	ID    uint64 // names it in its Fabric's log and trace
	State ConnState

	Transport     string // "tcp", "shm" or "verbs"
	Fallback      error  // with TCP, why it is not shm or verbs, if the address allowed that
	Local, Remote Addr
	Data          []byte // the peer's private data

	// TLS has the peer's certificates, from the last handshake. It is nil without TLS.
	TLS *tls.ConnectionState

	// With verbs, these are as for [RDMAConfig].
	Device    string
	Port, GID int
	Protocol  string // in words, such as "RoCE v2"

	// Version is the version of the protocol between Go peers. It is 0 if the peer speaks only libfabric's.
	Version int
	Caps    Caps // which of [CapMessages], [CapRMA], [CapTagged] and [CapAtomics] the peer has

	EagerLimit  int // longer messages wait for their receive, to a C peer only tagged ones; 0 if none do
	MaxRequests int // reads, writes and atomics in flight

	Sending   int    // sends, reads, writes and atomics that have not ended
	Receiving int    // receives that wait for a message from this peer alone
	Buffered  int    // bytes of its window that the peer's unreceived messages hold
	Waiting   string // what holds up traffic, if anything, in words
	Err       error  // why the connection ended; nil while it lives

	// Accesses counts the reads, writes and atomics that the peer has begun, except those
	// that a NIC served alone. For a peer of an [Endpoint] it starts anew after a loss.
	Accesses uint64

	// Resumptions counts the times that the connection has gone on over a new link, after a fault.
	Resumptions int

	// Lost says why messages whose sends succeeded may not have arrived. A peer of an
	// [Endpoint] goes on after that, and later ones arrive.
	Lost error
}

// Info describes c as it is now.
func (c *Conn) Info() ConnInfo {
	c.loop.Lock()
	defer c.loop.Unlock()
	return connInfo(c.conn)
}

// connInfo describes c, under its loop's lock.
func connInfo(c *proto.Conn) ConnInfo {
	terms, peer := c.Terms, Addr{c.Remote}.String()
	state, waiting := c.State()
	info := ConnInfo{
		ID: c.ID(), State: ConnState(state), Waiting: waiting,
		Transport: c.Transport(), Local: Addr{c.Local}, Remote: Addr{c.Remote}, Data: c.Data,
		Device: terms.Device.Device, Port: terms.Device.Port, GID: terms.Device.GID, Protocol: terms.Device.Protocol,
		Version: c.Version, Caps: CapMessages | CapRMA, EagerLimit: terms.EagerLimit, MaxRequests: terms.Requests, Resumptions: c.Resumptions,
	}
	info.TLS = tlsState(c.Credentials)
	info.Sending, info.Receiving = c.Posted()
	info.Buffered, info.Accesses = c.Served()
	if terms.Tags {
		info.Caps |= CapTagged
	}
	if terms.Atomics() {
		info.Caps |= CapAtomics
	}
	if c.Fallback != nil {
		info.Fallback = newError(c.Wanted+" to", peer, c.Fallback)
	}
	if c.Lost() != nil {
		info.Lost = newError(Send.String(), peer, c.Lost())
	}
	if c.Err() != nil {
		info.Err = newError(Closed.String(), peer, c.Err())
	}
	return info
}
