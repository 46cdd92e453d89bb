package interop

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/cmdtest"
)

// An rdmPair is a connectionless endpoint here, and one in a C process.
type rdmPair struct {
	*testing.T
	ctx    context.Context
	fabric *fabric.Fabric
	queue  *fabric.Queue
	ep     *fabric.Endpoint
	c      *peer
	cAddr  fabric.Addr
}

// newRDMPair binds the two to the given ports, of which 0 is any. C is not told of us.
func newRDMPair(t *testing.T, c *peer, ourPort, cPort uint16) *rdmPair {
	t.Helper()
	p := &rdmPair{T: t, ctx: cmdtest.Context(t), fabric: open(t), c: c, cAddr: c.port("bind", uint64(cPort))}
	var err error
	p.queue, err = p.fabric.NewQueue(fabric.QueueOptions{})
	must(t, err)
	p.ep, err = p.fabric.Endpoint(p.ctx, fmt.Sprint("127.0.0.1:", ourPort), fabric.EndpointOptions{})
	must(t, err)
	return p
}

func (p *peer) insert(addr fabric.Addr) {
	p.t.Helper()
	p.ask("insert", uint64(addr.AddrPort().Port()))
}

func (p *rdmPair) receives(tag uint64, want []byte) fabric.Completion {
	p.Helper()
	buf := make([]byte, len(want)+1)
	got, err := p.ep.Do(p.ctx, fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged, Tag: tag, Buf: buf})
	must(p.T, err)
	wantBytes(p.T, fmt.Sprint("the message with tag ", tag), buf[:got.N], want)
	if got.Addr != p.cAddr {
		p.Errorf("the sender is %v; want %v", got.Addr, p.cAddr)
	}
	return got
}

func TestRDMTagsAndMemory(t *testing.T) {
	eachRelease(t, func(t *testing.T, r Release) {
		p := newRDMPair(t, startPeer(t, r, r.RDMProvider, "rdm", byOffset), 0, 0)
		p.c.insert(p.ep.Addr())
		for _, n := range transferSizes {
			msg := random(n)
			buf := p.c.recv(n, tagged, someTag)
			_, err := p.ep.Do(p.ctx, fabric.Op{
				Kind: fabric.Send, Flags: fabric.Tagged | fabric.WithData | fabric.Delivered,
				Addr: p.cAddr, Tag: someTag, Data: someData, Buf: msg,
			})
			must(t, err)
			p.c.completes(fmt.Sprintf("recv len=%d tag=%#x data=%#x", n, uint64(someTag), someData))
			wantBytes(t, "the message", p.c.get(buf), msg)

			p.c.send(msg, tagged|delivered, 0, someTag)
			p.receives(someTag, msg)
			p.c.completes("send")
		}

		conn, err := p.ep.Peer(p.cAddr)
		must(t, err)
		data, back := random(1000), make([]byte, 1000)
		key := fabric.RawKey(p.c.register(p.c.room(len(data)), mayRead|mayWrite, chosenKey))
		must(t, conn.Write(p.ctx, key, 0, data))
		must(t, conn.Read(p.ctx, key, 0, back))
		wantBytes(t, "what was read back", back, data)
		_, err = conn.FetchAdd(p.ctx, key, 0, 1)
		wantError(t, err, errors.ErrUnsupported, fabric.ErrNotExecuted)
	})
}

// Together the messages are far more than we buffer, so the last can be received
// first only if the others wait at C. Release 1.17 has no rendezvous.
func TestCsRendezvous(t *testing.T) {
	t.Parallel()
	_, err := pingpongs[New]()
	need(t, err)
	for _, dialer := range []string{"C", "Go"} {
		t.Run(dialer+" dials", func(t *testing.T) {
			p := newRDMPair(t, startPeer(t, New, "tcp", "rdm", byOffset, "FI_TCP_MAX_SAVED_SIZE=16384"), 0, 0)
			p.c.insert(p.ep.Addr())
			if dialer == "Go" {
				p.c.recv(0, 0, 0)
				must(t, p.ep.Send(p.ctx, p.cAddr, nil))
				p.c.completes("recv len=0")
			}
			var sent [][]byte
			for tag, n := range []int{12 << 20, 12 << 20, 16361, 20_000, 100} {
				sent = append(sent, random(n))
				p.c.send(sent[tag], tagged|withData|uint64(tag%2)*delivered, someData, uint64(tag))
			}
			for tag, msg := range slices.Backward(sent) {
				if got := p.receives(uint64(tag), msg); got.Data != someData {
					t.Errorf("tag %d has the data %#x; want %#x", tag, got.Data, someData)
				}
			}
			for range sent {
				p.c.completes("send")
			}
		})
	}
}

// The dial of the higher address wins, so each side gets to be the higher.
func TestCrossedConnects(t *testing.T) {
	eachRelease(t, func(t *testing.T, r Release) {
		for _, higher := range []string{"C", "Go"} {
			t.Run(higher+" is higher", func(t *testing.T) {
				c := startPeer(t, r, r.RDMProvider, "rdm", byOffset)
				// Ports that the kernel picks lie above those of FreePort.
				port, err := cmdtest.FreePort()
				must(t, err)
				ours, theirs := parseAddr(t, "127.0.0.1:"+port).AddrPort().Port(), uint16(0)
				if higher == "Go" {
					ours, theirs = theirs, ours
				}
				cross(newRDMPair(t, c, ours, theirs))
			})
		}
	})
}

func cross(p *rdmPair) {
	const messages = 20
	p.c.insert(p.ep.Addr())
	var sent [][]byte
	var bufs []place
	var sends []fabric.Op
	for range messages {
		msg := random(50)
		sent, bufs = append(sent, msg), append(bufs, p.c.recv(len(msg), 0, 0))
		sends = append(sends, fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered, Endpoint: p.ep, Addr: p.cAddr, Buf: msg})
	}

	// C stands still from its dial to its next command, so both dials are open at once.
	p.c.ask("dial")
	_, err := p.queue.Post(sends...)
	must(p.T, err)
	for _, msg := range sent {
		p.c.send(msg, tagged|delivered, 0, someTag)
	}

	for _, msg := range sent {
		p.receives(someTag, msg)
	}
	done := make([]fabric.Completion, messages)
	_, err = p.queue.Wait(p.ctx, done, messages)
	must(p.T, err)
	for i, msg := range sent {
		must(p.T, done[i].Err)
		wantBytes(p.T, fmt.Sprint("message ", i, " to C"), p.c.get(bufs[i]), msg)
	}
	for range 2 * messages {
		if got := p.c.completion(); got != "send" && got != "recv len=50" {
			p.Fatalf("C's completion is %q", got)
		}
	}
	if n := p.fabric.Stats().Conns; n != 1 {
		p.Errorf("%d connections remain; want 1", n)
	}
}

func TestRxmIsToldWhy(t *testing.T) {
	eachRelease(t, func(t *testing.T, r Release) {
		p := newRDMPair(t, startPeer(t, r, "tcp;ofi_rxm", "rdm", byOffset), 0, 0)
		err := p.ep.Send(p.ctx, p.cAddr, nil)
		wantError(t, err, fabric.ErrNotExecuted)
		if !strings.Contains(err.Error(), "rxm") {
			t.Errorf("our send failed with %q, which does not name rxm", err)
		}

		// rxm does not tell its program of a refusal, so the test takes rxm's request and
		// passes it on, to see the answer.
		tap, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer tap.Close()
		p.c.insert(parseAddr(t, tap.Addr().String()))
		p.c.ask("dial")
		p.c.ask("poll")
		fromC, err := tap.Accept()
		must(t, err)
		defer fromC.Close()
		toUs, err := net.Dial("tcp", p.ep.Addr().String())
		must(t, err)
		defer toUs.Close()
		go func() { _, _ = io.Copy(toUs, fromC) }() // it ends when they are closed
		answer, err := io.ReadAll(toUs)
		must(t, err)
		if nack := "\x03\x06"; !strings.HasPrefix(string(answer), nack) || !strings.Contains(string(answer), "not ofi_rxm") {
			t.Errorf("the answer is %q; want a reject that says why", answer)
		}
	})
}
