package proto

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/bytestream"
	"github.com/fabric/fabric/proto/internal/session"
)

// A Stream is a byte stream over a Conn.
type Stream = bytestream.Stream

// NewStream takes over the messages of c, which must not receive through an Endpoint.
func (e *Engine) NewStream(c *Conn) *Stream {
	return bytestream.New(&e.streams, carrier{c}, c.Terms.MaxTransfer)
}

// A carrier is a Conn as a bytestream.Conn.
type carrier struct{ *Conn }

func (c carrier) Watch(task *core.Task)      { c.account.Watcher = task }
func (c carrier) Delivery() session.Delivery { return c.session.Delivery() }
func (c carrier) FollowDelivery()            { c.session.FollowDelivery() }
func (c carrier) CopiesLong() bool           { return c.Terms.SharedMemory }

func (c carrier) SendAtOnce(op *core.Op) bool {
	op.Conn = &c.account.Account
	sent := c.account.State == core.ConnLive && c.session.SendAtOnce(op)
	if sent {
		c.account.Active++
	}
	return sent
}
