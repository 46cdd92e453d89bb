package drills

import (
	"slices"

	"github.com/fabric/fabric"
)

// All kinds of output share a link fairly, and what is held for a peer that does not read or confirm has its bounds.
var fairTurns = puppetShow(
	puppetAct{run: (*puppet).fairShares, cfg: fabric.Config{EagerLimit: turnChunk, ChunkSize: turnChunk}, clogs: true},
	puppetAct{run: (*puppet).defaultChunk}, puppetAct{run: (*puppet).fullJournal, cfg: fabric.Config{MaxBuffered: 1}},
	puppetAct{run: (*puppet).dueAcks, speaks: asC, clogs: true}, puppetAct{run: (*puppet).unreadFileData, clogs: true},
)

const turnChunk = 1 << 10

// fairShares queues output of each kind behind a long write. Replies, messages and requests must take turns, and so must the two long
// transfers. Between two chunks, the short frames get about as many bytes as a chunk.
func (p *puppet) fairShares() {
	const each, short, chunks = 8, 200, 4
	p.expose(chunks * turnChunk)
	p.post(sendOf(turnChunk + 1))
	p.waitsFor("sends wait for the peer to receive them")
	p.post(fabric.Op{Kind: fabric.Write, Key: postedRead.Key, Buf: make([]byte, 8*p.Buffer+16*turnChunk)})
	for range 3 { // a socket takes more after it has refused, but says so only once it has much room
		p.sleep(instant)
		p.beat(beatWantsCount)
	}
	p.sleep(instant)
	p.say(p.access(opRead, each, memoryKey, 0, chunks*turnChunk))
	for id := range uint64(each) {
		p.say(p.access(opRead, id, memoryKey, 0, short))
		p.post(sendOf(short), fabric.Op{Kind: fabric.Write, Key: postedRead.Key, Buf: make([]byte, short)})
	}
	p.sleep(instant)
	p.waitsFor("output waits for room in the socket")
	p.startReading()
	p.sleep(moment)
	frames := p.recent()
	var shorts, longs []byte
	between := 0
	for _, f := range frames[slices.IndexFunc(frames, func(f notedFrame) bool { return f.payload == short }):] {
		if f.payload == short {
			shorts, between = append(shorts, f.op), between+short
			continue
		}
		require(between <= turnChunk+short && (between >= turnChunk/2 || len(shorts) == 3*each), "%d bytes have passed between two chunks", between)
		longs, between = append(longs, f.op), 0
	}
	require(len(shorts) == 3*each && len(longs) >= 2*chunks, "after the first short frame, %d have come, and %d chunks", len(shorts), len(longs))
	for turn := range slices.Chunk(shorts, 3) {
		require(slices.Equal(slices.Sorted(slices.Values(turn)), []byte{opMsg, opData, opWrite}), "short frames have come in the order %v", shorts)
	}
	for i := range 2*chunks - 2 {
		require(longs[i] != longs[i+1], "chunks have come in the order %v", longs)
	}
}

// defaultChunk requires chunks of 256 KiB on a link that is not fast.
func (p *puppet) defaultChunk() {
	const chunk = 256 << 10
	if p.Buffer > mostCloggedBuffer {
		p.expose(chunk + 1)
		p.say(p.access(opRead, 0, memoryKey, 0, chunk+1))
		require(p.await(opData).payload == chunk, "a read's first chunk is not of the default size")
	}
}

// fullJournal confirms only when it is told to. A full journal holds up messages, but still answers 1,024 requests for a count.
func (p *puppet) fullJournal() {
	const mostAnswers, floor = 1024, 32 << 10
	if p.Buffer < 4<<10 {
		return
	}
	fill := func() {
		for before := p.taken; p.conn.Info().Waiting == ""; p.sleep(instant) {
			require(p.taken-before < 2*floor, "%d bytes have been sent with no confirmation", p.taken-before)
			p.post(sendOf(floor / 8))
		}
		p.post(sendOf(floor / 8))
		p.sleep(instant)
		p.waitsFor("output waits for the peer to confirm what it has")
	}
	ask := func(times int) {
		for i := range times {
			p.say([...]frame{frameOf(opBeat, 0).flagged(beatWantsCount), frameOf(opReclaim, 0, 0, 0)}[i%2])
			p.await([...]byte{opBeat, opYield}[i%2])
		}
	}
	fill()
	ask(2)
	p.beat(0)
	p.expect(opMsg)
	p.waitsFor("")
	if p.dice.OneIn(4) { // this takes long
		fill()
		ask(mostAnswers)
		succeeds(p.until(instant, nil))
		p.say(frameOf(opBeat, 0).flagged(beatWantsCount))
		p.endsAfter(0, instant, nil, fabric.ErrProtocol, "asks for counts")
	}
}

// dueAcks writes, and does not read its acks. Its input is paused at 4,096 of them, and goes on once they have gone.
func (p *puppet) dueAcks() {
	const mostAcks = 4096
	if p.Buffer < mostCloggedBuffer {
		return
	}
	p.expose(8)
	sent := p.clog(10 * p.Buffer)
	p.say(slices.Repeat([]frame{p.access(opWrite, 0, memoryKey, 0, 0)}, mostAcks+1)...)
	p.sleep(instant)
	require(p.conn.Info().Accesses == mostAcks, "%d writes have been taken from a peer that does not read", p.conn.Info().Accesses)
	p.startReading()
	p.sleep(moment / 2)
	require(len(p.heard) == sent+mostAcks+1, "%d writes have been acknowledged", len(p.heard)-sent)
}
