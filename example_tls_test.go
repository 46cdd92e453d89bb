//go:build linux

package fabric_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/tlstest"
)

// mutualTLS stands for tls.LoadX509KeyPair, and for reading the authority's certificate into a pool.
func mutualTLS(names ...string) *tls.Config {
	authority := tlstest.NewAuthority("example")
	return &tls.Config{
		Certificates: []tls.Certificate{authority.Issue(names...)},
		RootCAs:      authority.Pool(),
		ClientCAs:    authority.Pool(),
		ClientAuth:   tls.RequireAndVerifyClientCert,
	}
}

// A server decides by the client's certificate, and only then gives out the key to its memory.
func ExampleRequest_TLS() {
	ctx := context.Background()
	server := must(fabric.Open(fabric.Config{TLS: mutualTLS("storage", "127.0.0.1")}))
	defer server.Close()
	region := must(server.Register([]byte("for backups only"), fabric.RegionOptions{Access: fabric.RemoteRead}))
	l := must(server.Listen(ctx, "127.0.0.1:0", fabric.ListenOptions{}))
	go func() {
		for request, err := l.Next(ctx); err == nil; request, err = l.Next(ctx) {
			if request.TLS().VerifiedChains[0][0].Subject.CommonName == "backup" {
				go request.Accept(ctx, fabric.AcceptOptions{Data: must(region.Key().MarshalBinary())}) //nolint:errcheck // the client learns of it
			} else {
				_ = request.Reject(nil)
			}
		}
	}()

	client := must(fabric.Open(fabric.Config{TLS: mutualTLS("backup")}))
	defer client.Close()
	conn := must(client.Dial(ctx, l.Addr().String(), fabric.DialOptions{}))
	var key fabric.Key
	must(0, key.UnmarshalBinary(conn.Info().Data))
	text := make([]byte, 16)
	must(0, conn.Read(ctx, key, 0, text))
	fmt.Printf("%s: %s\n", conn.Info().TLS.PeerCertificates[0].Subject, text)

	_, err := client.Dial(ctx, l.Addr().String(), fabric.DialOptions{TLS: &tls.Config{RootCAs: x509.NewCertPool()}})
	_, unknown := errors.AsType[x509.UnknownAuthorityError](err)
	fmt.Println(errors.Is(err, fabric.ErrAuth), unknown)
	// Output:
	// CN=storage: for backups only
	// true true
}

// An endpoint lets a peer go only by an address that its certificate names.
func ExampleApplicant() {
	ctx := context.Background()
	f := must(fabric.Open(fabric.Config{}))
	defer f.Close()
	open := func(names ...string) *fabric.Endpoint {
		return must(f.Endpoint(ctx, "127.0.0.1:0", fabric.EndpointOptions{
			TLS: mutualTLS(names...),
			Admit: func(peer fabric.Applicant) error {
				return peer.TLS.VerifiedChains[0][0].VerifyHostname(peer.Addr.AddrPort().Addr().String())
			},
		}))
	}
	hub := open("127.0.0.1")
	fmt.Println(open("127.0.0.1").Send(ctx, hub.Addr(), []byte("hello")))
	fmt.Println(errors.Is(open("192.0.2.1").Send(ctx, hub.Addr(), []byte("hello")), fabric.ErrAuth))
	// Output:
	// <nil>
	// true
}
