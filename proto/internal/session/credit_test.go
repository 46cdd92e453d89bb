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
	const messages = 2000
	a, b := prototest.Pair(t, config{})
	base := b.Borrowed()
	for range messages {
		a.Send(nil).Succeeds()
	}
	wantCount(t, "budget in use", b.Borrowed(), messages*overhead, b.Env.Window)
	for range messages {
		b.Recv(0).Succeeds()
	}
	a.Sleep(3 * tick)
	wantCount(t, "budget in use when idle", b.Borrowed(), base, base)
	a.Works(b)
}

// With no credit left a send waits for its receive, which loses nothing. Those behind it keep their order.
func TestEagerMessagesPassAWindowThatCannotGrow(t *testing.T) {
	a, b := prototest.Pair(t, config{MaxBuffered: 1})
	long, short := a.Send(noise(60<<10)).Waits(), a.Send(hello).Waits()
	b.Recv(bulk).Holds(noise(60 << 10))
	long.Succeeds()
	b.Recv(bulk).Holds(hello)
	short.Succeeds()
	wantCount(t, "budget in use", b.Borrowed(), 0, 0)
}

func TestLongestEagerMessageNeverWaitsForCredit(t *testing.T) {
	a, b := prototest.Pair(t, config{})
	for round := range 200 {
		for _, size := range []int{round, a.Env.EagerLimit} {
			recv := b.Recv(size)
			a.Send(noise(size))
			recv.Holds(noise(size))
		}
		if round%50 == 0 {
			a.Sleep(5 * tick)
		}
	}
	wantCount(t, "Starved and RTS frames", a.Out.Count(wire.Starved)+a.Out.Count(wire.RTS), 0, 0)
}

func TestPostedReceiveGetsPastUnreceivedMessages(t *testing.T) {
	const unreceived = 16000
	for _, size := range []int{0, 40 << 10, bulk} {
		for _, flags := range []core.Flags{core.Tagged, core.Tagged | core.Delivered} {
			a, b := prototest.Pair(t, config{})
			late := make([]byte, size)
			for tag := range uint64(unreceived) {
				a.Do(spec{Kind: core.Send, Flags: flags, Tag: tag}, late)
			}
			a.SendTagged(unreceived, hello)
			a.Run()
			b.RecvTagged(unreceived, 8).Holds(hello)
			wantCount(t, "bytes held", int(b.Env.Stats.BufferedBytes), 0, b.Env.Window+unreceived*overhead)
			a.Sleep(2 * peerTimeout)
			a.Works(b)
		}
	}
}

// A receive that may not wait is never posted, and so must get past a full window by asking again.
func TestPollingReceiveGetsPastAFullWindow(t *testing.T) {
	a, b := prototest.Pair(t, config{Window: 4 * overhead})
	for range 10 {
		a.SendTagged(1, nil)
	}
	a.SendTagged(2, nil)
	wantNoMessage(t, b, 2)
	b.Run()
	b.Do(spec{Kind: core.Recv, Flags: core.Tagged | core.NoWait, Tag: 2}, nil).Succeeds()
}

// fill makes a send until the window is full, and returns how much it holds.
func fill(a, b *prototest.End) (held int) {
	before, message := b.Env.Stats.BufferedBytes, make([]byte, 4<<10)
	for send := a.Send(message); ; send = a.Send(message) {
		a.Run()
		if !send.Done {
			return int(b.Env.Stats.BufferedBytes - before)
		}
	}
}

func TestHoardersLeaveANewcomerAShare(t *testing.T) {
	const budget, window, hoarders = 32 << 20, 1 << 20, 64
	server := prototest.NewHost(t, config{MaxBuffered: budget, Window: window, EagerLimit: 4 << 10})
	clients := server.NewHost(config{})
	wantCount(t, "what the first holds", fill(clients.Connect(server)), window-8<<10, window)
	for range hoarders {
		fill(clients.Connect(server))
	}
	wantCount(t, "what a newcomer holds", fill(clients.Connect(server)), budget/hoarders/16, window)
	wantCount(t, "budget in use", server.Borrowed(), 0, budget*3/4)
}

func TestIdlePeersTakeHalfOfTheBudgetAtMost(t *testing.T) {
	const budget = 4 << 20
	server := prototest.NewHost(t, config{MaxBuffered: budget})
	clients := server.NewHost(config{})
	for range 200 {
		clients.Connect(server)
	}
	wantCount(t, "budget in use", server.Borrowed(), budget/3, budget/2)
	a, b := clients.Connect(server)
	a.Send(noise(60 << 10)).Succeeds()
	a.Works(b)
}

func TestDepartedPeersAreChargedWhatTheyHold(t *testing.T) {
	const departed = 8 << 10
	a, b := prototest.Pair(t, config{})
	a.Send(nil).Succeeds()
	a.Close()
	b.EndsWithin(0, core.Shutdown)
	wantCount(t, "budget in use", b.Borrowed(), overhead+departed, overhead+departed)
	b.Recv(0).Succeeds()
	wantCount(t, "budget in use", b.Borrowed(), 0, 0)
}

// The peer confirms the Reclaim, and keeps the credit.
func TestIgnoredReclaimEndsTheSession(t *testing.T) {
	e, peer := prototest.NewHost(t, config{}).ConnectRaw(peerTimeout)
	peer.Send(wire.Frame{Type: wire.Starved, Len: overhead}, nil)
	for e.Run(); e.Err() == nil && e.Now() < 2*peerTimeout; e.Sleep(tick) {
		peer.Send(wire.Frame{Type: wire.Heartbeat, Taken: uint64(peer.In.Carried)}, nil)
	}
	wantCount(t, "Reclaim frames", peer.In.Count(wire.Reclaim), 1, 1)
	e.EndsWithin(0, core.Protocol)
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
	for _, f := range []wire.Frame{
		{Type: wire.Credit, Len: core.MaxWindow}, {Type: wire.Yield}, {Type: wire.Reply}, {Type: wire.CTS}, {Type: wire.Data},
		{Type: wire.Heartbeat, Taken: 1}, {Type: wire.Resume}, {Type: wire.Replay},
	} {
		t.Run(f.Type.String(), func(t *testing.T) {
			e, peer := prototest.NewHost(t, config{}).ConnectRaw(peerTimeout)
			peer.Send(f, nil)
			e.EndsWithin(0, core.Protocol)
		})
	}
}
