//go:build linux

package fabric_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"

	"github.com/fabric/fabric"
)

// Package http runs over streams, and so over RDMA where there is any.
func ExampleStream() {
	f, err := fabric.Open(fabric.Config{})
	if err != nil {
		log.Panic(err)
	}
	defer f.Close()

	l, err := f.ListenStream(context.Background(), "127.0.0.1:0", fabric.ListenOptions{})
	if err != nil {
		log.Panic(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, "you asked for "+r.URL.Path)
	})}
	go func() { _ = server.Serve(l) }()
	defer server.Close()

	client := &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) {
			return f.DialStream(ctx, addr, fabric.DialOptions{})
		},
	}}
	response, err := client.Get("http://" + l.Addr().String() + "/hello")
	if err != nil {
		log.Panic(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	fmt.Println(string(body), err)
	// Output: you asked for /hello <nil>
}
