package main

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/cmdtest"
)

func TestCheckAlone(t *testing.T) {
	run(t, command(t, "check").WithEnv("FABRIC_TRANSPORTS=tcp"), 0, "shm        fell back to TCP", "FABRIC_TRANSPORTS leaves out shm",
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

// A fate is what a proxy does about a piece of the traffic.
type fate int

const (
	passed   fate = iota
	silenced      // nothing more passes on any connection, and nothing is closed
	cut           // its connection is closed, and it is lost
)

// proxy forwards to addr. Each piece that the server sends first goes through
// tamper, with its place among all such bytes.
func proxy(t *testing.T, addr string, tamper func(at int64, piece []byte) fate) string {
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
				n := int64(len(piece))
				switch tamper(total.Add(n)-n, piece) {
				case silenced:
					silent.Store(true)
				case cut:
					client.Close()
					server.Close()
				}
			})
		}
	}()
	return l.Addr().String()
}

// cutAt returns a proxy to addr that cuts the connection that carries a given byte of the server's.
func cutAt(t *testing.T, addr string, victim int64) string {
	return proxy(t, addr, func(at int64, piece []byte) fate {
		if at <= victim && victim < at+int64(len(piece)) {
			return cut
		}
		return passed
	})
}

func TestABrokenLinkIsSurvivedAndTold(t *testing.T) {
	_, addr := cmdtest.Serve(t, command(t, ""))
	run(t, command(t, "check "+cutAt(t, addr, 1<<20)), 0, "link       1 resumption", "PASS")
	bench := command(t, "bench --test latency --size 1m --duration 1ms")
	run(t, bench.With(cutAt(t, addr, 1<<19), "--json"), 0, `"resumptions":1}`)
	run(t, bench.With(cutAt(t, addr, 1<<19)), 0, "with 1 resumption")
}

// Each side has messages that the other has not confirmed, for which a Close would wait an hour.
func TestCtrlCWaitsForNoSilentPeer(t *testing.T) {
	server, addr := cmdtest.Serve(t, command(t, ""), "--peer-timeout", "1h")
	quiet, fall := context.WithCancel(cmdtest.Context(t))
	link := proxy(t, addr, func(at int64, _ []byte) fate {
		if at < 10_000 {
			return passed
		}
		fall()
		return silenced
	})
	bench := cmdtest.Start(t, command(t, "bench --test latency --size 64 --duration 1h --peer-timeout 1h "+link))
	<-quiet.Done()
	want(t, bench.Stop(os.Interrupt), exitFailure, "interrupted")
	want(t, server.Stop(os.Interrupt), 0)
}

// Each case spends a PeerTimeout in waiting, so they all run at once, however few cores there are.
func TestSilentLink(t *testing.T) {
	t.Parallel()
	var cases sync.WaitGroup
	defer cases.Wait()
	const peerTimeout = 3 * time.Second // which is also the time that a busy machine has to end the process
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
		test := func(t *testing.T) {
			var since atomic.Pointer[time.Time]
			link := proxy(t, addr, func(at int64, _ []byte) fate {
				if at < tc.after {
					return passed
				}
				since.CompareAndSwap(nil, new(time.Now()))
				return silenced
			})
			run(t, command(t, tc.args).With(link, "--peer-timeout", peerTimeout.String()), exitFailure, tc.cause, link, "--peer-timeout")
			if since.Load() == nil {
				t.Fatal("it gave up before the link went silent")
			}
			// One timeout is the promise. A second would mean that it waited again.
			if waited := time.Since(*since.Load()); waited >= 2*peerTimeout {
				t.Errorf("it exited %v after the link went silent", waited)
			}
		}
		cases.Go(func() { t.Run(tc.args, test) })
	}
}

func TestCheckFindsCorruption(t *testing.T) {
	const victim = 100_000 // amid the payload of a long echo
	_, addr := cmdtest.Serve(t, command(t, ""))
	link := proxy(t, addr, func(at int64, piece []byte) fate {
		if i := victim - at; i >= 0 && i < int64(len(piece)) {
			piece[i] ^= 1
		}
		return passed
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
