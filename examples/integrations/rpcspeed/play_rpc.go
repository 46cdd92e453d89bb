package main

import (
	"context"
	"crypto/tls"
	"fmt"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/rpc"
)

func serveRPC(ctx context.Context, config *tls.Config, reply []byte) error {
	f, err := fabric.Open(fabric.Config{TLS: config, Transports: []string{"tcp"}})
	if err != nil {
		return err
	}
	listener, err := f.Listen(ctx, "tcp://127.0.0.1:0", fabric.ListenOptions{})
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr().AddrPort())
	answer := func(context.Context, *rpc.Request) ([]byte, error) { return reply, nil }
	return rpc.Server{Methods: map[string]rpc.Handler{"Call": answer}}.Serve(ctx, f, listener)
}

func dialRPC(config *tls.Config, addr string) (caller, error) {
	f, err := fabric.Open(fabric.Config{TLS: config, Transports: []string{"tcp"}})
	if err != nil {
		return nil, err
	}
	client := rpc.NewClient(f, "tcp://"+addr, rpc.ClientOptions{})
	return func(ctx context.Context, request []byte) (int, error) {
		reply, err := client.Call(ctx, "Call", request)
		defer reply.Release()
		return len(reply.Bytes()), err
	}, nil
}
