package scenes

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/fabric/fabric"
)

func sendOf(buf []byte) fabric.Op { return fabric.Op{Kind: fabric.Send, Buf: buf} }
func recvOf(buf []byte) fabric.Op { return fabric.Op{Kind: fabric.Recv, Buf: buf} }

// Two plain sends of that length would wait for each other.
func TestSendRecvSwapsLongMessages(t *testing.T) {
	stage(t, 4, func(s *scene) {
		p := s.tcpPair(fabric.Config{})
		swap := func(e *end, ours, theirs byte) {
			got := make([]byte, 300_000)
			done := must(e.SendRecv(s.ctx, sendOf(bytes.Repeat([]byte{ours}, len(got))), recvOf(got)))
			if done.N != len(got) || bytes.Count(got, []byte{theirs}) != len(got) {
				s.Errorf("%d bytes have come, or wrong ones", done.N)
			}
		}
		other := s.Go("far", func() { swap(p.far, 2, 1) })
		swap(p.near, 1, 2)
		check(other.Wait(s.ctx))
	})
}

func TestSendRecvLeavesNoReceiveBehind(t *testing.T) {
	stage(t, 4, func(s *scene) {
		p := s.tcpPair(fabric.Config{})
		for _, c := range []struct {
			send        fabric.Op
			want        error
			notExecuted bool
		}{
			{fabric.Op{Kind: fabric.Send, Flags: fabric.Expected | fabric.Delivered}, fabric.ErrUnexpected, true},
			{fabric.Op{Kind: fabric.Send, Flags: fabric.Chained}, fabric.ErrInvalid, true},
			{recvOf(nil), fabric.ErrInvalid, true},
			{sendOf(make([]byte, 1<<20)), fabric.ErrTimeout, false},
			{sendOf(nil), fabric.ErrTimeout, false},
		} {
			ctx, cancel := s.WithTimeout(s.ctx, 2*time.Second)
			done, err := p.near.SendRecv(ctx, c.send, recvOf(nil))
			cancel()
			if !errors.Is(err, c.want) || c.notExecuted && !errors.Is(err, fabric.ErrNotExecuted) || done.Err == nil {
				s.Fatalf("%v and %v, want %v", err, done.Err, c.want)
			}
			if info := p.near.Info(); info.Receiving+info.Sending != 0 {
				s.Fatalf("after %v: %+v", err, info)
			}
		}
		check(p.far.Send(s.ctx, []byte("kept")))
		check(p.far.Close())
		s.sleep(time.Second)
		if done, err := p.near.SendRecv(s.ctx, sendOf(nil), recvOf(make([]byte, 4))); done.N != 4 || done.Err != nil || !errors.Is(err, fabric.ErrNotExecuted) {
			s.Fatalf("on a connection that has ended with a message: %+v, %v", done, err)
		}
	})
}
