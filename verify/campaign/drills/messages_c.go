package drills

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/fabric/fabric"
)

// acksInOrder requires, in both byte orders, that libfabric gets just the acks that it wants, and none ahead of an unreceived message's.
func (d *drill) acksInOrder() {
	venue, write := d.venue(fabric.Config{}), frameOf(opWrite, 0, 1, memoryKey).ranges(1)
	for i, speaks := range []dialect{asC, asBigEndianC} {
		t := venue.newPeer(speaks, fabric.AcceptOptions{})
		t.say(write.flagged(ackCommit).carrying(1), write.carrying(1), cNotice).hears(cAck)
		require(t.f.Stats().DroppedMessages == uint64(i+1), "a notification has found no queue, and the Fabric has %+v", t.f.Stats())
		t.say(emptyMessage.flagged(wantAck), write.flagged(wantAck).carrying(1), cRead).hears(cData).receive(1).hears(cAck, cAck)
		t.post(accessOf(fabric.Write, make([]byte, 1), 0)).hears(write.flagged(wantAck).carrying(1)).say(cAck, write.claiming(1)).hears().buffers(0).ends(nil)
	}
}

// buffersForC requires that a C peer can fill its window to the byte, whatever the budget is, and that what does not fit blocks its
// reads until there is room. By default it may outgrow a Go peer's Window, up to three eighths of the budget. A peek sees a long message before it is whole.
func (d *drill) buffersForC() {
	t := d.venue(fabric.Config{Window: victimWindow, MaxBuffered: 1}).cPeer(fabric.AcceptOptions{})
	t.say(emptyMessage.carrying(300), cRead).hears(cData).buffers(victimWindow)
	d.beside(func() { t.say(emptyMessage.carrying(1), cRead) }) // small sockets cannot hold what is not read
	d.sleep(moment)
	t.hears().post(recvOf(300)).hears(cData).buffers(leastCost + 1).ends(nil)

	type limits struct{ window, budget, size, buffered int }
	const some, long = 64 << 10, 8 << 20
	cases := []limits{{leastCost + some, some, some, some}, {leastCost + some - 1, 0, some, 0}, {0, 0, math.MaxInt - 16, 0}}
	if d.dice.OneIn(4) { // they take long to allocate
		cases = []limits{{0, long * 5 / 2, long, 0}, {0, long * 3, long, long}}
	}
	for _, c := range cases {
		d.abortVictims()
		t = d.venue(fabric.Config{Window: c.window, MaxBuffered: c.budget}).cPeer(fabric.AcceptOptions{})
		t.say(emptyMessage.claiming(uint64(c.size))).hears().buffers(leastCost + c.buffered).post(fabric.Op{Kind: fabric.Peek}).ends(nil)
	}
}

// overdrawnByC has a departed peer's message use up the budget, or a byte more. Only then does a new C peer get no window until that is received.
func (d *drill) overdrawnByC() {
	const departed = 8<<10 + leastCost
	for over := range 2 {
		venue := d.venue(fabric.Config{Window: victimWindow, MaxBuffered: departed - over})
		early, gone := venue.cPeer(fabric.AcceptOptions{}), venue.cPeer(fabric.AcceptOptions{})
		gone.say(emptyMessage).socket.CloseWrite()
		late := gone.hears().cPeer(fabric.AcceptOptions{Queue: venue.q})
		said := d.beside(func() { late.say(cNotice, cRead) }) // small sockets cannot hold what is not read
		d.sleep(moment)
		early.say(emptyMessage.carrying(300), cRead).hears(cData)
		if over > 0 {
			late.hears()
			gone.receive(1)
			d.sleep(moment)
		}
		said()
		late.hears(cData)
		d.abortVictims()
	}
}

// rendezvousWithC requires that an endpoint offers libfabric only long tagged messages, and only if that is agreed. A send that
// is cancelled after its offer goes from a copy, and if it is too long for that, the connection ends when its bytes are due.
func (d *drill) rendezvousWithC() {
	const longestCopy = 3 << 19
	venue := d.venue(fabric.Config{ChunkSize: 1})
	ep := d.endpoint(venue.f, d.at(1, port), fabric.EndpointOptions{})
	tagged, proceed := flaggedOp(sendOf(longMessage), fabric.Tagged, 1), frameOf(opCTS).detailed(1)
	offer := func(size uint64) frame { return frameOf(opRTS, 0, size).flagged(wantAck).detailed(1) }
	var t *talk
	for version := range uint16(2) {
		m := mockPeer{d.dialRaw(ep.Addr().AddrPort()), d}
		m.ask(speech(cmRequest, unmarked, withData(cEndpointData(byte(version), 0, port+version, 9)...)))
		r := &rogue{drill: d, socket: m.Socket, speaks: asC, order: binary.LittleEndian}
		r.victim = must(ep.Peer(d.nearAddr(port + version)))
		t = venue.join(r).post(sendOf(longMessage), flaggedOp(sendOf(victimEager), fabric.Tagged, 0), tagged)
		third := [...]frame{frameOf(opTagged, 0).carrying(longMessage), offer(longMessage)}[version]
		t.hears(emptyMessage.carrying(longMessage), frameOf(opTagged, 0).carrying(victimEager), third).done()
	}
	t.cancel(1).ends(fabric.ErrCanceled)
	t.say(proceed).hears(frameOf(opChunk).detailed(1).carrying(longMessage)).say(cAck)

	// libfabric sends all of a message, however short its receive is.
	t.post(flaggedOp(recvOf(1), fabric.Tagged, 0)).say(offer(longMessage)).hears(proceed)
	t.say(frameOf(opChunk).detailed(1).carrying(longMessage)).hears(cAck).ends(fabric.ErrTruncated)

	tagged.Buf, tagged.Bufs = []byte{0}, slices.Repeat([][]byte{make([]byte, longestCopy/64)}, 64)
	t.post(tagged).hears(offer(longestCopy + 1))
	if d.Buffer == 200 || d.Buffer == 1<<10 { // it is asked for first, and waits behind a message that fills the socket
		defer d.Delay(d.hosts[1], d.hosts[0], moment/4)()
		t.post(sendOf(4<<10 + 9*d.Buffer)).say(proceed).hears().cancel(1)
	} else {
		t.cancel(1).say(proceed)
	}
	fails(t.hears().done()[0].Err, fabric.ErrCanceled)
	fails(t.victim.Info().Lost, fabric.ErrReset, "whose send had failed")
}
