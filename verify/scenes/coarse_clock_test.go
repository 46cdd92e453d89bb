package scenes

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

const (
	windowsTick = 15625 * time.Microsecond
	// prompt is more than a round trip takes, and far less than a tick.
	prompt = 2 * time.Millisecond
)

// A meter is a host with Windows' clock, which counts its readings of that and its yields.
type meter struct {
	core.Runtime
	core.Sys
	seams            core.Host
	readings, yields int
}

func (m *meter) Seams() core.Host {
	seams := m.seams
	seams.Runtime, seams.Sys = m, m
	return seams
}

func (m *meter) Now() core.Time {
	m.readings++
	return m.Runtime.Now()
}

func (m *meter) NewPoller() (core.Poller, core.Errno) {
	poller, errno := m.Sys.NewPoller()
	return meteredPoller{poller, m}, errno
}

type meteredPoller struct {
	core.Poller
	meter *meter
}

func (p meteredPoller) Yield() {
	p.meter.yields++
	p.Poller.Yield()
}

// coarseNode returns a node with one loop, on a meter.
func (s *scene) coarseNode(name string) *node {
	n := &node{Host: s.AddHost(name, sim.HostConfig{ClockTick: windowsTick}), scene: s}
	seams := n.Seams()
	n.config = fabric.Config{Host: &meter{Runtime: seams.Runtime, Sys: seams.Sys, seams: seams}, Loops: 1}
	n.open()
	s.atEnd(func() { check(n.Close()) })
	return n
}

func meterOf(n *node) *meter { return n.config.Host.(*meter) }

func TestRoundTripsDoNotWaitForATick(t *testing.T) {
	play(t, 0, func(s *scene) {
		client, server := s.coarseNode("client"), s.coarseNode("server")
		var near, far [2]*end
		for i := range near {
			s.within(2*prompt, "a dial", func() { near[i], far[i] = s.connect(client, server) })
		}
		// Taking turns makes each message come on another socket than the last active one.
		for i := range 200 {
			s.within(prompt, "a round trip", func() { s.exchange(near[i%2].Conn, far[i%2].Conn) })
		}
	})
}

func TestAHostThatStopsCallingServesPeersBeforeTheNextTick(t *testing.T) {
	for name, lastCall := range map[string]func(s *scene, near, far *end){
		"a receive": func(s *scene, near, far *end) {
			check(near.Send(s.ctx, nil))
			s.sleep(prompt)
			check(far.Send(s.ctx, nil))
			must(far.Recv(s.ctx, nil))
			must(near.Recv(s.ctx, nil))
		},
		"a wait that is cut short": func(s *scene, _, far *end) {
			ctx, cancel := s.WithTimeout(s.ctx, 10*time.Microsecond)
			defer cancel()
			_, err := far.queue.Wait(ctx, make([]fabric.Completion, 1), 1)
			wantErr(s, "the wait", err, fabric.ErrTimeout)
		},
		"a poll": func(s *scene, _, far *end) { must(far.queue.Wait(s.ctx, nil, 0)) },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, 0, func(s *scene) {
				server := s.coarseNode("server")
				near, far := s.connect(s.coarseNode("client"), server)
				_, key := server.expose(8)
				for range 20 {
					lastCall(s, near, far)
					s.within(prompt, "a remote load", func() { must(near.Load(s.ctx, key, 0)) })
				}
			})
		})
	}
}

func TestASpinEndsBeforeTheNextTick(t *testing.T) {
	// The default spin has room for 50 turns, and a tick for 300,000 readings.
	const most = 50 * 100
	play(t, 0, func(s *scene) {
		server := s.coarseNode("server")
		_, far := s.connect(s.coarseNode("client"), server)
		longest := 0
		for range 20 {
			before := meterOf(server).readings
			ctx, cancel := s.WithTimeout(s.ctx, 2*windowsTick)
			_, err := far.queue.Wait(ctx, make([]fabric.Completion, 1), 1)
			cancel()
			wantErr(s, "the wait", err, fabric.ErrTimeout)
			longest = max(longest, meterOf(server).readings-before)
		}
		if longest < 50 || longest > most {
			s.Fatalf("a wait for nothing read the clock %d times, want from 50 to %d", longest, most)
		}
	})
}

func TestABusyCallerYieldsBetweenTicks(t *testing.T) {
	// Each load stands for ten shifts of 400 µs.
	for name, load := range map[string]struct{ size, posts int }{"many turns": {0, 4000}, "long turns": {256 << 10, 64}} {
		t.Run(name, func(t *testing.T) {
			playWithBuffers(t, 32<<20, func(s *scene) {
				client := s.coarseNode("client")
				near, _ := s.connect(client, s.node("server", fabric.Config{Plain: true}))
				q := must(client.NewQueue(fabric.QueueOptions{Depth: load.posts}))
				before := meterOf(client).yields
				for range load.posts {
					must(q.Post(fabric.Op{Kind: fabric.Send, Conn: near.Conn, Buf: make([]byte, load.size)}))
				}
				if yields := meterOf(client).yields - before; yields < 8 || yields > 12 {
					s.Fatalf("it yielded %d times", yields)
				}
			})
		})
	}
}

func TestStreamDeadlinesUnderACoarseClock(t *testing.T) {
	sim.Run(t, sim.Config{Seeds: 3}, func(ctx context.Context, w *sim.World) {
		f := w.AddHost("host", sim.HostConfig{ClockTick: windowsTick}).Fabric()
		listener := must(f.ListenStream(ctx, "127.0.0.1:0", fabric.ListenOptions{}))
		stream := must(f.DialStream(ctx, listener.Addr().String(), fabric.DialOptions{}))
		for _, wait := range []struct{ deadline, most time.Duration }{{0, prompt}, {moment, moment + windowsTick + prompt}} {
			start := time.Now()
			check(stream.SetReadDeadline(start.Add(wait.deadline)))
			_, err := stream.Read(make([]byte, 1))
			wantErr(t, "the read", err, os.ErrDeadlineExceeded)
			wantBetween(t, "the read", time.Since(start), wait.deadline, wait.most)
		}
	})
}
