package interop

import (
	"errors"
	"fmt"
	"testing"

	"github.com/fabric/fabric"
)

const (
	someData = uint64(0x1122334455667788)
	someTag  = 0x71b2c3d4e5f60718 // libfabric 1.17 keeps the top bit for itself
)

var transferSizes = []int{0, 1, 1000, 64<<10 + 1, 3 << 20}

func TestMessagesToC(t *testing.T) {
	eachPair(t, func(p *pair) {
		for _, n := range transferSizes {
			msg := random(n)
			buf := p.c.recv(n, 0, 0)
			// The ack says that the message is in C's buffer, before C is asked anything.
			_, err := p.conn.Do(p.ctx, fabric.Op{
				Kind: fabric.Send, Flags: fabric.WithData | fabric.Delivered, Data: someData,
				Buf: msg[:n/2], Bufs: [][]byte{msg[n/2:]},
			})
			must(p.T, err)
			wantBytes(p.T, "the message", p.c.get(buf), msg)
			p.c.completes(fmt.Sprintf("recv len=%d data=%#x", n, someData))
		}
	})
}

func TestMessagesFromC(t *testing.T) {
	eachPair(t, func(p *pair) {
		for _, n := range transferSizes {
			msg, buf := random(n), make([]byte, n+1)
			p.c.send(msg, withData|delivered, someData, 0)
			got, err := p.conn.Do(p.ctx, fabric.Op{Kind: fabric.Recv, Buf: buf})
			must(p.T, err)
			wantBytes(p.T, "the message", buf[:got.N], msg)
			if got.Flags != fabric.WithData || got.Data != someData {
				p.Errorf("got %+v; want the data %#x", got, someData)
			}
			p.c.completes("send")
		}
	})
}

func TestDeliveryWaitsForCsReceive(t *testing.T) {
	eachPair(t, func(p *pair) {
		// The second send ends once the kernel has it. If the first did not wait for its
		// acknowledgment, it would have ended before that.
		_, err := p.events.Post(
			fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered, Conn: p.conn, ID: 1, Buf: random(1)},
			fabric.Op{Kind: fabric.Send, Conn: p.conn, ID: 2, Buf: random(2)})
		must(p.T, err)
		if first := p.event(fabric.Send); first.ID != 2 || first.Err != nil {
			p.Fatalf("before C had posted a receive, got %+v", first)
		}
		p.c.recv(1, 0, 0)
		must(p.T, p.event(fabric.Send).Err)
		p.c.completes("recv len=1")
	})
}

func TestWeTruncate(t *testing.T) {
	eachPair(t, func(p *pair) {
		for _, n := range []int{100, 1 << 20} {
			msg, buf := random(n), make([]byte, 10)
			p.c.send(msg, delivered, 0, 0)
			got, err := p.conn.Do(p.ctx, fabric.Op{Kind: fabric.Recv, Buf: buf})
			wantError(p.T, err, fabric.ErrTruncated)
			wantBytes(p.T, "the message's start", buf[:got.N], msg[:len(buf)])
			if got.Len != n {
				p.Errorf("the true length is %d; want %d", got.Len, n)
			}
			p.c.completes("send")
			p.stillWorks()
		}
	})
}

func TestCTruncates(t *testing.T) {
	eachRelease(t, func(t *testing.T, r Release) {
		p := connected(t, r, byOffset)
		p.c.recv(10, 0, 0)
		must(t, p.conn.Send(p.ctx, random(100)))
		p.c.completes("truncated")
		if r == Old { // it closes the connection
			p.event(fabric.Closed)
			return
		}
		p.stillWorks()
	})
}

// A tagged message would crash the C process, and an atomic would end the connection.
func TestWhatCLacksIsRefused(t *testing.T) {
	eachPair(t, func(p *pair) {
		key := fabric.RawKey(p.c.register(p.c.room(8), mayRead|mayWrite, 1))
		ops := []fabric.Op{{Kind: fabric.Send, Flags: fabric.Tagged, Tag: someTag, Buf: random(4)}}
		for kind := fabric.FetchAdd; kind <= fabric.FetchMax; kind++ {
			ops = append(ops, fabric.Op{Kind: kind, Key: key, Operand: 1})
		}
		for _, op := range ops {
			_, err := p.conn.Do(p.ctx, op)
			wantError(p.T, err, errors.ErrUnsupported, fabric.ErrNotExecuted)
		}
		p.stillWorks()
	})
}
