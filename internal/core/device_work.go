package core

import "strconv"

// The bounds of one call.
const (
	MaxWork        = 32 // requests in a post
	MaxSegments    = 4  // segments in a request
	MaxCompletions = 64 // completions from a poll
)

// GRHBytes is the room for a routing header that precedes a received datagram, and
// counts in its length.
const GRHBytes = 40

// A Segment is local memory, and the LocalKey of an MR that contains it. It is
// never empty, since some NICs take a length of 0 for 2 GiB, except in the read of
// nothing on iWARP.
type Segment struct {
	Buf []byte
	Key uint32
}

// A Verb is what a SendWork does.
type Verb uint8

// The verbs. Those with an immediate consume a receive, and iWARP lacks them.
const (
	VerbWrite Verb = iota
	VerbWriteImmediate
	VerbSend
	VerbSendImmediate
	VerbRead
	VerbCompareSwap
	VerbFetchAdd
	VerbInvalidate // unbinds the Window whose key is RemoteKey
	VerbBind       // gives a Window the key RemoteKey, for the bytes from RemoteAddr on
)

// A WindowBinding is the rest of a VerbBind. The MR needs BindWindows, and LocalWrite for more than RemoteRead.
type WindowBinding struct {
	Window Window
	MR     MR
	Len    int
	Access NICAccess
}

// Atomic reports whether v acts on one 64-bit word.
func (v Verb) Atomic() bool { return v == VerbCompareSwap || v == VerbFetchAdd }

// SendFlags modify a SendWork.
type SendFlags uint8

// The flags.
const (
	SendFenced   SendFlags = 1 << 0 // starts after earlier reads and atomics have ended
	SendSignaled SendFlags = 1 << 1 // completes also if it succeeds
	SendInline   SendFlags = 1 << 3 // is copied by the post, and needs no keys
)

// A SendWork is a request to the send queue.
type SendWork struct {
	ID        uint64
	Verb      Verb
	Flags     SendFlags
	Immediate uint32    // big-endian on the wire
	Segments  []Segment // may be none; for an atomic, 8 bytes that get the old value

	RemoteAddr uint64
	RemoteKey  uint32
	CompareAdd uint64 // what to expect, or to add
	Swap       uint64
	Binding    *WindowBinding

	// The destination of a datagram.
	AH     AH
	PeerQP uint32
	QKey   uint32
}

// A RecvWork is a request to the receive queue.
type RecvWork struct {
	ID       uint64
	Segments []Segment
}

// A WorkCompletion ends a request. Unless Status is WorkOK, only ID, QP, Status and VendorError mean anything.
type WorkCompletion struct {
	ID           uint64
	QP           uint32
	Status       WorkStatus
	Kind         WorkKind
	HasImmediate bool
	Immediate    uint32
	Bytes        uint32 // of a receive
	VendorError  uint32 // the driver's own code for a failure
}

// A WorkKind says what has completed.
type WorkKind uint8

// The kinds of completion.
const (
	DidSend         WorkKind = 0
	DidWrite        WorkKind = 1
	DidRead         WorkKind = 2
	DidCompareSwap  WorkKind = 3
	DidFetchAdd     WorkKind = 4
	DidBind         WorkKind = 5
	DidInvalidate   WorkKind = 6
	DidReceive      WorkKind = 128
	DidReceiveWrite WorkKind = 129 // the immediate of a peer's write
)

// A WorkStatus is an ibv_wc_status. Any but WorkOK leaves an RC QP in QPError, and
// none proves that the request had no effect.
type WorkStatus uint8

// The statuses. Others occur.
const (
	WorkOK              WorkStatus = 0
	WorkLocalLength     WorkStatus = 1
	WorkLocalOperation  WorkStatus = 2
	WorkLocalProtection WorkStatus = 4
	WorkFlushed         WorkStatus = 5
	WorkBindFailed      WorkStatus = 6
	WorkBadResponse     WorkStatus = 7
	WorkLocalAccess     WorkStatus = 8
	WorkRemoteInvalid   WorkStatus = 9
	WorkRemoteAccess    WorkStatus = 10
	WorkRemoteOperation WorkStatus = 11
	WorkRetriesExceeded WorkStatus = 12
	WorkRNRExceeded     WorkStatus = 13
	WorkFatal           WorkStatus = 19
	WorkGeneral         WorkStatus = 21
)

var workStatusNames = map[WorkStatus]string{
	WorkOK: "ok", WorkLocalLength: "local length error", WorkLocalOperation: "local operation error",
	WorkLocalProtection: "local protection error", WorkFlushed: "flushed", WorkBadResponse: "bad response",
	WorkLocalAccess: "local access error", WorkRemoteInvalid: "invalid request",
	WorkRemoteAccess: "remote access error", WorkRemoteOperation: "remote operation error",
	WorkRetriesExceeded: "retries exceeded", WorkRNRExceeded: "receiver not ready",
	WorkBindFailed: "a memory window could not be bound", WorkFatal: "fatal error", WorkGeneral: "general error",
}

func (s WorkStatus) String() string {
	if name, ok := workStatusNames[s]; ok {
		return name
	}
	return "status " + strconv.Itoa(int(s))
}
