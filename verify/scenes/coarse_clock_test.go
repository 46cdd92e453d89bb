package scenes

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

const (
	windowsTick = 15625 * time.Microsecond
	// prompt is more than a round trip takes, and far less than a tick.
	prompt = 2 * time.Millisecond
)

// coarseNode returns a node with one loop, and Windows' clock.
func (s *scene) coarseNode(name string) *node {
	n := &node{Host: s.AddHost(name, sim.HostConfig{ClockTick: windowsTick}), scene: s}
	n.config = fabric.Config{Host: n.Host, Loops: 1}
	n.open()
	s.atEnd(func() { check(n.Close()) })
	return n
}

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
