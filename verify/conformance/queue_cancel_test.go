//go:build linux

package conformance

import (
	"errors"
	"fmt"
	"testing"

	"github.com/fabric/fabric"
)

// BenchmarkCancelAmongPosted cancels a receive and posts it again. The time should
// hardly depend on how many others are posted.
func BenchmarkCancelAmongPosted(b *testing.B) {
	for _, depth := range []uint64{100, 100_000} {
		b.Run(fmt.Sprint("posted=", depth), func(b *testing.B) {
			_, server := connect(b, fabric.Config{})
			q := must(server.fabric.NewQueue(fabric.QueueOptions{Depth: int(depth)}))
			post := func(id uint64) {
				must(q.Post(fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged, Tag: id, ID: id, Conn: server.Conn}))
			}
			for id := range depth {
				post(id)
			}
			ctx, done := b.Context(), make([]fabric.Completion, 2)
			for id := uint64(0); b.Loop(); id = (id + 1) % depth {
				q.Cancel(id)
				if n := must(q.Wait(ctx, done, 0)); n != 1 || done[0].ID != id || !errors.Is(done[0].Err, fabric.ErrCanceled) {
					b.Fatalf("cancelling %d ended %+v", id, done[:n])
				}
				post(id)
			}
		})
	}
}
