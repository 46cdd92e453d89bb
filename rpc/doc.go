// Package rpc makes calls over a [fabric.Fabric]. Requests and replies are bytes, so there is no
// code to generate. It runs on every transport, with TLS, and in the simulator.
//
// A [Server] has a [Handler] for each method, and a [Client] calls them from any number of goroutines:
//
//	reply, err := client.Call(ctx, "greet", []byte("world"))
//	if err != nil {
//		return err
//	}
//	defer reply.Release()
//
// A call's deadline and cancellation reach its handler. A call can also lend a buffer, which the
// handler reads or writes remotely: see [Call.Bulk].
//
// No call runs twice. The client repeats one only if it was certainly not executed, and if it gives
// up on such a call, the error matches [fabric.ErrNotExecuted].
package rpc
