package sim_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// A client that retries gets its answer, whatever faults the seed chooses.
func ExampleRun() {
	var t *testing.T // the test's own
	serve := func(ctx context.Context, f *fabric.Fabric) error {
		ep, err := f.Endpoint(ctx, ":7471", fabric.EndpointOptions{})
		if err != nil {
			return err
		}
		for ctx.Err() == nil {
			if _, from, err := ep.Recv(ctx, nil); err == nil {
				_ = ep.Send(ctx, from, nil) // the client will ask again
			}
		}
		return nil
	}
	ask := func(ctx context.Context, f *fabric.Fabric) error {
		ep, err1 := f.Endpoint(ctx, ":0", fabric.EndpointOptions{})
		server, err2 := f.Resolve(ctx, "server:7471")
		if err := errors.Join(err1, err2); err != nil {
			return err
		}
		for ; ctx.Err() == nil; time.Sleep(time.Second) {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			err := ep.Send(ctx, server, nil)
			if err == nil {
				_, _, err = ep.Recv(ctx, nil)
			}
			cancel()
			if err == nil {
				break
			}
		}
		return nil
	}
	sim.Run(t, sim.Config{Chaos: true}, func(ctx context.Context, w *sim.World) {
		w.Start("server", sim.HostConfig{}, serve)
		if err := w.Start("client", sim.HostConfig{}, ask).Wait(ctx); err != nil {
			t.Fatal(err)
		}
	})
}

// Without a test, a World runs tasks.
func ExampleWorld() {
	w := sim.New(sim.Config{Seed: 1, Faults: sim.Rates{sim.ShortRead: 0.5}})
	client, server := w.AddHost("client", sim.HostConfig{}), w.AddHost("server", sim.HostConfig{})
	err := w.Run(func(ctx context.Context) {
		_, _ = server.Fabric().ListenStream(ctx, ":7471", fabric.ListenOptions{})
		conn, _ := client.Fabric().DialStream(ctx, "server:7471", fabric.DialOptions{})
		w.Partition(client, server)
		_, err := conn.Read(make([]byte, 1))
		fmt.Println(errors.Is(err, fabric.ErrUnreachable), w.Now().Round(10*time.Second))
	})
	fmt.Println(err)
	// Output:
	// true 10s
	// <nil>
}

// What a main declares is lost in a crash. What lies outside it is the host's disk.
func ExampleHost() {
	w := sim.New(sim.Config{})
	_ = w.Run(func(ctx context.Context) {
		boots := 0
		host := w.Start("server", sim.HostConfig{}, func(ctx context.Context, _ *fabric.Fabric) error {
			boots++
			fmt.Println("boot", boots, "at", w.Now().Round(time.Second))
			return w.Sleep(ctx, time.Minute)
		})
		_ = w.Sleep(ctx, time.Second)
		restart := host.Crash()
		_ = w.Sleep(ctx, time.Second)
		restart()
		_ = host.Wait(ctx)
		fmt.Println("done at", w.Now().Round(time.Second))
	})
	// Output:
	// boot 1 at 0s
	// boot 2 at 2s
	// done at 1m2s
}

func ExampleConfig() {
	w := sim.New(sim.Config{OnEvent: func(e sim.Event) {
		if e.Packet != "" || e.Fault != "" {
			fmt.Printf("%s: %s%s\n", e.Host, e.Packet, e.Fault)
		}
	}})
	client, server := w.AddHost("client", sim.HostConfig{}), w.AddHost("server", sim.HostConfig{})
	_ = w.Run(func(ctx context.Context) {
		server.RejectConnects()
		_, err := client.Fabric().Dial(ctx, server.IPv4().String()+":7471", fabric.DialOptions{})
		fmt.Println(errors.Is(err, fabric.ErrRefused))
	})
	// Output:
	// server: reject
	// server: syn
	// client: rst
	// true
}

// Hosts that both have a NIC move their data over verbs.
func ExampleHostConfig() {
	w := sim.New(sim.Config{})
	cfg := sim.HostConfig{NIC: sim.NICConfig{Kind: sim.RoCE}, Fabric: fabric.Config{PeerTimeout: time.Second}}
	client, server := w.AddHost("client", cfg), w.AddHost("server", cfg)
	_ = w.Run(func(ctx context.Context) {
		_, _ = server.Fabric().ListenStream(ctx, ":7471", fabric.ListenOptions{})
		conn, _ := client.Fabric().Dial(ctx, "server:7471", fabric.DialOptions{})
		fmt.Println(conn.Info().Transport)
	})
	// Output: verbs
}

// A stranger that speaks another protocol is turned away.
func ExampleSocket() {
	w := sim.New(sim.Config{})
	stranger, server := w.AddHost("stranger", sim.HostConfig{}), w.AddHost("server", sim.HostConfig{})
	_ = w.Run(func(ctx context.Context) {
		_, _ = server.Fabric().Listen(ctx, ":7471", fabric.ListenOptions{})
		socket, _ := stranger.Dial(ctx, netip.AddrPortFrom(server.IPv4(), 7471))
		defer socket.Close()
		_ = socket.Write(ctx, []byte("GET / HTTP/1.1\r\nHost: server\r\n\r\n"))
		n, err := socket.Read(ctx, make([]byte, 100))
		fmt.Println(n, err != nil)
	})
	// Output: 0 true
}
