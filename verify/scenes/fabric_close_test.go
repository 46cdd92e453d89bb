package scenes

import (
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// Streams that are closed before, meanwhile and never, and connections, all wait for their peers together.
func TestFabricCloseTakesOnePeerTimeoutInAll(t *testing.T) {
	for _, loops := range []int{1, 3} {
		stage(t, 2, func(s *scene) {
			client, server := s.node("client", fabric.Config{Loops: loops}), s.node("server", smallWindow)
			var stalled [4]*fabric.Stream
			for i := range stalled {
				stalled[i], _ = s.streams(client, server)
				s.stuff(stalled[i])
			}
			wantLoss(s, "a Close that stops waiting", stalled[0].Close(), fabric.ErrTimeout)
			frozen := s.node("frozen", fabric.Config{PeerTimeout: 10 * peerTimeout})
			conns := make([]*end, 3)
			for i := range conns {
				conns[i], _ = s.connect(client, frozen)
			}
			defer frozen.Pause()()
			for _, conn := range conns {
				check(conn.Send(s.ctx, nil))
			}
			s.later(peerTimeout/2, func() { wantLoss(s, "a later one", stalled[1].Close(), fabric.ErrTimeout) })
			start := s.Now()
			if client.Close() == nil {
				s.Fatal("Fabric.Close has told of no loss")
			}
			wantBetween(s, "Fabric.Close", s.Now()-start, peerTimeout-moment, peerTimeout+moment)
		})
	}
}

func TestFabricCloseDeliversThroughAReset(t *testing.T) {
	stage(t, 8, func(s *scene) {
		client, server := s.node("client", fabric.Config{}), s.node("server", fabric.Config{})
		near, far := s.connect(client, server)
		l := must(server.ListenStream(s.ctx, ":1", fabric.ListenOptions{}))
		stream, farStream := must(client.DialStream(s.ctx, "server:1", fabric.DialOptions{})).(*fabric.Stream), must(l.Accept())
		heal, data := s.Partition(client.Host, server.Host), noise(100_000)
		check(near.Send(s.ctx, []byte("last words")))
		must(stream.Write(data))
		check(stream.CloseWrite())
		s.later(time.Second, func() {
			s.Reset(client.Host, server.Host)
			heal()
		})
		check(client.Close())
		client.die((*sim.Host).PowerOff)
		far.wantMessages("last words")
		s.wantStream(farStream, data)
	})
}

func TestFabricCloseTellsOfAConnectionThatFailedLongBefore(t *testing.T) {
	for _, closed := range []bool{false, true} {
		stage(t, 2, func(s *scene) {
			p := s.tcpPair(fabric.Config{})
			p.server.die((*sim.Host).PowerOff)
			check(p.near.Send(s.ctx, nil))
			s.sleep(2 * peerTimeout)
			left := fabric.ErrUnreachable
			if closed {
				wantErr(s, "Conn.Close", p.near.Close(), left)
				left = nil
			}
			wantErr(s, "Fabric.Close", p.client.Close(), left)
		})
	}
}

func TestFabricAbortEndsAClose(t *testing.T) {
	stage(t, 4, func(s *scene) {
		client, server := s.node("client", fabric.Config{}), s.node("server", smallWindow)
		near, far := s.streams(client, server)
		s.stuff(near)
		s.later(time.Second, client.Abort)
		s.within(time.Second+moment, "Fabric.Close", func() { wantErr(s, "Fabric.Close", client.Close(), fabric.ErrReset) })
		_, err := far.Read(make([]byte, 1))
		wantErr(s, "the peer's read", err, fabric.ErrReset)
	})
}
