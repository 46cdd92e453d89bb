package session_test

import (
	"testing"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/prototest"
	"github.com/fabric/fabric/proto/internal/wire"
)

func TestGoodbyeFollowsTheLastOperation(t *testing.T) {
	inBothDialects(t, config{}, func(_ *testing.T, a, b *prototest.End) {
		long, short := a.SendTagged(1, noise(100<<10)), a.SendTagged(2, hello)
		leaving, unmatched := a.Leave().Waits(), b.RecvTagged(3, 8)
		b.RecvTagged(1, bulk).Holds(noise(100 << 10))
		long.Succeeds()
		short.Succeeds()
		leaving.Succeeds()
		unmatched.IsRefused(core.Shutdown)
		b.RecvTagged(2, 8).Holds(hello) // it has outlived the link
	})
}

func TestGoodbyesCross(t *testing.T) {
	inBothDialects(t, config{}, func(_ *testing.T, a, b *prototest.End) {
		a.In.Hold()
		a.Out.Hold()
		first, second := a.Leave().Waits(), b.Leave().Waits()
		a.In.Release()
		a.Out.Release()
		first.Succeeds()
		second.Succeeds()
	})
}

func TestGoodbyeThatIsNeverAnsweredFails(t *testing.T) {
	e, peer := prototest.NewHost(t, config{}).ConnectRaw(peerTimeout)
	leaving := e.Leave()
	for e.Now() < peerTimeout {
		leaving.Waits()
		peer.Send(wire.Frame{Type: wire.Heartbeat}, nil)
		e.Sleep(tick)
	}
	e.Sleep(2 * tick)
	leaving.Fails(core.Unreachable)
	wantCount(t, "goodbyes, of which the second aborts", e.Out.Count(wire.Goodbye), 2, 2)
}

func TestCloseIsNoGoodbye(t *testing.T) {
	a, b := prototest.Pair(t, config{})
	a.Send(hello).Succeeds()
	offer := a.Send(noise(bulk)).Waits()
	a.Close()
	offer.Fails(core.Closed)
	b.EndsWithin(0, core.Reset)
	b.Recv(bulk).Holds(hello)
	b.Recv(bulk).IsRefused(core.Reset)
}
