package scenes

import (
	"testing"

	"github.com/fabric/fabric"
)

// A program that closes on the final event must not lose what was sent before a goodbye.
func TestClosedEventWaitsForSharedMessages(t *testing.T) {
	stageProtocols(t, 2, func(s *scene, cfg fabric.Config) {
		server := s.node("server", cfg)
		shared, q := must(server.SharedEndpoint()), must(server.NewQueue(fabric.QueueOptions{}))
		s.Go("accept", func() {
			must(must(server.listener.Next(s.ctx)).Accept(s.ctx, fabric.AcceptOptions{Queue: q, Shared: shared}))
		})
		near := must(s.node("client", cfg).dial(server, nil))
		check(near.Send(s.ctx, []byte("last words")))
		check(near.Shutdown(s.ctx))
		s.sleep(peerTimeout / 2)

		buf := make([]byte, 64)
		must(q.Post(fabric.Op{Kind: fabric.Recv, Endpoint: shared, Buf: buf}))
		s.within(moment, "the message and the event", func() {
			done := s.collect(q, 2)
			if string(buf[:done[0].N]) != "last words" || done[1].Kind != fabric.Closed {
				s.Fatalf("got %+v, want the message and then the final event", done)
			}
			wantErr(s, "the final event", done[1].Err, fabric.ErrShutdown)
		})
	})
}

// An endpoint accepts peers without asking the program, so only MaxConns keeps their events
// from filling its queue.
func TestUncollectedClosedEventsCountAgainstMaxConns(t *testing.T) {
	const maxConns = 4
	for name, release := range map[string]func(*station){
		"collected":    func(hub *station) { hub.scene.collect(hub.events, maxConns) },
		"queue closed": func(hub *station) { check(hub.events.Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			stage(t, 2, func(s *scene) {
				hub, guest := s.station("hub", fabric.Config{MaxConns: maxConns}), s.station("guest", fabric.Config{})
				visit := func() {
					conn := must(guest.Peer(hub.address()))
					guest.tell(hub, "hello")
					check(conn.Shutdown(s.ctx))
					s.sleep(moment)
				}
				for range maxConns {
					visit()
				}
				wantErr(s, "one visit too many", guest.Send(s.ctx, hub.address(), nil), fabric.ErrLimit)
				release(hub)
				s.sleep(moment)
				for range maxConns {
					visit()
				}
			})
		})
	}
}

func TestRequestedEventNamesDialerAndListener(t *testing.T) {
	stage(t, 2, func(s *scene) {
		client, server := s.node("client", fabric.Config{}), s.node("server", fabric.Config{})
		q := must(server.NewQueue(fabric.QueueOptions{}))
		listen := func() *fabric.Listener {
			return must(server.Fabric.Listen(s.ctx, server.IPv4().String()+":0", fabric.ListenOptions{Queue: q}))
		}
		for _, l := range []*fabric.Listener{listen(), listen()} {
			dialing := s.Go("dial", func() { must(client.Fabric.Dial(s.ctx, l.Addr().String(), fabric.DialOptions{})) })
			event := s.collect(q, 1)[0]
			must(event.Request.Accept(s.ctx, fabric.AcceptOptions{}))
			check(dialing.Wait(s.ctx))
			from, to := event.Request.RemoteAddr(), event.Request.ListenerAddr()
			if event.Addr != from || from.AddrPort().Addr() != client.IPv4() || to != l.Addr() {
				s.Fatalf("a request from %q to %q, want from %q to %q", event.Addr, to, from, l.Addr())
			}
		}
	})
}
