//go:build linux

package conformance

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/fabric/fabric"
)

const matchBatch = 100

// numberedRecv matches only the tag n<<8. Every other one does so through a mask.
func numberedRecv(s side, n uint64) fabric.Op {
	op := taggedRecv(n, n<<8, n%2*0xff, nil)
	op.Conn = s.Conn
	return op
}

func numberedSend(s side, n uint64) fabric.Op {
	return fabric.Op{Kind: fabric.Send, Flags: fabric.Tagged | fabric.WithData, Conn: s.Conn, Tag: n << 8, Data: n}
}

// withReceives returns a connection on which the server has posted n numbered receives.
func withReceives(t testing.TB, n int) (client, server side) {
	client, server = connect(t, fabric.Config{})
	server = server.withQueue(fabric.QueueOptions{Depth: n})
	for i := range uint64(n) {
		must(server.queue.Post(numberedRecv(server, i)))
	}
	return client, server
}

func TestHundredThousandReceivesMatchInAnyOrder(t *testing.T) {
	n := 100_000 / slowdown
	shuffled := rand.New(rand.NewPCG(1, 2)).Perm(n)
	forward := slices.Sorted(slices.Values(shuffled))
	backward := slices.Clone(forward)
	slices.Reverse(backward)
	for name, order := range map[string][]int{"forward": forward, "backward": backward, "shuffled": shuffled} {
		t.Run(name, func(t *testing.T) {
			client, server := withReceives(t, n)
			for batch := range slices.Chunk(order, 10*matchBatch) {
				var sends []fabric.Op
				for _, i := range batch {
					sends = append(sends, numberedSend(client, uint64(i)))
				}
				client.post(t, sends...)
				client.take(t, len(batch))
				for i, c := range server.take(t, len(batch)) {
					if c.Err != nil || c.ID != uint64(batch[i]) || c.Data != c.ID {
						t.Fatalf("message %d ended as %+v", batch[i], c)
					}
				}
			}
		})
	}
}

func TestDistinctMasksOfWaitingReceivesAreBounded(t *testing.T) {
	const maxMasks = 1024
	client, server := connect(t, fabric.Config{})
	server = server.withQueue(fabric.QueueOptions{Depth: 2 * maxMasks})
	post := func(mask uint64) {
		op := taggedRecv(mask, mask<<32, mask, nil)
		op.Conn = server.Conn
		server.post(t, op)
	}
	for mask := range uint64(maxMasks + 1) {
		post(mask)
	}
	if c := server.take(t, 1)[0]; c.ID != maxMasks || !errors.Is(c.Err, fabric.ErrLimit) {
		t.Fatalf("the receive past the limit ended as %+v", c)
	}
	// Each receive that ends makes room for another mask.
	for mask := range uint64(2 * maxMasks) {
		client.post(t, fabric.Op{Kind: fabric.Send, Flags: fabric.Tagged, Conn: client.Conn, Tag: mask << 32})
		client.take(t, 1)
		if c := server.take(t, 1)[0]; c.ID != mask || c.Err != nil {
			t.Fatalf("message %d ended as %+v", mask, c)
		}
		post(mask + maxMasks)
	}
}

// BenchmarkMatch reports the cost of a message, sent in a batch over loopback, that matches
// a random one of the posted receives. That receive is then posted again.
func BenchmarkMatch(b *testing.B) {
	for _, posted := range []int{1000, 10_000, 100_000} {
		b.Run(fmt.Sprint("posted=", posted), func(b *testing.B) {
			client, server := withReceives(b, posted)
			order := rand.Perm(posted)
			sends, recvs := make([]fabric.Op, matchBatch), make([]fabric.Op, matchBatch)
			out, matches := make([]fabric.Completion, matchBatch), 0
			for b.Loop() {
				for i, n := range order[matches%posted:][:matchBatch] {
					sends[i], recvs[i] = numberedSend(client, uint64(n)), numberedRecv(server, uint64(n))
				}
				must(client.queue.Post(sends...))
				must(server.queue.Wait(b.Context(), out, matchBatch))
				must(client.queue.Wait(b.Context(), out, matchBatch))
				must(server.queue.Post(recvs...))
				matches += matchBatch
			}
			b.ReportMetric(float64(b.Elapsed())/float64(matches), "ns/match")
		})
	}
}
