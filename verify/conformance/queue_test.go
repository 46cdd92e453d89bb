//go:build linux

package conformance

import (
	"context"
	"errors"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric"
)

// withQueue returns s with another queue for its operations.
func (s side) withQueue(opts fabric.QueueOptions) side {
	s.queue = must(s.fabric.NewQueue(opts))
	return s
}

func TestWaitThreshold(t *testing.T) {
	for name, opts := range map[string]fabric.QueueOptions{"parked": {}, "busy": {BusyPoll: true}} {
		t.Run(name, func(t *testing.T) {
			ctx := testContext(t)
			client, server := connect(t, fabric.Config{})
			server = server.withQueue(opts)
			server.post(t, slices.Repeat([]fabric.Op{{Kind: fabric.Recv}}, 5)...)
			server.wantQuiet(t)

			out, n := make([]fabric.Completion, 8), 0
			waited := start(func() (err error) {
				n, err = server.queue.Wait(ctx, out, 3)
				return err
			})
			for range 3 {
				client.do(t, fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered})
			}
			check(t, <-waited)
			wantEqual(t, "completions at the threshold", n, 3)

			client.do(t, fabric.Op{Kind: fabric.Send})
			must(fabric.WaitAny(ctx, server.queue))
			n, err := server.queue.Wait(soon(t), out, 2)
			wantErr(t, err, fabric.ErrTimeout)
			wantEqual(t, "completions at the deadline", n, 1)
		})
	}
}

func TestWaitLeavesWhatDoesNotFit(t *testing.T) {
	client, _ := connect(t, fabric.Config{})
	for id := range uint64(5) {
		client.post(t, fabric.Op{Kind: fabric.Recv, Flags: fabric.NoWait, ID: id})
	}
	wantEqual(t, "completions with no room", must(client.queue.Wait(testContext(t), nil, 0)), 0)
	for i, c := range slices.Concat(client.take(t, 2), client.take(t, 3)) {
		wantEqual(t, "ID", c.ID, uint64(i))
	}
	client.wantQuiet(t)
}

func TestOneQueueServesManyConnections(t *testing.T) {
	const n = 9
	cfg := fabric.Config{Loops: 4}
	clients, server := newSide(t, cfg), newSide(t, cfg)
	var sends, recvs []fabric.Op
	for i := range uint64(n) {
		from, to := join(t, clients, server)
		sends = append(sends, fabric.Op{Kind: fabric.Send, Flags: fabric.WithData, Conn: from.Conn, Data: i})
		recvs = append(recvs, fabric.Op{Kind: fabric.Recv, Conn: to.Conn, ID: i})
	}
	server.post(t, recvs...)
	clients.post(t, sends...)
	got := server.takeOK(t, n)
	for _, recv := range recvs {
		wantEqual(t, "connection", got[recv.ID].Conn, recv.Conn)
		wantEqual(t, "data", got[recv.ID].Data, recv.ID)
	}
}

func TestCancelEndsOnlyItsID(t *testing.T) {
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		client, server := connect(t, cfg)
		server.post(t, fabric.Op{Kind: fabric.Recv, ID: 1}, fabric.Op{Kind: fabric.Recv, ID: 2}, fabric.Op{Kind: fabric.Peek, ID: 1})
		server.queue.Cancel(3)
		server.wantQuiet(t)

		server.queue.Cancel(1)
		server.queue.Cancel(1)
		out := make([]fabric.Completion, 4)
		wantEqual(t, "completions ready when Cancel returns", must(server.queue.Wait(testContext(t), out, 0)), 2)
		for _, c := range out[:2] {
			wantEqual(t, "ID", c.ID, 1)
			wantErr(t, c.Err, fabric.ErrCanceled, context.Canceled)
		}

		client.do(t, fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered})
		server.queue.Cancel(2) // too late
		server.takeOK(t, 1)
		server.wantQuiet(t)
	})
}

func TestQueueCloseEndsItsOperationsOnly(t *testing.T) {
	client, server := connect(t, fabric.Config{})
	server.post(t, fabric.Op{Kind: fabric.Recv})
	check(t, server.queue.Close())
	wantErr(t, server.next(t).Err, fabric.ErrClosed)
	wantErr(t, errOf(server.queue.Wait(testContext(t), nil, 0)), fabric.ErrClosed)
	wantErr(t, errOf(server.queue.Post(fabric.Op{Kind: fabric.Recv, Conn: server.Conn})), fabric.ErrClosed)
	wantWorking(t, client.Conn, server.Conn)
}

func TestPostStopsAtTheFirstRefusal(t *testing.T) {
	client, server := connect(t, fabric.Config{})
	send := fabric.Op{Kind: fabric.Send, Conn: client.Conn, Buf: []byte("one")}
	n, err := client.queue.Post(send, fabric.Op{Conn: client.Conn}, send)
	wantErr(t, err, fabric.ErrInvalid)
	wantEqual(t, "operations accepted", n, 1)
	client.takeOK(t, 1)
	server.wantMessage(t, send.Buf)
	wantWorking(t, client.Conn, server.Conn)
	client.wantQuiet(t)
}

func TestChainRunsInOrder(t *testing.T) {
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		client, server := connect(t, cfg)
		want, relayed := pattern(1, longSize), make([]byte, longSize)
		source, sink := server.expose(t, want), server.expose(t, make([]byte, longSize))
		client.post(t,
			fabric.Op{Kind: fabric.Read, Key: source.Key(), Buf: relayed},
			fabric.Op{Kind: fabric.Write, Flags: fabric.Chained, Key: sink.Key(), Buf: relayed},
			fabric.Op{Kind: fabric.Send, Flags: fabric.Chained},
		)
		server.wantMessage(t, nil)
		wantEqual(t, "writes applied before the message", sink.Writes(), 1)
		client.takeOK(t, 3)
		client.wantMemory(t, sink.Key(), want)
	})
}

func TestChainStopsAtAFailure(t *testing.T) {
	client, server := connect(t, fabric.Config{})
	key := server.expose(t, make([]byte, 8)).Key()
	for cause, first := range map[error]fabric.Op{
		fabric.ErrRange:     {Kind: fabric.Write, Key: key, Buf: make([]byte, 9)},
		fabric.ErrNoMessage: {Kind: fabric.Recv, Flags: fabric.NoWait},
		fabric.ErrCanceled:  {Kind: fabric.Recv, ID: 1},
	} {
		client.post(t, first,
			fabric.Op{Kind: fabric.FetchAdd, Flags: fabric.Chained, Key: key, Operand: 1},
			fabric.Op{Kind: fabric.Send, Flags: fabric.Chained, Buf: []byte("never")},
		)
		client.queue.Cancel(1)
		done := client.take(t, 3)
		wantErr(t, done[0].Err, cause)
		wantErr(t, done[1].Err, fabric.ErrChain, fabric.ErrNotExecuted)
		wantErr(t, done[2].Err, fabric.ErrChain, fabric.ErrNotExecuted)
	}
	client.wantMemory(t, key, make([]byte, 8))
	wantWorking(t, client.Conn, server.Conn)
}

func TestChainIsNeverCutForRoom(t *testing.T) {
	client, _ := connect(t, fabric.Config{})
	client = client.withQueue(fabric.QueueOptions{Depth: 3})
	head, link := fabric.Op{Kind: fabric.Send, Conn: client.Conn}, fabric.Op{Kind: fabric.Send, Flags: fabric.Chained, Conn: client.Conn}
	n, err := client.queue.Post(head, head, link, link)
	wantErr(t, err, fabric.ErrFull)
	wantEqual(t, "operations accepted", n, 1)
	client.takeOK(t, 1)
	wantNamed(t, errOf(client.queue.Post(head, link, link, link)), fabric.ErrLimit, "Depth")
	client.post(t, head, link, link)
	client.takeOK(t, 3)
}

func TestWaitAny(t *testing.T) {
	ctx := testContext(t)
	hub := open(t, fabric.Config{Loops: 3})
	var clients, servers []side
	var queues []*fabric.Queue
	for range 10 {
		client, server := join(t, newSide(t, fabric.Config{Loops: 1}), sideOn(hub))
		server.post(t, fabric.Op{Kind: fabric.Recv}, fabric.Op{Kind: fabric.Recv})
		clients, servers, queues = append(clients, client), append(servers, server), append(queues, server.queue)
	}
	wantErr(t, errOf(fabric.WaitAny(soon(t), queues...)), fabric.ErrTimeout)

	for i, client := range clients {
		sent := start(func() error { return client.Send(ctx, nil) })
		wantEqual(t, "the queue with a completion", must(fabric.WaitAny(ctx, queues...)), i)
		servers[i].takeOK(t, 1)
		check(t, <-sent)
	}
	for _, i := range []int{7, 4} {
		check(t, clients[i].Send(ctx, nil))
		must(fabric.WaitAny(ctx, queues[i]))
	}
	wantEqual(t, "the lower of two", must(fabric.WaitAny(ctx, queues...)), 4)

	idle := must(hub.NewQueue(fabric.QueueOptions{}))
	closed := start(idle.Close)
	wantEqual(t, "the closed queue", must(fabric.WaitAny(ctx, queues[0], idle)), 1)
	check(t, <-closed)
}

// pollQueue reports whether poll(2) finds q's descriptor readable in time.
func pollQueue(t testing.TB, q *fabric.Queue, milliseconds int) (readable bool) {
	t.Helper()
	check(t, must(q.SyscallConn()).Control(func(fd uintptr) {
		fds := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		var err error = unix.EINTR
		for errors.Is(err, unix.EINTR) {
			_, err = unix.Poll(fds, milliseconds)
		}
		check(t, err)
		readable = fds[0].Revents == unix.POLLIN
	}))
	return readable
}

func TestSyscallConnIsReadableWhileThereAreCompletions(t *testing.T) {
	audited(t, func(t *testing.T, _ *audit, cfg fabric.Config) {
		client, server := connect(t, cfg)
		server.post(t, fabric.Op{Kind: fabric.Recv, Flags: fabric.NoWait}, fabric.Op{Kind: fabric.Recv, Flags: fabric.NoWait})
		for left := 2; left > 0; left-- {
			wantEqual(t, "readable with completions from before", pollQueue(t, server.queue, 0), true)
			server.next(t)
		}
		for range 100 {
			server.post(t, fabric.Op{Kind: fabric.Recv})
			wantEqual(t, "readable while empty", pollQueue(t, server.queue, 0), false)
			sent := start(func() error { return client.Send(t.Context(), nil) })
			wantEqual(t, "woken by a message", pollQueue(t, server.queue, int(patience.Milliseconds())), true)
			wantEqual(t, "completions", must(server.queue.Wait(t.Context(), make([]fabric.Completion, 2), 0)), 1)
			check(t, <-sent)
		}
		check(t, client.Close())
		wantEqual(t, "woken by an event", pollQueue(t, server.queue, int(patience.Milliseconds())), true)
	})
}

// A link holds its batch from a send on the short path until the flush, and a batch is 32 KiB.
func TestPostToManyConnectionsTakesFewBatches(t *testing.T) {
	const conns, mostPerSend = 128, 8 << 10
	senders, receivers := open(t, fabric.Config{Loops: 1}), open(t, fabric.Config{Loops: 1})
	queue := must(senders.NewQueue(fabric.QueueOptions{}))
	ops := make([]fabric.Op, conns)
	for i := range ops {
		c, _ := join(t, sideOn(senders), sideOn(receivers))
		ops[i] = fabric.Op{Kind: fabric.Send, Conn: c.Conn, Buf: make([]byte, 64)}
	}
	done := make([]fabric.Completion, conns)
	before := allocatedBytes()
	must(queue.Post(ops...))
	must(queue.Wait(testContext(t), done, conns))
	if each := (allocatedBytes() - before) / conns; each > mostPerSend {
		t.Errorf("each send has allocated %d bytes, want at most %d", each, mostPerSend)
	}
}
