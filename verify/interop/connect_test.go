package interop

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/cmdtest"
)

var privateSizes = []int{0, 5, fabric.MaxPrivateData}

// A pair is a connection between this process and a C one.
type pair struct {
	*testing.T
	ctx    context.Context
	fabric *fabric.Fabric
	events *fabric.Queue
	conn   *fabric.Conn
	c      *peer
	host   string // of both, with any scheme
}

func newPair(t *testing.T, r Release, mode addressing) *pair {
	t.Helper()
	return pairOf(t, open(t), startPeer(t, r, "tcp", "msg", mode), "127.0.0.1")
}

func pairOf(t *testing.T, f *fabric.Fabric, c *peer, host string) *pair {
	t.Helper()
	p := &pair{T: t, ctx: cmdtest.Context(t), fabric: f, c: c, host: host}
	var err error
	p.events, err = p.fabric.NewQueue(fabric.QueueOptions{})
	must(t, err)
	return p
}

// dial has C answer a dial of ours with the given command.
func (p *pair) dial(addr fabric.Addr, hello []byte, command string, reply []byte) (*fabric.Conn, error) {
	p.Helper()
	wait := background(func() (*fabric.Conn, error) {
		return p.fabric.Dial(p.ctx, fmt.Sprint(p.host, ":", addr.AddrPort().Port()), fabric.DialOptions{Data: hello, Queue: p.events})
	})
	wantBytes(p.T, "the request's private data", p.c.event("request"), hello)
	p.c.answerRequest(command, reply)
	return wait()
}

// answer has C dial us, and wants it to get reply in the given event. On verbs, C gets
// on with its dial only while it waits for that.
func (p *pair) answer(hello, reply []byte, event string, decide func(*fabric.Request) error) {
	p.Helper()
	l, err := p.fabric.Listen(p.ctx, p.host+":0", fabric.ListenOptions{})
	must(p.T, err)
	wait := background(func() ([]byte, error) {
		req, err := l.Next(p.ctx)
		if err != nil {
			return nil, err
		}
		return req.Data(), decide(req)
	})
	p.c.connect(l.Addr(), hello)
	wantBytes(p.T, "the answer's private data", p.c.event(event), reply)
	got, err := wait()
	must(p.T, err)
	wantBytes(p.T, "the request's private data", got, hello)
}

func connected(t *testing.T, r Release, mode addressing) *pair {
	t.Helper()
	p := newPair(t, r, mode)
	var err error
	p.conn, err = p.dial(p.c.port("listen"), nil, "accept", nil)
	must(t, err)
	p.c.event("connected")
	return p
}

func eachPair(t *testing.T, test func(*pair)) {
	eachRelease(t, func(t *testing.T, r Release) { test(connected(t, r, byOffset)) })
}

func (p *pair) event(want fabric.Kind) fabric.Completion {
	p.Helper()
	var got [1]fabric.Completion
	_, err := p.events.Wait(p.ctx, got[:], 1)
	must(p.T, err)
	if got[0].Kind != want {
		p.Fatalf("got %+v; want %v", got[0], want)
	}
	return got[0]
}

// stillWorks passes a message each way.
func (p *pair) stillWorks() {
	p.Helper()
	msg := random(10)
	buf := p.c.recv(len(msg), 0, 0)
	must(p.T, p.conn.Send(p.ctx, msg))
	p.c.completes("recv len=10")
	p.c.send(p.c.get(buf), 0, 0, 0)
	p.c.completes("send")
	back := make([]byte, len(msg))
	_, err := p.conn.Recv(p.ctx, back)
	must(p.T, err)
	wantBytes(p.T, "the echo", back, msg)
}

// answersOurDial has C reject and then accept, with n bytes of private data.
func (p *pair) answersOurDial(addr fabric.Addr, n int) {
	reply := random(n)
	_, err := p.dial(addr, random(n), "reject", reply)
	wantError(p.T, err, fabric.ErrRejected)
	rejection, _ := errors.AsType[*fabric.Error](err)
	wantBytes(p.T, "the reject's private data", rejection.Data, reply)

	p.conn, err = p.dial(addr, random(n), "accept", reply)
	must(p.T, err)
	p.c.event("connected")
	info := p.conn.Info()
	wantBytes(p.T, "the accept's private data", info.Data, reply)
	if info.Version != 0 || info.Caps != fabric.CapMessages|fabric.CapRMA {
		p.Errorf("C was taken for a Go peer: %+v", info)
	}
	p.stillWorks()
}

// weAnswer rejects and then accepts a dial of C's, with n bytes of private data.
func (p *pair) weAnswer(n int) {
	reply := random(n)
	p.answer(random(n), reply, "refused", func(req *fabric.Request) error { return req.Reject(reply) })
	p.answer(random(n), reply, "connected", func(req *fabric.Request) (err error) {
		p.conn, err = req.Accept(p.ctx, fabric.AcceptOptions{Data: reply, Queue: p.events})
		return err
	})
	p.stillWorks()
}

func TestCAnswersOurDial(t *testing.T) {
	eachRelease(t, func(t *testing.T, r Release) {
		p := newPair(t, r, byOffset)
		addr := p.c.port("listen")
		for _, n := range privateSizes {
			p.answersOurDial(addr, n)
		}
	})
}

func TestWeAnswerCsDial(t *testing.T) {
	eachRelease(t, func(t *testing.T, r Release) {
		p := newPair(t, r, byOffset)
		for _, n := range privateSizes {
			p.weAnswer(n)
		}
	})
}

func TestWeShutDown(t *testing.T) {
	eachPair(t, func(p *pair) {
		msg := random(1 << 20)
		buf := p.c.recv(len(msg), 0, 0)
		must(p.T, p.conn.Send(p.ctx, msg))
		must(p.T, p.conn.Shutdown(p.ctx))
		p.c.completes(fmt.Sprint("recv len=", len(msg)))
		wantBytes(p.T, "the last message", p.c.get(buf), msg)
		p.c.event("shutdown")
	})
}

func TestCShutsDown(t *testing.T) {
	eachPair(t, func(p *pair) {
		msg := random(100)
		p.c.send(msg, 0, 0, 0)
		p.c.completes("send")
		p.c.ask("shutdown")
		buf := make([]byte, len(msg))
		_, err := p.conn.Recv(p.ctx, buf)
		must(p.T, err)
		wantBytes(p.T, "the last message", buf, msg)
		_, err = p.conn.Recv(p.ctx, buf)
		wantError(p.T, err, fabric.ErrShutdown)
		wantError(p.T, p.event(fabric.Closed).Err, fabric.ErrShutdown)
	})
}

func TestASecretKeepsCOut(t *testing.T) {
	eachRelease(t, func(t *testing.T, r Release) {
		_, addr := cmdtest.Serve(t, cmdtest.Fabric(t).WithEnv("FABRIC_SECRET=hush"))
		c := startPeer(t, r, "tcp", "msg", byOffset)
		c.connect(parseAddr(t, addr), nil)
		c.event("refused")
	})
}

func TestServeEchoesC(t *testing.T) {
	eachRelease(t, func(t *testing.T, r Release) {
		_, addr := cmdtest.Serve(t, cmdtest.Fabric(t))
		c := startPeer(t, r, "tcp", "msg", byOffset)
		c.connect(parseAddr(t, addr), []byte("hello"))
		wantBytes(t, "the private data", c.event("connected"), []byte("hello"))

		// All are sent before the first echo is looked at.
		sizes := []int{1, 0, 64, 6 << 20, 3, 64 << 10, 64<<10 + 1, 1 << 20, 2}
		var sent [][]byte
		var echoes []place
		for _, n := range sizes {
			echoes = append(echoes, c.recv(n, 0, 0))
			sent = append(sent, random(n))
		}
		for _, msg := range sent {
			c.send(msg, 0, 0, 0)
		}
		for i, msg := range sent {
			got := c.completion()
			for got == "send" {
				got = c.completion()
			}
			if want := fmt.Sprint("recv len=", len(msg)); got != want {
				t.Fatalf("echo %d: got %q; want %q", i, got, want)
			}
			wantBytes(t, "the echo", c.get(echoes[i]), msg)
		}
	})
}
