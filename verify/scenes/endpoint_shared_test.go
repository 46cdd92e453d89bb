package scenes

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// share connects a new client to an endpoint that the server shares.
func (s *scene) share(name string, server *node, shared *fabric.Endpoint) (client *node, near, far *fabric.Conn) {
	client = s.node(name, server.config)
	accepting := s.Go("accept", func() {
		far = must(must(server.listener.Next(s.ctx)).Accept(s.ctx, fabric.AcceptOptions{Shared: shared}))
	})
	near = must(client.dial(server, nil))
	check(accepting.Wait(s.ctx))
	return client, near, far
}

// A sender that stops in the middle of a message holds one posted buffer, and no more.
func TestSharedContextOutlastsAStalledSender(t *testing.T) {
	const long = 4 << 20
	stageProtocols(t, 2, func(s *scene, cfg fabric.Config) {
		server := s.node("server", cfg)
		shared, q := must(server.SharedEndpoint()), must(server.NewQueue(fabric.QueueOptions{}))
		slow, slowNear, slowFar := s.share("slow", server, shared)
		_, briskNear, briskFar := s.share("brisk", server, shared)

		want, got := noise(long), make([]byte, long)
		must(q.Post(fabric.Op{Kind: fabric.Recv, Endpoint: shared, Buf: got}))
		must(must(slow.NewQueue(fabric.QueueOptions{})).Post(fabric.Op{Kind: fabric.Send, Conn: slowNear, Buf: want}))
		for carried := s.countData(slow.Host); *carried < 10_000; {
			s.sleep(instant)
		}
		resume := slow.Pause()
		// The same queue also transmits to the peer that has stopped reading.
		must(q.Post(fabric.Op{Kind: fabric.Send, Conn: slowFar, Buf: want}))

		for i := range 20 {
			s.within(moment, "the brisk peer's exchange", func() {
				buf := make([]byte, 8)
				must(q.Post(fabric.Op{Kind: fabric.Recv, Endpoint: shared, Buf: buf}, fabric.Op{Kind: fabric.Send, Conn: briskFar, Buf: ordinal(i)}))
				must(briskNear.Recv(s.ctx, buf))
				check(briskNear.Send(s.ctx, bytes.Clone(buf)))
				for _, done := range s.collect(q, 2) {
					if done.Err != nil || done.Conn != briskFar || !bytes.Equal(buf, ordinal(i)) {
						s.Fatalf("exchange %d: %+v with %v", i, done, buf)
					}
				}
			})
		}

		resume()
		if done := s.collect(q, 1)[0]; done.Err != nil || done.Conn != slowFar || !bytes.Equal(got, want) {
			s.Fatalf("the stalled message ended with %+v", done)
		}
	})
}

func TestEndpointLanesCrossAndRedialApart(t *testing.T) {
	const lanes = 3
	stage(t, 8, func(s *scene) {
		opts := fabric.EndpointOptions{Lanes: lanes}
		a, b := s.idleStation("a", fabric.Config{}, opts).start(), s.idleStation("b", fabric.Config{}, opts).start()
		all := slices.Concat(a.Lanes(), b.Lanes())
		for range 2 {
			var tasks []*sim.Task
			for _, lane := range all {
				for _, other := range all {
					must(lane.Peer(other.Addr()))
					text := []byte(fmt.Sprint(lane.Addr(), " to ", other.Addr()))
					tasks = append(tasks,
						s.Go("send", func() { check(lane.Send(s.ctx, other.Addr(), text)) }),
						s.Go("receive", func() {
							buf := make([]byte, 64)
							done := must(other.Do(s.ctx, fabric.Op{Kind: fabric.Recv, Addr: lane.Addr(), Buf: buf}))
							if !bytes.Equal(buf[:done.N], text) {
								s.Fatalf("received %q, want %q", buf[:done.N], text)
							}
						}))
				}
			}
			for _, task := range tasks {
				check(task.Wait(s.ctx))
			}
			s.Reset(a.host, b.host)
			s.sleep(moment)
		}
		s.wantQuiet(a.events, b.events)
	})
}

// Datagrams promise nothing, so the network's faults show, each exactly once.
func TestDatagramEndpointHidesNoFault(t *testing.T) {
	const messages = 200
	stage(t, 4, func(s *scene) {
		opts := fabric.EndpointOptions{Datagram: true}
		a, b := s.idleStation("a", fabric.Config{}, opts).start(), s.idleStation("b", fabric.Config{}, opts).start()
		s.SetFaults(sim.Rates{sim.Loss: 0.1, sim.Duplicate: 0.2, sim.Reorder: 0.2, sim.Interrupt: 0.1, sim.Spurious: 0.1})
		bufs := make([][8]byte, 2*messages)
		for i := range bufs {
			b.post(fabric.Op{Kind: fabric.Recv, Endpoint: b.Endpoint, ID: uint64(i), Buf: bufs[i][:]})
		}
		for i := range messages {
			check(a.Send(s.ctx, b.address(), bytes.Repeat([]byte{byte(i)}, 8)))
			s.sleep(instant)
		}
		s.sleep(moment)
		done := make([]fabric.Completion, len(bufs))
		done = done[:must(b.queue.Wait(s.ctx, done, 0))]
		for _, d := range done {
			if buf := bufs[d.ID]; d.Err != nil || d.Addr != a.address() || bytes.Count(buf[:d.N], buf[:1]) != len(buf) {
				s.Fatalf("%+v received %v", d, buf)
			}
		}
		if faults := s.World.Stats().Faults; len(done) != messages-faults[sim.Loss]+faults[sim.Duplicate] {
			s.Fatalf("%d of %d arrived, under %v", len(done), messages, faults)
		}
	})
}
