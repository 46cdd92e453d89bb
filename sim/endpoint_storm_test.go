package sim_test

import (
	"bytes"
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// A job starts: 1,000 hosts open their endpoints at one instant, and each sends to 32
// others, which dial it at the same time.
func TestThousandEndpointsStartAtOnce(t *testing.T) {
	const hosts, peers, backlog = 1000, 32, 4
	syns := 0
	w := sim.New(sim.Config{Seed: 1, Trace: func(e sim.Event) {
		if e.Packet == "syn" {
			syns++
		}
	}})
	job := make([]*sim.Host, hosts)
	for i := range job {
		job[i] = w.AddHost(fmt.Sprint("rank", i), sim.HostConfig{Procs: 1, Backlog: backlog})
	}
	run(t, w, func(ctx context.Context) {
		finished, barrier := 0, w.NewCond()
		for rank, host := range job {
			var others []fabric.Addr
			for k := 1; k <= peers/2; k++ {
				others = append(others,
					fabric.AddrFrom(addrOf(job[(rank+k*k)%hosts])), fabric.AddrFrom(addrOf(job[(rank+hosts-k*k)%hosts])))
			}
			host.Go("rank", func() {
				f := must(fabric.Open(fabric.Config{Host: host}))
				defer f.Close()
				greetAll(ctx, t, f, others)
				if finished++; finished == hosts {
					barrier.Broadcast()
				}
				check(barrier.Wait(ctx, func() bool { return finished == hosts }))
			})
		}
		check(barrier.Wait(ctx, func() bool { return finished == hosts }))
		t.Logf("all finished after %v", w.Now().Round(time.Millisecond))
	})
	dials := w.Stats().Calls[sim.CallConnect]
	if t.Logf("%d dials took %d SYNs", dials, syns); syns <= dials {
		t.Fatal("no backlog overflowed")
	}
}

// greetAll sends its own address to each of the others, and receives each one's.
func greetAll(ctx context.Context, t *testing.T, f *fabric.Fabric, others []fabric.Addr) {
	ep := must(f.Endpoint(ctx, fmt.Sprint(":", port), fabric.EndpointOptions{WaitForListener: true, MaxPending: 8}))
	q := must(f.NewQueue(fabric.QueueOptions{}))
	unheard := map[fabric.Addr]bool{}
	for _, to := range others {
		unheard[to] = true
		must(q.Post(fabric.Op{Kind: fabric.Send, Endpoint: ep, Addr: to, Buf: ep.Addr().Sockaddr()}))
	}
	done := make([]fabric.Completion, len(others))
	for _, sent := range done[:must(q.Wait(ctx, done, len(done)))] {
		check(sent.Err)
	}
	for buf := make([]byte, 64); len(unheard) > 0; {
		got := must(ep.Do(ctx, fabric.Op{Kind: fabric.Recv, Buf: buf}))
		if !unheard[got.Addr] || !bytes.Equal(buf[:got.N], got.Addr.Sockaddr()) {
			t.Fatalf("%v received %x from %v", ep.Addr(), buf[:got.N], got.Addr)
		}
		delete(unheard, got.Addr)
	}
}
