package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"
)

// rawCodec sends a slice as it is, and of what it receives takes only the length. So gRPC
// copies nothing for it.
type rawCodec struct{}

var errNotRaw = errors.New("not a value of the raw codec")

func (rawCodec) Name() string { return "raw" }

func (rawCodec) Marshal(v any) (mem.BufferSlice, error) {
	b, ok := v.([]byte)
	if !ok {
		return nil, errNotRaw
	}
	return mem.BufferSlice{mem.SliceBuffer(b)}, nil
}

func (rawCodec) Unmarshal(data mem.BufferSlice, v any) error {
	n, ok := v.(*int)
	if !ok {
		return errNotRaw
	}
	*n = data.Len()
	return nil
}

func grpcSecurity(config *tls.Config) credentials.TransportCredentials {
	if config == nil {
		return insecure.NewCredentials()
	}
	return credentials.NewTLS(config)
}

func serveGRPC(_ context.Context, config *tls.Config, reply []byte) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())
	answer := func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		return reply, decode(new(int))
	}
	server := grpc.NewServer(grpc.Creds(grpcSecurity(config)), grpc.ForceServerCodecV2(rawCodec{}))
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "Race", Methods: []grpc.MethodDesc{{MethodName: "Call", Handler: answer}}}, nil)
	return server.Serve(listener)
}

func dialGRPC(config *tls.Config, addr string) (caller, error) {
	conn, err := grpc.NewClient("passthrough:///"+addr, grpc.WithNoProxy(),
		grpc.WithTransportCredentials(grpcSecurity(config)), grpc.WithDefaultCallOptions(grpc.ForceCodecV2(rawCodec{})))
	return func(ctx context.Context, request []byte) (n int, err error) {
		err = conn.Invoke(ctx, "/Race/Call", request, &n)
		return n, err
	}, err
}
