package core

import (
	"net/netip"
	"strconv"
)

// A Kind says what an Op does. Up to Notified, the values equal package fabric's.
type Kind uint8

// The kinds of operation.
const (
	Send Kind = iota + 1
	Recv
	Peek
	Read
	Write
	FetchAdd
	CompareSwap
	Swap
	Load
	FetchAnd
	FetchOr
	FetchXor
	FetchMin
	FetchMax
)

// The events leave room for more operations.
const (
	Requested Kind = iota + 64
	Ended
	Notified
)

// Control is a dial, an accept, a shutdown or a wait for a request.
const Control Kind = 255

var kindNames = [...]string{
	Send: "send", Recv: "recv", Peek: "peek", Read: "read", Write: "write",
	FetchAdd: "fetch-add", CompareSwap: "compare-swap", Swap: "swap", Load: "load",
	FetchAnd: "fetch-and", FetchOr: "fetch-or", FetchXor: "fetch-xor", FetchMin: "fetch-min", FetchMax: "fetch-max",
	Requested: "requested", Ended: "closed", Notified: "notified",
}

// String names the kinds that package fabric has.
func (k Kind) String() string {
	if int(k) >= len(kindNames) || kindNames[k] == "" {
		return "kind " + strconv.Itoa(int(k))
	}
	return kindNames[k]
}

// Atomic reports whether k acts on one 64-bit word.
func (k Kind) Atomic() bool { return k >= FetchAdd && k <= FetchMax }

// Receives reports whether k waits for a message.
func (k Kind) Receives() bool { return k == Recv || k == Peek }

// Flags modify an Op. The values equal package fabric's.
type Flags uint16

// The flags.
const (
	Tagged Flags = 1 << iota
	WithData
	Delivered
	Chained
	Expected
	NoWait
	Multi
	More // in a result: the operation goes on
)

// An Addr names a listener, or one lane of an endpoint.
type Addr struct {
	IP   netip.AddrPort
	Lane uint16
}

// A Key names remote memory.
type Key struct {
	Incarnation uint64 // of the owner; zero in a raw key
	ID          uint64
	Base        uint64 // added to offsets; zero except in a raw key
}

// An Op is one operation or event. From Post until it comes out of
// Engine.Completed, it and its buffers belong to the engine.
type Op struct {
	Kind  Kind
	Flags Flags
	ID    uint64 // the caller's own
	Buf   Vec
	Key   Key
	Addr  Addr // on an endpoint, the destination; of a datagram received, the source

	Tag, Ignore, Offset, Data, Operand, Compare uint64

	MinFree int // a Multi receive ends when less is left
	After   *Op // what a Chained operation waits for

	Result

	Sink Sink   // where the loop delivers the result
	Slot int    // for the Sink's own use
	Next *Op    // links completed operations, and before that the calls that wait on a Pipe
	Seq  uint64 // ties its completion to its post, for an Observer

	Holder Holder // the engine's state for the operation, while it has any
	Then   *Op    // what is chained to this operation
	Target Conn   // what it was posted on, if that is a connection

	// Handle is that of Result.Conn. It keeps the connection's messages within the
	// program's reach while the Op is. The engine sets it, unless the poster has.
	Handle Handle
}

// A Result is the outcome of an Op. A receive also overwrites Flags, Tag and Data.
type Result struct {
	Done      bool
	Event     bool // the engine made this Op, and wants it back in Engine.Collected
	Untouched bool // it failed, and certainly had no effect
	Consumed  bool // a receive failed after it had matched a message
	Err       *Error
	N, Len    int    // bytes moved, and the message's true length
	Value     uint64 // an atomic's old word
	Conn      Conn
	Request   Request
	Handoff   Handoff
	Datagrams Datagrams
}

// A Holder has an Op in its care.
type Holder interface {
	// Cancel completes an operation with err, at once if it can. For an event it releases
	// whatever the event was holding back.
	Cancel(op *Op, err *Error)
}

// A Sink takes completed operations. The engine only carries it.
type Sink interface {
	// Deliver is given a list linked by Next, under the lock of the numbered loop.
	// It reports false if nobody will ever collect them.
	Deliver(loop int, first, last *Op, n int) bool
}
