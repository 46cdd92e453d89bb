//go:build linux

package conformance

import (
	"errors"
	"fmt"
	"sync"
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

// The time for each completion must not grow with the number of waiters.
func BenchmarkWaitersOnOneQueue(b *testing.B) {
	for _, waiters := range []int{1, 200, 2000, 20_000} {
		b.Run(fmt.Sprint(waiters), func(b *testing.B) {
			s, peer := connect(b, fabric.Config{Spin: -1})
			var crowd sync.WaitGroup
			served := make(chan struct{})
			for range waiters {
				crowd.Go(func() {
					for out := make([]fabric.Completion, 1); errOf(s.queue.Wait(b.Context(), out, 1)) == nil; {
						served <- struct{}{}
					}
				})
			}
			serve := func() {
				must(s.queue.Post(fabric.Op{Kind: fabric.Recv, Conn: s.Conn}))
				check(b, peer.Send(b.Context(), nil))
				<-served
			}
			serve() // the network is polled only once they all sleep
			for b.Loop() {
				serve()
			}
			check(b, s.queue.Close())
			crowd.Wait()
		})
	}
}

// The time for each read must not grow with the number of readers.
func BenchmarkReadersOfOneStream(b *testing.B) {
	for _, readers := range []int{200, 2000, 20_000} {
		b.Run(fmt.Sprint(readers), func(b *testing.B) {
			f := open(b, fabric.Config{})
			l := must(f.ListenStream(b.Context(), over.anyPort(), fabric.ListenOptions{}))
			near, far := must(f.DialStream(b.Context(), l.Addr().String(), fabric.DialOptions{})), must(l.Accept())
			var crowd sync.WaitGroup
			served, one := make(chan struct{}), []byte{0}
			for range readers {
				crowd.Go(func() {
					for buf := []byte{0}; errOf(far.Read(buf)) == nil; {
						served <- struct{}{}
					}
				})
			}
			serve := func() {
				must(near.Write(one))
				<-served
			}
			for range readers { // they have started by the end of this
				serve()
			}
			for b.Loop() {
				serve()
			}
			check(b, far.Close())
			crowd.Wait()
		})
	}
}
