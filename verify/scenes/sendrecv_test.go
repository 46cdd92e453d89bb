package scenes

import (
	"bytes"
	"testing"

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
