package scenes

import (
	"bytes"
	"errors"
	"fmt"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// visit sends messages on a link of their own, and says goodbye. It returns how many were sent
// before one had to wait for the hub's program.
func (st *station) visit(to *station, messages int, payload []byte) (sent int, _ error) {
	s, conn := st.scene, must(st.Peer(to.address()))
	defer s.sleep(moment)
	ctx, cancel := s.WithTimeout(s.ctx, peerTimeout/2)
	defer cancel()
	for ; sent < messages; sent++ {
		if err := conn.Send(ctx, payload); err != nil {
			check(conn.Close())
			return sent, err
		}
	}
	return sent, conn.Shutdown(s.ctx)
}

// visitUntilStopped returns how many messages the hub took, and requires its memory to stay bounded.
func (st *station) visitUntilStopped(hub *station, messages int, payload []byte) (total int) {
	const departed = 8 << 10 // the last peer to leave may overdraw the budget by this
	bound := int64(hub.config.MaxBuffered + departed)
	for {
		sent, err := st.visit(hub, messages, payload)
		total += sent
		if held := hub.fabric.Stats().BufferedBytes; held > bound {
			st.scene.Fatalf("after %d messages the hub holds %d bytes, want at most %d", total, held, bound)
		}
		if err != nil {
			wantErr(st.scene, "the last visit", err, fabric.ErrTimeout)
			return total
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
			sent := guest.visitUntilStopped(hub, messages, payload)
			if sent < 2*messages {
				s.Fatalf("stopped after %d messages, with room to spare", sent)
			}
			for range sent {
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
				s.collect(hub.queue, guest.visitUntilStopped(hub, messages, nil))
				must(guest.visit(hub, messages, nil))
			})
		})
	}
}

// They hold no place at once, while their final events wait, and after those have come to a queue that nobody reads.
func TestDepartedPeersHoldNoPlaceAndKeepTheirMessages(t *testing.T) {
	const peers = 5
	stageProtocols(t, 4, func(s *scene, cfg fabric.Config) {
		hub := s.station("hub", fabric.Config{Plain: cfg.Plain, MaxConns: 1})
		var gone []*station
		for i := range peers {
			gone = append(gone, s.station(fmt.Sprint("peer", i), cfg))
			must(gone[i].visit(hub, 1, ordinal(i)))
			if s.seed&2 != 0 {
				s.sleep(2 * peerTimeout)
			}
		}
		last := s.station("last", cfg)
		check(last.Send(s.ctx, hub.address(), nil))
		wantErr(s, "a return while the place is taken", gone[0].Send(s.ctx, hub.address(), nil), fabric.ErrNotExecuted)
		for i, peer := range gone {
			buf := make([]byte, 8)
			must(hub.Do(s.ctx, fabric.Op{Kind: fabric.Recv, Addr: peer.address(), Buf: buf}))
			if !bytes.Equal(buf, ordinal(i)) {
				s.Fatalf("peer %d has left %v", i, buf)
			}
		}

		// With the messages gone, only their places bound the events.
		check(last.Close())
		hub.hear(last, "")
		wantErr(s, "a return before the events are collected", gone[0].Send(s.ctx, hub.address(), nil), fabric.ErrNotExecuted)
		s.collect(hub.events, peers+1)
		gone[0].tell(hub, "back")
	})
}

func TestNewcomerIsServedWhileDepartedPeersFillTheBudget(t *testing.T) {
	stage(t, 2, func(s *scene) {
		hub := s.station("hub", fabric.Config{MaxBuffered: 256 << 10, MaxConns: 2})
		kept := 0
		for sent := 1; sent == 1; kept += sent {
			sent, _ = s.station(fmt.Sprint("peer", kept), fabric.Config{}).visit(hub, 1, nil)
		}
		newcomer := s.station("newcomer", fabric.Config{})
		hub.post(fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged, Endpoint: hub.Endpoint})
		s.within(moment, "the newcomer's send", func() {
			must(newcomer.Do(s.ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.Tagged, Addr: hub.address()}))
		})
		if held := hub.fabric.Stats().BufferedBytes; kept < 20 || held > int64(hub.config.MaxBuffered) {
			s.Fatalf("%d departed peers hold %d bytes", kept, held)
		}
		for range kept {
			must(hub.Do(s.ctx, fabric.Op{Kind: fabric.Recv, Flags: fabric.NoWait}))
		}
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

func TestRemoveDropsTheMessagesOfAPeerThatIsLongGone(t *testing.T) {
	stageProtocols(t, 2, func(s *scene, cfg fabric.Config) {
		hub, visitor := s.station("hub", cfg), s.station("visitor", cfg)
		check(visitor.Send(s.ctx, hub.address(), []byte("stray")))
		check(visitor.Shutdown(s.ctx))
		s.sleep(2 * peerTimeout)
		held := hub.fabric.Stats().BufferedBytes
		first, second := hub.Remove(visitor.address()), hub.Remove(visitor.address())
		if left := hub.fabric.Stats().BufferedBytes; held == 0 || left != 0 || !first || second {
			s.Fatalf("of %d bytes %d are left, and Remove has reported %v and then %v", held, left, first, second)
		}
	})
}
