package session_test

import (
	"testing"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/prototest"
	"github.com/fabric/fabric/proto/internal/wire"
)

// A flood that nobody receives stays within the window, holds up nothing but its sender's
// messages, and loses none.
func TestFloodIsHeldBackAndBlocksNothingElse(t *testing.T) {
	const window, messages = 64 << 10, 5000
	wholeAndInPieces(t, config{Window: window}, func(t *testing.T, a, b *prototest.End) {
		for i := range messages {
			a.Send(ordinal(i))
		}
		a.Sleep(2 * peerTimeout) // which only heartbeats bridge
		wantCount(t, "messages sent", a.Out.Count(wire.Message), 1, window/overhead)
		wantCount(t, "bytes held", int(b.Env.Stats.BufferedBytes), window/2, window)
		a.Read(b.Expose(hello), len(hello)).Holds(hello)
		b.Read(a.Expose(hello), len(hello)).Holds(hello)
		for i := range messages {
			b.Recv(8).Holds(ordinal(i))
		}
	})
}

func TestWindowGrowsForABusySenderAndShrinksAfterIt(t *testing.T) {
	const messages = 200
	a, b := prototest.Pair(t, config{})
	for range messages {
		a.Send(nil).Succeeds()
	}
	wantCount(t, "budget in use", b.Borrowed(), messages*overhead-b.Env.BaseWindow(), b.Env.Window)
	for range messages {
		b.Recv(0).Succeeds()
	}
	a.Sleep(3 * tick)
	wantCount(t, "budget in use when idle", b.Borrowed(), 0, 0)
	a.Works(b)
}

// It would wait for ever for credit, so it goes as an RTS.
func TestEagerMessagePassesAWindowThatCannotGrow(t *testing.T) {
	a, b := prototest.Pair(t, config{MaxBuffered: 1})
	a.Send(noise(60 << 10)).Waits()
	b.Recv(bulk).Holds(noise(60 << 10))
	wantCount(t, "RTS frames", a.Out.Count(wire.RTS), 1, 1)
}

func TestPeerThatOverspendsIsDropped(t *testing.T) {
	const fit = 4
	e, peer := prototest.NewHost(t, config{Window: fit * overhead}).ConnectRaw(peerTimeout)
	for range fit {
		peer.Send(wire.Frame{Type: wire.Message}, nil)
	}
	e.Lives()
	peer.Send(wire.Frame{Type: wire.Message}, nil)
	e.EndsWithin(0, core.Protocol)
}

func TestFramesThatAnswerNothingAreViolations(t *testing.T) {
	for _, f := range []wire.Frame{{Type: wire.Credit, Len: 1}, {Type: wire.Yield, Len: 1}, {Type: wire.Reply}, {Type: wire.CTS}, {Type: wire.Data}} {
		t.Run(f.Type.String(), func(t *testing.T) {
			e, peer := prototest.NewHost(t, config{}).ConnectRaw(peerTimeout)
			peer.Send(f, nil)
			e.EndsWithin(0, core.Protocol)
		})
	}
}
