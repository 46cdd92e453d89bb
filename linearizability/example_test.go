package linearizability_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/linearizability"
)

// A client that repeats an increment whose outcome it does not know can count twice.
func Example() {
	counter := linearizability.Spec[int, int, int]{
		Apply: func(sum, delta int) (next, result int) { return sum + delta, sum + delta },
	}
	opts := linearizability.Options{HTML: os.DevNull}
	var history linearizability.History[int, int]

	history.Begin(0, +1).End(0, context.DeadlineExceeded) // unknown: it may have applied
	history.Begin(1, +10).End(11, nil)
	fmt.Println(history.Check(counter, opts))

	history.Begin(0, +1).End(13, nil) // one call, but it added twice
	fmt.Println(errors.Is(history.Check(counter, opts), linearizability.ErrViolation))
	// Output:
	// <nil>
	// true
}

// Clients race to add to one word, through a real connection.
func ExampleHistory() {
	ctx := context.Background()
	f, _ := fabric.Open(fabric.Config{})
	defer f.Close()
	region, _ := f.Register(make([]byte, 8), fabric.RegionOptions{Access: fabric.RemoteAtomic})
	endpoint, _ := f.Endpoint(ctx, "127.0.0.1:0", fabric.EndpointOptions{})
	conn, _ := endpoint.Peer(endpoint.Addr())

	var history linearizability.History[linearizability.Atomic, uint64]
	var clients sync.WaitGroup
	for client := range 4 {
		clients.Go(func() {
			call := history.Begin(client, linearizability.Atomic{Kind: fabric.FetchAdd, Operand: 1})
			call.End(conn.FetchAdd(ctx, region.Key(), 0, 1))
		})
	}
	clients.Wait()
	fmt.Println(history.Check(linearizability.Atomics(), linearizability.Options{}))
	fmt.Println(conn.Load(ctx, region.Key(), 0))
	// Output:
	// <nil>
	// 4 <nil>
}
