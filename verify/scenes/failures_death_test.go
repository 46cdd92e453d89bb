package scenes

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// Posting to a peer that has died must fail for good, and not say "try again" for ever.
func TestPostingToADeadPeer(t *testing.T) {
	for name, death := range deaths {
		t.Run(name, func(t *testing.T) {
			stage(t, 4, func(s *scene) {
				client, server := s.node("client", fabric.Config{}), s.node("server", fabric.Config{})
				s.bystander(client)
				near, _ := s.connect(client, server)
				send := func() error { return near.post(fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered, Buf: noise(100)}) }
				for range endDepth {
					check(send())
				}
				wantErr(s, "a post with no room", send(), fabric.ErrFull)
				server.die(death.kill)
				caller := s.Go("caller", func() {
					for err := fabric.ErrTimeout; errors.Is(err, fabric.ErrTimeout); {
						ctx, cancel := s.WithTimeout(s.ctx, time.Second)
						s.within(time.Second+moment, "a call", func() {
							_, err = near.Do(ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered})
						})
						cancel()
					}
				})
				s.within(peerTimeout+moment, "the end of all operations", func() {
					done, err := near.untilClosed()
					wantErr(s, "the final event", err, death.err)
					for _, c := range done {
						wantErr(s, "a send", c.Err, death.err)
					}
					check(caller.Wait(s.ctx))
				})
				if err := send(); !errors.Is(err, death.err) || !errors.Is(err, fabric.ErrNotExecuted) || errors.Is(err, fabric.ErrFull) {
					s.Fatalf("a post to the dead peer: %v", err)
				}
			})
		})
	}
}

// plain peers send no heartbeats, so they depend on the kernel's keep-alive probes.
var plain = fabric.Config{Plain: true}

// A peer that dies silently is noticed, even on an idle link.
func TestSilentDeathOfAnIdlePlainPeer(t *testing.T) {
	stage(t, 8, func(s *scene) {
		client, server := s.node("client", plain), s.node("server", plain)
		s.bystander(client)
		near, far := s.connect(client, server)
		ends := []*end{near, far}
		for _, e := range ends {
			check(e.post(fabric.Op{Kind: fabric.Recv, Buf: make([]byte, 8)}))
		}
		s.sleep(2*peerTimeout + time.Duration(s.seed)*700*time.Millisecond) // at each phase of the probes
		s.Partition(client.Host, server.Host)
		s.within(peerTimeout+moment, "noticing", func() {
			for _, e := range ends {
				done, err := e.untilClosed()
				wantErr(s, "the receive", done[0].Err, fabric.ErrUnreachable)
				wantErr(s, "the final event", err, fabric.ErrUnreachable)
			}
		})
	})
}

// A short pause is not reported. It must be shorter than the timeout, less the fifth of it
// that may have passed since the last probe.
func TestShortPauseOfAPlainPeerGoesUnreported(t *testing.T) {
	stage(t, 8, func(s *scene) {
		client, server := s.node("client", plain), s.node("server", plain)
		near, far := s.connect(client, server)
		s.sleep(time.Duration(s.seed) * 700 * time.Millisecond)
		resume := server.Pause()
		s.sleep(peerTimeout*8/10 - moment)
		resume()
		s.sleep(2 * peerTimeout)
		s.exchange(near.Conn, far.Conn)
	})
}

// One peer's death must not harm the others. It is tried at each step: each arrival of the
// victim's bytes at the server, or of the server's at the victim.
func TestOneClientDiesAtEachStep(t *testing.T) {
	for name, death := range deaths {
		t.Run(name, func(t *testing.T) {
			steps := 0
			for inTime := true; inTime; steps++ {
				play(t, 0, func(s *scene) { inTime = killAtStep(s, steps, death.kill, death.err) })
			}
			if steps < 10 {
				t.Fatalf("the transfers had only %d steps", steps)
			}
		})
	}
}

// killAtStep reports whether the victim died before its transfers were done.
func killAtStep(s *scene, step int, kill func(*sim.Host) func(), want error) bool {
	const size = 20 << 10
	cfg := fabric.Config{EagerLimit: 1 << 10, ChunkSize: 4 << 10}
	server := s.node("server", cfg)
	payload, finished := noise(size), 0
	var victim *node
	var clients, servers []*sim.Task
	var start []func()
	for _, name := range []string{"victim", "second", "third"} {
		client := s.node(name, cfg)
		if victim == nil {
			victim = client
		}
		near, far := s.connect(client, server)
		_, key := server.expose(size)
		start = append(start, func() {
			clients = append(clients, client.Host.Go("transfers", func() {
				written, echoed := make([]byte, size), make([]byte, size)
				check(near.Write(s.ctx, key, 0, payload))
				check(near.Read(s.ctx, key, 0, written))
				check(near.Send(s.ctx, written))
				must(near.Recv(s.ctx, echoed))
				if !bytes.Equal(echoed, payload) {
					s.Errorf("step %d: %s got other bytes back", step, name)
				}
				finished++
			}))
			servers = append(servers, server.Host.Go("echo", func() {
				buf := make([]byte, size)
				_, err := far.Recv(s.ctx, buf)
				if err == nil {
					err = far.Send(s.ctx, buf)
				}
				if err != nil && (client != victim || !errors.Is(err, want)) {
					s.Errorf("step %d: serving %s: %v", step, name, err)
				}
			}))
		})
	}
	for _, transfers := range start {
		transfers()
	}
	traffic := s.countData(victim.Host)
	for range step {
		for seen := *traffic; *traffic == seen && !s.done(clients[0]); {
			s.sleep(time.Microsecond)
		}
	}
	inTime := !s.done(clients[0])
	victim.die(kill)
	s.within(peerTimeout+moment, "the end of all transfers", func() {
		for _, task := range append(clients, servers...) {
			check(task.Wait(s.ctx))
		}
	})
	if finished < 2 {
		s.Fatalf("step %d: %d clients finished", step, finished)
	}
	return inTime
}

// A connection's end is reported once, even when several causes race.
func TestEndingsRace(t *testing.T) {
	type ending func(s *scene, e *end, a, b *node)
	abort := func(_ *scene, e *end, _, _ *node) { e.Abort() }
	closing := func(_ *scene, e *end, _, _ *node) {
		_ = e.Close() // the race decides whether messages are lost
	}
	reset := func(s *scene, _ *end, a, b *node) { s.Reset(a.Host, b.Host) }
	shutdown := func(s *scene, e *end, _, _ *node) {
		_ = e.Shutdown(s.ctx) // the race decides whether it is clean
	}
	for name, endings := range map[string][2]ending{
		"abort and abort": {abort, abort}, "abort and reset": {abort, reset}, "abort and shutdown": {abort, shutdown},
		"close and close": {closing, closing}, "close and reset": {closing, reset}, "close and shutdown": {closing, shutdown},
		"close and abort":    {closing, abort},
		"shutdown and reset": {shutdown, reset}, "shutdown and shutdown": {shutdown, shutdown},
	} {
		t.Run(name, func(t *testing.T) {
			stage(t, 20, func(s *scene) {
				a, b := s.node("a", fabric.Config{}), s.node("b", fabric.Config{})
				s.bystander(a)
				near, far := s.connect(a, b)
				ends := []*end{near, far}
				for i := range 40 {
					check(ends[i%2].post(fabric.Op{Kind: fabric.Recv, Buf: make([]byte, 3000)}))
					check(ends[i%2].post(fabric.Op{Kind: fabric.Send, Buf: make([]byte, 3000)}))
				}
				for i, e := range ends {
					task := s.Go("ending", func() { endings[i](s, e, a, b) })
					defer func() { check(task.Wait(s.ctx)) }()
				}
				s.within(peerTimeout/5+moment, "the ending", func() {
					for _, e := range ends {
						if _, err := e.untilClosed(); err == nil {
							s.Fatal("the final event gives no reason")
						}
						s.atEnd(e.Abort) // the race decides whether it has a loss to tell
					}
				})
			})
		})
	}
}
