package sim_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// replays runs every seed of cfg twice, and requires the same hash of both runs and
// another of each seed. It logs the hashes, which .ci/run compares between processes.
func replays(t *testing.T, cfg sim.Config, body func(context.Context, *sim.World)) {
	t.Helper()
	seeds := map[uint64]uint64{}
	for again := range 2 {
		sim.Run(t, cfg, func(ctx context.Context, w *sim.World) {
			body(ctx, w)
			hash := w.Stats().Hash
			switch seed, seen := seeds[hash]; {
			case seen && seed != w.Seed():
				t.Errorf("the seed %d did the same", seed)
			case again == 0 && !seen:
				seeds[hash] = w.Seed()
				t.Logf("trace of %s, seed %d: %016x", t.Name(), w.Seed(), hash)
			case !seen:
				t.Error("the second run went another way")
			}
		})
	}
}

func onNIC(kind sim.NICKind) sim.HostConfig { return sim.HostConfig{NIC: sim.NICConfig{Kind: kind}} }

func TestGoroutinesOutlastChaos(t *testing.T) {
	cases := []struct {
		name string
		echo echo
		nic  sim.NICKind
		call sim.Call // which only that transport makes
	}{
		{"tcp", echo{}, sim.NoNIC, "write"},
		{"udp", echo{udp: true}, sim.NoNIC, "sendmmsg"},
		{"roce", echo{}, sim.RoCE, "ibv_post_send"},
		{"iwarp", echo{scheme: "rdma://"}, sim.IWARP, "rdma_accept"},
	}
	struck, ran := map[sim.Fault]bool{}, 0
	for i, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			ran++
			replays(t, sim.Config{Chaos: true, Seed: 100 * uint64(i), Seeds: 6}, func(ctx context.Context, w *sim.World) {
				w.Start("server", onNIC(c.nic), c.echo.serve)
				a, b := w.Start("a", onNIC(c.nic), c.echo.insist), w.Start("b", onNIC(c.nic), c.echo.insist)
				check(errors.Join(a.Wait(ctx), b.Wait(ctx)))
				stats := w.Stats()
				if stats.Calls[c.call] == 0 {
					t.Errorf("nobody called %s", c.call)
				}
				for fault := range stats.Faults {
					struck[fault] = true
				}
			})
		})
	}
	for _, fault := range []sim.Fault{sim.Partition, sim.Delay, sim.Reset, sim.Reject, sim.Pause, sim.Crash, sim.PowerLoss, sim.Loss, sim.ShortRead} {
		if !struck[fault] && ran == len(cases) {
			t.Errorf("no seed chose %s", fault)
		}
	}
}

// share has goroutines use one Fabric's queues, regions, peers and datagrams at once.
func share(ctx context.Context, t *testing.T, w *sim.World, nic sim.NICKind) {
	const workers, rounds = 4, 3
	near, far := w.AddHost("near", onNIC(nic)).Fabric(), w.AddHost("far", onNIC(nic)).Fabric()
	region := must(far.Register(make([]byte, 64), fabric.RegionOptions{Access: fabric.RemoteAtomic | fabric.RemoteWrite}))
	station := must(far.Endpoint(ctx, ":1", fabric.EndpointOptions{}))
	sink := must(far.Endpoint(ctx, ":2", fabric.EndpointOptions{Datagram: true}))
	conn := must(must(near.Endpoint(ctx, ":0", fabric.EndpointOptions{})).Peer(station.Addr()))
	source := must(near.Endpoint(ctx, ":0", fabric.EndpointOptions{Datagram: true}))

	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			queue := must(near.NewQueue(fabric.QueueOptions{}))
			defer queue.Close()
			for range rounds {
				must(conn.FetchAdd(ctx, region.Key(), 0, 1))
				must(queue.Post(fabric.Op{Kind: fabric.Write, Conn: conn, Key: region.Key(), Offset: 8, Buf: []byte("x")}))
				must(fabric.WaitAny(ctx, queue))
				var done [1]fabric.Completion
				must(queue.Wait(ctx, done[:], 1))
				check(done[0].Err)
				check(source.Send(ctx, sink.Addr(), []byte("datagram")))
			}
		})
		group.Add(1)
		far.Go(ctx, func(ctx context.Context) {
			defer group.Done()
			ctx, cancel := context.WithTimeout(ctx, time.Millisecond)
			defer cancel()
			_, _, err := station.Recv(ctx, nil)
			wantErr(t, "a receive of nothing", err, context.DeadlineExceeded)
		})
	}
	group.Go(func() { check(region.WaitWrites(ctx, workers*rounds)) })
	for range workers * rounds {
		_, _, err := sink.Recv(ctx, make([]byte, 8))
		check(err)
	}
	group.Wait()
	if sum, over := must(conn.Load(ctx, region.Key(), 0)), conn.Info().Transport; sum != workers*rounds || (over == "verbs") != (nic != sim.NoNIC) {
		t.Errorf("the sum is %d, over %s", sum, over)
	}
}

func TestGoroutinesShareAFabric(t *testing.T) {
	for name, nic := range map[string]sim.NICKind{"tcp": sim.NoNIC, "verbs": sim.InfiniBand} {
		t.Run(name, func(t *testing.T) {
			replays(t, sim.Config{Seeds: 4, Faults: sim.Rates{sim.Stall: 0.1, sim.ShortRead: 0.2}}, func(ctx context.Context, w *sim.World) {
				share(ctx, t, w, nic)
			})
		})
	}
}

func TestGoroutinesTakeTurnsBySeed(t *testing.T) {
	orders := map[string]bool{}
	sim.Run(t, sim.Config{Seeds: 60}, func(_ context.Context, w *sim.World) {
		f, order := w.AddHost("a", sim.HostConfig{}).Fabric(), make(chan int, 3)
		for i := range cap(order) {
			go func() {
				f.Stats()
				order <- i
			}()
		}
		orders[fmt.Sprint(<-order, <-order, <-order)] = true
	})
	if len(orders) != 6 {
		t.Errorf("of six orders, the seeds chose %v", orders)
	}
}
