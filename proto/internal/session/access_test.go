package session_test

import (
	"bytes"
	"testing"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/prototest"
	"github.com/fabric/fabric/proto/internal/wire"
)

// The target takes its memory back from a stalled transfer, and reuses it.
func TestRevokedMemoryIsNeitherWrittenNorRead(t *testing.T) {
	forKinds(t, accesses, func(t *testing.T, kind core.Kind) {
		wholeAndInPieces(t, config{}, func(t *testing.T, a, b *prototest.End) {
			buf, memory := make([]byte, bulk), make([]byte, bulk)
			region := b.Expose(memory)
			grant := b.Grant(region, memory)
			carrier(a, kind).Pass(bulk / 8)
			op := a.Do(spec{Kind: kind, Key: grant}, buf).Waits()
			b.Env.Regions.Revoke(region.ID, grant.ID)
			copy(memory, poisoned(bulk))
			fresh := b.Grant(region, memory)
			carrier(a, kind).Release()
			op.Fails(core.BadKey)
			wantBytes(t, "the buffer", buf, make([]byte, bulk))
			a.Read(fresh, bulk).Holds(poisoned(bulk))
		})
	})
}

// The link copies what is left of the frame, so the read is whole.
func TestReadOutlivesAWithdrawalInItsLastFrame(t *testing.T) {
	const size = 100 << 10
	a, b := prototest.Pair(t, config{})
	memory := noise(size)
	key := b.Expose(memory)
	a.In.Hold()
	read := a.Read(key, size).Waits()
	b.Withdraw(key)
	copy(memory, poisoned(size))
	a.In.Release()
	read.Holds(noise(size))
}

func TestWriteIsThereWhenItCompletes(t *testing.T) {
	inBothDialects(t, config{}, func(t *testing.T, a, b *prototest.End) {
		memory := make([]byte, bulk)
		a.Out.Pass(bulk - 1) // the socket takes the rest
		write := a.Write(b.Expose(memory), noise(bulk)).Waits()
		a.Out.Release()
		write.Succeeds()
		wantBytes(t, "the target", memory, noise(bulk))

		stray := a.Write(core.Key{ID: 12345}, make([]byte, bulk))
		a.Run()
		if stray.Err == nil {
			t.Fatal("a write with a bad key has not failed")
		}
		wantBytes(t, "the target", memory, noise(bulk))
	})
}

// A peer's counts and addresses are not trusted.
func TestForgedAccessTouchesNothing(t *testing.T) {
	const size = 64
	for name, forged := range map[string]wire.Span{ // Key is added to the right one
		"past the end": {Offset: size - 4, Len: 8}, "wrapping round": {Offset: ^uint64(3), Len: 8},
		"a huge length": {Len: 1 << 62}, "a wrong key": {Len: 8, Key: 1},
	} {
		t.Run(name, func(t *testing.T) {
			e, peer := prototest.NewHost(t, config{}).ConnectRaw(peerTimeout)
			memory := make([]byte, 3*size)
			key := e.Expose(memory[size : 2*size])
			write := func(span wire.Span, payload string) {
				span.Key += key.ID
				peer.Send(wire.Frame{Type: wire.Write, NumSpans: 1, Spans: [wire.MaxSpans]wire.Span{span}}, []byte(payload))
				e.Run()
			}
			write(wire.Span{Len: 1}, "h")
			write(forged, "forgery!")
			wantBytes(t, "the memory", bytes.Trim(memory, "\x00"), []byte("h"))
			other, bystander := e.Connect(e.NewHost(config{}))
			other.Works(bystander)
		})
	}
}
