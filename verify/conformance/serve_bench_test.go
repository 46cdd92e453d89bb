//go:build linux

package conformance

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric"
)

// BenchmarkServe reads 1 MiB at a time from a mapping and from a file in the page cache, and
// reports their rates as shares of a memory region's. The three take turns, since the
// machine's speed drifts.
func BenchmarkServe(b *testing.B) {
	const piece, size = 1 << 20, 256 << 20
	content := slices.Repeat(pattern(1, piece), size/piece)
	file, opts := tempFile(b, content), fabric.RegionOptions{Access: fabric.RemoteRead}
	mapped := mapFile(b, file, size, unix.PROT_READ)
	check(b, file.Sync()) // or the write-back would run beside the benchmark
	client, server := connect(b, fabric.Config{})
	keys := []fabric.Key{
		must(server.fabric.Register(content, opts)).Key(),
		must(server.fabric.Register(mapped, opts)).Key(),
		must(server.fabric.RegisterFile(file, size, opts)).Key(),
	}
	for _, depth := range []int{1, 8} {
		bufs := slices.Collect(slices.Chunk(pattern(2, depth*piece), piece))
		readAll := func(key fabric.Key) time.Duration {
			start := time.Now()
			for i := range size / piece {
				id := uint64(i)
				if i >= depth {
					done := client.next(b)
					check(b, done.Err)
					id = done.ID
				}
				client.post(b, fabric.Op{Kind: fabric.Read, ID: id, Key: key, Offset: uint64(i * piece), Buf: bufs[id]})
			}
			client.takeOK(b, depth)
			return time.Since(start)
		}
		b.Run(fmt.Sprint("depth=", depth), func(b *testing.B) {
			var took [3]time.Duration
			for b.Loop() {
				for i, key := range keys {
					took[i] += readAll(key)
				}
			}
			b.ReportMetric(float64(b.N)*size/took[0].Seconds()/1e9, "memory-GB/s")
			b.ReportMetric(float64(took[0])/float64(took[1]), "mapping/memory")
			b.ReportMetric(float64(took[0])/float64(took[2]), "file/memory")
		})
	}
}
