package scenes

import (
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// pauses are those that no connection may notice. Each returns when all hosts run again.
var pauses = map[string]func(s *scene, client, server *node){
	"of the client": func(s *scene, client, _ *node) { s.pause(longestOutage, client.Host) },
	"of the server": func(s *scene, _, server *node) { s.pause(longestOutage, server.Host) },
	"of both":       func(s *scene, client, server *node) { s.pause(3*peerTimeout, client.Host, server.Host) },
	"of both, and one wakes late": func(s *scene, client, server *node) {
		resume := server.Pause()
		s.pause(3*peerTimeout, client.Host)
		s.sleep(peerTimeout / 2)
		resume()
	},
}

func (s *scene) pause(d time.Duration, hosts ...*sim.Host) {
	for _, h := range hosts {
		defer h.Pause()()
	}
	s.sleep(d)
}

func TestAPauseGoesUnseen(t *testing.T) {
	for name, pause := range pauses {
		t.Run(name, func(t *testing.T) {
			stage(t, 6, func(s *scene) {
				m := s.startMixedTraffic(100 * time.Millisecond)
				s.sleep(time.Second + time.Duration(s.seed)*199*time.Millisecond)
				pause(s, m.client, m.server)
				s.sleep(time.Second)
				m.stop()
			})
		})
	}
}

// The peer is patient, and nothing of its has reached the kernel meanwhile, as when a laptop sleeps.
func TestOurOwnPauseIsNotThePeersSilence(t *testing.T) {
	stage(t, 4, func(s *scene) {
		client, server := s.node("client", fabric.Config{}), s.node("server", fabric.Config{PeerTimeout: 10 * peerTimeout})
		near, far := s.connect(client, server)
		s.sleep(moment)
		heal := s.Partition(client.Host, server.Host)
		s.pause(3*peerTimeout, client.Host)
		s.sleep(time.Second)
		heal()
		s.exchange(near.Conn, far.Conn)
	})
}

// A loop with over 512 connections has fewer heartbeats. The trouble begins just before one is due.
func TestACrowdedLoopSurvivesPausesAndOutages(t *testing.T) {
	const conns, period = 520, peerTimeout / 7
	play(t, 0, func(s *scene) {
		client, server := s.node("client", fabric.Config{Loops: 2}), s.node("server", fabric.Config{Loops: 1})
		s.Go("accept", func() {
			for range conns {
				server.accept(nil)
			}
		})
		for range conns {
			must(client.dial(server, nil))
		}
		outage := func(s *scene, client, server *node) {
			defer s.Partition(client.Host, server.Host)()
			s.sleep(longestOutage)
		}
		for i, trouble := range []func(*scene, *node, *node){pauses["of the server"], pauses["of the client"], pauses["of both"], outage} {
			s.sleep(3*period - s.Now()%period - time.Millisecond)
			trouble(s, client, server)
			s.sleep(2 * period)
			for _, n := range []*node{client, server} {
				if live := n.Fabric.Stats().Conns; live != conns {
					s.Fatalf("after trouble %d, %v has %d of %d connections", i, n.Host, live, conns)
				}
			}
		}
	})
}
