package main

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/fabric/fabric"
)

// What the server can answer.
var (
	ErrMiss   = errors.New("the block is not in the cache")
	ErrFailed = errors.New("the server could not move the block")
)

// A Client may be shared by any number of goroutines. Its endpoint dials the server when
// needed, so a loss or a restart fails only the calls of that moment.
type Client struct {
	Fabric   *fabric.Fabric
	Endpoint *fabric.Endpoint
	Server   fabric.Addr

	tags atomic.Uint64
}

// Get fills buf with a block. After an error buf may hold a part of it.
func (c *Client) Get(ctx context.Context, block uint64, buf *[BlockSize]byte) error {
	return c.call(ctx, request{verb: get, block: block}, buf[:], fabric.RemoteWrite)
}

// Put stores buf as a block. After an error it may be stored all the same, even later,
// but never in part.
func (c *Client) Put(ctx context.Context, block uint64, buf *[BlockSize]byte) error {
	return c.call(ctx, request{verb: put, block: block}, buf[:], fabric.RemoteRead)
}

// call lends buf to the server, and has it back on any return.
func (c *Client) call(ctx context.Context, r request, buf []byte, access fabric.Access) error {
	conn, err := c.Endpoint.Peer(c.Server)
	if err != nil {
		return err
	}
	region, err := c.Fabric.Register(buf, fabric.RegionOptions{})
	if err != nil {
		return err
	}
	defer region.Close() // this is what makes a timeout safe: a late server finds the key dead
	if r.grant, err = region.Grant(conn, buf, access|fabric.Once); err != nil {
		return err
	}
	switch status, err := c.ask(ctx, conn, r); {
	case err != nil:
		return err
	case status == statusMiss:
		return ErrMiss
	case status != statusOK:
		return ErrFailed
	}
	return nil
}

// ask sends r and returns the status of its reply.
func (c *Client) ask(ctx context.Context, conn *fabric.Conn, r request) (uint64, error) {
	r.tag = c.tags.Add(1)
	msg, err := r.MarshalBinary()
	if err != nil {
		return 0, err
	}
	queue, err := c.Fabric.NewQueue(fabric.QueueOptions{})
	if err != nil {
		return 0, err
	}
	defer queue.Close() // cancels whatever has not ended

	// The receive goes first, because a reply that nobody waits for is dropped.
	if _, err := queue.Post(
		fabric.Op{Kind: fabric.Recv, Conn: conn, Flags: fabric.Tagged, Tag: r.tag},
		fabric.Op{Kind: fabric.Send, Conn: conn, Buf: msg},
	); err != nil {
		return 0, err
	}
	for {
		var done [1]fabric.Completion
		_, err := queue.Wait(ctx, done[:], 1)
		if err = cmp.Or(err, done[0].Err); err != nil || done[0].Kind == fabric.Recv {
			return done[0].Data, err
		}
	}
}
