//go:build linux

package fabric_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric"
)

// loopback returns a Fabric and both ends of a connection within it. The example of
// Listener shows how such a connection is made.
func loopback(ctx context.Context) (f *fabric.Fabric, client, server *fabric.Conn) {
	f = must(fabric.Open(fabric.Config{}))
	l := must(f.Listen(ctx, "127.0.0.1:0", fabric.ListenOptions{}))
	defer l.Close()
	accepted := make(chan *fabric.Conn)
	go func() { accepted <- must(must(l.Next(ctx)).Accept(ctx, fabric.AcceptOptions{})) }()
	return f, must(f.Dial(ctx, l.Addr().String(), fabric.DialOptions{})), <-accepted
}

// A server decides by a client's private data whether to accept it.
func ExampleListener() {
	ctx := context.Background()
	f, err := fabric.Open(fabric.Config{})
	if err != nil {
		log.Panic(err)
	}
	defer f.Close()

	l, err := f.Listen(ctx, "127.0.0.1:0", fabric.ListenOptions{})
	if err != nil {
		log.Panic(err)
	}
	go func() {
		for {
			req, err := l.Next(ctx)
			if err != nil {
				return // the listener is closed
			}
			// An error from here on concerns one client alone.
			go func() {
				if string(req.Data()) != "v2" {
					_ = req.Reject([]byte("please upgrade"))
				} else if conn, err := req.Accept(ctx, fabric.AcceptOptions{Data: []byte("welcome")}); err == nil {
					_ = conn.Shutdown(ctx)
				}
			}()
		}
	}()

	for _, version := range []string{"v1", "v2"} {
		conn, err := f.Dial(ctx, l.Addr().String(), fabric.DialOptions{Data: []byte(version)})
		if e, ok := errors.AsType[*fabric.Error](err); ok && errors.Is(e, fabric.ErrRejected) {
			fmt.Printf("%s is rejected: %s\n", version, e.Data)
		} else if err == nil {
			fmt.Printf("%s is accepted: %s\n", version, conn.Info().Data)
		}
	}
	// Output:
	// v1 is rejected: please upgrade
	// v2 is accepted: welcome
}

// Messages keep their bounds and their order, and a clean end reads as io.EOF.
func ExampleConn() {
	ctx := context.Background()
	f, client, server := loopback(ctx)
	defer f.Close()

	for _, msg := range []string{"hello", "a message that is too long"} {
		if err := client.Send(ctx, []byte(msg)); err != nil {
			log.Panic(err)
		}
	}
	if err := client.Shutdown(ctx); err != nil {
		log.Panic(err)
	}

	buf := make([]byte, 9)
	for {
		switch n, err := server.Recv(ctx, buf); {
		case err == nil:
			fmt.Printf("%q\n", buf[:n])
		case errors.Is(err, fabric.ErrTruncated):
			fmt.Printf("%q, truncated\n", buf[:n])
		case errors.Is(err, io.EOF):
			fmt.Println("goodbye")
			return
		default:
			log.Panic(err)
		}
	}
	// Output:
	// "hello"
	// "a message", truncated
	// goodbye
}

// Tags let a program receive messages in another order than they were sent in.
func ExampleConn_RecvTagged() {
	ctx := context.Background()
	f, client, server := loopback(ctx)
	defer f.Close()

	for tag, msg := range []string{"zero", "one", "two"} {
		if err := client.SendTagged(ctx, uint64(tag), []byte(msg)); err != nil {
			log.Panic(err)
		}
	}
	buf := make([]byte, 16)
	for _, tag := range []uint64{2, 0, 1} {
		n, err := server.RecvTagged(ctx, tag, buf)
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(tag, string(buf[:n]))
	}
	// Output:
	// 2 two
	// 0 zero
	// 1 one
}

// A counter in the server's memory hands out tickets, with no call by the server.
func ExampleConn_FetchAdd() {
	ctx := context.Background()
	f, client, _ := loopback(ctx)
	defer f.Close()

	counter, err := f.Register(make([]byte, 8), fabric.RegionOptions{Access: fabric.RemoteAtomic})
	if err != nil {
		log.Panic(err)
	}
	for range 3 {
		ticket, err := client.FetchAdd(ctx, counter.Key(), 0, 1)
		if err != nil {
			log.Panic(err)
		}
		fmt.Println("ticket", ticket)
	}
	// Output:
	// ticket 0
	// ticket 1
	// ticket 2
}

// A batch is posted with one call, and collected with another.
func ExampleQueue() {
	ctx := context.Background()
	f, client, server := loopback(ctx)
	defer f.Close()

	q, err := f.NewQueue(fabric.QueueOptions{})
	if err != nil {
		log.Panic(err)
	}
	bufs := [][]byte{make([]byte, 16), make([]byte, 16)}
	n, err := q.Post(
		fabric.Op{Kind: fabric.Recv, Conn: server, ID: 0, Buf: bufs[0]},
		fabric.Op{Kind: fabric.Recv, Conn: server, ID: 1, Buf: bufs[1]},
		fabric.Op{Kind: fabric.Send, Conn: client, Buf: []byte("first")},
		fabric.Op{Kind: fabric.Send, Conn: client, Buf: []byte("second")},
	)
	if err != nil {
		log.Panic(err)
	}

	done := make([]fabric.Completion, n)
	if _, err := q.Wait(ctx, done, n); err != nil {
		log.Panic(err)
	}
	for _, c := range done {
		if c.Err != nil {
			log.Panic(c.Err)
		}
		if c.Kind == fabric.Recv {
			fmt.Printf("receive %d got %q\n", c.ID, bufs[c.ID][:c.N])
		}
	}
	// Output:
	// receive 0 got "first"
	// receive 1 got "second"
}

// A reply that is sent with Expected needs its receive to be there. SendRecv posts that
// first, and then the request.
func ExampleOp_expected() {
	ctx := context.Background()
	f, client, server := loopback(ctx)
	defer f.Close()
	go func() {
		if request, err := server.Do(ctx, fabric.Op{Kind: fabric.Recv}); err == nil {
			reply := fabric.Op{Kind: fabric.Send, Flags: fabric.Tagged | fabric.Expected, Tag: request.Data, Buf: []byte("pong")}
			_, _ = server.Do(ctx, reply) // the caller's timeout tells of a failure
		}
	}()

	const tag = 7
	reply := make([]byte, 4)
	_, err := client.SendRecv(ctx,
		fabric.Op{Kind: fabric.Send, Flags: fabric.WithData, Data: tag},
		fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged, Tag: tag, Buf: reply})
	fmt.Println(string(reply), err)
	// Output: pong <nil>
}

// With the flag Multi, one buffer takes messages until little of it is left.
func ExampleOp_multi() {
	ctx := context.Background()
	f, client, server := loopback(ctx)
	defer f.Close()

	q, err := f.NewQueue(fabric.QueueOptions{})
	if err != nil {
		log.Panic(err)
	}
	buf := make([]byte, 16)
	if _, err := q.Post(fabric.Op{Kind: fabric.Recv, Flags: fabric.Multi, Conn: server, Buf: buf, MinFree: 8}); err != nil {
		log.Panic(err)
	}
	for _, msg := range []string{"one", "two", "three"} {
		if err := client.Send(ctx, []byte(msg)); err != nil {
			log.Panic(err)
		}
	}

	for done := make([]fabric.Completion, 1); ; {
		if _, err := q.Wait(ctx, done, 1); err != nil {
			log.Panic(err)
		}
		c := done[0]
		if c.Flags&fabric.More == 0 {
			fmt.Println("the buffer is back")
			return
		}
		fmt.Printf("%q at %d\n", buf[c.Offset:][:c.N], c.Offset)
	}
	// Output:
	// "one" at 0
	// "two" at 3
	// "three" at 6
	// the buffer is back
}

// One goroutine serves two queues.
func ExampleWaitAny() {
	ctx := context.Background()
	f, client, server := loopback(ctx)
	defer f.Close()

	names := []string{"urgent", "routine"}
	var queues []*fabric.Queue
	for tag := range names {
		q, err := f.NewQueue(fabric.QueueOptions{})
		if err != nil {
			log.Panic(err)
		}
		if _, err := q.Post(fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged, Tag: uint64(tag), Conn: server}); err != nil {
			log.Panic(err)
		}
		queues = append(queues, q)
	}
	if err := client.SendTagged(ctx, 1, nil); err != nil {
		log.Panic(err)
	}

	i, err := fabric.WaitAny(ctx, queues...)
	if err != nil {
		log.Panic(err)
	}
	n, err := queues[i].Wait(ctx, make([]fabric.Completion, 8), 0)
	fmt.Println(names[i], n, err)
	// Output: routine 1 <nil>
}

// A queue that busy-polls has the lowest latency, and takes a core while it waits.
func ExampleQueueOptions_busyPoll() {
	ctx := context.Background()
	f, client, server := loopback(ctx)
	defer f.Close()

	q, err := f.NewQueue(fabric.QueueOptions{BusyPoll: true})
	if err != nil {
		log.Panic(err)
	}
	buf := make([]byte, 4)
	if _, err := q.Post(fabric.Op{Kind: fabric.Recv, Conn: server, Buf: buf}, fabric.Op{Kind: fabric.Send, Conn: client, Buf: []byte("ping")}); err != nil {
		log.Panic(err)
	}
	n, err := q.Wait(ctx, make([]fabric.Completion, 2), 2)
	fmt.Println(n, string(buf), err)
	// Output: 2 ping <nil>
}

// A program with a poll loop of its own sleeps there until a queue has completions.
func ExampleQueue_SyscallConn() {
	ctx := context.Background()
	f, client, server := loopback(ctx)
	defer f.Close()

	q, err := f.NewQueue(fabric.QueueOptions{})
	if err != nil {
		log.Panic(err)
	}
	raw, err := q.SyscallConn()
	if err != nil {
		log.Panic(err)
	}
	buf := make([]byte, 16)
	if _, err := q.Post(fabric.Op{Kind: fabric.Recv, Conn: server, Buf: buf}); err != nil {
		log.Panic(err)
	}
	if err := client.Send(ctx, []byte("wake up")); err != nil {
		log.Panic(err)
	}

	err = raw.Control(func(fd uintptr) {
		fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}} // and the program's own
		for fds[0].Revents == 0 {
			if _, err := unix.Poll(fds, -1); err != nil && !errors.Is(err, unix.EINTR) {
				log.Panic(err)
			}
		}
	})
	if err != nil {
		log.Panic(err)
	}
	done := make([]fabric.Completion, 1)
	if _, err := q.Wait(ctx, done, 0); err != nil {
		log.Panic(err)
	}
	fmt.Printf("%s\n", buf[:done[0].N])
	// Output: wake up
}

func ExampleFabric_Discover() {
	f, err := fabric.Open(fabric.Config{})
	if err != nil {
		log.Panic(err)
	}
	defer f.Close()

	found, err := f.Discover(fabric.Hints{Transport: "tcp", Interface: "lo", Caps: fabric.CapAtomics})
	if err != nil {
		log.Panic(err)
	}
	for _, info := range found {
		fmt.Println(info.Type, info.Caps)
	}
	// Output:
	// connected messages,tagged,rma,atomics,multi-recv,shared-recv
	// connectionless messages,tagged,rma,atomics,multi-recv,shared-recv,lanes
}

// must keeps the examples short: a real program would handle the error.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
