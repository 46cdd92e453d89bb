//go:build linux

package conformance

import (
	"slices"
	"testing"

	"github.com/fabric/fabric"
)

// Each message is acknowledged only once it is received, and acks have to keep their order.
func TestUnreceivedPlainMessagesBlockNothingBehindThem(t *testing.T) {
	for _, size := range []int{0, 100, 12 << 20} {
		ctx, msg := testContext(t), pattern(1, size)
		client, server := connect(t, fabric.Config{Plain: true})
		send := fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered, Buf: msg}
		write := fabric.Op{Kind: fabric.Write, ID: 1, Key: server.expose(t, make([]byte, 1)).Key(), Buf: []byte{1}}
		client.post(t, send, send)
		eventually(t, "both have come", func() bool { return server.Info().Buffered >= 2*max(size, messageOverhead) })
		client.post(t, write)

		check(t, server.Write(ctx, client.expose(t, make([]byte, 1)).Key(), 0, []byte{1}))
		check(t, client.Read(ctx, write.Key, 0, make([]byte, 1)))
		client.wantQuiet(t)
		server.wantMessage(t, msg)
		check(t, client.next(t).Err)
		check(t, client.Read(ctx, write.Key, 0, make([]byte, 1)))
		client.wantQuiet(t)
		server.wantMessage(t, msg)
		client.takeOK(t, 2)
	}
}

func TestPlainPeersGetFairShares(t *testing.T) {
	const budget, size = 64 << 20, 1 << 20
	server := newSide(t, fabric.Config{MaxBuffered: budget})
	var held []int
	for range 2 {
		m, s := joinMock(t, sideOn(server.fabric), true)
		m.flood(t, rawFrame{op: frameMessage, payload: size}.filled())
		s.awaitReason(t, "held back")
		held = append(held, s.Info().Buffered>>20)
	}
	// Each peer may buffer as much of the budget as it leaves free, and a quarter is kept for
	// ordinary windows.
	if want := []int{24, 12}; !slices.Equal(held, want) {
		t.Errorf("the peers have %v MiB, want %v", held, want)
	}
}

func TestCanceledOfferToAPlainPeer(t *testing.T) {
	cfg := fabric.Config{Plain: true}
	offer := func(t *testing.T, msg []byte) (from, to station) {
		from, to = newStation(t, cfg), newStation(t, cfg)
		from.post(fabric.Op{Kind: fabric.Send, Flags: fabric.Tagged, ID: 1, Addr: to.Addr(), Buf: msg})
		to.do(fabric.Op{Kind: fabric.Peek, Flags: fabric.Tagged})
		from.queue.Cancel(1)
		wantErr(t, from.collect(from.queue, 1)[0].Err, fabric.ErrCanceled)
		clear(msg)
		from.tell(to, "others pass it")
		return from, to
	}
	t.Run("is sent from a copy", func(t *testing.T) {
		from, to := offer(t, pattern(1, longSize))
		buf := make([]byte, longSize)
		to.do(fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged, Buf: buf})
		wantSame(t, "message", buf, pattern(1, longSize))
		to.tell(from, "still there")
	})
	t.Run("is too long for a copy", func(t *testing.T) {
		_, to := offer(t, pattern(1, 2*longSize))
		wantErr(t, errOf(to.Do(to.ctx, fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged})), fabric.ErrReset, fabric.ErrConsumed)
	})
}

// libfabric's indexes tell 254 offers apart, so the others wait their turn.
func TestMoreOffersThanIndexes(t *testing.T) {
	const messages = 600
	cfg := fabric.Config{Plain: true, EagerLimit: 8}
	from, to := newStation(t, cfg), newStation(t, cfg)
	for i := range messages {
		from.post(fabric.Op{Kind: fabric.Send, Flags: fabric.Tagged, Tag: uint64(i), Addr: to.Addr(), Buf: pattern(i, 16)})
	}
	for _, batch := range slices.Collect(slices.Chunk(make([]int, messages), 200)) {
		first := to.do(fabric.Op{Kind: fabric.Peek, Flags: fabric.Tagged, Ignore: 1<<64 - 1}).Tag
		for i := range slices.Backward(batch) {
			buf := make([]byte, 16)
			to.do(fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged, Tag: first + uint64(i), Buf: buf})
			wantSame(t, "message", buf, pattern(int(first)+i, 16))
		}
	}
	for _, done := range from.collect(from.queue, messages) {
		check(t, done.Err)
	}
}
