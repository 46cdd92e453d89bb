//go:build linux

package conformance

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/fabric/fabric"
)

func TestMalformedAddresses(t *testing.T) {
	f := open(t, fabric.Config{})
	for _, addr := range []string{
		"", "127.0.0.1", "127.0.0.1:", "127.0.0.1:http", "127.0.0.1:-1", "127.0.0.1:65536",
		"::1:7471", "[::1", "tcp://", "ftp://127.0.0.1:1", "127.0.0.1:1#x",
	} {
		wantNamed(t, errOf(f.Dial(testContext(t), addr, fabric.DialOptions{})), fabric.ErrInvalid, addr)
		wantNamed(t, errOf(f.Listen(testContext(t), addr, fabric.ListenOptions{})), fabric.ErrInvalid, addr)
		wantErr(t, errOf(f.Resolve(testContext(t), addr)), fabric.ErrInvalid)
	}
	wantNamed(t, errOf(f.Dial(testContext(t), "127.0.0.1:0", fabric.DialOptions{})), fabric.ErrInvalid, "port 0")
	// No query can hold an empty label, so the resolver refuses this without asking anyone.
	wantDialError(t, errOf(f.Dial(testContext(t), "no..name:1", fabric.DialOptions{})), fabric.ErrUnreachable, "no..name:1")
}

func TestBadArgumentsAreNamed(t *testing.T) {
	ctx, addr := testContext(t), heldPort(t)
	s, foreign := connect(t, fabric.Config{})
	f, tooLong, whole := s.fabric, make([]byte, fabric.MaxPrivateData+1), make([]byte, 24)
	memory := whole[8:16]
	region, another := s.expose(t, memory), s.expose(t, memory)
	withQueue := listen(t, f, fabric.ListenOptions{Queue: s.queue})
	dialed := startDial(ctx, foreign.fabric, withQueue.Addr().String(), fabric.DialOptions{})
	req := s.next(t).Request

	for _, c := range []struct {
		names string
		err   error
	}{
		{"MaxPrivateData", errOf(f.Dial(ctx, addr, fabric.DialOptions{Data: tooLong}))},
		{"Timeout", errOf(f.Dial(ctx, addr, fabric.DialOptions{Timeout: -1}))},
		{"another Fabric", errOf(f.Dial(ctx, addr, fabric.DialOptions{Queue: foreign.queue}))},
		{"MaxPending", errOf(f.Listen(ctx, addr, fabric.ListenOptions{MaxPending: -1}))},
		{"another Fabric", errOf(f.Listen(ctx, addr, fabric.ListenOptions{Queue: foreign.queue}))},
		{"Queue", errOf(withQueue.Next(ctx))},
		{"MaxPrivateData", errOf(req.Accept(ctx, fabric.AcceptOptions{Data: tooLong}))},
		{"another Fabric", errOf(req.Accept(ctx, fabric.AcceptOptions{Queue: foreign.queue}))},
		{"MaxPrivateData", req.Reject(tooLong)},
		{"Depth", errOf(f.NewQueue(fabric.QueueOptions{Depth: -1}))},
		{"Depth", errOf(f.NewQueue(fabric.QueueOptions{Depth: 1<<24 + 1}))},
		{"room", errOf(s.queue.Wait(ctx, nil, 1))},
		{"-1", errOf(s.queue.Wait(ctx, nil, -1))},
		{"another Fabric", errOf(s.queue.Post(fabric.Op{Kind: fabric.Send, Conn: foreign.Conn}))},
		{"Conn", errOf(s.queue.Post(fabric.Op{Kind: fabric.Send}))},
		{"another connection", errOf(s.Do(ctx, fabric.Op{Kind: fabric.Send, Conn: foreign.Conn}))},
		{"Queue", errOf(s.Do(ctx, fabric.Op{Kind: fabric.Recv, Flags: fabric.Multi, Buf: memory}))},
		{"no queue", errOf(fabric.WaitAny(ctx))},
		{"nil", errOf(fabric.WaitAny(ctx, nil, s.queue))},
		{"nil", errOf(fabric.WaitAny(ctx, s.queue, nil))},
		{"different Fabrics", errOf(fabric.WaitAny(ctx, s.queue, foreign.queue))},
		{"Access", errOf(f.Register(memory, fabric.RegionOptions{Access: fabric.Once}))},
		{"nil", errOf(region.Grant(nil, memory, allAccess))},
		{"another Fabric", errOf(region.Grant(foreign.Conn, memory, allAccess))},
		{"access", errOf(region.Grant(s.Conn, memory, fabric.Once))},
		{"access", errOf(region.Grant(s.Conn, memory, math.MaxUint8))},
		{"slice", errOf(region.Grant(s.Conn, whole[7:15], allAccess))},
		{"slice", errOf(region.Grant(s.Conn, whole[9:17], allAccess))},
		{"slice", errOf(region.Grant(s.Conn, whole, allAccess))},
		{"not a grant", region.Revoke(ctx, fabric.Key{})},
		{"not a grant", region.Revoke(ctx, region.Key())},
		{"not a grant", region.Revoke(ctx, foreign.expose(t, memory).Key())},
		{"not a grant", region.Revoke(ctx, must(another.Grant(s.Conn, memory, allAccess)))},
	} {
		wantNamed(t, c.err, fabric.ErrInvalid, c.names)
	}

	// None of that has used up the request, which can be answered once.
	wantWorking(t, must(req.Accept(ctx, fabric.AcceptOptions{})), must(dialed()))
	wantNamed(t, errOf(req.Accept(ctx, fabric.AcceptOptions{})), fabric.ErrInvalid, "answered")
	wantNamed(t, req.Reject(nil), fabric.ErrInvalid, "answered")
	foreign.wantMemory(t, region.Key(), make([]byte, 8))
}

func TestMalformedOpsAreRefused(t *testing.T) {
	client, server := connect(t, fabric.Config{})
	buf, key := make([]byte, 8), fabric.RawKey(0, 1)
	for _, c := range []struct {
		names string
		op    fabric.Op
	}{
		{"Kind", fabric.Op{}},
		{"Kind", fabric.Op{Kind: fabric.Closed}},
		{"Kind", fabric.Op{Kind: math.MaxUint8}},
		{"Addr", fabric.Op{Kind: fabric.Send, Addr: client.RemoteAddr()}},
		{"Addr", fabric.Op{Kind: fabric.Send, Addr: fabric.Addr{}.WithLane(1)}},
		{"flags", fabric.Op{Kind: fabric.Send, Flags: fabric.NoWait}},
		{"flags", fabric.Op{Kind: fabric.Recv, Flags: fabric.Delivered}},
		{"flags", fabric.Op{Kind: fabric.Recv, Flags: fabric.More}},
		{"flags", fabric.Op{Kind: fabric.Read, Flags: fabric.Tagged, Key: key}},
		{"flags", fabric.Op{Kind: fabric.Send, Flags: 1 << 15}},
		{"Tagged", fabric.Op{Kind: fabric.Send, Tag: 1}},
		{"Tagged", fabric.Op{Kind: fabric.Recv, Ignore: 1}},
		{"WithData", fabric.Op{Kind: fabric.Send, Data: 1}},
		{"Key", fabric.Op{Kind: fabric.Write}},
		{"Key", fabric.Op{Kind: fabric.Load}},
		{"Chained", fabric.Op{Kind: fabric.Send, Flags: fabric.Chained}},
		{"Multi", fabric.Op{Kind: fabric.Recv, Flags: fabric.Multi}},
		{"Multi", fabric.Op{Kind: fabric.Recv, Flags: fabric.Multi, Buf: buf, MinFree: 9}},
		{"Multi", fabric.Op{Kind: fabric.Recv, Flags: fabric.Multi, Buf: buf, MinFree: -1}},
		{"Multi", fabric.Op{Kind: fabric.Recv, Flags: fabric.Multi, Buf: buf, Bufs: [][]byte{buf}}},
		{"Multi", fabric.Op{Kind: fabric.Recv, Flags: fabric.Multi | fabric.NoWait, Buf: buf}},
	} {
		c.op.Conn = client.Conn
		wantNamed(t, errOf(client.Do(testContext(t), c.op)), fabric.ErrInvalid, c.names)
		wantNamed(t, errOf(client.queue.Post(c.op)), fabric.ErrInvalid, c.names)
	}
	tooMany := fabric.Op{Kind: fabric.Send, Conn: client.Conn, Bufs: make([][]byte, fabric.MaxBufs+1)}
	wantNamed(t, errOf(client.queue.Post(tooMany)), fabric.ErrLimit, "MaxBufs")
	client.wantQuiet(t)
	wantWorking(t, client.Conn, server.Conn)
}

// connCalls returns a call of each method that uses s's connection.
func connCalls(ctx context.Context, s side, key fabric.Key) map[string]func() error {
	buf := make([]byte, 8)
	return map[string]func() error{
		"Send":        func() error { return s.Send(ctx, buf) },
		"SendTagged":  func() error { return s.SendTagged(ctx, 1, buf) },
		"Recv":        func() error { return errOf(s.Recv(ctx, buf)) },
		"RecvTagged":  func() error { return errOf(s.RecvTagged(ctx, 1, buf)) },
		"Peek":        func() error { return errOf(s.Do(ctx, fabric.Op{Kind: fabric.Peek, Flags: fabric.NoWait})) },
		"Read":        func() error { return s.Read(ctx, key, 0, buf) },
		"Write":       func() error { return s.Write(ctx, key, 0, buf) },
		"WriteNotify": func() error { return s.WriteNotify(ctx, key, 0, buf, 1) },
		"FetchAdd":    func() error { return errOf(s.FetchAdd(ctx, key, 0, 1)) },
		"CompareSwap": func() error { return errOf(s.CompareSwap(ctx, key, 0, 0, 1)) },
		"Swap":        func() error { return errOf(s.Swap(ctx, key, 0, 1)) },
		"Load":        func() error { return errOf(s.Load(ctx, key, 0)) },
		"Post":        func() error { return errOf(s.queue.Post(fabric.Op{Kind: fabric.Send, Conn: s.Conn})) },
		"Info":        func() error { return s.Info().Err },
	}
}

func TestEveryCallOnAnEndedConnection(t *testing.T) {
	ctx := testContext(t)
	for name, c := range map[string]struct {
		end      func(s, peer side) error
		want     error
		shutdown error
	}{
		"closed":            {func(s, _ side) error { return s.Close() }, fabric.ErrClosed, fabric.ErrClosed},
		"shut down":         {func(s, _ side) error { return s.Shutdown(ctx) }, fabric.ErrClosed, nil},
		"its Fabric closed": {func(s, _ side) error { return s.fabric.Close() }, fabric.ErrClosed, fabric.ErrClosed},
		"peer closed":       {func(_, peer side) error { return peer.Close() }, fabric.ErrShutdown, nil},
		"peer aborted":      {func(_, peer side) error { peer.Abort(); return nil }, fabric.ErrReset, fabric.ErrReset},
		"aborted":           {func(s, _ side) error { s.Abort(); return nil }, fabric.ErrClosed, fabric.ErrClosed},
		"peer shut down":    {func(_, peer side) error { return peer.Shutdown(ctx) }, fabric.ErrShutdown, nil},
	} {
		t.Run(name, func(t *testing.T) {
			s, peer := connect(t, fabric.Config{})
			region, key := s.expose(t, nil), peer.expose(t, make([]byte, 8)).Key()
			check(t, c.end(s, peer))
			wantErr(t, s.awaitEnd(t), c.want)
			for method, call := range connCalls(ctx, s, key) {
				if err := call(); !errors.Is(err, c.want) {
					t.Errorf("%s: got %v, want %q", method, err, c.want)
				}
			}
			wantErr(t, errOf(region.Grant(s.Conn, nil, allAccess)), c.want)
			wantErr(t, s.Shutdown(ctx), c.shutdown)
			check(t, s.Close())
		})
	}
}

func TestEveryCallOnAClosedFabric(t *testing.T) {
	ctx, addr := testContext(t), heldPort(t)
	s, peer := connect(t, fabric.Config{})
	f, region, q := s.fabric, s.expose(t, nil), must(s.fabric.NewQueue(fabric.QueueOptions{}))
	grant, l := must(region.Grant(s.Conn, nil, allAccess)), listenAt(t, f, addr, fabric.ListenOptions{})
	dialed := startDial(ctx, peer.fabric, addr, fabric.DialOptions{})
	req := must(l.Next(ctx))
	check(t, f.Close())

	for method, err := range map[string]error{
		"Listen":      errOf(f.Listen(ctx, "127.0.0.1:0", fabric.ListenOptions{})),
		"Dial":        errOf(f.Dial(ctx, addr, fabric.DialOptions{})),
		"NewQueue":    errOf(f.NewQueue(fabric.QueueOptions{})),
		"Register":    errOf(f.Register(nil, fabric.RegionOptions{})),
		"Next":        errOf(l.Next(ctx)),
		"Accept":      errOf(req.Accept(ctx, fabric.AcceptOptions{})),
		"Reject":      req.Reject(nil),
		"Wait":        errOf(q.Wait(ctx, make([]fabric.Completion, 1), 1)),
		"SyscallConn": errOf(q.SyscallConn()),
		"WaitWrites":  region.WaitWrites(ctx, 1),
	} {
		if !errors.Is(err, fabric.ErrClosed) {
			t.Errorf("%s: got %v, want %q", method, err, fabric.ErrClosed)
		}
	}
	q.Cancel(0)
	wantEqual(t, "WaitAny", must(fabric.WaitAny(ctx, q)), 0)
	check(t, errors.Join(region.Revoke(ctx, grant), region.Close(), q.Close(), l.Close(), s.Close(), f.Close()))
	wantEqual(t, "connections and handshakes", [2]int64{f.Stats().Conns, f.Stats().PendingHandshakes}, [2]int64{})
	wantErr(t, errOf(dialed()), fabric.ErrRefused)
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// arbitraryOp makes no sense, but often enough passes the checks.
func arbitraryOp(r *rand.Rand, conn *fabric.Conn, key fabric.Key) fabric.Op {
	word := func() uint64 { return oneOf[uint64](r, 0, 0, 0, 0, 0, 1, 8, 1<<63, math.MaxUint64) }
	buf := func() []byte { return make([]byte, oneOf(r, 0, 1, 8, 100, 70<<10)) }
	return fabric.Op{
		Kind: oneOf(r, fabric.Send, fabric.Recv, fabric.Kind(r.IntN(20))), Flags: fabric.Flags(r.Uint32() & r.Uint32() & r.Uint32() & 0xff),
		Conn: conn, ID: word(), Buf: buf(), Bufs: oneOf(r, nil, nil, [][]byte{nil, buf()}), MinFree: int(word()),
		Tag: word(), Ignore: word(), Data: word(), Offset: word(), Operand: word(), Compare: word(),
		Key: oneOf(r, key, key, key, fabric.Key{}, fabric.RawKey(word(), word())),
	}
}

func TestArbitraryOpsEndOnce(t *testing.T) {
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		for seed := range uint64(over.rounds(20)) {
			r := rand.New(rand.NewPCG(seed, 0))
			client, server := connect(t, cfg)
			sides := [2]side{client, server}
			keys := [2]fabric.Key{server.expose(t, make([]byte, 1<<20)).Key(), client.expose(t, make([]byte, 1<<20)).Key()}
			var open [2]int
			for range 300 {
				i := r.IntN(2)
				s := sides[i]
				n, _ := s.queue.Post(arbitraryOp(r, s.Conn, keys[i]), arbitraryOp(r, s.Conn, keys[i]))
				open[i] += n
				if r.IntN(20) == 0 {
					s.queue.Cancel(r.Uint64N(2))
				}
			}
			for i, s := range sides {
				if !cfg.Plain && i == 0 {
					check(t, s.Info().Err)
				}
				wantOneOf(t, s.fabric.Close(), nil, fabric.ErrReset, fabric.ErrProtocol) // the peer may have ended first
				wantEqual(t, "final completions", countFinal(t, s.queue), open[i])
			}
		}
	})
}

// countFinal empties a closed queue, and counts the operations that have ended.
func countFinal(t *testing.T, q *fabric.Queue) (final int) {
	out := make([]fabric.Completion, 64)
	for {
		n, err := q.Wait(testContext(t), out, 1)
		for _, c := range out[:n] {
			if c.Kind < fabric.Requested && c.Flags&fabric.More == 0 {
				final++
			}
		}
		if err != nil {
			wantErr(t, err, fabric.ErrClosed)
			return final
		}
	}
}
