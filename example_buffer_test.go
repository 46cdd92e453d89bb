//go:build linux

package fabric_test

import (
	"context"
	"fmt"
	"strings"
)

// A server takes messages of any length, until its client has closed.
func ExampleConn_RecvBuffer() {
	ctx := context.Background()
	f, client, server := loopback(ctx)
	defer f.Close()

	go func() {
		for _, n := range []int{5, 500_000} {
			must(0, client.Send(ctx, []byte(strings.Repeat("x", n))))
		}
		must(0, client.Close())
	}()
	for {
		message, err := server.RecvBuffer(ctx)
		if err != nil {
			break
		}
		fmt.Println(len(message.Bytes()))
		message.Release()
	}
	<-server.Done()
	// Output:
	// 5
	// 500000
}
