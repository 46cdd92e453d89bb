package rpc

import (
	"context"
	"fmt"
	"runtime/debug"

	"github.com/fabric/fabric"
)

var errPanicked = fmt.Errorf("%w: the handler has panicked", Internal)

// A call is one that a server has taken.
type call struct {
	Request
	peer     *peer
	id       uint64
	cost     int
	handler  Handler
	lentBody fabric.Key
	ctx      context.Context
	cancel   context.CancelFunc
}

// replyOp returns the send of a reply. A client that has given up drops it.
func replyOp(conn *fabric.Conn, id uint64, reply []byte) fabric.Op {
	return fabric.Op{Kind: fabric.Send, Flags: fabric.Tagged | fabric.Expected, Conn: conn, ID: id, Tag: id, Buf: reply}
}

func failureOp(conn *fabric.Conn, id uint64, err error) fabric.Op {
	op := replyOp(conn, id, []byte(err.Error()))
	op.Flags, op.Data = op.Flags|fabric.WithData, uint64(CodeOf(err))
	return op
}

// run leaves c's reply in op, also if the handler panics or ends its goroutine.
func (v *service) run(c *call, op *fabric.Op) {
	conn := c.peer.conn
	defer func() {
		c.cancel()
		if op.Conn == nil {
			*op = failureOp(conn, c.id, errPanicked)
			v.Logger.Error("rpc: a handler has panicked", "method", c.Method, "peer", c.peer.info.Remote, "panic", recover(), "stack", string(debug.Stack()))
		}
	}()
	if err := c.fetchBody(); err != nil {
		*op = failureOp(conn, c.id, err)
		op.Data |= refused
	} else if reply, err := c.handler(c.ctx, &c.Request); err != nil {
		*op = failureOp(conn, c.id, err)
	} else {
		*op = replyOp(conn, c.id, reply)
	}
}

// fetchBody also fails if the call has ended while it waited.
func (c *call) fetchBody() error {
	if c.lentBody == (fabric.Key{}) || c.ctx.Err() != nil {
		return c.ctx.Err()
	}
	c.Body = make([]byte, keyLen(c.lentBody))
	return c.peer.conn.Read(c.ctx, c.lentBody, 0, c.Body)
}
