package link

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
)

// A NIC moves registered memory with no copy, and without the peer's processor. Whatever it
// cannot do goes by frames. It outlives its Link for as long as it has memory.
//
// A done function is a later input to the engine. It is never called before the method returns.
type NIC interface {
	Atomics() bool
	// Register calls done with nil if it has failed. With no rights, the memory is for our own Transfers.
	Register(memory []byte, remote core.Access, done func(core.MR))
	// Deregister calls done once the NIC has let go.
	Deregister(mr core.MR, done func())
	// Start runs t. Once the NIC has let go of its memory, t goes into Env.Transferred.
	Start(t *Transfer)
	// Stop begins no more of t.
	Stop(t *Transfer)
	// Moved reports whether a part of a Transfer has completed since the last call.
	Moved() bool
}

// A Transfer is a read, write or atomic that a NIC performs.
type Transfer struct {
	Verb                core.Verb
	Local               []byte // what is not yet posted
	Addr                uint64
	LocalKey, RemoteKey uint32
	CompareAdd, Swap    uint64
	Readable            bool // RemoteKey allows reads
	Owner               Owner

	// The rest is the NIC's to fill in.
	Node             list.Node[Transfer]
	Pieces           int
	Stopped          bool
	Begun, Whole, OK bool
	Declined         bool // it has not begun, and can still go by frames
	Unconfirmed      bool // a write has only been sent, and the peer must say that it has landed
	Value            uint64
}

// An Owner is what the engine gives a Transfer to when it collects it.
type Owner interface{ HandleTransferred() }
