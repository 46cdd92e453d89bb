//go:build linux

package fabric_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/fabric/fabric"
)

// An endpoint reaches any peer by address, and connects on first use.
func ExampleEndpoint() {
	ctx := context.Background()
	f, err := fabric.Open(fabric.Config{})
	if err != nil {
		log.Panic(err)
	}
	defer f.Close()
	server, err := f.Endpoint(ctx, "127.0.0.1:0", fabric.EndpointOptions{})
	if err != nil {
		log.Panic(err)
	}
	client, err := f.Endpoint(ctx, "127.0.0.1:0", fabric.EndpointOptions{})
	if err != nil {
		log.Panic(err)
	}

	if err := client.Send(ctx, server.Addr(), []byte("hello")); err != nil {
		log.Panic(err)
	}
	buf := make([]byte, 64)
	n, from, err := server.Recv(ctx, buf)
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("%s, from the client: %t\n", buf[:n], from == client.Addr())
	// Output: hello, from the client: true
}

// A datagram endpoint sends each message as one UDP datagram. One that is longer than its
// receive buffer is cut, and the error gives its true length.
func ExampleEndpoint_datagram() {
	ctx := context.Background()
	f, err := fabric.Open(fabric.Config{})
	if err != nil {
		log.Panic(err)
	}
	defer f.Close()
	ep, err := f.Endpoint(ctx, "127.0.0.1:0", fabric.EndpointOptions{Datagram: true})
	if err != nil {
		log.Panic(err)
	}

	if err := ep.Send(ctx, ep.Addr(), []byte("hello, world")); err != nil {
		log.Panic(err)
	}
	buf := make([]byte, 5)
	n, _, err := ep.Recv(ctx, buf)
	if e, ok := errors.AsType[*fabric.Error](err); ok && errors.Is(err, fabric.ErrTruncated) {
		fmt.Printf("%s: %d bytes of %d\n", buf[:n], n, e.Len)
	}
	// Output: hello: 5 bytes of 12
}

// The handshake can go over UDP. Data then flows over the link that the accept offers.
func ExampleFabric_Dial_udp() {
	ctx := context.Background()
	f, err := fabric.Open(fabric.Config{Transports: []string{"tcp"}}) // within a host it would take shared memory
	if err != nil {
		log.Panic(err)
	}
	defer f.Close()
	listener, err := f.Listen(ctx, "127.0.0.1:0", fabric.ListenOptions{UDP: true})
	if err != nil {
		log.Panic(err)
	}
	go func() {
		if request, err := listener.Next(ctx); err == nil {
			// The dialer learns of a failure too.
			_, _ = request.Accept(ctx, fabric.AcceptOptions{Data: []byte("welcome")})
		}
	}()

	conn, err := f.Dial(ctx, listener.Addr().String(), fabric.DialOptions{UDP: true})
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("%s; data goes over %s\n", conn.Info().Data, conn.Info().Transport)
	// Output: welcome; data goes over tcp
}

// Many connections receive through one set of posted buffers.
func ExampleFabric_SharedEndpoint() {
	ctx := context.Background()
	f, err := fabric.Open(fabric.Config{})
	if err != nil {
		log.Panic(err)
	}
	defer f.Close()
	shared, err := f.SharedEndpoint()
	if err != nil {
		log.Panic(err)
	}
	listener, err := f.Listen(ctx, "127.0.0.1:0", fabric.ListenOptions{})
	if err != nil {
		log.Panic(err)
	}
	go func() {
		for request, err := listener.Next(ctx); err == nil; request, err = listener.Next(ctx) {
			// The dialer learns of a failure too.
			_, _ = request.Accept(ctx, fabric.AcceptOptions{Shared: shared})
		}
	}()

	names := []string{"ada", "grace"}
	for _, name := range names {
		conn, err := f.Dial(ctx, listener.Addr().String(), fabric.DialOptions{Data: []byte(name)})
		if err != nil {
			log.Panic(err)
		}
		if err := conn.Send(ctx, []byte("hello")); err != nil {
			log.Panic(err)
		}
	}
	buf := make([]byte, 64)
	for range names {
		done, err := shared.Do(ctx, fabric.Op{Kind: fabric.Recv, Buf: buf})
		if err != nil {
			log.Panic(err)
		}
		fmt.Printf("%s from %s\n", buf[:done.N], done.Conn.Info().Data)
	}
	// Unordered output:
	// hello from ada
	// hello from grace
}

// Lanes share an address, and each matches its own messages, so that each can have its own
// goroutine and core. The sender picks the lane.
func ExampleEndpoint_Lanes() {
	ctx := context.Background()
	f, err := fabric.Open(fabric.Config{})
	if err != nil {
		log.Panic(err)
	}
	defer f.Close()
	server, err := f.Endpoint(ctx, "127.0.0.1:0", fabric.EndpointOptions{Lanes: 2})
	if err != nil {
		log.Panic(err)
	}
	client, err := f.Endpoint(ctx, "127.0.0.1:0", fabric.EndpointOptions{})
	if err != nil {
		log.Panic(err)
	}

	if err := client.Send(ctx, server.Addr().WithLane(1), []byte("bulk")); err != nil {
		log.Panic(err)
	}
	if err := client.Send(ctx, server.Addr().WithLane(0), []byte("urgent")); err != nil {
		log.Panic(err)
	}
	buf := make([]byte, 64)
	for _, lane := range server.Lanes() {
		n, _, err := lane.Recv(ctx, buf)
		if err != nil {
			log.Panic(err)
		}
		fmt.Printf("lane %d: %s\n", lane.Addr().Lane(), buf[:n])
	}
	// Output:
	// lane 0: urgent
	// lane 1: bulk
}
