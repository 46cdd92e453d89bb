package drills

import (
	"bytes"
	"errors"
	"net/netip"
	"slices"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/verify/workload"
)

// longMessage is beyond a victim's EagerLimit.
const longMessage = victimEager + 1

// spendsCredit requires that a sender uses all of its credit and no more, asks once for what it lacks, and offers short messages only
// when it is invited to.
func (d *drill) spendsCredit() {
	t, empty, delivered := d.talkTo(fabric.Config{ChunkSize: victimEager / 4}), sendOf(0), flaggedOp(sendOf(0), fabric.Delivered, 0)
	const longest = leastCost + victimEager
	t.post(empty, empty, empty).hears(emptyMessage, emptyMessage, starvedFrame(leastCost, 0)).ends(nil, nil)
	t.say(creditFrame(leastCost-1, 0, 0)).hears(starvedFrame(leastCost, 0))
	t.say(creditFrame(0, 0, longest)).hears(starvedFrame(leastCost, 0))
	t.say(creditFrame(1, 0, 0)).hears(emptyMessage).ends(nil)
	t.post(sendOf(victimEager)).hears(starvedFrame(longest, 0))
	require(t.f.Stats().CreditStalls == 4, "after four stalls the Fabric has %+v", t.f.Stats())

	// Once a short message has been offered, so are those behind it, and each goes in one chunk.
	t.tick().say(creditFrame(leastCost, 0, longest)).hears(offerFrame(0, victimEager))
	t.post(empty).hears(offerFrame(1, 0))
	t.say(proceedFrame(0, victimEager), proceedFrame(1, 0)).hears(chunkFrame(0, victimEager), chunkFrame(1, 0))
	t.tick().say(creditFrame(0, 0, leastCost), replyFrame(1, 0, 0), replyFrame(0, 0, 0)).hears().ends(nil, nil)
	t.post(delivered).hears(frameOf(opMsg, 0).flagged(wantAck))

	// A reclaim takes what it says of each kind, which leaves enough for one message and one offer.
	t.say(creditFrame(2*leastCost, 0, 0), frameOf(opReclaim, 0, leastCost, 5*leastCost)).hears(frameOf(opYield, 0))
	t.post(sendOf(longMessage), sendOf(longMessage)).hears(offerFrame(1, longMessage), starvedFrame(0, leastCost))
	t.say(creditFrame(0, leastCost, 0)).hears(offerFrame(2, longMessage))
	t.post(empty, flaggedOp(sendOf(longMessage), 0, 1), empty).hears(emptyMessage, starvedFrame(0, leastCost))
	t.cancel(1).hears(starvedFrame(leastCost, leastCost))

	// The peer may fill both kinds up to their bounds, counting what is left.
	for _, full := range []frame{creditFrame(core.MaxWindow-victimWindow, 0, 0), creditFrame(0, (1<<14-8)*leastCost, 0)} {
		other := t.goPeer(fabric.AcceptOptions{}).say(full).hears()
		succeeds(other.victim.Info().Err)
		fails(other.say(creditFrame(min(full.words[1], 1), min(full.words[2], 1), 0)).settle().victim.Info().Err, fabric.ErrProtocol)
	}
}

// makesRequests requires that requests take turns within MaxRequests, and that one which fails tells the peer unless its answer is near.
func (d *drill) makesRequests() {
	t, short := d.talkTo(fabric.Config{}), accessOf(fabric.Read, make([]byte, victimEager), 1)
	swap := accessOf(fabric.CompareSwap, nil, 0)
	swap.Operand, swap.Compare = 5, 6
	t.post(short, accessOf(fabric.Write, make([]byte, victimEager), 0), swap)
	t.hears(readFrame(0, memoryKey, victimEager), writeFrame(1, memoryKey, victimEager).carrying(victimEager))
	t.cancel(1).hears().ends(fabric.ErrCanceled)
	t.say(dataFrame(0, victimEager)).hears(frameOf(opAtomic, 0, 8, memoryKey, 0, 0, 5, 6).ranges(1).detailed(1))
	require(t.say(replyFrame(1, 0, 0), replyFrame(0, 0, 9)).hears().ends(nil, nil).Value == 9, "an atomic has lost its old word")

	// A void says why a read fails, which it does at once.
	for _, c := range []struct {
		status byte
		kind   error
	}{{statusFaulted, fabric.ErrFault}, {statusAbandoned, fabric.ErrShutdown}, {0, fabric.ErrBadKey}} {
		t.post(accessOf(fabric.Read, make([]byte, longMessage), 0)).hears(readFrame(0, memoryKey, longMessage))
		t.say(dataFrame(0, 0).claiming(1).flagged(void).detailed(c.status)).hears(abortFrame(0, statusAbandoned)).ends(c.kind)
		t.say(replyFrame(0, statusAbandoned, 0)).hears()
	}

	// Of a write whose buffer faults, not even zeros may go.
	const inPlace = 40 << 10
	t.post(accessOf(fabric.Write, workload.Inaccessible(inPlace), 0)).hears(writeFrame(0, memoryKey, inPlace), abortFrame(0, statusFaulted)).ends(fabric.ErrFault)
}

// hearsGoodbye requires that the peer's goodbye fails at once what has not begun or waits for a receive, and lets the rest finish.
func (d *drill) hearsGoodbye() {
	t, read := d.talkTo(fabric.Config{}), accessOf(fabric.Read, make([]byte, 1), 0)
	t.post(sendOf(longMessage), sendOf(longMessage)).hears(offerFrame(0, longMessage), offerFrame(1, longMessage))
	t.say(proceedFrame(0, 1)).hears(chunkFrame(0, 1))
	t.post(read, read, read).hears(readFrame(2, memoryKey, 1), readFrame(3, memoryKey, 1))
	last := t.say(frameOf(opGoodbye, 0)).hears(abortFrame(1, statusAbandoned)).ends(fabric.ErrShutdown, fabric.ErrShutdown)
	fails(last.Err, fabric.ErrNotExecuted)
	t.say(replyFrame(0, 0, 0), dataFrame(2, 1), dataFrame(3, 1)).settle().ends(nil, nil, nil)
}

// followsDelivery requires that a stream's Close waits for longer than for a reader that stalls, as long as the next step is the
// network's: while a Go peer has not confirmed a message or an offer, and until a C peer has closed too.
func (d *drill) followsDelivery() {
	const patience = 7 * moment
	l := must(d.venue(fabric.Config{}).f.ListenStream(d.ctx, d.at(1, 0), fabric.ListenOptions{}))
	var closes []func()
	for _, size := range []int{1, longMessage, 0} {
		speaks := asGo
		if size == 0 {
			speaks = asC
		}
		r := d.knock(netip.MustParseAddrPort(l.Addr().String()), speaks)
		stream := must(l.Accept())
		r.deaf = speaks == asC
		t := (&talk{}).join(r)
		if speaks == asGo {
			t.say(creditFrame(leastCost, 0, 0)) // for the end of the stream
		}
		must(stream.Write(make([]byte, max(size, 1))))
		closes = append(closes, d.beside(func() { d.takes(patience, func() { succeeds(stream.Close()) }) }), d.beside(func() {
			d.sleep(patience)
			switch size {
			case 0:
				r.socket.Close()
			case longMessage:
				t.say(proceedFrame(0, longMessage)).settle().say(replyFrame(0, 0, 0)).settle()
				fallthrough
			default:
				t.say(frameOf(opBeat, t.taken))
			}
		}))
	}
	for _, wait := range closes {
		wait()
	}
}

// answersRequests requires the documented answer to frames that Go peers seldom or never send.
func (d *drill) answersRequests() {
	t := d.talkTo(fabric.Config{})
	swap := func(compare, operand uint64) frame {
		return frameOf(opAtomic, 0, 8, memoryKey, 0, 0, operand, compare).detailed(1)
	}
	for _, c := range [][2]frame{
		{swap(0, 5), replyFrame(0, 0, 0)}, {swap(5, 6), replyFrame(0, 0, 5)}, {swap(0, 7), replyFrame(0, 0, 6)},
		{writeFrame(0, memoryKey, 8).flagged(direct | trailing), replyFrame(0, statusNICFailed, 0)},
		{frameOf(opWrite, 7, 0, 0, memoryKey, 0, 0).ranges(1).flagged(flagData | wantAck), replyFrame(0, statusNoQueue, 0).flagged(flagNotExecuted)},
	} {
		t.say(c[0]).hears(c[1])
	}

	// Only the first message after a gap is flagged. A stray flag and a word beyond the known ones mean nothing.
	t.say(frameOf(opBeat, 0).flagged(flagGap), emptyMessage, frameOf(opMsg, 0).flagged(wantAck|flagTagged), frameOf(opMsg, 9), emptyMessage).hears()
	for _, flags := range []fabric.Flags{fabric.Gap, 0, 0, 0} {
		c := t.post(recvOf(8)).ends(nil)
		require(c.Flags == flags && c.N == 0, "an empty message has come with %d bytes and the flags %v", c.N, c.Flags)
	}
	t.hears(replyFrame(0, 0, 0))

	// A short message is neither shown nor given a receive until it is whole.
	begun := frameOf(opMsg).carrying(victimEager).bytes(t.order)
	succeeds(t.post(flaggedOp(recvOf(victimEager), 0, 1)).socket.Write(d.ctx, begun[:len(begun)-1]))
	require(!errors.Is(t.hears().cancel(1).ends(fabric.ErrCanceled).Err, fabric.ErrConsumed), "half a message has taken a receive")
	t.post(fabric.Op{Kind: fabric.Peek, Flags: fabric.NoWait}).ends(fabric.ErrNoMessage)
	succeeds(t.post(recvOf(victimEager)).socket.Write(d.ctx, []byte{0}))
	t.hears().ends(nil)

	// Only as much is asked for as the receive takes.
	t.post(recvOf(8)).say(offerFrame(0, longMessage)).hears(proceedFrame(0, 8))
	t.say(chunkFrame(0, 8)).hears(replyFrame(0, statusTruncated, 8)).ends(fabric.ErrTruncated)
	t.post(recvOf(8)).say(offerFrame(0, longMessage)).hears(proceedFrame(0, 8))
	fails(t.say(chunkFrame(0, 3), chunkFrame(0, 3)).settle().victim.Info().Err, fabric.ErrProtocol, "the next byte is 3")
}

// losesMessages has a sender give up long messages. Their receives wait again, unless a peek has sized them or the sender's memory has faulted.
func (d *drill) losesMessages() {
	t, abandoned := d.talkTo(fabric.Config{MaxPooledMessage: longMessage}), replyFrame(0, statusAbandoned, 0)
	offer, proceed, abort := offerFrame(0, longMessage), proceedFrame(0, longMessage), abortFrame(0, statusAbandoned)
	t.post(fabric.Op{Kind: fabric.Recv, Flags: fabric.Pooled}).say(offer).hears(proceed).say(chunkFrame(0, 1), abort).hears(abandoned).ends()
	t.say(offerFrame(0, longMessage+1)).hears(proceedFrame(0, 0))
	fails(t.say(chunkFrame(0, 0)).hears(replyFrame(0, statusTruncated, 0)).ends(fabric.ErrTruncated).Err, fabric.ErrTruncated, "MaxPooledMessage")

	peek := fabric.Op{Kind: fabric.Peek}
	t.post(peek).say(offer, abort, emptyMessage).hears(abandoned).ends(nil)
	t.post(recvOf(longMessage), recvOf(0)).ends(fabric.ErrAbandoned, nil)
	t.say(offer).hears().post(peek, recvOf(longMessage)).hears(proceed).say(abort).hears(abandoned).ends(nil, fabric.ErrAbandoned)
	t.post(recvOf(longMessage)).say(offer).hears(proceed).say(abortFrame(0, statusFaulted)).hears(replyFrame(0, statusFaulted, 0)).ends(fabric.ErrFault)
}

// faultsInReceives requires that a buffer which faults costs its message only if the sender is told, and that only a region's fault is logged.
func (d *drill) faultsInReceives() {
	logged := 0
	t := d.talkTo(fabric.Config{Host: observing(d.hosts[1], func(o core.Observation) {
		if o.Step == core.AccessFailed {
			logged++
		}
	})})
	bad, faulted := fabric.Op{Kind: fabric.Recv, Buf: workload.Inaccessible(longMessage)}, replyFrame(0, statusFaulted, 0)
	plain, acked := frameOf(opMsg).carrying(1), frameOf(opMsg, 0).flagged(wantAck).carrying(1)
	t.post(bad).say(plain).hears().post(bad, recvOf(1)).ends(fabric.ErrFault, fabric.ErrFault, nil)
	t.say(acked).hears().post(bad, recvOf(1)).hears(replyFrame(0, 0, 0)).ends(fabric.ErrFault, nil)
	for _, message := range []frame{plain, acked} { // it is stored before it is matched
		b := message.bytes(t.order)
		succeeds(t.post(bad).socket.Write(d.ctx, b[:len(b)-1]))
		succeeds(t.hears().socket.Write(d.ctx, b[len(b)-1:]))
		if message.flags == 0 {
			t.hears().post(recvOf(1)).ends(fabric.ErrFault, nil)
		}
	}
	fails(t.hears(faulted).ends(fabric.ErrFault).Err, fabric.ErrConsumed)
	t.post(bad).say(offerFrame(0, longMessage)).hears(proceedFrame(0, longMessage)).say(chunkFrame(0, 1)).hears(faulted).ends(fabric.ErrFault)
	t.post(flaggedOp(bad, fabric.Multi, 0), recvOf(1)).say(plain, plain).hears().ends(fabric.ErrFault, fabric.ErrFault, nil)

	const badKey = 3
	must(t.f.Register(bad.Buf, fabric.RegionOptions{Access: readWrite, RawKey: new(uint64(badKey))}))
	require(logged == 0, "the fault of a receive has been logged")
	t.say(writeFrame(0, badKey, 1).carrying(1)).hears(faulted)
	require(logged == 1, "the fault of a region has been logged %d times", logged)
}

// outlivesPeers follows what a peer leaves behind: an offer that a peek has reported, messages, events, and a shared receive that it holds.
func (d *drill) outlivesPeers() {
	venue := d.venue(fabric.Config{})
	t := venue.sharingPeer()
	t.post(t.fromAnyone(fabric.Op{Kind: fabric.Peek})).say(offerFrame(0, longMessage), offerFrame(1, longMessage), lastGoodbye).settle().ends(nil)
	t.post(t.fromAnyone(recvOf(longMessage)), t.fromAnyone(flaggedOp(recvOf(0), fabric.NoWait, 0))).ends(fabric.ErrAbandoned, fabric.ErrNoMessage)

	// The final event waits for the last message, and not for an event. The connection goes with that event.
	parts := newQueue(t.f)
	t = venue.goPeer(fabric.AcceptOptions{Queue: t.q})
	must(parts.Post(fabric.Op{Kind: fabric.Recv, Conn: t.victim, Flags: fabric.Multi | fabric.Tagged, Buf: make([]byte, 1)}))
	t.say(frameOf(opTagged, 0).carrying(1), emptyMessage, emptyMessage, lastGoodbye).settle().post(recvOf(0)).ends(nil)
	t.post(recvOf(0)).ends(nil, fabric.ErrShutdown)
	require(t.settle().f.Stats().BufferedBytes > 0, "an event that has not been collected holds no credit")
	d.next(parts)
	d.Audits.AuditNextTurn()
	require(t.settle().f.Stats().BufferedBytes == 0, "a peer that has left nothing is still charged: %+v", t.f.Stats())

	t = venue.sharingPeer()
	t.post(t.fromAnyone(recvOf(longMessage))).say(offerFrame(0, longMessage)).hears(proceedFrame(0, longMessage))
	succeeds(t.shared.Close())
	t.ends(fabric.ErrClosed)
}

// queuesReplies has a peer that does not read, so that the laws get to see replies which wait. Those must hold nothing of the program's.
func (d *drill) queuesReplies() {
	const key = 3
	venue, size := d.venue(fabric.Config{ChunkSize: 8 << 10}), 16<<10+9*d.Buffer
	must(venue.f.Register(workload.Noise(0, size), fabric.RegionOptions{Access: fabric.RemoteRead, RawKey: new(uint64(key))}))
	t := &talk{rogue: d.admitRogue(venue.l, asGo, fabric.AcceptOptions{}), q: venue.q}
	t.post(flaggedOp(recvOf(2), fabric.Multi, 0)).say(readFrame(0, key, uint64(size))).settle()
	t.say(writeFrame(1, memoryKey, 1).carrying(1), frameOf(opMsg, 2).flagged(wantAck).carrying(1)).settle().ends(nil)
	d.abortVictims()
	t.socket.Close()
}

// revokesUnsent closes a region, or its connection, while the data of two reads waits for room in the socket. What has begun goes from
// a copy, and the other read fails with the cause. A send that the socket has taken does not wait for the peer meanwhile.
func (d *drill) revokesUnsent() {
	if d.Buffer < roomyBuffer || d.Buffer > 4<<10 { // the socket must take both requests, and be quick to fill
		return
	}
	a, b := d.open(0, fabric.Config{Loops: 1}), d.open(1, fabric.Config{Loops: 1})
	l, q, size := d.listen(b, fabric.ListenOptions{}), newQueue(a), 1<<10+9*d.Buffer
	for _, cause := range []error{fabric.ErrBadKey, fabric.ErrShutdown} {
		near, far := d.connect(a, "", l, fabric.AcceptOptions{})
		memory := make([]byte, size)
		region := must(b.Register(memory, fabric.RegionOptions{Access: readWrite}))
		read := fabric.Op{Kind: fabric.Read, Conn: near, Key: region.Key(), Buf: make([]byte, size)}
		d.sleep(moment / 10) // until the handshake has left the socket
		must(q.Post(read, read))
		resume := d.hosts[0].Pause()
		d.sleep(moment / 10)
		d.Audits.AuditNextTurn()
		if cause == fabric.ErrShutdown { //nolint:errorlint // it is one of the two
			succeeds(far.Close())
		}
		succeeds(region.Close())
		copy(memory, bytes.Repeat([]byte{0xff}, size))
		resume()
		succeeds(d.next(q).Err)
		fails(d.next(q).Err, cause)
		require(!slices.Contains(read.Buf, 0xff), "memory has been read after its region was closed")
	}
	if d.Buffer == 4<<10 {
		near, _ := d.connect(a, "", l, fabric.AcceptOptions{})
		defer d.hosts[1].Pause()()
		succeeds(near.Send(d.within(moment/10), make([]byte, 2<<10)))
	}
}
