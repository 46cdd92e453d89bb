package fabric

import "github.com/fabric/fabric/internal/core"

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

	Transport     string // "tcp" or "verbs"
	Fallback      error  // with TCP, why it is not verbs, if the address allowed that
	Local, Remote Addr
	Data          []byte // the peer's private data

	// With verbs, these are as for [RDMAConfig].
	Device    string
	Port, GID int
	Protocol  string // in words, such as "RoCE v2"

	// Version is that of the protocol between Go peers. It is 0 if the peer speaks
	// only libfabric's.
	Version int
	Caps    Caps // which of [CapMessages], [CapRMA], [CapTagged] and [CapAtomics] the peer has

	EagerLimit  int // longer messages wait for their receive, to a C peer only tagged ones; 0 if none do
	MaxRequests int // reads, writes and atomics in flight

	Sending   int    // sends, reads, writes and atomics that have not ended
	Receiving int    // receives that wait for a message from this peer alone
	Buffered  int    // bytes of its window that the peer's unreceived messages hold
	Waiting   string // what holds up traffic, if anything, in words
	Err       error  // why the connection ended; nil while it lives

	// Accesses counts the reads, writes and atomics that the peer has begun on its
	// current link, except those that a NIC served alone.
	Accesses uint64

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
		ID: in.ID, State: ConnState(in.State), Sending: in.Sending, Receiving: in.Receiving,
		Transport: in.Transport(), Local: Addr{in.Local}, Remote: Addr{in.Remote}, Data: in.Data,
		Device: in.NIC.Device, Port: in.NIC.Port, GID: in.NIC.GID, Protocol: in.NIC.Protocol,
		Version: in.Version, Caps: CapMessages | CapRMA,
		EagerLimit: in.EagerLimit, MaxRequests: in.MaxRequests, Buffered: in.Buffered, Waiting: in.Waiting,
		Accesses: in.Accesses,
	}
	if in.Tags {
		info.Caps |= CapTagged
	}
	if in.Atomics {
		info.Caps |= CapAtomics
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
