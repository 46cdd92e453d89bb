package scenes

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// A session in shared memory cannot be resumed, so it must not depend on the last bytes of its handshake.
func TestAResetAnywhereInTheHandshakeForSharedMemoryGoesUnseen(t *testing.T) {
	resetEachByte(t, false, 450)
}

func TestAResetAfterTheUDPHandshakeForSharedMemoryGoesUnseen(t *testing.T) {
	resetEachByte(t, true, 100)
}

func resetEachByte(t *testing.T, udp bool, handshakeBytes int) {
	for _, towards := range []string{"listener", "dialer"} {
		for n := 0; n < handshakeBytes; n += 3 {
			w := sim.New(sim.Config{Seed: uint64(n)})
			near, far := w.AddHost("near", sim.HostConfig{Machine: "one"}), w.AddHost("far", sim.HostConfig{Machine: "one"})
			err := w.Run(func(ctx context.Context) {
				if towards == "listener" {
					w.ResetAfter(near, far, n)
				} else {
					w.ResetAfter(far, near, n)
				}
				if err := greetInSharedMemory(ctx, near, far, udp); err != nil {
					w.Fail(err)
				}
			})
			if err != nil {
				t.Fatalf("a reset after %d bytes to the %s: %v", n, towards, err)
			}
		}
	}
}

// greetInSharedMemory sends as soon as it has dialled, to the first connection that is accepted.
func greetInSharedMemory(ctx context.Context, near, far *sim.Host, udp bool) error {
	l, err := far.Fabric().Listen(ctx, ":7471", fabric.ListenOptions{UDP: udp})
	if err != nil {
		return err
	}
	var served error
	serving := far.Go("serve", func() {
		var conn *fabric.Conn
		request, err := l.Next(ctx)
		if err == nil {
			conn, err = request.Accept(ctx, fabric.AcceptOptions{})
		}
		if err == nil {
			_, err = conn.Recv(ctx, nil)
		}
		served = err
	})
	conn, err := near.Fabric().Dial(ctx, "far:7471", fabric.DialOptions{UDP: udp})
	if err != nil {
		return err
	}
	if info := conn.Info(); info.Transport != "shm" {
		return fmt.Errorf("it is on %s: %w", info.Transport, info.Fallback)
	}
	if _, err := conn.Do(ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered}); err != nil {
		return err
	}
	if err := serving.Wait(ctx); err != nil {
		return err
	}
	return served
}

// systemCalls counts those of all hosts so far, apart from the polls with which each tick of a loop begins.
func (s *scene) systemCalls() (n int) {
	for call, count := range s.World.Stats().Calls {
		if call != "store" && call != "epoll_wait" {
			n += count
		}
	}
	return n
}

func TestAnIdleLinkInSharedMemoryMakesNoSystemCall(t *testing.T) {
	play(t, 0, func(s *scene) {
		near, far := s.connect(s.localNode("client", fabric.Config{}), s.localNode("server", fabric.Config{}))
		s.exchange(near.Conn, far.Conn)
		s.sleep(peerTimeout)
		before := s.systemCalls()
		s.sleep(10 * peerTimeout)
		if calls := s.systemCalls() - before; calls != 0 {
			s.Errorf("it has made %d", calls)
		}
		s.exchange(near.Conn, far.Conn)
	})
}

// Each look at a ring takes simulated time, so idle links that were polled would show.
func TestIdleLinksInSharedMemoryDoNotSlowAMessage(t *testing.T) {
	timeBeside := func(idle int) (took time.Duration) {
		play(t, 0, func(s *scene) {
			cfg := fabric.Config{Loops: 1, MaxSharedMemory: 64 << 20}
			client, server := s.localNode("client", cfg), s.localNode("server", cfg)
			near, far := s.connect(client, server)
			for range idle {
				a, b := s.connect(client, server)
				s.exchange(a.Conn, b.Conn)
				if transport := a.Info().Transport; transport != "shm" {
					s.Fatalf("an idle link is on %s", transport)
				}
			}
			s.sleep(moment)
			start := s.Now()
			for range 500 {
				s.exchange(near.Conn, far.Conn)
			}
			took = s.Now() - start
		})
		return took
	}
	if alone, crowded := timeBeside(0), timeBeside(200); crowded > alone*3/2 {
		t.Errorf("the messages take %v alone, and %v beside idle links", alone, crowded)
	}
}

// The patient side must keep the other's fast pace, though no frame tells it that the pause is over.
func TestAnImpatientPeerInSharedMemorySurvivesItsOwnPause(t *testing.T) {
	stage(t, 4, func(s *scene) {
		client := s.localNode("client", fabric.Config{PeerTimeout: peerTimeout / 20})
		near, far := s.connect(client, s.localNode("server", fabric.Config{}))
		s.sleep(time.Second)
		s.pause(2*time.Second, client.Host)
		s.sleep(3 * peerTimeout)
		s.exchange(near.Conn, far.Conn)
	})
}

// Heartbeats in shared memory are seen only at the reader's ticks, so the pause starts at each phase of those.
func TestAPauseInSharedMemoryIsSurvivedAndAStopIsNoticed(t *testing.T) {
	stage(t, 24, func(s *scene) {
		client := s.localNode("client", fabric.Config{})
		s.sleep(time.Duration(s.seed%4) * peerTimeout / 47)
		server := s.localNode("server", fabric.Config{})
		near, far := s.connect(client, server)
		phase := peerTimeout + time.Duration(s.seed)*peerTimeout/250
		s.sleep(phase)
		s.pause(longestOutage, server.Host)
		s.sleep(phase)
		s.exchange(near.Conn, far.Conn)
		s.sleep(phase)

		defer server.Pause()()
		s.within(peerTimeout+time.Millisecond, "noticing a stopped peer", func() {
			if _, err := near.Recv(s.ctx, nil); !errors.Is(err, fabric.ErrUnreachable) {
				s.Errorf("the receive has ended with %v", err)
			}
		})
	})
}

// A stored message costs twice as much as one that finds its receive. So a receiver that went on storing
// all that comes would never catch up with a sender that is nearly as fast.
func TestAReceiverThatHasFallenBehindCatchesUp(t *testing.T) {
	const messages, batch, work = 15_000, 50, 100 * time.Microsecond
	play(t, 0, func(s *scene) {
		near, far := s.connect(s.localNode("client", fabric.Config{}), s.localNode("server", fabric.Config{}))
		flood := s.Go("flood", func() {
			for range messages {
				check(near.Send(s.ctx, make([]byte, 1000)))
			}
		})
		s.sleep(moment)
		if far.Info().Buffered == 0 {
			s.Fatal("no message has been stored")
		}
		caughtUp := false
		for range messages / batch {
			for range batch {
				must(far.Recv(s.ctx, make([]byte, 1000)))
			}
			caughtUp = caughtUp || far.Info().Buffered < batch*1000 && !s.done(flood)
			s.sleep(work)
		}
		check(flood.Wait(s.ctx))
		if !caughtUp {
			s.Error("it was behind for as long as the sender went on")
		}
	})
}
