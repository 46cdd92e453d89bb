package scenes

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// narrowListener returns hosts with NICs, and a way to dial a listener of few places.
func (s *scene) narrowListener(maxPending int) (p pair, dial func(udp bool) error) {
	p.client, p.server = s.nodeWith("client", fabric.Config{}, roce, ""), s.nodeWith("server", fabric.Config{}, roce, "")
	p.server.relisten(fabric.ListenOptions{UDP: true, MaxPending: maxPending})
	return p, func(udp bool) error {
		_, err := p.client.Fabric.Dial(s.ctx, fmt.Sprint(p.server.Host, ":", port), fabric.DialOptions{UDP: udp})
		return err
	}
}

// A dialer over TCP takes the place that was meant for the link of one over UDP.
func TestLinkThatLosesItsPlaceStallsNobodyForLong(t *testing.T) {
	stage(t, 4, func(s *scene) {
		p, dial := s.narrowListener(1)
		var dials []*sim.Task
		for _, udp := range []bool{true, false, false} {
			dials = append(dials, s.Go("dial", func() { check(dial(udp)) }))
			s.sleep(moment)
		}
		s.Go("serve", func() {
			for r, err := p.server.listener.Next(s.ctx); err == nil; r, err = p.server.listener.Next(s.ctx) {
				_, _ = r.Accept(s.ctx, fabric.AcceptOptions{}) // a dialer that had to make way comes again
			}
		})
		s.within(probeTime+time.Second, "the three dials", func() {
			for _, task := range dials {
				check(task.Wait(s.ctx))
			}
		})
	})
}

func TestProbesOverUDPKeepTheirPlaces(t *testing.T) {
	const maxPending = 2
	stage(t, 2, func(s *scene) {
		p, dial := s.narrowListener(maxPending)
		s.BlockRDMA(p.client.Host, p.server.Host)
		s.Go("serve", func() {
			for r, err := p.server.listener.Next(s.ctx); err == nil; r, err = p.server.listener.Next(s.ctx) {
				s.Go("accept", func() { _, _ = r.Accept(s.ctx, fabric.AcceptOptions{}) })
			}
		})
		for range 10 {
			s.Go("dial", func() { _ = dial(true) }) // the Fabric closes under it
			s.sleep(moment)
		}
		if pending := p.server.Stats().PendingHandshakes; pending != maxPending {
			s.Fatalf("%d handshakes are pending, with room for %d", pending, maxPending)
		}
	})
}

func TestUDPHandshakeFallsBackToItsLink(t *testing.T) {
	stage(t, 4, func(s *scene) {
		client, server := s.nodeWith("client", fabric.Config{}, roce, byUDP), s.nodeWith("server", fabric.Config{}, roce, byUDP)
		s.BlockRDMA(client.Host, server.Host)
		near, far := s.connect(client, server)
		for _, e := range []*end{near, far} {
			if info := e.Info(); info.Transport != "tcp" || !strings.Contains(fmt.Sprint(info.Fallback), "a probe") {
				s.Fatalf("the connection is on %s: %v", info.Transport, info.Fallback)
			}
		}
		s.exchange(near.Conn, far.Conn)
	})
}
