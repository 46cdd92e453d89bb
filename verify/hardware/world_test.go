//go:build linux && cgo

package hardware

import (
	"bytes"
	"context"
	"strings"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/cmdtest"
	"github.com/fabric/fabric/verify/standin"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// onProfiles runs a test on each driver that has reliable queue pairs.
func onProfiles(t *testing.T, test func(*testing.T, standin.Profile)) {
	for _, profile := range []standin.Profile{standin.MLX5, standin.BnxtRe, standin.IRDMA, standin.ERDMA} {
		t.Run(string(profile), func(t *testing.T) {
			if standin.Inside(t, standin.Config{Profile: profile}) {
				test(t, profile)
			}
		})
	}
}

// A world is two Fabrics in this process, of which one listens.
type world struct {
	testing.TB
	ctx            context.Context
	client, server *fabric.Fabric
	listener       *fabric.Listener
	dial           fabric.DialOptions
}

var oneLoop = fabric.Config{Loops: 1}

func open(t testing.TB, cfg fabric.Config) *world {
	ctx, cancel := context.WithTimeout(context.Background(), cmdtest.HangTimeout)
	w := &world{TB: t, ctx: ctx, client: must(fabric.Open(cfg)), server: must(fabric.Open(cfg))}
	w.listener = must(w.server.Listen(ctx, standin.Addr+":0", fabric.ListenOptions{}))
	t.Cleanup(func() {
		cancel()
		w.client.Abort()
		w.server.Abort()
	})
	return w
}

// anyhow makes a connection, on any transport.
func (w *world) anyhow() (near, far *fabric.Conn) {
	accepted := make(chan *fabric.Conn)
	go func() { accepted <- must(must(w.listener.Next(w.ctx)).Accept(w.ctx, fabric.AcceptOptions{})) }()
	return must(w.client.Dial(w.ctx, w.listener.Addr().String(), w.dial)), <-accepted
}

// connect makes a connection over verbs.
func (w *world) connect() (near, far *fabric.Conn) {
	w.Helper()
	near, far = w.anyhow()
	if info := near.Info(); info.Transport != "verbs" {
		w.Fatalf("the connection is on %s: %v", info.Transport, info.Fallback)
	}
	return near, far
}

// wantFallback makes a connection that must stay on TCP, and say why.
func (w *world) wantFallback(says string) {
	w.Helper()
	near, _ := w.anyhow()
	if info := near.Info(); info.Transport != "tcp" || info.Fallback == nil || !strings.Contains(info.Fallback.Error(), says) {
		w.Fatalf("the connection is on %s, because of %v; want tcp, and %q", info.Transport, info.Fallback, says)
	}
}

// pass sends from one buffer to another.
func (w *world) pass(near, far *fabric.Conn, from, to []byte) {
	w.Helper()
	sent := make(chan error, 1)
	go func() { sent <- near.Send(w.ctx, from) }()
	must(far.Recv(w.ctx, to))
	check(<-sent)
	if !bytes.Equal(from, to) {
		w.Fatalf("a message of %d bytes has changed", len(from))
	}
}

func pattern(seed, size int) []byte {
	b := make([]byte, size)
	for i := range b {
		b[i] = byte((seed + i) % 251)
	}
	return b
}

// A rally is messages of 64 bytes that go back and forth on several connections in turn. One goroutine
// drives both ends, so its time is the processor's.
type rally struct {
	*world
	conns  [][2]*fabric.Conn
	queues [2]*fabric.Queue
	buf    [2][]byte
	done   []fabric.Completion
	sent   int
}

func (w *world) rally(connections int) *rally {
	r := &rally{world: w, buf: [2][]byte{make([]byte, 64), make([]byte, 64)}, done: make([]fabric.Completion, 1)}
	for i, f := range []*fabric.Fabric{w.client, w.server} {
		r.queues[i] = must(f.NewQueue(fabric.QueueOptions{BusyPoll: true}))
	}
	for range connections {
		near, far := w.connect()
		r.conns = append(r.conns, [2]*fabric.Conn{near, far})
	}
	for range 100 + 8*connections { // pools reach their size
		r.message()
	}
	return r
}

func (r *rally) message() {
	conn, from, to := r.conns[r.sent/2%len(r.conns)], r.sent%2, 1-r.sent%2
	r.sent++
	must(r.queues[to].Post(fabric.Op{Kind: fabric.Recv, Conn: conn[to], Buf: r.buf[to]}))
	must(r.queues[from].Post(fabric.Op{Kind: fabric.Send, Conn: conn[from], Buf: r.buf[from]}))
	for _, end := range [...]int{to, from} {
		must(r.queues[end].Wait(r.ctx, r.done, 1))
		check(r.done[0].Err)
	}
}
