package session_test

import (
	"testing"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/prototest"
	"github.com/fabric/fabric/proto/internal/wire"
)

// libfabric's acks carry no id, so an ack that passed another would complete the wrong operation.
func TestAcksWaitBehindAnUnreceivedMessage(t *testing.T) {
	wholeAndInPieces(t, config{Libfabric: true}, func(t *testing.T, a, b *prototest.End) {
		delivered, memory := spec{Kind: core.Send, Flags: core.Delivered}, make([]byte, len(hello))
		first := a.Do(delivered, ordinal(1)).Waits()
		write := a.Write(b.Expose(memory), hello).Waits()
		second := a.Do(delivered, ordinal(2)).Waits()
		wantBytes(t, "the target", memory, hello)
		first.Waits()
		b.Recv(8).Holds(ordinal(1))
		first.Succeeds()
		write.Succeeds()
		second.Waits()
		b.Recv(8).Holds(ordinal(2))
		second.Succeeds()
	})
}

// Tagged messages are received in any order, so their acks cannot wait.
func TestTaggedMessageIsAcknowledgedOnArrival(t *testing.T) {
	a, b := prototest.Pair(t, config{Libfabric: true})
	a.Do(spec{Kind: core.Send, Flags: core.Delivered | core.Tagged}, hello).Succeeds()
	b.RecvTagged(0, 8).Holds(hello)
	wantCount(t, "acks", b.Out.Count(wire.Reply), 1, 1)
}

func TestCancelledReceiveLeavesAHalfArrivedMessageForTheNext(t *testing.T) {
	const size = 100 << 10
	a, b := prototest.Pair(t, config{Libfabric: true})
	first := b.Recv(size)
	a.Out.Hold()
	a.Send(noise(size))
	a.Send(hello)
	a.Out.Pass(size / 2)
	first.Waits().Cancel().IsRefused(core.Canceled)
	copy(first.Bytes, poisoned(size))
	a.Out.Release()
	b.Recv(size).Holds(noise(size))
	b.Recv(size).Holds(hello)
}

func TestCancelledOfferStillGoesFromACopy(t *testing.T) {
	const size = 100 << 10
	wholeAndInPieces(t, config{Libfabric: true}, func(_ *testing.T, a, b *prototest.End) {
		send := a.SendTagged(1, noise(size)).Waits().Cancel().Fails(core.Canceled)
		copy(send.Bytes, poisoned(size))
		b.RecvTagged(1, size).Holds(noise(size))
		a.Works(b)
	})
}

func TestCancelledOfferThatIsTooLongToCopyEndsTheSessionWhenAskedFor(t *testing.T) {
	a, b := prototest.Pair(t, config{Libfabric: true})
	a.SendTagged(1, make([]byte, 2*bulk)).Waits().Cancel()
	a.Works(b)
	b.RecvTagged(1, 8).Fails(core.Reset)
	a.EndsWithin(0, core.Reset)
}

// Each side's answers lie behind its requests, so neither may stop reading at the requests.
func TestPlainPeersReadFromEachOtherThroughASmallWindow(t *testing.T) {
	const reads, size = 32, 64 << 10
	a, b := prototest.Pair(t, config{Libfabric: true, Window: 1 << 10, MaxRequests: reads, SocketBuffer: 16 << 10})
	want := noise(size)
	keyA, keyB := a.Expose(want), b.Expose(want)
	var posted []*prototest.Op
	for range reads {
		posted = append(posted, a.Read(keyB, size), b.Read(keyA, size))
	}
	for _, read := range posted {
		read.Holds(want)
	}
}

// libfabric has two counters of eight bits, and both must survive wrapping: the index of a
// rendezvous, all of which are in use at once and then again, and the count in each frame's
// header, which its debug builds check.
func TestLibfabricCountersWrap(t *testing.T) {
	const rounds, indexes, countByte = 4, 254, 7
	for _, maxIO := range []int{0, 13} {
		e, peer := prototest.NewHost(t, config{Libfabric: true, MaxIO: maxIO}).ConnectRaw(0)
		for round := range rounds {
			var tags [256]int // by index
			for i := range indexes {
				index := 1 + (i+100*round)%indexes
				tags[index] = round*indexes + i
				peer.Send(wire.Frame{Type: wire.RTS, Flags: wire.Tagged, ID: uint64(index), Tag: uint64(tags[index]), Len: 8}, nil)
			}
			var recvs []*prototest.Op
			for i := range indexes {
				recvs = append(recvs, e.RecvTagged(uint64((round+1)*indexes-1-i), 8).Waits()) // last first
			}
			for i, f := range peer.In.Frames[round*indexes:] {
				if count := byte(round*indexes + i); f.Type != wire.CTS || f.Header[countByte] != count {
					t.Fatalf("%x is not a CTS with the count %d", f.Header, count)
				}
				peer.Send(wire.Frame{Type: wire.Chunk, ID: f.ID}, ordinal(tags[f.ID]))
			}
			for i, recv := range recvs {
				recv.Holds(ordinal((round+1)*indexes - 1 - i))
			}
		}
		e.Lives()
	}
}
