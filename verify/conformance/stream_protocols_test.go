//go:build linux

package conformance

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/tlstest"
)

func TestStreamCarriesHTTP(t *testing.T) {
	for _, c := range []struct{ scheme, proto string }{{"http", "HTTP/1.1"}, {"https", "HTTP/1.1"}, {"https", "HTTP/2.0"}} {
		t.Run(c.scheme+" "+c.proto[len("HTTP/"):], func(t *testing.T) {
			f, l := open(t, fabric.Config{}), listenStream(t, open(t, fabric.Config{}), fabric.ListenOptions{})
			clientTLS, serverTLS := tlstest.Configs("server")
			abandoned := make(chan struct{})
			ctx, abandon := context.WithCancel(testContext(t))
			defer abandon()
			server := &http.Server{TLSConfig: serverTLS, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodGet {
					abandon()
					<-r.Context().Done()
					close(abandoned)
				}
				body, _ := io.ReadAll(r.Body) // the client checks the echo
				_, _ = w.Write(body)
			})}
			served := start(func() error {
				if c.scheme == "http" {
					return server.Serve(l)
				}
				return server.ServeTLS(l, "", "")
			})
			client := &http.Client{Transport: &http.Transport{
				TLSClientConfig: clientTLS, ForceAttemptHTTP2: c.proto == "HTTP/2.0", MaxConnsPerHost: 2,
				DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
					return f.DialStream(ctx, over.scheme+l.Addr().String(), fabric.DialOptions{UDP: over.udp})
				},
			}}

			var requests errgroup.Group
			for seed, size := range []int{0, 1, 5000, 70_000, 300_000, 100} {
				requests.Go(func() error {
					body := pattern(seed, size)
					response, err := client.Post(c.scheme+"://server", "", bytes.NewReader(body))
					if err != nil {
						return err
					}
					defer response.Body.Close()
					echo, err := io.ReadAll(response.Body)
					if response.Proto != c.proto || !bytes.Equal(echo, body) {
						t.Errorf("%d bytes came back as %d, by %s", size, len(echo), response.Proto)
					}
					return err
				})
			}
			check(t, requests.Wait())

			wantErr(t, errOf(client.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, c.scheme+"://server", nil)))), context.Canceled)
			<-abandoned
			client.CloseIdleConnections()
			check(t, server.Close())
			wantErr(t, <-served, http.ErrServerClosed)
		})
	}
}

func TestStreamCarriesTLS(t *testing.T) {
	near, far := connectStreams(t, smallWindow)
	clientTLS, serverTLS := tlstest.Configs("server")
	client, server := tls.Client(near, clientTLS), tls.Server(far, serverTLS)
	echoed := start(func() error { return errors.Join(errOf(io.Copy(server, server)), server.Close()) })
	check(t, client.HandshakeContext(testContext(t)))

	// TLS survives a read's timeout only if the error has the right form.
	check(t, client.SetReadDeadline(time.Now().Add(time.Millisecond)))
	wantErr(t, errOf(client.Read(make([]byte, 1))), os.ErrDeadlineExceeded)
	check(t, client.SetReadDeadline(time.Time{}))

	data := pattern(1, 1<<20)
	sent := start(func() error { return errors.Join(errOf(client.Write(data)), client.CloseWrite()) })
	wantRest(t, client, data)
	check(t, errors.Join(<-sent, <-echoed))
}
