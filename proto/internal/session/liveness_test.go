package session_test

import (
	"testing"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/prototest"
	"github.com/fabric/fabric/proto/internal/wire"
)

func TestSilentDeathOnAnIdleLink(t *testing.T) {
	for phase := range 8 { // of the heartbeats
		a, b := prototest.Pair(t, config{})
		recvs := []*prototest.Op{a.Recv(8), b.Recv(8)}
		a.Sleep(2*peerTimeout + time.Duration(phase)*700*time.Millisecond)
		a.Partition()
		a.Sleep(peerTimeout - 2*tick)
		a.Lives()
		a.EndsWithin(2*tick, core.Unreachable)
		for _, recv := range recvs {
			recv.IsRefused(core.Unreachable)
		}
	}
}

// The pause must be shorter than the timeout, less the fifth of it that may have passed since
// the last heartbeat.
func TestShortPauseGoesUnreported(t *testing.T) {
	for phase := range 8 {
		a, b := prototest.Pair(t, config{})
		a.Sleep(time.Duration(phase) * 700 * time.Millisecond)
		resume := b.Pause()
		a.Sleep(peerTimeout*8/10 - time.Millisecond)
		resume()
		a.Sleep(2 * peerTimeout)
		a.Works(b)
	}
}

// The peer's heartbeats are still in the socket when the timer fires.
func TestOwnPauseIsNotHeldAgainstThePeer(t *testing.T) {
	e, peer := prototest.NewHost(t, config{}).ConnectRaw(peerTimeout)
	e.Run()
	resume := e.Pause()
	e.Sleep(3 * peerTimeout)
	peer.Send(wire.Frame{Type: wire.Heartbeat}, nil)
	resume()
	e.Lives()
	e.EndsWithin(peerTimeout, core.Unreachable)
}

func TestOnlyTheAcknowledgmentIsLost(t *testing.T) {
	a, b := prototest.Pair(t, config{})
	memory := make([]byte, 100)
	a.In.Hold()
	write := a.Do(spec{Kind: core.Write, Flags: core.WithData, Data: 16, Key: b.Expose(memory)}, noise(100))
	a.EndsWithin(peerTimeout, core.Unreachable)
	write.Fails(core.Unreachable)
	b.EndsWithin(0, core.Reset)
	wantBytes(t, "the target", memory, noise(100))
	if len(b.Events) != 1 || b.Events[0].Data != 16 {
		t.Fatalf("the target saw %+v", b.Events)
	}
}

// The way out takes several timeouts to pass on what the socket has swallowed. The way back is fast.
func TestSlowLinkIsNotTakenForAStuckOne(t *testing.T) {
	const buffer, rate, steps = 256 << 10, 8 << 10, 4 // bytes, bytes a second, and steps a second
	forKinds(t, []core.Kind{core.Write, core.Send}, func(t *testing.T, kind core.Kind) {
		for _, size := range []int{buffer, 5 * buffer} {
			a, b := prototest.Pair(t, config{SocketBuffer: buffer})
			memory := make([]byte, size)
			op := transfer(a, b, kind, noise(size), memory)
			for !op.Done && a.Now() < 2*time.Duration(size/rate)*time.Second {
				a.Out.Pass(rate / steps)
				a.Sleep(time.Second / steps)
			}
			op.Holds(memory)
			a.Out.Release()
			a.Works(b)
		}
	})
}

func TestPeerHasAFastPaceOnlyWhileItKeepsIt(t *testing.T) {
	const pace = 10 * time.Millisecond
	e, peer := prototest.NewHost(t, config{}).ConnectRaw(pace)
	for range 2 {
		e.Sleep(5 * pace)
		before := e.Out.Count(wire.Heartbeat)
		e.Sleep(peerTimeout / 2)
		wantCount(t, "heartbeats to a silent peer in half of our timeout", e.Out.Count(wire.Heartbeat)-before, 4, 6)

		before = e.Out.Count(wire.Heartbeat)
		for range 20 {
			peer.Send(wire.Frame{Type: wire.Heartbeat}, nil)
			e.Sleep(pace / 2)
		}
		wantCount(t, "heartbeats in ten of its timeouts", e.Out.Count(wire.Heartbeat)-before, 90, 110)
	}
}

func TestStalledOffersGiveSharedReceivesBack(t *testing.T) {
	const receives, unusedID = 4, 999
	for name, chatter := range map[string]wire.Frame{
		"heartbeats": {Type: wire.Heartbeat}, "aborts of nothing": {Type: wire.Abort, ID: unusedID},
		"chunks of nothing": {Type: wire.Chunk, ID: unusedID, Size: 7}, "empty chunks": {Type: wire.Chunk},
	} {
		t.Run(name, func(t *testing.T) {
			e, peer := prototest.NewHost(t, config{}).ConnectRaw(peerTimeout)
			_, honest := e.Connect(e.NewHost(config{}))
			var taken []*prototest.Op
			for id := range uint64(receives) {
				peer.Send(wire.Frame{Type: wire.RTS, Flags: wire.WantAck, Len: bulk, ID: id}, nil)
				taken = append(taken, e.RecvAny(64).Waits())
			}
			honest.Send(hello)
			for e.Err() == nil && e.Now() < peerTimeout*3/2 {
				peer.Send(chatter, make([]byte, chatter.Size))
				e.Sleep(peerTimeout / 25)
			}
			e.EndsWithin(0, core.Unreachable)
			wantCount(t, "ticks for which the session lasted", int(e.Now()/tick), 9, 14)
			taken[0].Holds(hello)
			for _, recv := range taken[1:] {
				honest.Send(hello)
				recv.Holds(hello)
			}
		})
	}
}

func TestOwnPauseIsNotThePeersSilence(t *testing.T) {
	a, b := prototest.Pair(t, config{})
	resumeA, resumeB := a.Pause(), b.Pause()
	a.Sleep(3 * peerTimeout)
	resumeA()
	a.Sleep(peerTimeout * 7 / 10)
	resumeB()
	a.Works(b)
}

// The pause begins at the worst moment, just before a heartbeat.
func TestCrowdSurvivesMostOfATimeout(t *testing.T) {
	const crowd = 600
	for _, paused := range []string{"server", "clients"} {
		server := prototest.NewHost(t, config{})
		hosts := map[string][]*prototest.Host{"server": {server}}
		var ends []*prototest.End
		for range crowd / 100 {
			h := server.NewHost(config{})
			hosts["clients"] = append(hosts["clients"], h)
			for range 100 {
				near, far := h.Connect(server)
				ends = append(ends, near, far)
			}
		}
		server.Sleep(peerTimeout/7*3 - 1)
		var resumes []func()
		for _, h := range hosts[paused] {
			resumes = append(resumes, h.Pause())
		}
		server.Sleep(peerTimeout * 8 / 10)
		for _, resume := range resumes {
			resume()
		}
		server.Sleep(peerTimeout)
		for _, e := range ends {
			if e.Err() != nil {
				t.Fatalf("after a pause of the %s a session has ended with %v", paused, e.Err())
			}
		}
	}
}
