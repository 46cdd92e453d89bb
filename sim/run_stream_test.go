package sim_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/cryptotest"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/tlstest"
)

func dialStream(ctx context.Context, f *fabric.Fabric) (net.Conn, error) {
	return f.DialStream(ctx, "server:443", fabric.DialOptions{WaitForListener: true})
}

// streamServer returns a main that gives its listener to serve.
func streamServer(serve func(net.Listener) error) func(context.Context, *fabric.Fabric) error {
	return func(ctx context.Context, f *fabric.Fabric) error {
		l, err := f.ListenStream(ctx, ":443", fabric.ListenOptions{})
		if err != nil {
			return err
		}
		return serve(l)
	}
}

func TestGoroutinesSpeakTLS(t *testing.T) {
	for name, nic := range map[string]sim.NICKind{"tcp": sim.NoNIC, "verbs": sim.RoCE} {
		t.Run(name, func(t *testing.T) {
			replays(t, sim.Config{Seeds: 3, Faults: sim.Rates{sim.Fragment: 0.2, sim.Loss: 0.01}}, func(ctx context.Context, w *sim.World) {
				cryptotest.SetGlobalRandom(t, w.Seed())
				clientTLS, serverTLS := tlstest.Configs("server")
				w.Start("server", onNIC(nic), streamServer(func(l net.Listener) error {
					conn := tls.Server(must(l.Accept()), serverTLS)
					must(io.Copy(conn, conn))
					return conn.Close() // what is still buffered must outlive main
				}))
				conn := tls.Client(must(dialStream(ctx, w.AddHost("client", onNIC(nic)).Fabric())), clientTLS)
				check(conn.HandshakeContext(ctx))

				start := time.Now()
				check(conn.SetReadDeadline(start.Add(time.Minute)))
				_, err := conn.Read(make([]byte, 1))
				wantErr(t, "a read of nothing", err, os.ErrDeadlineExceeded)
				wantBetween(t, "that read", time.Since(start), time.Minute, time.Minute+moment)
				check(conn.SetReadDeadline(time.Time{}))

				data := noise(200_000)
				go func() {
					must(conn.Write(data))
					check(conn.CloseWrite())
				}()
				if echo := must(io.ReadAll(conn)); !bytes.Equal(echo, data) {
					t.Errorf("%d bytes came back as %d", len(data), len(echo))
				}
			})
		})
	}
}

func TestGoroutinesMissAWriteDeadline(t *testing.T) {
	sim.Run(t, sim.Config{Seeds: 2}, func(ctx context.Context, w *sim.World) {
		must(w.AddHost("server", sim.HostConfig{}).Fabric().ListenStream(ctx, ":443", fabric.ListenOptions{}))
		conn := must(dialStream(ctx, w.AddHost("client", sim.HostConfig{}).Fabric()))
		time.Sleep(moment)
		check(conn.SetWriteDeadline(time.Now()))
		_, err := conn.Write([]byte("late"))
		wantErr(t, "a write", err, os.ErrDeadlineExceeded)
	})
}

// A web is an HTTP server that echoes, and its client.
type web struct {
	client, server *sim.Host
	http           *http.Client
	url, proto     string
}

func newWeb(w *sim.World, scheme, proto string) web {
	clientTLS, serverTLS := tlstest.Configs("server")
	site := web{client: w.AddHost("client", sim.HostConfig{}), url: scheme + "://server", proto: proto}
	site.server = w.Start("server", sim.HostConfig{}, streamServer(func(l net.Listener) error {
		server := &http.Server{TLSConfig: serverTLS.Clone(), ErrorLog: log.New(io.Discard, "", 0)}
		server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if body, err := io.ReadAll(r.Body); err == nil {
				_, _ = w.Write(body) // the client checks the echo
			}
		})
		if scheme == "http" {
			return server.Serve(l)
		}
		return server.ServeTLS(l, "", "")
	}))
	f := site.client.Fabric()
	site.http = &http.Client{Transport: &http.Transport{
		TLSClientConfig: clientTLS, ForceAttemptHTTP2: proto == "HTTP/2.0",
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return dialStream(ctx, f) },
	}}
	return site
}

func (s web) post(body []byte) error {
	response, err := s.http.Post(s.url, "", bytes.NewReader(body))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	echo, err := io.ReadAll(response.Body)
	if err == nil && (response.Proto != s.proto || !bytes.Equal(echo, body)) {
		panic(errWrongEcho)
	}
	return err
}

// insist posts bodies of several sizes at once, each until it comes back.
func (s web) insist(sizes ...int) (failures int64) {
	var requests sync.WaitGroup
	var count atomic.Int64
	for _, size := range sizes {
		requests.Go(func() {
			for s.post(noise(size)) != nil {
				count.Add(1)
				time.Sleep(moment)
			}
		})
	}
	requests.Wait()
	return count.Load()
}

func TestGoroutinesSpeakHTTP(t *testing.T) {
	for _, scheme := range []string{"http", "https"} {
		t.Run(scheme, func(t *testing.T) {
			sim.Run(t, sim.Config{Seeds: 3, Unrepeatable: true}, func(_ context.Context, w *sim.World) {
				site := newWeb(w, scheme, "HTTP/1.1")
				site.http.Timeout = 5 * time.Second
				if n := site.insist(0, 5000, 200_000); n > 0 {
					t.Errorf("%d requests failed", n)
				}

				heal, start := w.Partition(site.client, site.server), time.Now()
				wantErr(t, "a request into a partition", site.post(nil), context.DeadlineExceeded)
				wantBetween(t, "that request", time.Since(start), site.http.Timeout, site.http.Timeout+moment)
				heal()

				restart := site.server.Crash()
				time.Sleep(peerTimeout)
				restart()
				check(site.post(noise(100)))
			})
		})
		t.Run(scheme+" in chaos", func(t *testing.T) {
			sim.Run(t, sim.Config{Seeds: 8, Unrepeatable: true, Chaos: true}, func(_ context.Context, w *sim.World) {
				newWeb(w, scheme, "HTTP/1.1").insist(10, 100_000)
			})
		})
	}
}

// HTTP/2 holds a mutex while it writes. A write that fits the stream's buffer does not
// come to the gate, so small requests need no more than HTTP/1.1 does.
func TestGoroutinesSpeakHTTP2(t *testing.T) {
	sim.Run(t, sim.Config{Seeds: 4, Unrepeatable: true}, func(_ context.Context, w *sim.World) {
		if n := newWeb(w, "https", "HTTP/2.0").insist(0, 100, 5000); n > 0 {
			t.Errorf("%d requests failed", n)
		}
	})
}
