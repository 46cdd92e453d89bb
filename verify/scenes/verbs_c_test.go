package scenes

import (
	"bytes"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// likeC stands in for a C program. Its short timeout spares the simulator a NIC's retries, which never end
// while a receive is missing.
var likeC = fabric.Config{Plain: true, PeerTimeout: time.Second, RDMA: fabric.RDMAConfig{MaxPlainMessage: siegeSize}}

// towardsC runs a test on each way to a C program on verbs, except on the given kinds of NIC.
func towardsC(t *testing.T, story func(*scene, pair), except ...sim.NICKind) {
	t.Helper()
	for name, w := range map[string]way{"libfabric": {roce, byCM}, "libfabric on iWARP": {iWARP, byCM}, "DAPL": {infiniBand, byDAPL}} {
		if !slices.Contains(except, w.nic.Kind) {
			t.Run(name, func(t *testing.T) { stage(t, 2, func(s *scene) { story(s, s.pair(w, likeC)) }) })
		}
	}
}

// lend grants the client memory of the server's. The key is what a C program would make of the two numbers.
func (p pair) lend(size int, access fabric.Access) (memory []byte, region *fabric.Region, grant, raw fabric.Key) {
	memory, region = p.server.registered(size)
	grant = must(region.Grant(p.far.Conn, memory, access))
	return memory, region, grant, fabric.RawKey(grant.Raw())
}

// warm returns a buffer in a region that the client's NIC has registered.
func (s *scene) warm(p pair, size int, key fabric.Key) ([]byte, *fabric.Region) {
	buf, region := p.client.registered(size)
	check(p.near.Write(s.ctx, key, 0, buf[:1]))
	s.sleep(moment)
	return buf, region
}

const readWrite = fabric.RemoteRead | fabric.RemoteWrite

func TestCReachesAGrantAndNothingBesideIt(t *testing.T) {
	towardsC(t, func(s *scene, p pair) {
		memory, region := p.server.registered(300)
		want, got := bytes.Clone(memory), make([]byte, 100)
		addr, key := must(region.Grant(p.far.Conn, memory[100:200], readWrite)).Raw()
		check(p.near.Write(s.ctx, fabric.RawKey(addr, key), 95, []byte("hello")))
		check(p.near.Read(s.ctx, fabric.RawKey(addr, key), 0, got))
		copy(want[195:], "hello")
		if key>>32 != 0 || !bytes.Equal(got, want[100:200]) {
			s.Fatalf("the key %#x has read %x", key, got)
		}
		if p.near.Write(s.ctx, fabric.RawKey(addr, key), 100, []byte("beyond")) == nil || !bytes.Equal(memory, want) {
			s.Fatal("a write beyond the grant has succeeded, or changed the region")
		}
	})
}

func TestAHardwareKeyServesOnlyItsPeerAndItsRights(t *testing.T) {
	towardsC(t, func(s *scene, p pair) {
		memory, _, _, key := p.lend(8, fabric.RemoteRead)
		s.untouched(memory)
		other, _ := s.connect(p.client, p.server)
		check(p.near.Read(s.ctx, key, 0, make([]byte, 8)))
		if other.Read(s.ctx, key, 0, make([]byte, 8)) == nil || p.near.Write(s.ctx, key, 0, make([]byte, 8)) == nil {
			s.Fatal("another connection has read, or this one has written")
		}
	})
}

func TestCLosesItsKeyAtOnce(t *testing.T) {
	for name, end := range map[string]func(*scene, pair, *fabric.Region, fabric.Key) error{
		"Revoke":       func(s *scene, _ pair, r *fabric.Region, grant fabric.Key) error { return r.Revoke(s.ctx, grant) },
		"Region.Close": func(_ *scene, _ pair, r *fabric.Region, _ fabric.Key) error { return r.Close() },
		"Conn.Close":   func(_ *scene, p pair, _ *fabric.Region, _ fabric.Key) error { return p.far.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			towardsC(t, func(s *scene, p pair) {
				memory, region, grant, key := p.lend(siegeSize, readWrite)
				for i := range 50 {
					check(p.near.post(fabric.Op{Kind: fabric.Write, Key: key, Buf: bytes.Repeat([]byte{byte(i)}, siegeSize)}))
				}
				check(p.near.next().Err)
				resume := p.client.Pause() // it could not give a key back
				reached := p.server.NICReaches(memory)
				s.within(moment, name, func() { check(end(s, p, region, grant)) })
				if still := p.server.NICReaches(memory); !reached || still {
					s.Errorf("the NIC reaches the memory: %t before, and %t after", reached, still)
				}
				s.untouched(memory)
				resume()
				if p.near.Write(s.ctx, key, 0, []byte("late")) == nil {
					s.Fatal("a write has succeeded through a key that has ended")
				}
			})
		})
	}
}

// The simulated NIC gives out a key again after 256 registrations, as hardware does.
func TestRevokingAnOldKeySparesTheGrantThatHasItsNumberNow(t *testing.T) {
	play(t, 0, func(s *scene) {
		p := s.pair(way{roce, byDAPL}, likeC)
		memory, region, old, raw := p.lend(8, readWrite)
		check(region.Revoke(s.ctx, old))
		for range 1 << 10 {
			grant := must(region.Grant(p.far.Conn, memory, readWrite))
			if fabric.RawKey(grant.Raw()) == raw {
				check(region.Revoke(s.ctx, old))
				check(p.near.Write(s.ctx, grant, 0, []byte("fresh")))
				return
			}
			check(region.Revoke(s.ctx, grant))
		}
		s.Fatal("the key never came back")
	})
}

func TestAGrantThatNoNICCanServeFailsAndLeaksNothing(t *testing.T) {
	play(t, 0, func(s *scene) {
		cfg := likeC
		cfg.MaxKeys = 3
		p := s.pair(way{roce, byDAPL}, cfg)
		memory, region := p.server.registered(8)
		file := must(p.server.RegisterFile(s.NewFile(sim.FileConfig{}), 8, fabric.RegionOptions{}))
		wantErr(s, "a grant for one use", errOf(region.Grant(p.far.Conn, memory, readWrite|fabric.Once)), errors.ErrUnsupported)
		wantErr(s, "a grant of atomics", errOf(region.Grant(p.far.Conn, memory, fabric.RemoteAtomic)), errors.ErrUnsupported)
		wantErr(s, "a grant of a file", errOf(file.GrantRange(p.far.Conn, 0, 8, readWrite)), errors.ErrUnsupported)
		p.server.SetMemlock(1)
		wantErr(s, "a grant beyond ulimit -l", errOf(region.Grant(p.far.Conn, memory, readWrite)), fabric.ErrLimit)
		p.server.SetMemlock(0)
		check(p.near.Write(s.ctx, must(region.Grant(p.far.Conn, memory, readWrite)), 0, []byte("at last")))
	})
}

func TestTransfersTowardsCArePipelinedAndNotCopiedFromARegion(t *testing.T) {
	const n, size, delay = 24, 2000, 5 * time.Millisecond
	towardsC(t, func(s *scene, p pair) {
		_, _, _, key := p.lend(size, readWrite)
		buf, _ := s.warm(p, size, key)
		batch := func(op fabric.Op) {
			op.Conn, op.Buf = p.near.Conn, buf
			must(p.near.queue.Post(slices.Repeat([]fabric.Op{op}, n)...))
			for _, done := range s.collect(p.near.queue, n) {
				check(done.Err)
			}
		}
		for range 5 { // the peer posts more receives each time that it runs out
			batch(fabric.Op{Kind: fabric.Send})
		}
		s.Delay(p.client.Host, p.server.Host, delay)
		for _, op := range []fabric.Op{{Kind: fabric.Send}, {Kind: fabric.Write, Key: key}, {Kind: fabric.Read, Key: key}} {
			before := p.client.Stats()
			s.within(n/4*delay, "a batch of "+op.Kind.String(), func() { batch(op) })
			after, want := p.client.Stats(), uint64(n*size)
			if op.Kind == fabric.Read && p.near.Info().Protocol == "iWARP" {
				want = 0
			}
			if direct, doorbells := after.DirectBytes-before.DirectBytes, after.Doorbells-before.Doorbells; direct != want || doorbells > n/4 {
				s.Errorf("a batch of %v has moved %d bytes without a copy, with %d doorbells", op.Kind, direct, doorbells)
			}
		}
	})
}

// jam has the server's program stop, and sends until its NIC has no receive left.
func (s *scene) jam(p pair, messages int) (resume func()) {
	resume = p.server.Pause()
	s.within(moment, "sends that nobody takes", func() {
		for i := range messages {
			check(p.near.Send(s.ctx, []byte{byte(i)}))
		}
	})
	return resume
}

func TestCloseWaitsUntilTheNICOfCHasWhatWasSent(t *testing.T) {
	const messages = 40
	towardsC(t, func(s *scene, p pair) {
		resume := s.jam(p, messages)
		closing := s.Go("close", func() { check(p.client.Close()) })
		s.sleep(likeC.PeerTimeout / 10)
		resume()
		for i := range messages {
			got := make([]byte, 1)
			must(p.far.Recv(s.ctx, got))
			if got[0] != byte(i) {
				s.Fatalf("message %d is %d", i, got[0])
			}
		}
		check(closing.Wait(s.ctx))
	}, sim.IWARP)
}

func TestCloseTellsOfMessagesThatCNeverTook(t *testing.T) {
	towardsC(t, func(s *scene, p pair) {
		defer s.jam(p, 40)()
		s.within(likeC.PeerTimeout+moment, "the close", func() { wantLoss(s, "the close", p.near.Close(), fabric.ErrTimeout) })
	}, sim.IWARP)
}

// C's death looks like a disconnect, so only the missing acknowledgments show the loss.
func TestCloseTellsOfMessagesThatCDiedBeforeTaking(t *testing.T) {
	towardsC(t, func(s *scene, p pair) {
		s.jam(p, 40)
		p.server.die((*sim.Host).Crash)
		s.sleep(moment)
		wantErr(s, "the close", p.near.Close(), fabric.ErrLost)
	}, sim.IWARP)
}

func TestMemoryComesBackFromASendThatCNeverTakes(t *testing.T) {
	for name, want := range map[string]func(*end, *fabric.Region){
		"a cancel":     func(e *end, _ *fabric.Region) { e.queue.Cancel(e.posted) },
		"Region.Close": func(_ *end, r *fabric.Region) { check(r.Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			towardsC(t, func(s *scene, p pair) {
				_, _, _, key := p.lend(1, readWrite)
				buf, region := s.warm(p, siegeSize, key)
				defer s.jam(p, 10)()
				check(p.near.post(fabric.Op{Kind: fabric.Send, Buf: buf}))
				s.sleep(moment)
				if !p.client.NICReaches(buf) {
					s.Fatal("the NIC does not have the message")
				}
				s.within(likeC.PeerTimeout*5/4, name, func() {
					want(p.near, region)
					if p.near.next().Err == nil || p.client.NICReaches(buf) {
						s.Error("the send has succeeded, or the NIC still has it")
					}
				})
				wantErr(s, "the close", p.near.Close(), fabric.ErrLost)
			}, sim.IWARP)
		})
	}
}
