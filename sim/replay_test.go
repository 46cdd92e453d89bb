package sim_test

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// nuisances are faults that change no outcome, and cost almost no time.
var nuisances = sim.Rates{
	sim.ShortRead: 0.2, sim.ShortWrite: 0.2, sim.Fragment: 0.2, sim.Interrupt: 0.05,
	sim.NoBuffers: 0.05, sim.Spurious: 0.05, sim.Stall: 0.01,
}

// gossip has each host dial its next peers, all at once, and pass messages that they
// echo. It returns how many of those conversations came to their end.
func gossip(t testing.TB, cfg sim.Config, host sim.HostConfig, hosts, peers, messages int) (_ sim.Stats, finished int) {
	t.Helper()
	w := sim.New(cfg)
	left, change := hosts*peers, w.NewCond()
	payload := noise(500)
	echo := func(ctx context.Context, r *fabric.Request) {
		conn, err := r.Accept(ctx, fabric.AcceptOptions{})
		for buf := make([]byte, len(payload)); err == nil; {
			if _, err = conn.Recv(ctx, buf); err == nil {
				err = conn.Send(ctx, buf)
			}
		}
	}
	talk := func(ctx context.Context, f *fabric.Fabric, peer int) {
		conn, err := f.Dial(ctx, fmt.Sprintf("host%d:%d", peer, port), fabric.DialOptions{WaitForListener: true, Timeout: time.Minute})
		buf := make([]byte, len(payload))
		for i := 0; i < messages && err == nil; i++ {
			if err = conn.Send(ctx, payload); err == nil {
				_, err = conn.Recv(ctx, buf)
			}
		}
		if err == nil && slices.Equal(buf, payload) {
			finished++
		}
		left--
		if left == 0 {
			change.Broadcast()
		}
	}
	run(t, w, func(ctx context.Context) {
		for i := range hosts {
			h := w.AddHost(fmt.Sprint("host", i), host)
			h.Go("main", func() {
				f, listener := openDespiteFaults(ctx, h)
				for peer := range peers {
					h.Go("talk", func() { talk(ctx, f, (i+1+peer)%hosts) })
				}
				h.Go("serve", func() {
					for r, err := listener.Next(ctx); err == nil; r, err = listener.Next(ctx) {
						request := r
						h.Go("echo", func() { echo(ctx, request) })
					}
				})
				check(change.Wait(ctx, func() bool { return left == 0 }))
				_ = f.Close() // faults can lose an echo
			})
		}
	})
	return w.Stats(), finished
}

func openDespiteFaults(ctx context.Context, h *sim.Host) (*fabric.Fabric, *fabric.Listener) {
	const tries = 100
	for range tries {
		if f, err := fabric.Open(fabric.Config{Host: h}); err == nil {
			if listener, err := f.Listen(ctx, fmt.Sprint(":", port), fabric.ListenOptions{}); err == nil {
				return f, listener
			}
			check(f.Close())
		}
	}
	panic("cannot open a Fabric and listen")
}

func TestSameSeedSameRun(t *testing.T) {
	rates := sim.Rates{}
	for _, fault := range sim.RandomFaults() {
		rates[fault] = 0.02
	}
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	hashes, struck := map[uint64]bool{}, map[sim.Fault]bool{}
	for seed := range uint64(30) {
		var traces [2][]sim.Event
		var stats [2]sim.Stats
		for i := range traces {
			runtime.GOMAXPROCS(1 + 3*i)
			cfg := sim.Config{Seed: seed, Faults: rates, OnEvent: func(e sim.Event) { traces[i] = append(traces[i], e) }}
			stats[i], _ = gossip(t, cfg, sim.HostConfig{}, 4, 3, 5)
		}
		for i := range min(len(traces[0]), len(traces[1])) {
			if traces[0][i] != traces[1][i] {
				t.Fatalf("seed %d parts at event %d:\n%v\n%v", seed, i, traces[0][i], traces[1][i])
			}
		}
		untraced, _ := gossip(t, sim.Config{Seed: seed, Faults: rates}, sim.HostConfig{}, 4, 3, 5)
		if hash := untraced.Hash; stats[0].Hash != hash || stats[1].Hash != hash || hashes[hash] || untraced.Events != len(traces[0]) {
			t.Fatalf("seed %d: %+v, %+v and %+v", seed, stats[0], stats[1], untraced)
		}
		hashes[untraced.Hash] = true
		for fault := range untraced.Faults {
			struck[fault] = true
		}
	}
	for fault := range rates {
		if elsewhere := fault == sim.Duplicate || fault == sim.Tamper; struck[fault] == elsewhere { // on datagrams, and on TLS
			t.Errorf("%s struck: %t", fault, struck[fault])
		}
	}
}

func TestCrowdAgainstSmallBacklogs(t *testing.T) {
	const hosts, peers = 100, 32
	if _, finished := gossip(t, sim.Config{}, sim.HostConfig{Backlog: 8}, hosts, peers, 1); finished != hosts*peers {
		t.Fatalf("%d of %d conversations finished", finished, hosts*peers)
	}
}

func BenchmarkGossip(b *testing.B) {
	for _, size := range []struct{ hosts, peers, messages int }{{3, 2, 10}, {1000, 32, 1}} {
		b.Run(fmt.Sprintf("%dx%d", size.hosts, size.peers), func(b *testing.B) {
			events := 0
			for seed := uint64(0); b.Loop(); seed++ {
				stats, finished := gossip(b, sim.Config{Seed: seed, Faults: nuisances}, sim.HostConfig{}, size.hosts, size.peers, size.messages)
				events += stats.Events
				if finished != size.hosts*size.peers {
					b.Fatalf("seed %d: %d conversations finished", seed, finished)
				}
			}
			b.ReportMetric(float64(events)/float64(b.N), "events/seed")
			b.ReportMetric(float64(events)/b.Elapsed().Seconds(), "events/s")
		})
	}
}
