package rpc_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/rpc"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	f, err := fabric.Open(fabric.Config{})
	if err != nil {
		log.Panic(err)
	}
	defer f.Close()

	listener, err := f.Listen(ctx, "127.0.0.1:0", fabric.ListenOptions{})
	if err != nil {
		log.Panic(err)
	}
	server := rpc.Server{Methods: map[string]rpc.Handler{
		"greet": func(_ context.Context, r *rpc.Request) ([]byte, error) {
			if len(r.Body) == 0 {
				return nil, fmt.Errorf("%w: whom?", rpc.Invalid)
			}
			return fmt.Appendf(nil, "hello, %s", r.Body), nil
		},
		"fill": func(ctx context.Context, r *rpc.Request) ([]byte, error) {
			return nil, r.Bulk.Write(ctx, 0, []byte("data"))
		},
	}}
	served := make(chan error)
	go func() { served <- server.Serve(ctx, f, listener) }()

	client := rpc.NewClient(f, listener.Addr().String(), rpc.ClientOptions{})
	defer client.Close()
	reply, err := client.Call(ctx, "greet", []byte("world"))
	fmt.Println(string(reply.Bytes()), err)
	reply.Release()

	_, err = client.Call(ctx, "greet", nil)
	fmt.Println(errors.Is(err, rpc.Invalid), err)

	buf := make([]byte, 4)
	_, err = client.Do(ctx, rpc.Call{Method: "fill", Bulk: buf, Access: fabric.RemoteWrite})
	fmt.Println(string(buf), err)

	stop() // the server drains
	fmt.Println(<-served)
	// Output:
	// hello, world <nil>
	// true rpc: "greet": invalid call: whom?
	// data <nil>
	// <nil>
}
