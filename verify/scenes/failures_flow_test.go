package scenes

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// bulk is more than the buffers of a connection hold.
const bulk = 2 << 20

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
