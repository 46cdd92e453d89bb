package sim_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

func Example() {
	w := sim.New(sim.Config{Seed: 1, Faults: sim.Rates{sim.ShortRead: 0.5}})
	server, client := w.AddHost("server", sim.HostConfig{}), w.AddHost("client", sim.HostConfig{})
	err := w.Run(func(ctx context.Context) {
		server.Go("serve", func() {
			f, _ := fabric.Open(fabric.Config{Host: server})
			listener, _ := f.Listen(ctx, ":7471", fabric.ListenOptions{})
			request, _ := listener.Next(ctx)
			_, _ = request.Accept(ctx, fabric.AcceptOptions{})
			server.PowerOff()
		})
		f, _ := fabric.Open(fabric.Config{Host: client})
		defer f.Close()
		conn, _ := f.Dial(ctx, "server:7471", fabric.DialOptions{WaitForListener: true})
		_, err := conn.Recv(ctx, nil) // ten seconds pass in no time
		fmt.Println(errors.Is(err, fabric.ErrUnreachable))
	})
	fmt.Println(err)
	// Output:
	// true
	// <nil>
}
