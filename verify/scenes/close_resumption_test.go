package scenes

import (
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// lastFaults strike the next message from one host to another, so that it needs a new link.
var lastFaults = map[string]func(s *scene, from, to *sim.Host){
	"reset":  func(s *scene, from, to *sim.Host) { s.ResetAfter(from, to, 3) },
	"outage": func(s *scene, from, to *sim.Host) { s.later(longestOutage, s.Partition(from, to)) },
}

func TestFabricCloseKeepsItsListenerForResumptions(t *testing.T) {
	for name, strike := range lastFaults {
		t.Run(name, func(t *testing.T) {
			stage(t, 8, func(s *scene) {
				p := s.tcpPair(fabric.Config{})
				s.exchange(p.near.Conn, p.far.Conn)
				strike(s, p.server.Host, p.client.Host)
				check(p.far.Send(s.ctx, []byte("last")))
				check(p.server.Close())
				p.near.wantMessages("last")
				wantErr(s, "a later dial", errOf(p.client.dial(p.server, nil)), fabric.ErrRefused)
			})
		})
	}
}

// A program cannot tell which side of an endpoint's connection has dialled.
func TestEndpointCloseKeepsItsListenerForResumptions(t *testing.T) {
	for name, strike := range lastFaults {
		t.Run(name, func(t *testing.T) {
			stage(t, 8, func(s *scene) {
				client := s.station("client", fabric.Config{})
				server := s.idleStation("server", fabric.Config{}, fabric.EndpointOptions{Lanes: 2}).start()
				lane, buf := server.Lanes()[1], make([]byte, 8)
				check(client.Send(s.ctx, lane.Addr(), nil))
				must(lane.Do(s.ctx, fabric.Op{Kind: fabric.Recv}))
				strike(s, server.host, client.host)
				check(lane.Send(s.ctx, client.address(), []byte("last")))
				check(server.Close())
				if got := must(client.Do(s.ctx, fabric.Op{Kind: fabric.Recv, Buf: buf})); string(buf[:got.N]) != "last" {
					s.Fatalf("the client has received %q", buf[:got.N])
				}
				must(server.fabric.Endpoint(s.ctx, server.Addr().String(), fabric.EndpointOptions{})) // the port is free
			})
		})
	}
}

func TestFabricThatClosesTakesNoNewDial(t *testing.T) {
	stage(t, 4, func(s *scene) {
		p, late := s.tcpPair(fabric.Config{}), s.node("late", fabric.Config{})
		s.exchange(p.near.Conn, p.far.Conn)
		resume := p.client.Pause()
		check(p.far.Send(s.ctx, nil))
		closing := s.Go("close", func() { check(p.server.Close()) })
		s.sleep(moment)
		s.within(peerTimeout/5, "the dial", func() { wantErr(s, "the dial", errOf(late.dial(p.server, nil)), fabric.ErrReset) })
		resume()
		check(closing.Wait(s.ctx))
	})
}
