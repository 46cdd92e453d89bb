//go:build linux

package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fabric/fabric"
)

// startDial dials beside the test. Its result waits for the outcome.
func startDial(ctx context.Context, f *fabric.Fabric, addr string, opts fabric.DialOptions) func() (*fabric.Conn, error) {
	var conn *fabric.Conn
	done := start(func() (err error) {
		conn, err = dial(ctx, f, addr, opts)
		return err
	})
	return func() (*fabric.Conn, error) {
		err := <-done
		return conn, err
	}
}

// wantReachable requires that a dial to addr reaches l, and gives a working connection.
func wantReachable(t testing.TB, f *fabric.Fabric, addr string, l *fabric.Listener) {
	t.Helper()
	accepted := acceptNext(t, l, fabric.AcceptOptions{})
	conn, err := dial(testContext(t), f, addr, fabric.DialOptions{})
	check(t, err)
	wantWorking(t, conn, accepted())
}

// wantDialError requires err to name the peer, and to be of one kind and no other.
func wantDialError(t testing.TB, err, kind error, peer string) {
	t.Helper()
	wantNamed(t, err, kind, peer)
	e := details(t, err)
	wantEqual(t, "operation and peer", [2]string{e.Op, e.Peer}, [2]string{"dial", over.scheme + peer})
	for _, other := range []error{
		fabric.ErrRefused, fabric.ErrRejected, fabric.ErrTimeout, fabric.ErrReset,
		fabric.ErrUnreachable, fabric.ErrVersion, fabric.ErrAuth, fabric.ErrCanceled,
	} {
		if other != kind { //nolint:errorlint // both are the sentinels themselves
			wantNot(t, err, other)
		}
	}
}

func TestDialAddressForms(t *testing.T) {
	for _, form := range []struct{ listen, dial string }{
		{"127.0.0.1:0", "127.0.0.1:%d"},
		{"[::1]:0", "[::1]:%d"},
		{"localhost:0", "localhost:%d"},
		{"tcp://127.0.0.1:0", "tcp://127.0.0.1:%d"},
		{"127.0.0.1:0", "[::ffff:127.0.0.1]:%d"},
		{"127.0.0.1:0", ":%d"},
		{":0", "127.0.0.1:%d"},
		{":0", "[::1]:%d"},
	} {
		t.Run(form.listen+" from "+strings.TrimSuffix(form.dial, ":%d"), func(t *testing.T) {
			protocols(t, func(t *testing.T, cfg fabric.Config) {
				l := must(open(t, cfg).Listen(testContext(t), form.listen, fabric.ListenOptions{}))
				wantReachable(t, open(t, cfg), fmt.Sprintf(form.dial, l.Addr().AddrPort().Port()), l)
			})
		})
	}
}

func TestDialTriesEachAddressOfAHost(t *testing.T) {
	_, port, _ := net.SplitHostPort(heldPort(t)) // so IPv4, which is tried first, refuses
	l := must(open(t, fabric.Config{}).Listen(testContext(t), "[::1]:"+port, fabric.ListenOptions{}))
	wantReachable(t, open(t, fabric.Config{}), ":"+port, l)
}

func TestDialFromALocalAddr(t *testing.T) {
	ctx, f := testContext(t), open(t, fabric.Config{})
	l := must(open(t, fabric.Config{}).Listen(ctx, ":0", fabric.ListenOptions{UDP: true}))
	addr := fmt.Sprint(":", l.Addr().AddrPort().Port())
	for _, c := range []struct{ typed, want string }{
		{"127.0.0.7", "127.0.0.7"},
		{" 127.0.0.7\n", "127.0.0.7"},
		{"127.0.0.7:0", "127.0.0.7"},
		{"::ffff:127.0.0.7", "127.0.0.7"},
		{"::1", "::1"},
		{"[::1]", "::1"},
		{"[::1]:0", "::1"},
		{"0.0.0.0", "127.0.0.1"},
		{":0", "127.0.0.1"},
	} {
		for _, udp := range []bool{false, true} {
			dialed := start(func() error { return errOf(f.Dial(ctx, addr, fabric.DialOptions{LocalAddr: c.typed, UDP: udp})) })
			req := must(l.Next(ctx))
			conn := must(req.Accept(ctx, fabric.AcceptOptions{}))
			check(t, <-dialed)
			wantEqual(t, "the request's source", req.RemoteAddr().AddrPort().Addr().String(), c.want)
			wantEqual(t, "the connection's source", conn.RemoteAddr().AddrPort().Addr().String(), c.want)
		}
	}
}

func TestDialPrivateData(t *testing.T) {
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		ctx, f := testContext(t), open(t, cfg)
		l := listen(t, open(t, cfg), fabric.ListenOptions{})
		for _, size := range []int{0, 1, fabric.MaxPrivateData} {
			question, answer := pattern(1, size), pattern(2, size)
			dialed := startDial(ctx, f, l.Addr().String(), fabric.DialOptions{Data: question})
			req := must(l.Next(ctx))
			wantSame(t, "the request's data", req.Data(), question)
			server := must(req.Accept(ctx, fabric.AcceptOptions{Data: answer}))
			client := must(dialed())
			wantSame(t, "the dialer's data", server.Info().Data, question)
			wantSame(t, "the listener's data", client.Info().Data, answer)
			if !over.udp { // whose socket has a port of its own
				wantEqual(t, "the request's address", req.RemoteAddr(), client.Info().Local)
			}

			dialed = startDial(ctx, f, l.Addr().String(), fabric.DialOptions{})
			check(t, must(l.Next(ctx)).Reject(answer))
			err := errOf(dialed())
			wantDialError(t, err, fabric.ErrRejected, l.Addr().String())
			wantSame(t, "the reject's data", details(t, err).Data, answer)
		}
	})
}

func TestConnInfoTellsTheProtocol(t *testing.T) {
	for _, plain := range [][2]bool{{false, false}, {false, true}, {true, false}, {true, true}} {
		t.Run(fmt.Sprint("plain ", plain), func(t *testing.T) {
			client, server := join(t, newSide(t, fabric.Config{Plain: plain[0]}), newSide(t, fabric.Config{Plain: plain[1]}))
			wantWorking(t, client.Conn, server.Conn)
			want := fabric.ConnInfo{Version: 2, Caps: fabric.CapMessages | fabric.CapRMA | fabric.CapTagged | fabric.CapAtomics, EagerLimit: 64 << 10}
			if plain[0] || plain[1] {
				want = fabric.ConnInfo{Caps: fabric.CapMessages | fabric.CapRMA}
			}
			for _, ends := range [][2]side{{client, server}, {server, client}} {
				want.ID, want.State, want.Transport, want.MaxRequests = ends[0].Info().ID, fabric.StateOpen, "tcp", 256
				want.Local, want.Remote = ends[1].RemoteAddr(), ends[1].Info().Local
				want.Fallback = ends[0].Info().Fallback
				wantNamed(t, want.Fallback, errors.ErrUnsupported, "leaves out shm")
				wantEqual(t, "Info", fmt.Sprintf("%+v", ends[0].Info()), fmt.Sprintf("%+v", want))
			}
		})
	}
}

func TestDialRefused(t *testing.T) {
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		f, addr := open(t, cfg), heldPort(t)
		err := errOf(dial(testContext(t), f, addr, fabric.DialOptions{}))
		wantDialError(t, err, fabric.ErrRefused, addr)
		wantErr(t, err, syscall.ECONNREFUSED)
		wantEqual(t, "retries", f.Stats().DialRetries, 0)
	})
}

func TestDialEndsWithItsDeadline(t *testing.T) {
	const brief = 20 * time.Millisecond
	addr := mockListener(t, nil)
	patient := open(t, fabric.Config{PeerTimeout: time.Hour})
	for name, attempt := range map[string]func() error{
		"context": func() error { return errOf(patient.Dial(soon(t), addr, fabric.DialOptions{})) },
		"Timeout": func() error { return errOf(patient.Dial(t.Context(), addr, fabric.DialOptions{Timeout: brief})) },
		"PeerTimeout": func() error {
			return errOf(open(t, fabric.Config{PeerTimeout: brief}).Dial(t.Context(), addr, fabric.DialOptions{}))
		},
	} {
		began := time.Now()
		err := attempt()
		wantDialError(t, err, fabric.ErrTimeout, addr)
		wantErr(t, err, context.DeadlineExceeded)
		if took := time.Since(began); took < brief || !details(t, err).Timeout() {
			t.Errorf("by its %s: gave up after %v, and Timeout() is %v", name, took, details(t, err).Timeout())
		}
	}
}

func TestDialCanceled(t *testing.T) {
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		server := open(t, cfg)
		l := listen(t, server, fabric.ListenOptions{})
		ctx, cancel := context.WithCancel(testContext(t))
		dialed := startDial(ctx, open(t, cfg), l.Addr().String(), fabric.DialOptions{})
		req := must(l.Next(ctx))
		cancel()
		err := errOf(dialed())
		wantDialError(t, err, fabric.ErrCanceled, l.Addr().String())
		wantErr(t, err, context.Canceled)

		eventually(t, "the request is dropped", func() bool { return server.Stats().PendingHandshakes == 0 })
		wantErr(t, errOf(req.Accept(testContext(t), fabric.AcceptOptions{})), fabric.ErrReset)
	})
}

// firstReleaseReject is what a listener of wire version 1 says to our request.
func firstReleaseReject() []byte {
	const reject, noVersion = 6, 1
	m := markedCM(cmChallenge, 1, nil)
	m[1], m[6], m[24] = reject, noVersion, 0
	return m
}

func TestDialVersionMismatch(t *testing.T) {
	for name, answer := range map[string][]byte{
		"another service":    []byte("HTTP/1.1 400 Bad Request\r\n\r\n"),
		"a later libfabric":  append([]byte{4}, plainCM(cmAccept)[1:]...),
		"our first release":  firstReleaseReject(),
		"a much later of us": markedCM(cmChallenge, 200, nil),
	} {
		t.Run(name, func(t *testing.T) {
			addr := mockListener(t, answer)
			wantDialError(t, errOf(dial(testContext(t), open(t, fabric.Config{}), addr, fabric.DialOptions{})), fabric.ErrVersion, addr)
		})
	}
}

func TestDialWaitsForListener(t *testing.T) {
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		ctx, f, addr := testContext(t), open(t, cfg), heldPort(t)
		wantDialError(t, errOf(dial(soon(t), f, addr, fabric.DialOptions{WaitForListener: true})), fabric.ErrTimeout, addr)

		before := f.Stats().DialRetries
		dialed := startDial(ctx, f, addr, fabric.DialOptions{WaitForListener: true})
		eventually(t, "the dial has been refused twice", func() bool { return f.Stats().DialRetries >= before+2 })
		accepted := acceptNext(t, listenAt(t, open(t, cfg), addr, fabric.ListenOptions{}), fabric.AcceptOptions{})
		wantWorking(t, must(dialed()), accepted())
	})
}

func TestSharedSecret(t *testing.T) {
	client, server := connect(t, fabric.Config{Secret: []byte("open sesame")})
	wantWorking(t, client.Conn, server.Conn)
}

func TestSecret(t *testing.T) {
	secret := fabric.Config{Secret: []byte("open sesame")}
	for _, c := range []struct {
		name           string
		client, server fabric.Config
	}{
		{"different", fabric.Config{Secret: []byte("open barley")}, secret},
		{"only the listener's", fabric.Config{}, secret},
		{"only the dialer's", secret, fabric.Config{}},
	} {
		t.Run(c.name, func(t *testing.T) { wantStranger(t, c.client, c.server, fabric.ErrAuth) })
	}
}

func wantStranger(t *testing.T, dialer, listener fabric.Config, want error) {
	server := newSide(t, listener)
	addr := listen(t, server.fabric, fabric.ListenOptions{Queue: server.queue}).Addr().String()
	wantDialError(t, errOf(dial(testContext(t), open(t, dialer), addr, fabric.DialOptions{})), want, addr)
	eventually(t, "the refusal is counted", func() bool { return server.fabric.Stats().RefusedHandshakes == 1 })
	server.wantQuiet(t)
}

func TestSecretKeepsPlainPeersOut(t *testing.T) {
	secret := fabric.Config{Secret: []byte("open sesame")}
	t.Run("plain dialer", func(t *testing.T) { wantStranger(t, fabric.Config{Plain: true}, secret, fabric.ErrRejected) })
	t.Run("plain listener", func(t *testing.T) {
		addr := mockListener(t, plainCM(cmAccept))
		wantDialError(t, errOf(dial(testContext(t), open(t, secret), addr, fabric.DialOptions{})), fabric.ErrAuth, addr)
	})
}

func TestListenOnABusyPort(t *testing.T) {
	f := open(t, fabric.Config{})
	addr := listen(t, f, fabric.ListenOptions{}).Addr().String()
	wantNamed(t, errOf(f.Listen(testContext(t), over.scheme+addr, fabric.ListenOptions{UDP: over.udp})), syscall.EADDRINUSE, addr)
}

func TestConnectionEvents(t *testing.T) {
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		ctx, server := testContext(t), newSide(t, cfg)
		l := listen(t, server.fabric, fabric.ListenOptions{Queue: server.queue})
		dialed := startDial(ctx, open(t, cfg), l.Addr().String(), fabric.DialOptions{Data: []byte("me")})
		event := server.next(t)
		wantEqual(t, "event", event.Kind, fabric.Requested)
		wantSame(t, "private data", event.Request.Data(), []byte("me"))
		conn := must(event.Request.Accept(ctx, fabric.AcceptOptions{Queue: server.queue}))

		check(t, must(dialed()).Shutdown(ctx))
		event = server.next(t)
		wantEqual(t, "event", event.Kind, fabric.Closed)
		wantEqual(t, "its connection", event.Conn, conn)
		wantErr(t, event.Err, fabric.ErrShutdown, io.EOF)
		check(t, conn.Close())
		server.wantQuiet(t)
	})
}

func TestListenerCloseDropsOnlyRequests(t *testing.T) {
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		ctx, f := testContext(t), open(t, cfg)
		l := listenAt(t, open(t, cfg), heldPort(t), fabric.ListenOptions{})
		accepted := acceptNext(t, l, fabric.AcceptOptions{})
		client, server := must(dial(ctx, f, l.Addr().String(), fabric.DialOptions{})), accepted()
		dialed := startDial(ctx, f, l.Addr().String(), fabric.DialOptions{})
		req := must(l.Next(ctx))

		check(t, l.Close())
		wantErr(t, errOf(dialed()), fabric.ErrRefused) // its retry finds nobody
		wantErr(t, errOf(req.Accept(ctx, fabric.AcceptOptions{})), fabric.ErrClosed)
		wantWorking(t, client, server)
	})
}

func TestUnansweredRequestExpires(t *testing.T) {
	t.Parallel()
	server := open(t, fabric.Config{PeerTimeout: shortTimeout})
	l := listen(t, server, fabric.ListenOptions{})
	m := dialMock(t, l.Addr())
	m.send(t, plainCM(cmRequest))
	req := must(l.Next(testContext(t)))
	m.awaitDrop(t)
	wantNamed(t, errOf(req.Accept(testContext(t), fabric.AcceptOptions{})), fabric.ErrTimeout, "PeerTimeout")
}
