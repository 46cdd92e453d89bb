package fabric

import "github.com/fabric/fabric/internal/core"

// A Kind is a kind of operation or event.
type Kind uint8

// Messages. Receives match in posting order, and messages in sending order. A short
// message can complete before a long one that matched earlier.
const (
	Send = Kind(core.Send)
	Recv = Kind(core.Recv)
	Peek = Kind(core.Peek) // waits for a message that no receive has matched, reports it, and leaves it

	// Remote memory. Operations in flight together apply in any order; see [Chained].
	Read  = Kind(core.Read)
	Write = Kind(core.Write)

	// Atomics act on an aligned 64-bit word, in the target's byte order, and return
	// its old value. They are atomic with the target's own use of sync/atomic.
	FetchAdd    = Kind(core.FetchAdd)
	CompareSwap = Kind(core.CompareSwap) // stores Operand if the word equals Compare
	Swap        = Kind(core.Swap)
	Load        = Kind(core.Load)
	FetchAnd    = Kind(core.FetchAnd)
	FetchOr     = Kind(core.FetchOr)
	FetchXor    = Kind(core.FetchXor)
	FetchMin    = Kind(core.FetchMin) // unsigned
	FetchMax    = Kind(core.FetchMax) // unsigned
)

// Events arrive on a [Queue] without being posted.
const (
	Requested = Kind(core.Requested) // a listener has a [Completion.Request]
	Closed    = Kind(core.Ended)     // [Completion.Conn] has ended, for the reason in [Completion.Err]
	Notified  = Kind(core.Notified)  // a peer's write with [WithData] has been applied
)

// String returns a name such as "send" or "fetch-add".
func (k Kind) String() string { return core.Kind(k).String() }

// Flags modify an [Op], or describe a [Completion].
type Flags uint16

// The flags.
const (
	// Tagged makes a send, receive or peek use tags. Tagged and untagged messages
	// never match each other.
	Tagged = Flags(core.Tagged)

	// WithData sends [Op.Data] along with a message, or makes a write raise a
	// [Notified] event. In a completion it says that Data is set.
	WithData = Flags(core.WithData)

	// Delivered makes a send wait until the peer has received the message.
	Delivered = Flags(core.Delivered)

	// Chained holds an operation back until the one before it in the same
	// [Queue.Post] has succeeded. If that fails, this one ends with [ErrChain]. Both
	// must be on the same connection.
	Chained = Flags(core.Chained)

	// Expected makes the peer drop a message unless a receive is already posted, so
	// that a late reply is not kept for ever. A send that waits for delivery then
	// ends with [ErrUnexpected]. An early reply is dropped too, so post its receive
	// before the request goes, as in the example of [Op].
	Expected = Flags(core.Expected)

	// NoWait makes a receive or peek end with [ErrNoMessage] unless a message is
	// already there.
	NoWait = Flags(core.NoWait)

	// Multi makes one receive buffer take many messages, one after another, until
	// less than [Op.MinFree] is left or the next does not fit. Each message has a
	// completion with [More] and its Offset. A last one, with neither, returns the buffer.
	Multi = Flags(core.Multi)

	// More marks a completion that is not its operation's last.
	More = Flags(core.More)

	// Gap marks the first message that is received from a peer of an [Endpoint] after that peer
	// may have lost some on their way here. See [ErrLost].
	Gap = Flags(core.Gap)
)

// allowed returns the flags that an operation of kind k may have.
func (k Kind) allowed() Flags {
	switch k {
	case Send:
		return Chained | Tagged | WithData | Delivered | Expected
	case Recv:
		return Chained | Tagged | NoWait | Multi | Pooled
	case Peek:
		return Chained | Tagged | NoWait
	case Write:
		return Chained | WithData | Delivered
	default:
		return Chained
	}
}
