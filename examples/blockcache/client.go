package main

import (
	"context"
	"encoding/binary"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/rpc"
)

// A Client may be shared by any number of goroutines.
type Client struct{ *rpc.Client }

// Get fills buf with a block. After an error buf may hold a part of it.
func (c Client) Get(ctx context.Context, block uint64, buf *[BlockSize]byte) error {
	return c.lend(ctx, "get", block, buf[:], fabric.RemoteWrite)
}

// Put stores buf as a block. After an error it may be stored all the same, even later,
// but never in part.
func (c Client) Put(ctx context.Context, block uint64, buf *[BlockSize]byte) error {
	return c.lend(ctx, "put", block, buf[:], fabric.RemoteRead)
}

func (c Client) lend(ctx context.Context, method string, block uint64, buf []byte, access fabric.Access) error {
	reply, err := c.Do(ctx, rpc.Call{Method: method, Body: binary.BigEndian.AppendUint64(nil, block), Bulk: buf, Access: access})
	reply.Release()
	return err
}
