package fabric

import (
	"cmp"
	"context"

	"github.com/fabric/fabric/internal/core"
)

// Do runs op on c and waits for it to end. If ctx ends first, op is cancelled.
// Either way its buffers are the caller's again when Do returns. The error is the
// completion's.
func (c *Conn) Do(ctx context.Context, op Op) (Completion, error) {
	var done [1]Completion
	err := c.do(ctx, &op, &done)
	return done[0], err
}

func (c *Conn) do(ctx context.Context, op *Op, done *[1]Completion) error {
	if op.Conn == nil {
		op.Conn = c
	}
	return op.run(ctx, op.Conn == c, done)
}

// run posts op and waits for it, on behalf of every blocking call. The argument own is false if op
// names a Conn or Endpoint other than the method's receiver, which is an error.
func (op *Op) run(ctx context.Context, own bool, done *[1]Completion) error {
	var err *core.Error
	simple := op.simple()
	switch {
	case !own:
		err = core.Errorf(core.Invalid, "the Op names another connection or endpoint")
	case simple:
	case op.Flags&(Chained|Multi) != 0:
		err = core.Errorf(core.Invalid, "Chained and Multi need a Queue")
	default:
		err = op.check()
	}
	if err == nil {
		call := op.loop().NewSyncOp()
		if simple {
			call.Op.ID = op.ID
			op.lowerSimple(&call.Op)
		} else {
			op.lower(&call.Op)
		}
		if err = call.Run(ctx, op.target()); err == nil {
			raise(done[:], &call.Op)
		}
		call.Free()
	}
	if err != nil {
		done[0] = Completion{ID: op.ID, Kind: op.Kind, Conn: op.Conn, Err: op.refusal(err)}
	}
	return done[0].Err
}

// Send sends a message, and returns when the transport has all of it. A message longer than [Config.EagerLimit] also waits
// for the peer to receive it. To learn that any message was received, use [Conn.Do] with [Delivered].
func (c *Conn) Send(ctx context.Context, msg []byte) error {
	var done [1]Completion
	return c.do(ctx, &Op{Kind: Send, Buf: msg}, &done)
}

// Recv receives the next untagged message, and returns how many bytes it put into
// buf. If the message was longer, the rest is dropped and the error is
// [ErrTruncated], with the true length.
func (c *Conn) Recv(ctx context.Context, buf []byte) (int, error) {
	var done [1]Completion
	err := c.do(ctx, &Op{Kind: Recv, Buf: buf}, &done)
	return done[0].N, err
}

// SendTagged is [Conn.Send] for a message with a tag.
func (c *Conn) SendTagged(ctx context.Context, tag uint64, msg []byte) error {
	var done [1]Completion
	return c.do(ctx, &Op{Kind: Send, Flags: Tagged, Tag: tag, Buf: msg}, &done)
}

// RecvTagged is [Conn.Recv] for the next message with the given tag. To match a
// range of tags, use [Conn.Do] with [Op.Ignore].
func (c *Conn) RecvTagged(ctx context.Context, tag uint64, buf []byte) (int, error) {
	var done [1]Completion
	err := c.do(ctx, &Op{Kind: Recv, Flags: Tagged, Tag: tag, Buf: buf}, &done)
	return done[0].N, err
}

// Read fills buf from the peer's memory, starting at offset in what key covers.
func (c *Conn) Read(ctx context.Context, key Key, offset uint64, buf []byte) error {
	var done [1]Completion
	return c.do(ctx, &Op{Kind: Read, Key: key, Offset: offset, Buf: buf}, &done)
}

// Write copies buf to the peer's memory, starting at offset in what key covers. It
// returns once every byte is there.
func (c *Conn) Write(ctx context.Context, key Key, offset uint64, buf []byte) error {
	var done [1]Completion
	return c.do(ctx, &Op{Kind: Write, Key: key, Offset: offset, Buf: buf}, &done)
}

// WriteNotify is [Conn.Write], after which the peer gets a [Notified] event with data. A peer that has given the
// connection no Queue refuses the write with [errors.ErrUnsupported]. If the writer is a C program, or either side sets
// [Config.Plain], the write is applied and the event is dropped.
func (c *Conn) WriteNotify(ctx context.Context, key Key, offset uint64, buf []byte, data uint64) error {
	var done [1]Completion
	return c.do(ctx, &Op{Kind: Write, Flags: WithData, Key: key, Offset: offset, Buf: buf, Data: data}, &done)
}

// FetchAdd adds delta to the peer's word at offset, and returns the old value.
func (c *Conn) FetchAdd(ctx context.Context, key Key, offset, delta uint64) (uint64, error) {
	return c.atomic(ctx, &Op{Kind: FetchAdd, Key: key, Offset: offset, Operand: delta})
}

// CompareSwap stores value in the peer's word at offset if that equals compare. It
// returns the old value, which equals compare if it stored.
func (c *Conn) CompareSwap(ctx context.Context, key Key, offset, compare, value uint64) (uint64, error) {
	return c.atomic(ctx, &Op{Kind: CompareSwap, Key: key, Offset: offset, Compare: compare, Operand: value})
}

// Swap stores value in the peer's word at offset, and returns the old value.
func (c *Conn) Swap(ctx context.Context, key Key, offset, value uint64) (uint64, error) {
	return c.atomic(ctx, &Op{Kind: Swap, Key: key, Offset: offset, Operand: value})
}

// Load returns the peer's word at offset.
func (c *Conn) Load(ctx context.Context, key Key, offset uint64) (uint64, error) {
	return c.atomic(ctx, &Op{Kind: Load, Key: key, Offset: offset})
}

func (c *Conn) atomic(ctx context.Context, op *Op) (uint64, error) {
	var done [1]Completion
	err := c.do(ctx, op, &done)
	return done[0].Value, err
}

// SendRecv posts recv and then send, and waits for both. So the receive is there for a reply that
// is [Expected], and two peers that exchange long messages do not wait for each other.
//
// It returns the completion of recv. The error is the send's, if that has failed, which cancels
// the receive. Otherwise it is the receive's. Both buffers are the caller's again on any return.
func (c *Conn) SendRecv(ctx context.Context, send, recv Op) (Completion, error) {
	var done [1]Completion
	pair := c.loop.NewSyncPair()
	posted, refusal := false, cmp.Or(c.prepare(&send, Send, &pair.Send), c.prepare(&recv, Recv, &pair.Recv))
	if refusal == nil {
		posted, refusal = pair.Run(ctx, c.conn)
	}
	if posted {
		raise(done[:], &pair.Recv)
	} else {
		done[0] = Completion{ID: recv.ID, Kind: recv.Kind, Conn: c, Err: recv.refusal(refusal)}
	}
	err := done[0].Err
	if refusal != nil {
		err = (&Op{Kind: Send, Conn: c}).refusal(refusal)
	} else if pair.Send.Err != nil {
		err = opError(Send, c.String(), &pair.Send.Common)
	}
	pair.Free()
	return done[0], err
}

// prepare checks one half of a SendRecv, and lowers it.
func (c *Conn) prepare(op *Op, kind Kind, to *core.Op) *core.Error {
	op.Conn = cmp.Or(op.Conn, c)
	switch {
	case op.Kind != kind || op.Conn != c || op.Flags&(Chained|Multi) != 0:
		return core.Errorf(core.Invalid, "SendRecv takes a Send and a Recv on its own connection, with neither Chained nor Multi")
	case op.simple():
		to.ID = op.ID
		op.lowerSimple(to)
		return nil
	}
	err := op.check()
	if err == nil {
		op.lower(to)
	}
	return err
}
