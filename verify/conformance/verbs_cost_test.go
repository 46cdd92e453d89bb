//go:build linux && cgo

package conformance

import (
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/cmdtest"
	"github.com/fabric/fabric/verify/vmtest"
)

// testCosts bounds the doorbells and allocations of each operation, for both peers together.
func testCosts(t *testing.T, r rig) {
	if ranAlone(t) {
		return
	}
	const rounds, batch, long = 32, 32, 256 << 10
	ctx := testContext(t)
	client, server := r.connect(t, fabric.Config{PeerTimeout: 1000 * time.Hour}) // with no heartbeats to count
	key := server.expose(t, make([]byte, long)).Key()
	out, in := client.lease(t, key, long), server.lease(t, client.expose(t, make([]byte, 1)).Key(), long)
	plain, done := make([]byte, 64), make([]fabric.Completion, batch)
	finish := func(s side, n int) {
		must(s.queue.Wait(ctx, done[:n], n))
		for _, c := range done[:n] {
			check(t, c.Err)
		}
	}
	for _, c := range []struct {
		name      string
		op        fabric.Op
		together  int
		doorbells float64
	}{
		{"send 64 B", fabric.Op{Kind: fabric.Send, Buf: plain}, 1, 3},
		{"send 64 B, batched", fabric.Op{Kind: fabric.Send, Buf: plain}, batch, 0.25},
		{"send 256 KiB, copied", fabric.Op{Kind: fabric.Send, Buf: out}, 1, 40},
		{"write 64 B, copied", fabric.Op{Kind: fabric.Write, Key: key, Buf: plain}, 1, 5},
		{"write 256 KiB, direct", fabric.Op{Kind: fabric.Write, Key: key, Buf: out}, 1, 4},
		{"read 256 KiB, direct", fabric.Op{Kind: fabric.Read, Key: key, Buf: out}, 1, 1.1},
		{"read 64 B, direct and batched", fabric.Op{Kind: fabric.Read, Key: key, Buf: out[:64]}, batch, 0.1},
		{"fetch-add", fabric.Op{Kind: fabric.FetchAdd, Key: key}, 1, 5},
	} {
		t.Run(c.name, func(t *testing.T) {
			var ops, recvs []fabric.Op
			for c.op.Conn = client.Conn; len(ops) < c.together; ops = append(ops, c.op) {
				if c.op.Kind == fabric.Send {
					recvs = append(recvs, fabric.Op{Kind: fabric.Recv, Conn: server.Conn, Buf: in})
				}
			}
			round := func() {
				must(server.queue.Post(recvs...))
				must(client.queue.Post(ops...))
				finish(client, len(ops))
				finish(server, len(recvs))
			}
			for range rounds / 4 { // pools reach their size
				round()
			}
			rung := func() float64 { return float64(client.fabric.Stats().Doorbells + server.fabric.Stats().Doorbells) }
			before, operations := rung(), 0
			allocs := cmdtest.SteadyAllocs(rounds, func() { round(); operations += c.together }) / float64(c.together)
			doorbells := (rung() - before) / float64(operations)
			if r.driver == vmtest.SIW && c.op.Kind == fabric.Read {
				c.doorbells = 1.1 // each waits for its own registration
			}
			t.Logf("%.2f doorbells and %.2f allocations an operation", doorbells, allocs)
			if doorbells == 0 || doorbells > c.doorbells {
				t.Errorf("want up to %v doorbells", c.doorbells)
			}
			if allocs > 0 && !cmdtest.Race() { // the race detector makes pools drop items
				t.Error("want no allocations")
			}
		})
	}
}
