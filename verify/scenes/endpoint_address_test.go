package scenes

import (
	"testing"

	"github.com/fabric/fabric"
)

// An operation that names an address is for whichever incarnation is there when it starts.
func TestEndpointReceivesByAddressFromANewIncarnation(t *testing.T) {
	stageProtocols(t, 2, func(s *scene, cfg fabric.Config) {
		a, b := s.station("a", cfg), s.station("b", cfg)
		must(a.Peer(b.address()))
		a.tell(b, "hello")
		b.reboot()
		s.atEnd(a.fabric.Abort) // the greeting has not been confirmed
		s.sleep(2 * peerTimeout)
		a.post(fabric.Op{Kind: fabric.Recv, Endpoint: a.Endpoint, Addr: b.address()})
		s.sleep(moment)
		check(b.Send(s.ctx, a.address(), nil))
		if err := s.collect(a.queue, 1)[0].Err; err != nil {
			s.Fatal(err)
		}
	})
}

// A host that is set up with another's address must not take over that one's connection.
func TestEndpointKeepsALivePeerAgainstItsDouble(t *testing.T) {
	stage(t, 2, func(s *scene) {
		a, b := s.station("a", fabric.Config{}), s.station("b", fabric.Config{})
		conn := b.tell(a, "hello")
		double := s.idleStation("double", fabric.Config{}, fabric.EndpointOptions{Advertise: b.address().String()}).start()
		if source := s.pass(double.Endpoint, a.address(), a.Endpoint); !source.Guest() {
			s.Fatalf("the double is known as %v", source)
		}
		if b.tell(a, "still here") != conn {
			s.Fatal("the peer has a new Conn")
		}
		s.wantQuiet(a.events, b.events)
	})
}

// A server that replies by address must not collect every client that it has ever had.
func TestEndpointForgetsPeersThatWereNeverInserted(t *testing.T) {
	stageProtocols(t, 2, func(s *scene, cfg fabric.Config) {
		server, client := s.station("server", cfg), s.idleStation("client", cfg, fabric.EndpointOptions{})
		for range 3 {
			conn := client.start().tell(server, "request")
			server.tell(client, "reply")
			check(client.fabric.Close())
			event := s.collect(server.events, 1)[0]
			if _, known := server.Lookup(client.address()); known || event.Kind != fabric.Closed || event.Conn != conn {
				s.Fatalf("after %+v the client is known: %t", event, known)
			}
		}
	})
}
