package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"sync/atomic"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/rpc"
)

const (
	// BlockSize is the length of every block.
	BlockSize = 16 << 10
	slots     = 4096
)

// An entry never changes once it is in the cache, so it is sent with no lock and no copy.
type entry struct {
	block uint64
	data  []byte
}

// A cache has one slot for each block, which it shares with others.
type cache [slots]atomic.Pointer[entry]

// Serve answers calls until ctx ends.
func Serve(ctx context.Context, f *fabric.Fabric, l *fabric.Listener) error {
	var c cache
	return rpc.Server{Methods: map[string]rpc.Handler{"get": onBlock(c.get), "put": onBlock(c.put)}}.Serve(ctx, f, l)
}

// onBlock makes a handler of a method whose body is the number of a block.
func onBlock(method func(context.Context, uint64, rpc.Bulk) error) rpc.Handler {
	return func(ctx context.Context, r *rpc.Request) ([]byte, error) {
		if len(r.Body) != 8 {
			return nil, rpc.Invalid
		}
		return nil, method(ctx, binary.BigEndian.Uint64(r.Body), r.Bulk)
	}
}

func (c *cache) get(ctx context.Context, block uint64, to rpc.Bulk) error {
	e := c[block%slots].Load()
	if e == nil || e.block != block {
		return fmt.Errorf("block %d: %w", block, rpc.NotFound)
	}
	return to.Write(ctx, 0, e.data)
}

func (c *cache) put(ctx context.Context, block uint64, from rpc.Bulk) error {
	e := &entry{block: block, data: make([]byte, BlockSize)}
	err := from.Read(ctx, 0, e.data)
	if err == nil {
		c[block%slots].Store(e)
	}
	return err
}
