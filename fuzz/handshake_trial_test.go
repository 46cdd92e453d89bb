package fuzz

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

const (
	servicePort = 7471
	peerTimeout = 10 * time.Second // the default
	// lull lets everything that is on its way arrive.
	lull = 50 * time.Millisecond
)

var (
	dialData   = []byte("from the dialer")
	answerData = []byte("from the listener")

	// dialects are the kinds of handshake over TCP.
	dialects = []dialect{
		{name: "go"},
		{name: "secret", config: fabric.Config{Secret: []byte("open sesame")}},
		{name: "plain", config: fabric.Config{Plain: true}},
	}
)

// A dialect is how both sides of a trial are set up.
type dialect struct {
	name   string
	config fabric.Config
	udp    bool
	nic    sim.NICKind
	scheme string

	machine string                      // of both hosts
	wrap    func(*sim.Host) fabric.Host // if set, stands between the server and its host
}

// must returns a value, or panics, which fails the simulated run.
func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func ensure(ok bool, format string, args ...any) {
	if !ok {
		panic(fmt.Sprintf(format, args...))
	}
}

func isOneOf(err error, kinds ...error) bool {
	for _, kind := range kinds {
		if errors.Is(err, kind) {
			return true
		}
	}
	return false
}

// A trial is a world with a server that echoes, and a client.
type trial struct {
	*sim.World
	dialect
	ctx            context.Context
	client, server *sim.Host
	dialer, served *fabric.Fabric

	reject    bool // the server's answer to every request
	requests  [][]byte
	accepted  int
	answering int
	idle      [2]int // the hosts' descriptors with no connection
}

// runTrial runs story, and then checks that nothing is left of it and that the
// listener serves the next client.
func runTrial(t testing.TB, what string, seed uint64, d dialect, story func(*trial)) {
	t.Helper()
	w := sim.New(sim.Config{Seed: seed, MaxLatency: 20 * time.Microsecond})
	host := sim.HostConfig{NIC: sim.NICConfig{Kind: d.nic}, Machine: d.machine}
	r := &trial{World: w, dialect: d, client: w.AddHost("client", host), server: w.AddHost("server", host)}
	err := w.Run(func(ctx context.Context) {
		r.ctx = ctx
		var server fabric.Host = r.server
		if d.wrap != nil {
			server = d.wrap(r.server)
		}
		r.dialer, r.served = open(r.client, d.config), open(server, d.config)
		listener := must(r.served.Listen(ctx, fmt.Sprint(d.scheme, ":", servicePort), fabric.ListenOptions{UDP: d.udp}))
		r.server.Go("serve", func() { r.serve(listener) })
		if d.nic != sim.NoNIC { // a Fabric keeps its device and its queues from the first connection on
			check(must(r.dial()).Close())
			r.sleep(lull)
			r.requests, r.accepted = nil, 0
		}
		r.idle = r.descriptors()

		story(r)
		r.wantIdle()
		r.reject = false
		conn := must(r.dial())
		check(echo(ctx, conn))
		check(conn.Close())
		check(r.dialer.Close())
		check(r.served.Close())
	})
	if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}

func open(h fabric.Host, cfg fabric.Config) *fabric.Fabric {
	cfg.Host = h
	return must(fabric.Open(cfg))
}

func (r *trial) descriptors() [2]int { return [2]int{r.client.Descriptors(), r.server.Descriptors()} }

func (r *trial) sleep(d time.Duration) { check(r.Sleep(r.ctx, d)) }

func (r *trial) wantIdle() {
	r.sleep(peerTimeout + lull)
	ensure(r.descriptors() == r.idle, "the hosts hold %v descriptors, and held %v", r.descriptors(), r.idle)
	ensure(r.answering == 0, "%d answers have not ended", r.answering)
	for _, f := range []*fabric.Fabric{r.dialer, r.served} {
		s := f.Stats()
		ensure(s.Conns == 0 && s.PendingHandshakes == 0 && s.BufferedBytes == 0, "something is left: %+v", s)
	}
}

func (r *trial) serve(listener *fabric.Listener) {
	for {
		request, err := listener.Next(r.ctx)
		if err != nil {
			ensure(errors.Is(err, fabric.ErrClosed), "the listener ended: %v", err)
			return
		}
		r.requests = append(r.requests, request.Data())
		r.answering++
		r.server.Go("answer", func() {
			r.answer(request)
			r.answering--
		})
	}
}

func (r *trial) answer(request *fabric.Request) {
	if r.reject {
		_ = request.Reject(answerData) // the dialer may be gone
		return
	}
	conn, err := request.Accept(r.ctx, fabric.AcceptOptions{Data: answerData})
	if err != nil {
		return
	}
	r.accepted++
	for buf := make([]byte, 64); err == nil; {
		var n int
		if n, err = conn.Recv(r.ctx, buf); err == nil {
			err = conn.Send(r.ctx, buf[:n])
		}
	}
	explained(conn.Close()) // the dialer may have gone before it had the echo
}

// dial checks that the dial is in time, and that any answer has its private data.
func (r *trial) dial() (*fabric.Conn, error) {
	start := r.Now()
	conn, err := r.dialer.Dial(r.ctx, fmt.Sprint(r.scheme, r.server.IPv4(), ":", servicePort), fabric.DialOptions{Data: dialData, UDP: r.udp})
	ensure(r.Now()-start <= peerTimeout+lull, "the dial took %v", r.Now()-start)
	var failure *fabric.Error
	switch {
	case err == nil:
		ensure(bytes.Equal(conn.Info().Data, answerData), "accepted with %q", conn.Info().Data)
	case !errors.As(err, &failure) || failure.Peer == "" || conn != nil:
		ensure(false, "the dial gave %v and %#v", conn, err)
	case errors.Is(err, fabric.ErrRejected):
		ensure(bytes.Equal(failure.Data, answerData), "rejected with %q", failure.Data)
	}
	return conn, err
}

func echo(ctx context.Context, conn *fabric.Conn) error {
	if err := conn.Send(ctx, []byte("ping")); err != nil {
		return err
	}
	buf := make([]byte, 8)
	n, err := conn.Recv(ctx, buf)
	ensure(err != nil || string(buf[:n]) == "ping", "the echo is %q", buf[:n])
	return err
}
