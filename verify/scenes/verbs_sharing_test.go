package scenes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

var oneLoop = fabric.Config{Loops: 1}

// carry checks that a message of the given size gets through.
func (s *scene) carry(from, to *end, size int) {
	s.Helper()
	sent, got := noise(size), make([]byte, size)
	receiving := s.Go("receive", func() { must(to.Recv(s.ctx, got)) })
	check(from.Send(s.ctx, sent))
	if err := receiving.Wait(s.ctx); err != nil || !bytes.Equal(sent, got) {
		s.Fatalf("a message of %d bytes has not come intact: %v", size, err)
	}
}

// The model sends 32 packets ahead of an acknowledgment. With those lost, each stalled peer gets one short
// message through, and all but the end of a long one, which holds a shared receive. The server's own
// messages to them hold its shared send buffers.
func TestStalledPeersHoldUpNoOther(t *testing.T) {
	const stalled, slot = 80, 8 << 10
	stage(t, 1, func(s *scene) {
		nic := sim.NICConfig{Kind: sim.RoCE, MTU: 256}
		server, crowd := s.nodeWith("server", oneLoop, nic, ""), s.nodeWith("crowd", oneLoop, nic, "")
		near, far := s.connect(s.nodeWith("healthy", oneLoop, nic, ""), server)
		var ends [][2]*end
		for range stalled {
			a, z := s.connect(crowd, server)
			ends = append(ends, [2]*end{a, z})
		}
		for range 8 { // so that there are buffers for whole slots
			for _, e := range ends {
				check(e[0].Send(s.ctx, make([]byte, slot)))
			}
			s.sleep(moment)
		}
		heal := s.BlockRDMA(server.Host, crowd.Host)
		for _, e := range ends {
			check(e[0].Send(s.ctx, nil))
			check(e[0].post(fabric.Op{Kind: fabric.Send, Buf: make([]byte, slot)}))
			check(e[1].post(fabric.Op{Kind: fabric.Send, Buf: make([]byte, 4*slot)}))
		}
		s.sleep(moment)
		s.within(moment, "the healthy peer's messages", func() {
			s.carry(near, far, 10*slot)
			s.carry(far, near, 10*slot)
		})
		heal()
		s.sleep(time.Second) // the NICs send again
		for _, e := range ends {
			check(errors.Join(e[0].next().Err, e[1].next().Err))
		}
		s.wantVerbs(near, far)
	})
}

// postedUnanswered returns how much of a long write leaves its sender while nothing comes back. It tries
// several times, since buffers grow only when they have run out.
func (s *scene) postedUnanswered(p pair) (posted uint64) {
	const size = 2 << 20
	_, key := p.server.expose(size)
	buf := make([]byte, size)
	for range 4 {
		heal, before := s.BlockRDMA(p.client.Host, p.server.Host), p.client.Stats().BytesSent
		check(p.near.post(fabric.Op{Kind: fabric.Write, Key: key, Buf: buf}))
		s.sleep(moment)
		posted = p.client.Stats().BytesSent - before
		heal()
		check(p.near.next().Err)
	}
	return posted
}

// A link of 400 Gb/s carries 800 KB in a round trip of 16 µs.
func TestABusyConnectionKeepsEnoughInFlightFor400Gbps(t *testing.T) {
	ways := map[string]way{"rdma_cm": {nic: roce, scheme: byCM}, "iWARP": {nic: sim.NICConfig{Kind: sim.IWARP, Profile: sim.ERDMA}, scheme: byCM}}
	for profile, name := range []string{sim.MLX5: "mlx5", sim.BnxtRe: "bnxt_re", sim.IRDMA: "irdma", sim.ERDMA: "erdma", sim.RXE: "rxe"} {
		ways[name] = way{nic: sim.NICConfig{Kind: sim.RoCE, Profile: sim.NICProfile(profile)}}
	}
	for name, w := range ways {
		t.Run(name, func(t *testing.T) {
			stage(t, 1, func(s *scene) {
				if posted := s.postedUnanswered(s.pair(w, fabric.Config{})); posted < 800_000 {
					s.Fatalf("only %d bytes are in flight", posted)
				}
			})
		})
	}
}

func TestOnlyWindowsLetPeersIntoASharedDomain(t *testing.T) {
	play(t, 0, func(s *scene) {
		q := &quirk{maxInline: 256}
		p := s.quirkyPair(way{nic: roce}, q)
		_, key := p.client.expose(64)
		buf, _ := p.server.registered(64)
		check(p.far.Write(s.ctx, key, 0, buf))
		if direct := p.server.Stats().DirectBytes; direct != 64 || len(q.writable) > 0 {
			s.Fatalf("the NIC has moved %d bytes, and %d registrations have a key that peers can write with", direct, len(q.writable))
		}
	})
}

func TestAGrantReachesNoMoreOfItsRegion(t *testing.T) {
	onNICs(t, 5, func(s *scene, w way) {
		p := s.pair(w, fabric.Config{})
		memory, region := p.server.registered(128)
		buf, _ := p.client.registered(64)
		check(p.near.Write(s.ctx, must(region.Grant(p.far.Conn, memory[:64], fabric.RemoteWrite)), 0, buf))
		if granted, rest := p.server.NICReaches(memory[:64]), p.server.NICReaches(memory[64:]); !granted || rest {
			s.Fatalf("the NIC reaches the grant: %t; the rest: %t", granted, rest)
		}
	})
}

func TestAFailedPathIsAvoidedForAWhile(t *testing.T) {
	stage(t, 2, func(s *scene) {
		server := s.nodeWith("server", fabric.Config{}, roce, "")
		client := s.nodeWith("client", fabric.Config{}, roce, "")
		heal := s.BlockRDMA(client.Host, server.Host)
		s.connect(client, server)
		s.serves(client, server)
		s.wantVerbs(s.connect(client, s.nodeWith("other", fabric.Config{}, roce, "")))
		heal()
		s.sleep(30 * time.Second)
		s.wantVerbs(s.connect(client, server))
	})
}

// Over UDP, nothing tells the dialer that the listener has given up and destroyed its queue pair.
func TestAListenerThatGivesUpDoesNotDiscreditThePath(t *testing.T) {
	stage(t, 2, func(s *scene) {
		client, server := s.nodeWith("client", fabric.Config{}, roce, byUDP), s.nodeWith("server", fabric.Config{}, roce, byUDP)
		heal := s.BlockRDMA(client.Host, server.Host) // so that the probe is still on its way
		s.Go("accept", func() {
			request := must(server.listener.Next(s.ctx))
			brief, cancel := s.WithTimeout(s.ctx, probeTime/10)
			defer cancel()
			wantErr(s, "the accept", errOf(request.Accept(brief, fabric.AcceptOptions{})), context.DeadlineExceeded)
			heal()
		})
		patient, cancel := s.WithTimeout(s.ctx, 2*probeTime)
		defer cancel()
		if _, err := client.Fabric.Dial(patient, fmt.Sprint(server.Host, ":", port), fabric.DialOptions{UDP: true}); err == nil {
			s.Fatal("a dial has succeeded with no accept")
		}
		server.relisten(fabric.ListenOptions{UDP: true}) // the dialer may have repeated its request
		s.wantVerbs(s.connect(client, server))
	})
}

// A loop takes the events of a device that it uses. Otherwise the next dial does.
func TestAPortThatComesUpIsUsedAtOnce(t *testing.T) {
	for _, inUse := range []bool{false, true} {
		stage(t, 2, func(s *scene) {
			client, server := s.nodeWith("client", fabric.Config{}, roce, ""), s.nodeWith("server", fabric.Config{}, roce, "")
			if inUse {
				s.wantVerbs(s.connect(client, server))
			}
			heal := client.UnplugNIC()
			if near, _ := s.connect(client, server); !strings.Contains(fmt.Sprint(near.Info().Fallback), "its link is down") {
				s.Fatalf("the connection is %+v", near.Info())
			}
			heal()
			s.sleep(moment)
			s.wantVerbs(s.connect(client, server))
		})
	}
}

// Only one loop gets the event.
func TestEveryLoopLearnsOfALostDevice(t *testing.T) {
	const loops = 4
	stage(t, 4, func(s *scene) {
		cfg := fabric.Config{Loops: loops, NoResume: true}
		client, server := s.nodeWith("client", cfg, roce, ""), s.nodeWith("server", cfg, roce, "")
		var ends []*end
		for range loops {
			_, far := s.connect(client, server)
			ends = append(ends, far)
		}
		server.RemoveNIC()
		s.within(moment, "the final events", func() {
			for _, e := range ends {
				wantErr(s, "the final event", errOf(e.untilClosed()), fabric.ErrDeviceGone)
			}
		})
	})
}

func TestTheLimitOnLockedMemoryIsBlamedOnlyIfThereIsOne(t *testing.T) {
	for memlock, says := range map[int]string{0: "the device or the kernel has no room", 1 << 30: "ulimit -l allows 1048576 KiB"} {
		play(t, 0, func(s *scene) {
			client := s.nodeWith("client", fabric.Config{}, sim.NICConfig{Kind: sim.RoCE, Memlock: memlock}, "")
			client.FailCall("ibv_reg_mr", 1, syscall.ENOMEM)
			near, _ := s.connect(client, s.nodeWith("server", fabric.Config{}, roce, ""))
			if why := fmt.Sprint(near.Info().Fallback); !strings.Contains(why, says) {
				s.Fatalf("the reason is %q, which lacks %q", why, says)
			}
		})
	}
}

func TestAFailedQueuePairSaysWhyOnBothSides(t *testing.T) {
	play(t, 0, func(s *scene) {
		cfg := inChunks
		cfg.NoResume = true
		p := s.pair(way{nic: roce}, cfg)
		memory, region := p.server.registered(siegeSize)
		key := must(region.Grant(p.far.Conn, memory, fabric.RemoteWrite))
		buf, _ := p.client.registered(siegeSize)
		check(p.near.Write(s.ctx, key, 0, buf[:1]))
		ended, cancel := s.WithTimeout(s.ctx, 0)
		defer cancel()
		check(p.near.post(fabric.Op{Kind: fabric.Write, Key: key, Buf: buf}))
		resume := p.client.Pause() // its NIC goes on with what has been posted, and the recall goes unheard
		check(region.Revoke(ended, key))
		resume()
		for i, says := range []string{"remote access error (vendor error 0x8a)", "used a key that has ended"} {
			e := []*end{p.near, p.far}[i]
			if err := errOf(e.untilClosed()); !strings.Contains(fmt.Sprint(err), says) {
				s.Errorf("the connection ended with %q, which lacks %q", err, says)
			}
		}
	})
}

func TestAOneUseGrantUsesTheTargetsNIC(t *testing.T) {
	for _, kind := range []fabric.Kind{fabric.Write, fabric.Read} {
		t.Run(kind.String(), func(t *testing.T) {
			onNICs(t, 5, func(s *scene, w way) {
				p := s.pair(w, inChunks)
				memory, region := p.server.registered(1000)
				key := must(region.Grant(p.far.Conn, memory, fabric.RemoteRead|fabric.RemoteWrite|fabric.Once))
				buf, _ := p.client.registered(len(memory))
				buf[0]++
				op := fabric.Op{Kind: kind, Key: key, Buf: buf}
				must(p.near.Do(s.ctx, op))
				if !bytes.Equal(memory, buf) || p.server.NICReaches(memory) || p.client.NICReaches(buf) {
					s.Fatal("the bytes differ, or a NIC still reaches them")
				}
				wantErr(s, "a second use", errOf(p.near.Do(s.ctx, op)), fabric.ErrBadKey)
				windows := w.scheme != byCM && w.nic.Profile != sim.BnxtRe && w.nic.Profile != sim.ERDMA
				if direct := p.server.Stats().DirectBytes; windows && direct != uint64(len(buf)) {
					s.Fatalf("the target's NIC has moved %d bytes", direct)
				}
			})
		})
	}
}

// Soft-RoCE would run the bind again when it repeats the message before it, and that ends the queue pair.
func TestAWindowIsNotBoundBehindAMessageThatIsSentAgain(t *testing.T) {
	stage(t, 2, func(s *scene) {
		p := s.pair(way{nic: sim.NICConfig{Kind: sim.RoCE, Profile: sim.RXE}}, fabric.Config{})
		_, key := p.server.expose(64)
		buf, _ := p.client.registered(64)
		heal := s.BlockRDMA(p.server.Host, p.client.Host)
		check(p.far.Send(s.ctx, nil))
		check(p.near.post(fabric.Op{Kind: fabric.Write, Key: key, Buf: buf}))
		s.sleep(moment)
		heal()
		check(p.near.next().Err)
		s.wantVerbs(p.near, p.far)
	})
}
