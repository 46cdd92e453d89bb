package main

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fabric/fabric"
)

const (
	slots   = 4096
	workers = 64
	// patience bounds how long a slow client can hold a worker.
	patience = 5 * time.Second
)

// An entry never changes once it is in the cache, so it is sent with no lock and no copy.
type entry struct {
	block uint64
	data  []byte
}

// A cache has one slot for each block, which it shares with others.
type cache [slots]atomic.Pointer[entry]

// Serve answers requests until ctx ends or ep is closed.
func Serve(ctx context.Context, ep *fabric.Endpoint) {
	var c cache
	var group sync.WaitGroup
	for range workers {
		group.Go(func() { c.work(ctx, ep) })
	}
	group.Wait()
}

func (c *cache) work(ctx context.Context, ep *fabric.Endpoint) {
	buf := make([]byte, requestSize)
	for {
		done, err := ep.Do(ctx, fabric.Op{Kind: fabric.Recv, Buf: buf})
		if ctx.Err() != nil || errors.Is(err, fabric.ErrClosed) {
			return
		}
		// Any other failure is one client's.
		var r request
		if err == nil && r.UnmarshalBinary(buf[:done.N]) == nil {
			c.answer(ctx, done.Conn, r)
		}
	}
}

func (c *cache) answer(ctx context.Context, client *fabric.Conn, r request) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	status := c.transfer(ctx, client, r)
	// With Expected, a client that has given up drops the reply. If it cannot be sent,
	// there is nobody to tell.
	const flags = fabric.Tagged | fabric.WithData | fabric.Expected
	_, _ = client.Do(ctx, fabric.Op{Kind: fabric.Send, Flags: flags, Tag: r.tag, Data: status})
}

// transfer moves a block from or to the client's memory.
func (c *cache) transfer(ctx context.Context, client *fabric.Conn, r request) (status uint64) {
	slot := &c[r.block%slots]
	if r.verb == put {
		e := &entry{block: r.block, data: make([]byte, BlockSize)}
		if client.Read(ctx, r.grant, 0, e.data) != nil {
			return statusFailed
		}
		slot.Store(e)
		return statusOK
	}
	switch e := slot.Load(); {
	case e == nil || e.block != r.block:
		return statusMiss
	case client.Write(ctx, r.grant, 0, e.data) != nil:
		return statusFailed
	}
	return statusOK
}
