package sim_test

import (
	"bytes"
	"context"
	"errors"
	"syscall"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// Goroutines that try again get every block through a disk that is slow, fails and fills.
func TestFailingFileUnderRun(t *testing.T) {
	const block, blocks = 3000, 8
	failures := 0
	sim.Run(t, sim.Config{Seeds: 5}, func(ctx context.Context, w *sim.World) {
		client, server := w.AddHost("client", sim.HostConfig{}).Fabric(), w.AddHost("server", sim.HostConfig{}).Fabric()
		file := w.NewFile(sim.FileConfig{MaxLatency: time.Millisecond, ErrorRate: 0.3, Capacity: block * blocks})
		key := must(server.RegisterFile(file, 2*block*blocks, fabric.RegionOptions{Access: fabric.RemoteRead | fabric.RemoteWrite})).Key()
		l := must(server.Listen(ctx, ":7", fabric.ListenOptions{}))
		go func() { must(must(l.Next(ctx)).Accept(ctx, fabric.AcceptOptions{})) }()
		conn := must(client.Dial(ctx, "server:7", fabric.DialOptions{}))
		insist := func(kind fabric.Kind, offset int, buf []byte) {
			for {
				_, err := conn.Do(ctx, fabric.Op{Kind: kind, Key: key, Offset: uint64(offset), Buf: buf})
				if !errors.Is(err, syscall.EIO) {
					check(err)
					return
				}
				failures++
			}
		}
		want, got := noise(block*blocks), make([]byte, block*blocks)
		for i := range blocks {
			insist(fabric.Write, i*block, want[i*block:][:block])
		}
		insist(fabric.Read, 0, got)
		if !bytes.Equal(got, want) {
			t.Error("the bytes differ")
		}
		if err := conn.Write(ctx, key, block*blocks, want[:1]); !errors.Is(err, fabric.ErrFile) || !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("a write to a full disk ended with %v", err)
		}
	})
	if failures == 0 {
		t.Error("no call failed")
	}
}
