package scenes

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/fabric/fabric"
)

// inChunks makes a short transfer take many round trips.
var inChunks = fabric.Config{ChunkSize: 16, EagerLimit: 16}

const siegeSize = 16 << 10

// registered returns a buffer that a NIC can move by itself.
func (n *node) registered(size int) ([]byte, *fabric.Region) {
	buf := noise(size)
	return buf, must(n.Register(buf, fabric.RegionOptions{}))
}

// A siege is a client's NIC at work on memory that the server has granted.
type siege struct {
	pair
	memory []byte
	region *fabric.Region
	key    fabric.Key
}

// besiege returns once a long write has begun to land.
func (s *scene) besiege(w way) (g siege) {
	g.pair, g.memory = s.pair(w, inChunks), make([]byte, siegeSize)
	g.region = must(g.server.Register(g.memory, fabric.RegionOptions{}))
	g.key = must(g.region.Grant(g.far.Conn, g.memory, fabric.RemoteWrite))
	buf, _ := g.client.registered(siegeSize)
	check(g.near.post(fabric.Op{Kind: fabric.Write, Key: g.key, Buf: buf}))
	for g.client.Stats().DirectBytes == 0 {
		s.sleep(10 * time.Microsecond)
	}
	return g
}

// untouched fails the test if memory is written from now on.
func (s *scene) untouched(memory []byte) {
	was := bytes.Clone(memory)
	s.atEnd(func() {
		s.sleep(moment)
		if !bytes.Equal(memory, was) {
			s.Fatal("memory was written after its key had ended")
		}
	})
}

func TestARevokeOutwaitsNeitherItsContextNorASilentPeer(t *testing.T) {
	for _, patience := range []time.Duration{moment, time.Hour} {
		onNICs(t, 2, func(s *scene, w way) {
			g := s.besiege(w)
			resume := g.client.Pause()
			ctx, cancel := s.WithTimeout(s.ctx, patience)
			defer cancel()
			s.within(min(patience, peerTimeout)+moment, "the revoke", func() { check(g.region.Revoke(ctx, g.key)) })
			s.untouched(g.memory)
			resume()
			if g.near.next().Err == nil {
				s.Fatal("the write succeeded")
			}
		})
	}
}

// A grant ends with its connection, and a NIC knows nothing of that until its queue pair has gone.
func TestNoWriteLandsAfterAConnectionHasClosed(t *testing.T) {
	for name, end := range map[string]func(*scene, siege){
		"Close":        func(_ *scene, g siege) { check(g.far.Close()) },
		"Abort":        func(_ *scene, g siege) { g.far.Abort() },
		"Fabric.Close": func(_ *scene, g siege) { check(g.server.Close()) },
		"Fabric.Abort": func(_ *scene, g siege) { g.server.Abort() },
		"Close of a paused peer's": func(s *scene, g siege) {
			defer g.client.Pause()()
			s.within(moment, "the close", func() { check(g.far.Close()) })
		},
		"Shutdown that gives up": func(s *scene, g siege) {
			ctx, cancel := s.WithTimeout(s.ctx, time.Microsecond)
			defer cancel()
			wantErr(s, "the shutdown", g.far.Shutdown(ctx), fabric.ErrTimeout)
		},
		"Revoke amid a Close": func(s *scene, g siege) {
			s.Go("close", func() { check(g.far.Close()) })
			s.sleep(time.Microsecond)
			check(g.region.Revoke(s.ctx, g.key))
		},
		"Region.Close amid an Abort": func(s *scene, g siege) {
			s.Go("abort", g.far.Abort)
			s.sleep(time.Microsecond)
			check(g.region.Close())
		},
	} {
		t.Run(name, func(t *testing.T) {
			onNICs(t, 8, func(s *scene, w way) {
				g := s.besiege(w)
				s.sleep(time.Duration(s.seed) * 27 * time.Microsecond)
				end(s, g)
				if g.server.NICReaches(g.memory) {
					s.Fatal("the NIC still reaches the memory")
				}
				s.untouched(g.memory)
				if done, _ := g.near.untilClosed(); done[0].Err == nil {
					s.Fatal("the write succeeded")
				}
			})
		})
	}
}

func TestCancellingStopsTheNICAndKeepsTheConnection(t *testing.T) {
	onNICs(t, 4, func(s *scene, w way) {
		g := s.besiege(w)
		g.near.queue.Cancel(g.near.posted)
		err := g.near.next().Err
		wantErr(s, "the write", err, fabric.ErrCanceled)
		if errors.Is(err, fabric.ErrNotExecuted) {
			s.Fatalf("a write that has begun ended with: %v", err)
		}
		s.exchange(g.near.Conn, g.far.Conn)
		s.untouched(g.memory)
		if bytes.Contains(g.memory, bytes.Repeat([]byte{poison}, inChunks.ChunkSize)) {
			s.Fatal("the NIC read a buffer that had come back")
		}
	})
}

func TestAGoodbyeIsAnsweredBehindTransfers(t *testing.T) {
	onNICs(t, 8, func(s *scene, w way) {
		g := s.besiege(w)
		check(g.far.Shutdown(s.ctx))
		_, err := g.near.untilClosed()
		wantErr(s, "the final event", err, fabric.ErrShutdown)
	})
}

func TestAWriteThatCrossesARecallIsCounted(t *testing.T) {
	onNICs(t, 4, func(s *scene, w way) {
		p := s.pair(w, fabric.Config{})
		region := must(p.server.Register(make([]byte, 8), fabric.RegionOptions{Access: fabric.RemoteWrite}))
		buf, _ := p.client.registered(8)
		check(p.near.Write(s.ctx, region.Key(), 0, buf))
		check(region.Close())
		if region.Writes() != 1 {
			s.Fatalf("the region counts %d writes", region.Writes())
		}
	})
}

func TestATransferByTheNICMayOutlastPeerTimeout(t *testing.T) {
	const size = 256 << 10
	stage(t, 2, func(s *scene) {
		cfg := fabric.Config{ChunkSize: 2, PeerTimeout: 200 * time.Millisecond}
		p := s.pair(way{nic: roce}, cfg)
		_, key := p.server.expose(size)
		buf, _ := p.client.registered(size)
		slowly := func(what string, step func() error) {
			start := s.Now()
			check(step())
			wantBetween(s, what, s.Now()-start, 2*cfg.PeerTimeout, time.Minute)
		}
		slowly("the read", func() error { return p.near.Read(s.ctx, key, 0, buf) })
		check(p.near.post(fabric.Op{Kind: fabric.Recv, Buf: buf}))
		slowly("the send", func() error { return p.far.Send(s.ctx, make([]byte, size)) })
		check(p.near.next().Err)
		if p.client.Stats().DirectBytes != 2*size {
			s.Fatalf("the NIC moved %d bytes", p.client.Stats().DirectBytes)
		}
	})
}

// The target's NIC takes the writes while its program is stopped, so word of them piles up at the writer.
func TestWritesAreCountedAfterTheirWriterHasGone(t *testing.T) {
	const writes = 40 // more than a new connection has receives
	for name, leave := range map[string]func(*scene, pair) error{
		"Close":        func(_ *scene, p pair) error { return p.near.Close() },
		"Shutdown":     func(s *scene, p pair) error { return p.near.Shutdown(s.ctx) },
		"Fabric.Close": func(_ *scene, p pair) error { return p.client.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			onNICs(t, 5, func(s *scene, w way) {
				p := s.pair(w, fabric.Config{})
				region := must(p.server.Register(make([]byte, 8), fabric.RegionOptions{Access: allRights}))
				buf, _ := p.client.registered(8)
				check(p.near.Write(s.ctx, region.Key(), 0, buf)) // which fetches the lease
				resume := p.server.Pause()
				s.Go("resume", func() { s.sleep(time.Second); resume() })
				for range writes - 1 {
					check(p.near.Write(s.ctx, region.Key(), 0, buf))
				}
				check(leave(s, p))
				s.sleep(2 * time.Second)
				if region.Writes() != writes {
					s.Fatalf("the region counts %d of %d writes", region.Writes(), writes)
				}
			})
		})
	}
}

func TestARevokeStopsTheNICAndKeepsTheConnection(t *testing.T) {
	onNICs(t, 4, func(s *scene, w way) {
		g := s.besiege(w)
		reached := g.server.NICReaches(g.memory)
		s.within(moment, "the revoke", func() { check(g.region.Revoke(s.ctx, g.key)) })
		if still := g.server.NICReaches(g.memory); !reached || still {
			s.Errorf("the NIC reaches the memory: %t before the revoke, and %t after", reached, still)
		}
		s.untouched(g.memory)
		wantErr(s, "the write", g.near.next().Err, fabric.ErrBadKey)
		s.exchange(g.near.Conn, g.far.Conn)
	})
}

func TestARegionClosesWhileAWriteWaitsForItsRegistration(t *testing.T) {
	onNICs(t, 4, func(s *scene, w way) {
		p := s.pair(w, fabric.Config{})
		memory, key := p.server.expose(64)
		buf, region := p.client.registered(len(memory))
		want := bytes.Clone(buf)
		check(p.near.post(fabric.Op{Kind: fabric.Write, Key: key, Buf: buf}))
		check(region.Close())
		check(p.near.next().Err)
		if !bytes.Equal(memory, want) {
			s.Fatalf("the memory holds %x", memory)
		}
	})
}

func TestMemoryPastTheLimitIsCopied(t *testing.T) {
	onNICs(t, 2, func(s *scene, w way) {
		p := s.pair(w, fabric.Config{})
		memory, key := p.server.expose(siegeSize)
		buf, _ := p.client.registered(siegeSize)
		full := []*node{p.client, p.server}[s.seed%2]
		check(p.near.Write(s.ctx, key, 0, make([]byte, siegeSize))) // so that it has buffers to copy through
		full.SetMemlock(1)
		check(p.near.Write(s.ctx, key, 0, buf))
		if !bytes.Equal(memory, buf) || full.Stats().FailedRegistrations != 1 || p.client.Stats().DirectBytes != 0 {
			s.Fatalf("the write was not copied: %+v", full.Stats())
		}
	})
}
