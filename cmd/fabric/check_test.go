package main

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/cmdtest"
)

func TestCheckAlone(t *testing.T) {
	run(t, command(t, "check"), 0,
		"ok  accept", "over tcp", "ok  reject", "ok  messages", "ok  tags", "ok  memory", "are linearizable", "µs", "MB/s", "PASS")
}

// The peer shares check's standard error, so a wait for check is also one for the peer.
func TestCheckLeavesNoPeer(t *testing.T) {
	for signal, code := range map[os.Signal]int{os.Kill: -1, os.Interrupt: exitFailure} {
		check := cmdtest.Start(t, command(t, "check"))
		peer := cmdtest.Await(t, check, `accept +(\S+) `)[1]
		want(t, check.Stop(signal), code)
		if conn, err := net.Dial("tcp", peer); err == nil {
			conn.Close()
			t.Errorf("after %v, the peer still listens on %s", signal, peer)
		}
	}
}

// proxy forwards to addr. Each piece that the server sends first goes through
// tamper, with its place among all such bytes. Once tamper returns false, nothing
// more passes in either direction, and nothing is closed.
func proxy(t *testing.T, addr string, tamper func(at int64, piece []byte) bool) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { l.Close() })
	var silent atomic.Bool
	var total atomic.Int64
	forward := func(to, from net.Conn, look func([]byte)) {
		context.AfterFunc(t.Context(), func() { to.Close() })
		buf := make([]byte, 64<<10)
		for {
			n, err := from.Read(buf)
			look(buf[:n])
			if silent.Load() {
				return
			}
			if _, failed := to.Write(buf[:n]); err != nil || failed != nil {
				_ = to.(*net.TCPConn).CloseWrite() // it may be gone already
				return
			}
		}
	}
	go func() {
		for {
			client, err := l.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", addr)
			if err != nil {
				client.Close()
				continue
			}
			go forward(server, client, func([]byte) {})
			go forward(client, server, func(piece []byte) {
				if n := int64(len(piece)); !tamper(total.Add(n)-n, piece) {
					silent.Store(true)
				}
			})
		}
	}()
	return l.Addr().String()
}

func TestSilentLink(t *testing.T) {
	const peerTimeout = time.Second
	_, addr := cmdtest.Serve(t, command(t, ""))
	for _, tc := range []struct {
		args  string
		after int64 // bytes from the server
		cause string
	}{
		{"check", 0, "timed out"},
		{"check", 1 << 20, "peer unreachable"},
		{"bench --duration 1h --test latency", 10_000, "peer unreachable"},
		{"bench --duration 1h --test bandwidth --op read", 4 << 20, "peer unreachable"},
	} {
		t.Run(tc.args, func(t *testing.T) {
			t.Parallel()
			var since atomic.Pointer[time.Time]
			link := proxy(t, addr, func(at int64, _ []byte) bool {
				if at >= tc.after {
					since.CompareAndSwap(nil, new(time.Now()))
				}
				return at < tc.after
			})
			run(t, command(t, tc.args).With(link, "--peer-timeout", peerTimeout.String()), exitFailure, tc.cause, link, "--peer-timeout")
			// One timeout is the promise. A second would mean that it waited again.
			if waited := time.Since(*since.Load()); waited >= 2*peerTimeout {
				t.Errorf("it exited %v after the link went silent", waited)
			}
		})
	}
}

func TestCheckFindsCorruption(t *testing.T) {
	const victim = 100_000 // amid the payload of a long echo
	_, addr := cmdtest.Serve(t, command(t, ""))
	link := proxy(t, addr, func(at int64, piece []byte) bool {
		if i := victim - at; i >= 0 && i < int64(len(piece)) {
			piece[i] ^= 1
		}
		return true
	})
	if r := run(t, command(t, "check "+link), exitFailure, "messages step", "corrupted"); strings.Contains(r.Stdout, "PASS") {
		t.Errorf("want no PASS from %v", r)
	}
}

func TestCheckAgainstAnotherProgram(t *testing.T) {
	t.Run("fabric", func(t *testing.T) {
		ctx := cmdtest.Context(t)
		l, err := open(t).Listen(ctx, "127.0.0.1:0", fabric.ListenOptions{})
		must(t, err)
		check := cmdtest.Start(t, command(t, "check "+l.Addr().String()))
		req, err := l.Next(ctx)
		must(t, err)
		if _, err = req.Accept(ctx, fabric.AcceptOptions{}); !errors.Is(err, fabric.ErrReset) {
			must(t, err)
		}
		want(t, check.Wait(), exitFailure, `is not "fabric serve"`)
	})
	t.Run("http", func(t *testing.T) {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer l.Close()
		check := cmdtest.Start(t, command(t, "check "+l.Addr().String()))
		conn, err := l.Accept()
		must(t, err)
		defer conn.Close()
		_, err = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n")
		must(t, err)
		want(t, check.Wait(), exitFailure, "accept step", "protocol")
	})
}
