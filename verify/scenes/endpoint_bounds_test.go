package scenes

import (
	"errors"
	"fmt"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// visit sends messages on a link of their own, and says goodbye.
func (st *station) visit(to *station, messages int, payload []byte) error {
	conn := must(st.Peer(to.address()))
	defer st.scene.sleep(moment)
	for range messages {
		if err := conn.Send(st.scene.ctx, payload); err != nil {
			check(conn.Close())
			return err
		}
	}
	return conn.Shutdown(st.scene.ctx)
}

// visitUntilRefused returns how many visits the hub took, and requires its memory to stay bounded.
func (st *station) visitUntilRefused(hub *station, messages int, payload []byte) (visits int) {
	const ownWindow = 32 << 10
	bound := int64(hub.config.MaxBuffered + hub.config.MaxConns*ownWindow)
	for ; ; visits++ {
		if err := st.visit(hub, messages, payload); err != nil {
			wantErr(st.scene, "the last visit", err, fabric.ErrLimit)
			return visits
		}
		if held := hub.fabric.Stats().BufferedBytes; held > bound {
			st.scene.Fatalf("after %d visits the hub holds %d bytes, want at most %d", visits+1, held, bound)
		}
	}
}

func TestReconnectingDoesNotRenewAWindow(t *testing.T) {
	const messages = 3
	stage(t, 2, func(s *scene) {
		hub, guest := s.station("hub", fabric.Config{MaxBuffered: 64 << 10, MaxConns: 1}), s.station("guest", fabric.Config{})
		must(hub.Peer(guest.address()))
		payload := noise(4 << 10)
		for range 2 {
			visits := guest.visitUntilRefused(hub, messages, payload)
			if visits < 2 {
				s.Fatalf("refused after %d visits, with room to spare", visits)
			}
			for range visits * messages {
				must(hub.Do(s.ctx, fabric.Op{Kind: fabric.Recv, Buf: make([]byte, len(payload))}))
			}
		}
	})
}

func TestUncollectedMultiPartsStayBoundedAcrossReconnects(t *testing.T) {
	const messages = 50
	for name, inserted := range map[string]bool{"inserted": true, "passing": false} {
		t.Run(name, func(t *testing.T) {
			stage(t, 2, func(s *scene) {
				hub, guest := s.station("hub", fabric.Config{MaxBuffered: 64 << 10, MaxConns: 2}), s.station("guest", fabric.Config{})
				check(hub.events.Close()) // or its events would be the bound
				if inserted {
					must(hub.Peer(guest.address()))
				}
				hub.post(fabric.Op{Kind: fabric.Recv, Flags: fabric.Multi, Endpoint: hub.Endpoint, Buf: make([]byte, 64)})
				s.collect(hub.queue, messages*guest.visitUntilRefused(hub, messages, nil))
				check(guest.visit(hub, messages, nil))
			})
		})
	}
}

func TestRestartedPeerTakesItsOwnPlaceAtMaxConns(t *testing.T) {
	stage(t, 4, func(s *scene) {
		hub, guest := s.station("hub", fabric.Config{MaxConns: 1}), s.station("guest", fabric.Config{})
		must(hub.Peer(guest.address()))
		for range 3 {
			guest.tell(hub, "before")
			guest.reboot()
			conn := guest.tell(hub, "after")
			if found, _ := hub.Lookup(guest.address()); found != conn {
				s.Fatalf("the peer is %v, want the newcomer", found)
			}
			wantErr(s, "the old incarnation's end", s.collect(hub.events, 1)[0].Err, fabric.ErrRestarted)
		}
		wantErr(s, "a second peer", s.station("other", fabric.Config{}).Send(s.ctx, hub.address(), nil), fabric.ErrLimit)
	})
}

func TestDepartedPeerWithAnUnwantedMessageEnds(t *testing.T) {
	stage(t, 2, func(s *scene) {
		hub := s.station("hub", fabric.Config{MaxConns: 1})
		check(s.station("guest", fabric.Config{}).visit(hub, 1, nil))
		s.within(peerTimeout+moment, "the final event", func() {
			event := s.collect(hub.events, 1)[0]
			wantErr(s, "the final event", event.Err, fabric.ErrShutdown)
			check(event.Conn.Close())
		})
		s.station("next", fabric.Config{}).tell(hub, "hello")
	})
}

func TestRefusedHandshakesOfEveryLaneFitInMaxPending(t *testing.T) {
	const maxPending = 4
	for lane := range uint16(2) {
		t.Run(fmt.Sprint("lane", lane), func(t *testing.T) {
			play(t, 0, func(s *scene) {
				hub := s.idleStation("hub", fabric.Config{MaxConns: 1}, fabric.EndpointOptions{Lanes: 2, MaxPending: maxPending}).start()
				guest := s.station("guest", fabric.Config{})
				must(hub.Peer(guest.address().WithLane(7))) // takes the only place
				via := s.neverHangUp(hub).WithLane(lane)
				for range 5 * maxPending {
					wantErr(s, "a send to a full endpoint", guest.Send(s.ctx, via, nil), fabric.ErrLimit)
				}
				if n := hub.fabric.Stats().PendingHandshakes; n < 1 || n > maxPending {
					s.Fatalf("%d handshakes linger, want 1 to %d", n, maxPending)
				}
			})
		})
	}
}

// neverHangUp returns the address of a forwarder that passes on bytes, but no close.
func (s *scene) neverHangUp(to *station) fabric.Addr {
	host := s.AddHost("forwarder", sim.HostConfig{})
	listener := must(host.Listen(port))
	s.atEnd(func() { host.Crash() })
	forward := func(src, dst *sim.Socket) {
		for buf := make([]byte, 1024); ; {
			if n, err := src.Read(s.ctx, buf); errors.Join(err, dst.Write(s.ctx, buf[:n])) != nil {
				return
			}
		}
	}
	host.Go("accept", func() {
		for {
			front, back := must(listener.Accept(s.ctx)), must(host.Dial(s.ctx, addrOf(to.host)))
			host.Go("forward", func() { forward(front, back) })
			host.Go("answer", func() { forward(back, front) })
		}
	})
	return fabric.AddrFrom(addrOf(host))
}

func TestEndedUDPHandshakesLockNobodyOut(t *testing.T) {
	const remembered, dialers = 1 << 14, 16
	play(t, 0, func(s *scene) {
		u := s.overUDP(fabric.Config{Loops: 1, Spin: -1}) // the cheapest to simulate
		dial := func(data string) error {
			_, err := u.client.Fabric.Dial(s.ctx, addrOf(u.server.Host).String(), fabric.DialOptions{UDP: true, Data: []byte(data)})
			return err
		}
		var tasks []*sim.Task
		for range dialers {
			tasks = append(tasks, s.Go("dial", func() {
				for range remembered / dialers {
					wantErr(s, "an unwelcome dial", dial(unwelcome), fabric.ErrRejected)
				}
			}))
		}
		s.within(peerTimeout, "filling the listener's memory", func() {
			for _, task := range tasks {
				check(task.Wait(s.ctx))
			}
		})
		s.within(moment, "the next dial", func() { check(dial("hello")) })
	})
}
