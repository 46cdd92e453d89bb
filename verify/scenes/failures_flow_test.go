package scenes

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// noTimers puts every heartbeat beyond the end of a story.
var noTimers = fabric.Config{PeerTimeout: 1000 * time.Hour}

// A close must wake the calls that are blocked, and not wait for them.
func TestCloseWakesBlockedCalls(t *testing.T) {
	stage(t, 8, func(s *scene) {
		p := s.tcpPair(noTimers)
		_, key := p.server.expose(8)
		defer p.server.Pause()()
		idle := must(p.client.NewQueue(fabric.QueueOptions{}))
		var blocked []*sim.Task
		for i, call := range []func() error{
			func() error { _, err := p.client.listener.Next(s.ctx); return err },
			func() error { _, err := p.client.dial(p.server, nil); return err },
			func() error { _, err := p.near.Recv(s.ctx, nil); return err },
			func() error { return p.near.Write(s.ctx, key, 0, nil) },
			func() error { _, err := idle.Wait(s.ctx, make([]fabric.Completion, 1), 1); return err },
		} {
			blocked = append(blocked, s.Go("call", func() { wantErr(s, fmt.Sprint("call ", i), call(), fabric.ErrClosed) }))
		}
		if s.seed >= 2 { // otherwise the close races the calls' start
			s.sleep(moment)
		}
		s.within(moment, "the close", func() {
			check(p.client.Close())
			for _, task := range blocked {
				check(task.Wait(s.ctx))
			}
		})
	})
}

// A flood that nobody receives stays within the window, holds up nothing but its sender's
// messages, and loses none.
func TestFloodIsHeldBackAndBlocksNothingElse(t *testing.T) {
	const window, overhead, messages = 64 << 10, 512, 5000
	stage(t, 4, func(s *scene) {
		p := s.tcpPair(fabric.Config{Window: window})
		sent := 0
		flooding := s.Go("flood", func() {
			for ; sent < messages; sent++ {
				check(p.near.Send(s.ctx, fmt.Append(nil, sent)))
			}
		})
		s.sleep(2 * peerTimeout) // which only heartbeats bridge
		if held := p.server.Stats().BufferedBytes; held > window+overhead || sent == 0 || sent > window/overhead {
			s.Fatalf("%d messages have gone, and %d bytes are held", sent, held)
		}
		s.within(moment, "reads past the flood", func() {
			_, key := p.server.expose(8)
			check(p.near.Read(s.ctx, key, 0, make([]byte, 8)))
			_, key = p.client.expose(8)
			check(p.far.Read(s.ctx, key, 0, make([]byte, 8)))
		})
		buf := make([]byte, 8)
		for i := range messages {
			if got := buf[:must(p.far.Recv(s.ctx, buf))]; string(got) != fmt.Sprint(i) {
				s.Fatalf("message %d is %q", i, got)
			}
		}
		check(flooding.Wait(s.ctx))
	})
}

// The target makes no calls, the initiator's waiter sleeps while another task posts more than
// the socket takes, and no timer covers for a lost wake-up.
func TestProgressNeedsNoCallAndNoTimer(t *testing.T) {
	stage(t, 8, func(s *scene) {
		p := s.tcpPair(noTimers)
		want, got := noise(bulk), make([]byte, bulk)
		memory, key := p.server.expose(bulk)
		check(p.far.post(fabric.Op{Kind: fabric.Recv, Buf: got}))
		waiting := s.Go("wait", func() {
			for _, done := range s.collect(p.near.queue, 2) {
				check(done.Err)
			}
		})
		s.sleep(moment)
		check(p.near.post(fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered, Buf: want}))
		check(p.near.post(fabric.Op{Kind: fabric.Write, Key: key, Buf: want}))
		check(waiting.Wait(s.ctx))
		if !bytes.Equal(got, want) || !bytes.Equal(memory, want) {
			s.Fatal("the bytes differ")
		}
	})
}

// A full completion queue refuses new operations, and never overflows.
func TestFullQueueRefusesAndLosesNothing(t *testing.T) {
	const depth, offered = 8, 1000
	stage(t, 2, func(s *scene) {
		p := s.tcpPair(fabric.Config{})
		_, key := p.server.expose(8)
		q, ended := must(p.client.NewQueue(fabric.QueueOptions{Depth: depth})), map[uint64]bool{}
		post := func(id uint64) error {
			_, err := q.Post(fabric.Op{Kind: fabric.Write, Conn: p.near.Conn, Key: key, ID: id})
			return err
		}
		for first := uint64(0); first < offered; first += depth {
			for i := range uint64(depth) {
				check(post(first + i))
			}
			s.sleep(moment) // they end, and keep their places until they are collected
			wantErr(s, "one post more", post(offered), fabric.ErrFull)
			for _, done := range s.collect(q, depth) {
				ended[done.ID] = done.Err == nil
			}
		}
		for id := range uint64(offered) {
			if !ended[id] {
				s.Fatalf("operation %d did not succeed", id)
			}
		}
	})
}

// Transfers of no bytes, of one, and of one either side of each threshold all work.
func TestSizesAroundEachThreshold(t *testing.T) {
	const eager, chunk, window = 1 << 10, 4 << 10, 16 << 10
	stage(t, 4, func(s *scene) {
		p := s.tcpPair(fabric.Config{EagerLimit: eager, ChunkSize: chunk, Window: window, Plain: s.seed >= 2})
		for _, threshold := range []int{1, eager, chunk, window} {
			for size := threshold - 1; size <= threshold+1; size++ {
				for _, flags := range []fabric.Flags{0, fabric.Delivered} {
					want, message, read := noise(size), make([]byte, size), make([]byte, size)
					_, key := p.server.expose(size)
					check(p.far.post(fabric.Op{Kind: fabric.Recv, Buf: message}))
					lengths := [4]int{
						must(p.near.Do(s.ctx, fabric.Op{Kind: fabric.Send, Flags: flags, Buf: want})).N,
						s.collect(p.far.queue, 1)[0].N,
						must(p.near.Do(s.ctx, fabric.Op{Kind: fabric.Write, Flags: flags, Key: key, Buf: want})).N,
						must(p.near.Do(s.ctx, fabric.Op{Kind: fabric.Read, Key: key, Buf: read})).N,
					}
					if lengths != [4]int{size, size, size, size} || !bytes.Equal(message, want) || !bytes.Equal(read, want) {
						s.Fatalf("%d bytes gave the lengths %v, or other bytes", size, lengths)
					}
				}
			}
		}
	})
}
