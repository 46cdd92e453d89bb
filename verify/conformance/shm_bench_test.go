//go:build linux && !fabric_portable

package conformance

import (
	"io"
	"slices"
	"testing"

	"github.com/fabric/fabric"
)

// BenchmarkSharedMemory plays both ends in one goroutine. So it shows the processor time of the two
// together, with no cache misses and whatever else the machine is doing, and suits a profile.
func BenchmarkSharedMemory(b *testing.B) {
	for name, c := range map[string]struct {
		kind        fabric.Kind
		size, batch int
	}{
		"lone": {fabric.Send, 64, 1}, "batch": {fabric.Send, 64, 32},
		"long": {fabric.Send, 1 << 20, 1}, "read": {fabric.Read, 1 << 20, 1}, "write": {fabric.Write, 1 << 20, 1},
	} {
		b.Run(name, func(b *testing.B) {
			useSharedMemory(b, inMemory)
			client, server := connect(b, fabric.Config{})
			ops := slices.Repeat([]fabric.Op{{Kind: c.kind, Conn: client.Conn, Buf: pattern(0, c.size)}}, c.batch)
			receives := slices.Repeat([]fabric.Op{{Kind: fabric.Recv, Conn: server.Conn, Buf: pattern(1, c.size)}}, c.batch)
			if c.kind != fabric.Send {
				ops[0].Key, receives = server.expose(b, receives[0].Buf).Key(), nil
			}
			ctx, done, began := b.Context(), make([]fabric.Completion, c.batch), processorTime(b)
			for b.Loop() {
				sending, receiving := must(client.queue.Post(ops...)), must(server.queue.Post(receives...))
				for sending+receiving > 0 {
					receiving -= must(server.queue.Wait(ctx, done, 0))
					sending -= must(client.queue.Wait(ctx, done, 0))
				}
			}
			b.ReportMetric(float64(processorTime(b)-began)/float64(b.N*c.batch), "cpu-ns/message")
		})
	}
	b.Run("stream", func(b *testing.B) {
		useSharedMemory(b, inMemory)
		l := must(open(b, fabric.Config{}).ListenStream(b.Context(), over.anyPort(), fabric.ListenOptions{}))
		near, far := must(open(b, fabric.Config{}).DialStream(b.Context(), l.Addr().String(), fabric.DialOptions{})), must(l.Accept())
		out, in, began := pattern(0, 64<<10), pattern(1, 64<<10), processorTime(b)
		for b.Loop() {
			must(near.Write(out))
			must(io.ReadFull(far, in))
		}
		b.ReportMetric(float64(processorTime(b)-began)/float64(b.N), "cpu-ns/message")
	})
}
