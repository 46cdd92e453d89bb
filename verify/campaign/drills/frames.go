package drills

import (
	"bytes"
	"math"
	"slices"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/verify/workload"
)

// A frameBounds tests rules of the protocol in one state. The victim posts an operation, if there is one, and a rogue sends the
// frames in before. Then it sends one more, each time on a new connection: a legal one lies just within a rule, and a breach just beyond.
type frameBounds struct {
	posted   *fabric.Op
	before   []frame
	legal    []frame
	breaches []frame
}

// checkBounds requires that a legal frame leaves the connection to end with a goodbye, and that a breach ends it with ErrProtocol.
func (d *drill) checkBounds(cases []frameBounds, speaks dialect) {
	f, l := d.victim(fabric.Config{Window: victimWindow})
	q := newQueue(f)
	if speaks == asC && d.dice.OneIn(2) {
		speaks = asBigEndianC
	}
	for i, s := range cases {
		for k, last := range slices.Concat(s.legal, s.breaches) {
			r := d.rogue(l, speaks, nil)
			if s.posted != nil {
				op := *s.posted
				op.Conn, op.Buf = r.victim, slices.Clone(op.Buf)
				must(q.Post(op))
			}
			r.send(s.before...)
			succeeds(r.victim.Info().Err)
			r.send(last)
			if speaks == asGo {
				r.send(lastGoodbye)
			} else if r.victim.Info().Err == nil {
				r.socket.CloseWrite()
			}
			r.sleep(moment / 10)
			want, err := fabric.ErrShutdown, r.victim.Info().Err
			if k >= len(s.legal) {
				want = fabric.ErrProtocol
			}
			failure, _ := err.(*fabric.Error) //nolint:errorlint // Info has nothing else
			require(failure != nil && failure.Is(want), "frame %d of case %d should lead to %v, and has led to: %v", k, i, want, err)
			r.victim.Abort()
		}
	}
}

// goFrames has a Go peer send frames that lie on either side of each rule of the protocol.
func (d *drill) goFrames() {
	const lastID, mostOffers, offerFloor, mostAtomic = 33791, 1 << 14, 8, 8
	write := func(id, key uint64) frame { return writeFrame(id, key, 8) }
	offering := func(op byte, key, ours, theirs uint64) frame {
		return frameOf(op, 0, ours, key, 0, theirs, 1, 0, 0).ranges(2).flagged(offered | wantAck)
	}
	chunk := func(at uint64, n int) frame { return frameOf(opChunk, 0, 0, at).carrying(n) }
	data := func(at uint64, n int) frame { return frameOf(opData, 0, 0, at).carrying(n) }
	atomic := func(size uint64) frame { return frameOf(opAtomic, 0, size, memoryKey, 0, 0, 1, 0) }
	reply := func(status byte, value uint64) frame { return replyFrame(0, status, value) }
	offer, credit, gone := offerFrame, creditFrame, frameOf(opChunk, 0, 0, 0).flagged(void)
	message, beat, exposed := frameOf(opMsg), frameOf(opBeat, 0), frameOf(opExposed, 0, 8, 1, 0, 0)
	longest := frameOf(opBeat, make([]uint64, 13)...)
	var offers []frame
	for id := range uint64(offerFloor) {
		offers = append(offers, offer(id, 100))
	}
	const moreBytes, moreOffers = core.MaxWindow - victimWindow, uint64((mostOffers - offerFloor) * leastCost)
	cases := []frameBounds{
		{
			legal: []frame{message.carrying(victimEager), offer(lastID, math.MaxInt), longest, chunk(0, 1), exposed, atomic(8).detailed(mostAtomic), gone.claiming(1 << 20)},
			breaches: []frame{
				gone.claiming(1<<20 + 1), message.with(func(f *frame) { f.total = 15 }),
				message.carrying(victimEager + 1), offer(lastID+1, 1), offer(0, math.MaxInt+1), atomic(4), atomic(8).detailed(mostAtomic + 1),
				longest.with(func(f *frame) { f.header = 121 }), beat.with(func(f *frame) { f.header = 15 }), frameOf(opBeat), beat.carrying(1),
				message.carrying(1).flagged(void), chunk(0, 0).flagged(void), frameOf(0x91, 0), frameOf(opBeat, 1<<20),
				frameOf(opYield, 0), frameOf(opResume, 0), frameOf(opLease, 0, 1, 0), reply(0, 0), write(0, memoryKey).ranges(5),
			},
		},
		{
			legal: []frame{credit(moreBytes, moreOffers, core.MaxWindow), starvedFrame(leastCost+victimEager, leastCost)},
			breaches: []frame{
				credit(moreBytes+1, 0, 0), credit(0, moreOffers+1, 0), credit(0, 0, core.MaxWindow+1),
				starvedFrame(leastCost+victimEager+1, 0), starvedFrame(0, leastCost+1),
			},
		},
		{
			legal: []frame{
				write(0, memoryKey).carrying(8), write(0, fileKey).carrying(8), offering(opRead, memoryKey, 8, 8),
				write(0, memoryKey).flagged(direct | trailing),
			},
			breaches: []frame{
				write(0, memoryKey).carrying(9), write(0, fileKey).carrying(9), offering(opRead, fileKey, 8, 8), offering(opRead, memoryKey, 8, 7),
				offering(opRead, memoryKey, 0, 0), offering(opWrite, memoryKey, 8, 8).carrying(1), offering(opWrite, memoryKey, 8, 8).flagged(direct),
				write(0, memoryKey).flagged(offered), atomic(8).flagged(offered),
			},
		},
		{posted: postedRecv, before: []frame{message}, legal: []frame{message, frameOf(opTagged, 0)}, breaches: []frame{frameOf(opTagged, 0).carrying(1)}},
		{posted: postedPlainRecv, breaches: []frame{message.carrying(victimEager + 1)}},
		{before: offers[1:], legal: offers[:1], breaches: []frame{offers[1], frameOf(opChunk, 0, 1, 0).carrying(1), frameOf(opExposed, 0, 8, 1, 0, 1)}},
		{before: offers, breaches: []frame{offer(offerFloor, 100)}},
		{before: []frame{offer(512, 100), offer(513, 100), abortFrame(512, 0)}, legal: []frame{offer(512, 100)}, breaches: []frame{offer(513, 100)}},
		{before: []frame{write(0, memoryKey), write(1, memoryKey)}, legal: []frame{chunk(0, 8)}, breaches: []frame{write(2, memoryKey), chunk(0, 9), chunk(1, 7)}},
		{before: []frame{offering(opWrite, memoryKey, 8, 8)}, legal: []frame{chunk(0, 8)}, breaches: []frame{chunk(0, 9), exposed}},
		{
			posted: postedLong, legal: []frame{frameOf(opCTS, 0, 0, victimEager+1), reply(statusAbandoned, 0)},
			breaches: []frame{frameOf(opCTS, 0, 0, victimEager+2), reply(0, 0), reply(statusTruncated, 1), reply(statusTruncated+1, 0), frameOf(opReply, 0, 1, 0)},
		},
		{posted: postedDelivered, legal: []frame{reply(0, 0), reply(statusTruncated, 7)}, breaches: []frame{reply(statusTruncated, 8), frameOf(opCTS, 0, 0, 1), data(0, 0)}},
		{
			posted: postedRead, before: []frame{data(0, 4)}, legal: []frame{data(4, 4), reply(statusFaulted, 0)},
			breaches: []frame{data(4, 5), data(3, 4), reply(0, 0)},
		},
	}
	// Each connection takes a handshake, so one drill has only a half of them.
	d.checkBounds([][]frameBounds{cases[:2], cases[2:]}[d.dice.Below(2)], asGo)
}

// cFrames is like goFrames, for libfabric's protocol.
func (d *drill) cFrames() {
	ranges := func(op byte, keys ...uint64) frame {
		f := frameOf(op).ranges(byte(len(keys)))
		for i, key := range keys {
			f.words = append(f.words, uint64(8*i), 8, key)
		}
		return f
	}
	ack, data := cAck, frameOf(opData)
	d.checkBounds([]frameBounds{
		{
			legal: []frame{ranges(opRead, memoryKey, memoryKey, memoryKey, memoryKey), ranges(opWrite, memoryKey, memoryKey).carrying(16).flagged(ackCommit)},
			breaches: []frame{
				ack, data.carrying(1), frameOf(opCTS), frameOf(opCTS).detailed(1), frameOf(opChunk).carrying(1), frameOf(opTagged, 0), frameOf(opAtomic),
				frameOf(opAtomic, 0, 8, memoryKey), frameOf(opRead).ranges(1), frameOf(opMsg).claiming(math.MaxInt64 - 15), frameOf(opMsg).with(func(f *frame) { f.total = 15 }),
				ranges(opWrite, memoryKey).carrying(7), ranges(opWrite, fileKey).carrying(7), ranges(opRead, memoryKey, fileKey),
			},
		},
		{posted: postedRead, legal: []frame{data.carrying(8)}, breaches: []frame{data.carrying(7), ack}},
		{posted: postedDelivered, legal: []frame{ack}, breaches: []frame{data.carrying(8)}},
	}, asC)
}

// stuckPeer has a peer that lives, and fails to do one thing. Each must be noticed neither early nor late.
func (d *drill) stuckPeer(failing int) {
	const tick, beatSize = drillTimeout / 10, 24
	if failing == 0 && d.Buffer < beatSize { // each piece of a frame that the peer takes is progress, so a heartbeat must fit a socket
		return
	}
	f, l := d.victim(fabric.Config{})
	q := newQueue(f)
	endsAfter := func(r *rogue, confirms bool, limit time.Duration, kind error, words string) {
		d.takesUpTo(limit-tick, limit+4*tick, func() {
			for began := d.Now(); r.victim.Info().Err == nil && d.Now()-began < limit+4*tick; d.sleep(tick / 2) {
				position := r.taken
				if !confirms {
					position = 0
				}
				r.send(frameOf(opBeat, position))
			}
		})
		fails(r.victim.Info().Err, kind, words)
	}
	r := d.rogue(l, asGo, nil)
	switch failing {
	case 0:
		op := *postedRead
		op.Conn = r.victim
		must(q.Post(op))
		endsAfter(r, true, drillTimeout, fabric.ErrUnreachable, "no progress")
	case 1:
		endsAfter(r, false, 2*drillTimeout, fabric.ErrUnreachable, "no progress")
	case 2: // its window grows, and it does not give that back when it is idle
		r.send(starvedFrame(leastCost, 0))
		endsAfter(r, true, drillTimeout+2*tick, fabric.ErrProtocol, "given back credit")
	case 3:
		succeeds(r.victim.Send(d.ctx, nil))
		closed := false
		d.beside(func() {
			for ; !closed; d.sleep(tick) {
				_ = r.socket.Write(d.ctx, frameOf(opBeat, 0).bytes(r.order)) // the victim hangs up in the end
			}
		})
		d.takes(drillTimeout, func() { fails(r.victim.Close(), fabric.ErrLost, "did not answer") })
		closed = true
	case 4: // it has so many peers that it sets the pace, and each of its heartbeats is answered
		const beats = 8
		r.send(frameOf(opBeat, 0).flagged(beatCrowded))
		before := r.taken
		for range beats {
			d.sleep(tick)
			r.send(frameOf(opBeat, r.taken).flagged(beatCrowded))
		}
		require(r.taken-before == beats*beatSize, "%d heartbeats were answered with %d bytes", beats, r.taken-before)
		endsAfter(r, false, 2*drillTimeout+tick, fabric.ErrUnreachable, "no progress")
	default:
		d.takes(drillTimeout, func() { fails(errOf(r.victim.Recv(d.ctx, nil)), fabric.ErrUnreachable, "nothing heard") })

		// A C peer that leaves a goodbye unanswered is given as long.
		r = d.rogue(l, asC, nil)
		r.deaf = true
		d.takesUpTo(drillTimeout, drillTimeout+2*tick, func() { fails(r.victim.Shutdown(d.ctx), fabric.ErrUnreachable, "no progress") })
		r.socket.Close()
	}
}

// hog has a peer trickle a long message into a shared receive, for which another's message waits. It keeps the receive only if it sends
// 4 KiB in each PeerTimeout. If a C peer loses it, its message still arrives.
func (d *drill) hog(n int) {
	const tick, ticks, enough = drillTimeout / 10, 14, 4 << 10 / 8
	f, l := d.victim(fabric.Config{})
	speaks, pace := [...]dialect{asGo, asC}[n%2], [...]int{workload.Pick(d.dice, 1, enough*2/3), enough}[n/2]
	shared, q, size := must(f.SharedEndpoint()), newQueue(f), ticks*pace+victimEager
	near, _ := d.connect(d.open(0, fabric.Config{}), "", l, fabric.AcceptOptions{Shared: shared})
	r, buf, text := d.rogue(l, speaks, shared), make([]byte, size), workload.Noise(d.Jitter, size)
	must(q.Post(fabric.Op{Kind: fabric.Recv, Endpoint: shared, Buf: buf}))
	header := frameOf(opMsg).carrying(size).bytes(r.order)[:16]
	if speaks == asGo {
		header = offerFrame(0, uint64(size)).bytes(r.order)
	}
	succeeds(r.socket.Write(d.ctx, header))
	d.sleep(moment / 10)
	succeeds(near.Send(d.ctx, nil))

	var done [1]fabric.Completion
	began, sent, ended := d.Now(), 0, time.Duration(0)
	for i := 1; sent < size; i++ {
		piece := text[sent:][:min(pace+victimEager*(i/ticks), size-sent)]
		if speaks == asGo {
			succeeds(r.socket.Write(d.ctx, frameOf(opChunk, r.taken, 0, uint64(sent)).carrying(len(piece)).bytes(r.order)[:40]))
		}
		succeeds(r.socket.Write(d.ctx, piece))
		sent += len(piece)
		d.sleep(began + time.Duration(i)*tick - d.Now())
		if must(q.Wait(d.ctx, done[:], 0)) > 0 {
			ended = d.Now() - began
		}
	}
	if pace == enough {
		require(done[0].N == size && bytes.Equal(buf, text), "a peer that kept the pace has lost its receive after %v", ended)
		return
	}
	require(done[0].Err == nil && done[0].N == 0 && ended >= drillTimeout-tick && ended <= drillTimeout+2*tick, "a hog has kept its receive for %v: %v", ended, done[0].Err)
	if speaks == asC {
		clear(buf)
		must(shared.Do(d.within(moment), fabric.Op{Kind: fabric.Recv, Buf: buf}))
		require(bytes.Equal(buf, text), "a message that has lost its receive has arrived damaged")
	}
}
