package scenes

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

// A wakeCounter is a host that counts how often its Fabric wakes a task.
type wakeCounter struct {
	core.Runtime
	seams core.Host
	wakes int
}

func (c *wakeCounter) Seams() core.Host {
	seams := c.seams
	seams.Runtime = c
	return seams
}

func (c *wakeCounter) NewSignal() core.Signal { return countedSignal{c.Runtime.NewSignal(), c} }

type countedSignal struct {
	core.Signal
	counter *wakeCounter
}

func (s countedSignal) Notify() {
	s.counter.wakes++
	s.Signal.Notify()
}

func (s *scene) countedNode(name string) (*node, *wakeCounter) {
	n := &node{Host: s.AddHost(name, sim.HostConfig{}), scene: s}
	seams := n.Seams()
	counter := &wakeCounter{Runtime: seams.Runtime, seams: seams}
	n.config = fabric.Config{Host: counter}
	n.open()
	s.atEnd(func() { check(n.Close()) })
	return n, counter
}

// completeAtOnce gives e's queue n completions in one batch.
func (e *end) completeAtOnce(n int) {
	ops := make([]fabric.Op, n)
	for i := range ops {
		ops[i] = fabric.Op{Kind: fabric.Recv, Flags: fabric.NoWait, Conn: e.Conn}
	}
	must(e.queue.Post(ops...))
}

func TestNewsForOneWaiterLeavesTheRestOfACrowdAsleep(t *testing.T) {
	const crowd = 200
	// Each case returns the wait of the i-th caller, and what ends one such wait.
	for name, c := range map[string]struct {
		wakesEach int
		prepare   func(s *scene, client, server *node) (wait func(i int), serve func())
	}{
		"Queue.Wait": {1, func(s *scene, client, server *node) (func(int), func()) {
			_, far := s.connect(client, server)
			return func(int) { s.collect(far.queue, 1) }, func() { far.completeAtOnce(1) }
		}},
		"WaitAny": {3, func(s *scene, client, server *node) (func(int), func()) {
			_, far := s.connect(client, server)
			wait := func(int) {
				for n := 0; n == 0; {
					must(fabric.WaitAny(s.ctx, far.queue))
					n = must(far.queue.Wait(s.ctx, make([]fabric.Completion, 1), 0))
				}
			}
			return wait, func() { far.completeAtOnce(1) }
		}},
		"WaitWrites": {1, func(s *scene, client, server *node) (func(int), func()) {
			near, _ := s.connect(client, server)
			region := must(server.Register(nil, fabric.RegionOptions{Access: allRights}))
			return func(i int) { check(region.WaitWrites(s.ctx, uint64(crowd-i))) }, func() { check(near.Write(s.ctx, region.Key(), 0, nil)) }
		}},
		"Accept": {5, func(s *scene, client, server *node) (func(int), func()) {
			l := must(server.ListenStream(s.ctx, ":1", fabric.ListenOptions{}))
			return func(int) { must(l.Accept()) }, func() { must(client.DialStream(s.ctx, "server:1", fabric.DialOptions{})) }
		}},
		"Stream.Read": {1, func(s *scene, client, server *node) (func(int), func()) {
			near, far := s.streams(client, server)
			return func(int) { must(io.ReadFull(far, []byte{0})) }, func() { must(near.Write([]byte{0})) }
		}},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, 0, func(s *scene) {
				server, counter := s.countedNode("server")
				wait, serve := c.prepare(s, s.node("client", fabric.Config{}), server)
				served := 0
				for i := range crowd {
					server.Host.Go(fmt.Sprint("waiter ", i), func() {
						wait(i)
						served++
					})
				}
				s.sleep(moment)
				before := counter.wakes
				for i := range crowd {
					serve()
					s.sleep(moment)
					if served != i+1 {
						s.Fatalf("%d waits have ended, want %d", served, i+1)
					}
				}
				if wakes := counter.wakes - before; wakes > c.wakesEach*crowd {
					s.Fatalf("%d wake-ups for %d waiters", wakes, crowd)
				}
			})
		})
	}
}

func TestClosingAStreamListenerEndsACrowdOfAccepts(t *testing.T) {
	stage(t, 4, func(s *scene) {
		server := s.node("server", fabric.Config{})
		l := must(server.ListenStream(s.ctx, ":1", fabric.ListenOptions{}))
		ended := 0
		for range 20 {
			server.Host.Go("accept", func() {
				if _, err := l.Accept(); err != nil {
					ended++
				}
			})
		}
		s.sleep(moment)
		check(l.Close())
		s.sleep(moment)
		if ended != 20 {
			s.Fatalf("%d of 20 have failed", ended)
		}
	})
}

// Whenever all is quiet, no waiter may sleep for as few completions as the queue has.
func TestNoWaiterSleepsThroughItsCompletions(t *testing.T) {
	type sleeper struct {
		atLeast int // 0 once it has returned
		cancel  context.CancelFunc
	}
	stage(t, 60, func(s *scene) {
		random := rand.New(rand.NewPCG(s.seed, 0))
		server := s.node("server", fabric.Config{})
		_, far := s.connect(s.node("client", fabric.Config{}), server)
		idle := must(server.NewQueue(fabric.QueueOptions{}))
		var sleepers []*sleeper
		queued := 0
		add := func(atLeast int, wait func(context.Context)) {
			ctx, cancel := s.WithCancel(s.ctx)
			one := &sleeper{atLeast, cancel}
			sleepers = append(sleepers, one)
			s.atEnd(cancel)
			server.Host.Go("waiter", func() {
				wait(ctx)
				one.atLeast = 0
			})
		}
		for range 60 {
			for range 1 + random.IntN(6) {
				switch random.IntN(6) {
				case 0, 1:
					atLeast := 1 + random.IntN(6)
					out := make([]fabric.Completion, atLeast+random.IntN(3))
					add(atLeast, func(ctx context.Context) {
						n, _ := far.queue.Wait(ctx, out, atLeast) // it may be cancelled
						queued -= n
					})
				case 2:
					add(1, func(ctx context.Context) { _, _ = fabric.WaitAny(ctx, idle, far.queue) }) // likewise
				case 3:
					n := 1 + random.IntN(8)
					far.completeAtOnce(n)
					queued += n
				case 4:
					if len(sleepers) > 0 {
						sleepers[max(0, len(sleepers)-1-random.IntN(8))].cancel()
					}
				case 5:
					n := must(far.queue.Wait(s.ctx, make([]fabric.Completion, 1), 0))
					queued -= n
				}
			}
			s.sleep(100 * time.Millisecond)
			for _, one := range sleepers {
				if one.atLeast > 0 && one.atLeast <= queued {
					s.Fatalf("a wait for %d sleeps beside %d completions", one.atLeast, queued)
				}
			}
		}
	})
}
