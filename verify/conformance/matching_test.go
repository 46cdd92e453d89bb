//go:build linux

package conformance

import (
	"errors"
	"slices"
	"testing"

	"github.com/fabric/fabric"
)

const anyTag = ^uint64(0)

func taggedRecv(id, tag, ignore uint64, buf []byte) fabric.Op {
	return fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged, ID: id, Tag: tag, Ignore: ignore, Buf: buf}
}

func TestTagsPickTheirMessage(t *testing.T) {
	for _, size := range []int{100, longSize} {
		client, server := connect(t, fabric.Config{})
		tags := []uint64{0, 7, anyTag, 1 << 63}
		for i, tag := range tags {
			client.post(t, fabric.Op{Kind: fabric.Send, Flags: fabric.Tagged, Tag: tag, Buf: pattern(i, size)})
		}
		for i, tag := range slices.Backward(tags) {
			buf := make([]byte, size)
			wantEqual(t, "length", must(server.RecvTagged(testContext(t), tag, buf)), size)
			wantSame(t, "message", buf, pattern(i, size))
		}
		client.takeOK(t, len(tags))
	}
}

func TestOldestMatchingReceiveWins(t *testing.T) {
	client, server := connect(t, fabric.Config{})
	server.post(t,
		taggedRecv(0, 0x20, 0x0f, nil),
		taggedRecv(1, 0x11, 0, nil),
		taggedRecv(2, 0x1f, 0x0f, nil), // the ignored bits of its own tag do not count
		taggedRecv(3, 0, anyTag, nil),
		taggedRecv(4, 0x11, 0, nil),
	)
	for _, step := range []struct{ tag, id uint64 }{{0x11, 1}, {0x11, 2}, {0x11, 3}, {0x11, 4}, {0x2a, 0}} {
		check(t, client.SendTagged(testContext(t), step.tag, nil))
		c := server.next(t)
		check(t, c.Err)
		wantEqual(t, "receive and tag", [2]uint64{c.ID, c.Tag}, [2]uint64{step.id, step.tag})
		wantEqual(t, "flags", c.Flags, fabric.Tagged)
	}
}

func TestOldestMatchingMessageWins(t *testing.T) {
	client, server := connect(t, fabric.Config{})
	for i, tag := range []uint64{0x21, 0x12, 0x11, 0x12, 0x22} {
		check(t, client.SendTagged(testContext(t), tag, []byte{byte(i)}))
	}
	wantWorking(t, client.Conn, server.Conn)
	for _, step := range []struct {
		tag, ignore uint64
		want        byte
	}{{0x10, 0x0f, 1}, {0x02, 0xf0, 3}, {0, anyTag, 0}, {0x22, 0, 4}, {0, anyTag, 2}} {
		buf := make([]byte, 1)
		server.do(t, taggedRecv(0, step.tag, step.ignore, buf))
		wantEqual(t, "message", buf[0], step.want)
	}
}

func TestTaggedAndUntaggedNeverMatch(t *testing.T) {
	client, server := connect(t, fabric.Config{})
	server.post(t, taggedRecv(0, 0, anyTag, nil))
	check(t, server.SendTagged(testContext(t), 0, []byte("tagged")))
	wantWorking(t, client.Conn, server.Conn)
	server.wantQuiet(t)
}

func TestPeekLeavesTheMessage(t *testing.T) {
	bothSizes(t, func(t *testing.T, cfg fabric.Config, size int) {
		client, server := connect(t, cfg)
		server.post(t, fabric.Op{Kind: fabric.Peek})
		client.post(t, fabric.Op{Kind: fabric.Send, Flags: fabric.WithData, Data: 9, Buf: pattern(1, size)})
		want := fabric.Completion{Kind: fabric.Peek, Flags: fabric.WithData, Conn: server.Conn, Addr: server.RemoteAddr(), Len: size, Data: 9}
		wantEqual(t, "a peek that waited", server.next(t), want)
		wantEqual(t, "a later peek", server.do(t, fabric.Op{Kind: fabric.Peek, Flags: fabric.NoWait}), want)
		server.wantMessage(t, pattern(1, size))
	})
}

func TestPeekByTagSkipsMatchedMessages(t *testing.T) {
	client, server := connect(t, fabric.Config{})
	server.post(t, fabric.Op{Kind: fabric.Peek, Flags: fabric.Tagged, ID: 1, Tag: 0x10, Ignore: 0x0f}, taggedRecv(2, 0x11, 0, nil))
	for _, tag := range []uint64{0x21, 0x11, 0x12} {
		check(t, client.SendTagged(testContext(t), tag, nil))
	}
	wantEqual(t, "the tag peeked at", server.takeOK(t, 2)[1].Tag, 0x12)
}

func TestNoWait(t *testing.T) {
	bothSizes(t, func(t *testing.T, cfg fabric.Config, size int) {
		client, server := connect(t, cfg)
		buf := make([]byte, size)
		for _, kind := range []fabric.Kind{fabric.Recv, fabric.Peek} {
			err := errOf(server.Do(testContext(t), fabric.Op{Kind: kind, Flags: fabric.NoWait}))
			wantErr(t, err, fabric.ErrNoMessage)
			wantNot(t, err, fabric.ErrConsumed)
		}
		client.post(t, fabric.Op{Kind: fabric.Send, Buf: pattern(1, size)})
		server.do(t, fabric.Op{Kind: fabric.Peek})
		server.do(t, fabric.Op{Kind: fabric.Recv, Flags: fabric.NoWait, Buf: buf})
		wantSame(t, "message", buf, pattern(1, size))
	})
}

func TestExpectedIsDroppedWithoutAReceive(t *testing.T) {
	for _, size := range []int{100, longSize} {
		client, server := connect(t, fabric.Config{})
		client.do(t, fabric.Op{Kind: fabric.Send, Flags: fabric.Expected, Buf: []byte("unnoticed")})
		send := fabric.Op{Kind: fabric.Send, Flags: fabric.Expected | fabric.Delivered, Buf: pattern(1, size)}
		wantErr(t, errOf(client.Do(testContext(t), send)), fabric.ErrUnexpected, fabric.ErrNotExecuted)
		wantEqual(t, "messages dropped", server.fabric.Stats().DroppedMessages, 2)
		wantEqual(t, "bytes buffered", server.Info().Buffered, 0)

		buf := make([]byte, size)
		server.post(t, fabric.Op{Kind: fabric.Recv, Buf: buf})
		client.do(t, send)
		server.takeOK(t, 1)
		wantSame(t, "message", buf, send.Buf)
	}
}

func TestPlainRefusesWhatLibfabricLacks(t *testing.T) {
	client, server := connect(t, fabric.Config{Plain: true})
	key := server.expose(t, make([]byte, 8)).Key()
	ops := []fabric.Op{
		{Kind: fabric.Send, Flags: fabric.Tagged},
		{Kind: fabric.Recv, Flags: fabric.Tagged},
		{Kind: fabric.Peek, Flags: fabric.Tagged},
		{Kind: fabric.Send, Flags: fabric.Expected},
	}
	for kind := range atomicModels {
		ops = append(ops, fabric.Op{Kind: kind, Key: key})
	}
	for _, op := range ops {
		op.Conn = client.Conn
		wantErr(t, errOf(client.Do(testContext(t), op)), errors.ErrUnsupported)
		wantErr(t, errOf(client.queue.Post(op)), errors.ErrUnsupported)
	}
	wantEqual(t, "bytes sent", client.fabric.Stats().BytesSent, 0)
	wantWorking(t, client.Conn, server.Conn)
}

func TestMultiPacksMessages(t *testing.T) {
	for _, c := range []struct {
		name          string
		room, minFree int
		sizes         []int // all but the last fit
	}{
		{"until it is full", 30, 0, []int{10, 0, 20, 1}},
		{"until less than MinFree is left", 100, 40, []int{30, 30, 1, 1}},
		{"until the next does not fit", 100, 0, []int{60, 41}},
		{"long ones", 2*longSize + 5, 0, []int{longSize, 5, longSize, 1}},
	} {
		t.Run(c.name, func(t *testing.T) {
			protocols(t, func(t *testing.T, cfg fabric.Config) {
				client, server := connect(t, cfg)
				buf, last := make([]byte, c.room), len(c.sizes)-1
				server.post(t, fabric.Op{Kind: fabric.Recv, Flags: fabric.Multi, ID: 5, Buf: buf, MinFree: c.minFree})
				offset := 0
				for i, size := range c.sizes[:last] {
					check(t, client.Send(testContext(t), pattern(i, size)))
					wantEqual(t, "a message's completion", server.next(t), fabric.Completion{
						Kind: fabric.Recv, Flags: fabric.More, ID: 5, Conn: server.Conn, Addr: server.RemoteAddr(), N: size, Len: size, Offset: offset,
					})
					wantSame(t, "message", buf[offset:][:size], pattern(i, size))
					offset += size
				}
				check(t, client.Send(testContext(t), pattern(last, c.sizes[last])))
				wantEqual(t, "flags of the last completion", server.takeOK(t, 1)[5].Flags, 0)
				server.wantMessage(t, pattern(last, c.sizes[last]))
			})
		})
	}
}

func TestMultiTakesKeptMessagesUntilCanceled(t *testing.T) {
	client, server := connect(t, fabric.Config{})
	for i, tag := range []uint64{0x11, 0x21, 0x12} {
		check(t, client.SendTagged(testContext(t), tag, []byte{'a' + byte(i)}))
	}
	wantWorking(t, client.Conn, server.Conn)
	buf := []byte("....")
	server.post(t, fabric.Op{Kind: fabric.Recv, Flags: fabric.Multi | fabric.Tagged, ID: 5, Tag: 0x10, Ignore: 0x0f, Buf: buf})
	server.queue.Cancel(5)
	done := server.take(t, 3)
	wantEqual(t, "tags", [2]uint64{done[0].Tag, done[1].Tag}, [2]uint64{0x11, 0x12})
	wantEqual(t, "buffer", string(buf), "ac..")
	wantErr(t, done[2].Err, fabric.ErrCanceled)
	wantEqual(t, "More in the last completion", done[2].Flags&fabric.More, 0)
}

func TestMultiTruncatesWhatCouldNeverFit(t *testing.T) {
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		client, server := connect(t, cfg)
		server.post(t, fabric.Op{Kind: fabric.Recv, Flags: fabric.Multi, Buf: make([]byte, 10)})
		check(t, client.Send(testContext(t), pattern(1, 11)))
		part := server.next(t)
		wantErr(t, part.Err, fabric.ErrTruncated)
		wantEqual(t, "N and Len", [2]int{part.N, part.Len}, [2]int{10, 11})
		server.takeOK(t, 1)
	})
}
