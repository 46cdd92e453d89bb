package interop

import (
	"fmt"
	"slices"
	"testing"

	"github.com/fabric/fabric"
)

// By default libfabric sends every message eagerly, so we have to keep all of these, though
// they are twice a Go peer's window.
func TestEagerMessagesFromCAreReceivedInReverse(t *testing.T) {
	eachRelease(t, func(t *testing.T, r Release) {
		p := newRDMPair(t, startPeer(t, r, r.RDMProvider, "rdm", byOffset), 0, 0)
		p.c.insert(p.ep.Addr())
		var sent [][]byte
		for tag := range 4 {
			sent = append(sent, random(4<<20))
			p.c.send(sent[tag], tagged, 0, uint64(tag))
		}
		for tag, msg := range slices.Backward(sent) {
			p.receives(uint64(tag), msg)
		}
	})
}

func TestUnreceivedMessageFromCDoesNotBlockOurWrite(t *testing.T) {
	eachRelease(t, func(t *testing.T, r Release) {
		p := newRDMPair(t, startPeer(t, r, r.RDMProvider, "rdm", byOffset), 0, 0)
		p.c.insert(p.ep.Addr())
		key := fabric.RawKey(p.c.register(p.c.room(8), mayWrite, chosenKey))
		p.c.send(nil, delivered, 0, 0)
		peeked, err := p.ep.Do(p.ctx, fabric.Op{Kind: fabric.Peek})
		must(t, err)
		must(t, peeked.Conn.Write(p.ctx, key, 0, []byte{1}))
		_, _, err = p.ep.Recv(p.ctx, nil)
		must(t, err)
		p.c.completes("send")
	})
}

// As in libfabric's fi_unexpected_msg. C keeps no message of over 64 KiB, so it reaches the last only if the others are offered.
func TestCReceivesOurLongMessagesInReverse(t *testing.T) {
	t.Parallel()
	_, err := pingpongs[New]()
	need(t, err)
	for _, dialer := range []string{"C", "Go"} {
		t.Run(dialer+" dials", func(t *testing.T) {
			p := newRDMPair(t, startPeer(t, New, "tcp", "rdm", byOffset, "FI_TCP_MAX_SAVED_SIZE=65536"), 0, 0)
			p.c.insert(p.ep.Addr())
			if dialer == "C" {
				p.c.send(nil, tagged, 0, someTag)
				p.receives(someTag, nil)
				p.c.completes("send")
			}
			var sent [][]byte
			for tag, n := range []int{4 << 20, 65537, 65536, 65535, 100, 1 << 20} {
				sent = append(sent, random(n))
				_, err := p.queue.Post(fabric.Op{
					Kind: fabric.Send, Flags: fabric.Tagged | fabric.WithData | fabric.Flags(tag%2)*fabric.Delivered,
					Endpoint: p.ep, Addr: p.cAddr, Tag: uint64(tag + 1), Data: someData, Buf: sent[tag],
				})
				must(t, err)
			}
			for tag, msg := range slices.Backward(sent) {
				buf := p.c.recv(len(msg), tagged, uint64(tag+1))
				p.c.completes(fmt.Sprintf("recv len=%d tag=%#x data=%#x", len(msg), tag+1, someData))
				wantBytes(t, "the message", p.c.get(buf), msg)
			}
			done := make([]fabric.Completion, len(sent))
			_, err := p.queue.Wait(p.ctx, done, len(done))
			must(t, err)
			for _, c := range done {
				must(t, c.Err)
			}
		})
	}
}
