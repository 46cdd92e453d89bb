package campaign

import (
	"errors"
	"slices"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

var _ = addDrills(drillTable{
	// All kinds of output share a link fairly, and what is held for a peer that does not read or confirm has its bounds.
	"turns": {onlyTCP, puppetShow(
		puppetAct{run: (*puppet).fairShares, cfg: fabric.Config{EagerLimit: turnChunk, ChunkSize: turnChunk}, clogs: true},
		puppetAct{run: (*puppet).defaultChunk}, puppetAct{run: (*puppet).fullJournal, cfg: fabric.Config{MaxBuffered: 1}},
		puppetAct{run: (*puppet).dueAcks, role: dialsAsC, clogs: true},
	)},
	// A file that stalls holds up only what must wait for it, and ends no connection.
	"stalled-files": {onlyTCP, puppetShow(
		puppetAct{run: eachPuppet((*puppet).overlappingWrites, (*puppet).revokesOfAFile, (*puppet).voids)}, puppetAct{run: (*puppet).sharedFile, cfg: fabric.Config{Loops: 1}},
		puppetAct{run: (*puppet).pausedByAFile}, puppetAct{run: (*puppet).resetWhilePaused, role: listensAsGo},
		puppetAct{run: (*puppet).hangUpWhilePaused, cfg: fabric.Config{NoResume: true}}, puppetAct{run: (*puppet).longFileRead, cfg: fabric.Config{ChunkSize: 1 << 20}},
		puppetAct{run: (*puppet).filesOfC, role: dialsAsC, cfg: fabric.Config{MaxBuffered: 1 << 20}},
	)},
})

const turnChunk = 1 << 10

// fairShares queues output of each kind behind a long write. Replies, messages and requests must take turns, and so must the two long
// transfers. Between two chunks, the short frames get about as many bytes as a chunk.
func (p *puppet) fairShares() {
	const each, short, chunks = 8, 200, 4
	p.expose(chunks * turnChunk)
	p.post(fabric.Op{Kind: fabric.Send, Buf: make([]byte, turnChunk+1)})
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
		p.post(fabric.Op{Kind: fabric.Send, Buf: make([]byte, short)}, fabric.Op{Kind: fabric.Write, Key: postedRead.Key, Buf: make([]byte, short)})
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
			p.post(fabric.Op{Kind: fabric.Send, Buf: make([]byte, floor/8)})
		}
		p.post(fabric.Op{Kind: fabric.Send, Buf: make([]byte, floor/8)})
		p.sleep(instant)
		p.waitsFor("output waits for the peer to confirm what it has")
	}
	ask := func(times int) {
		for i := range times {
			p.say([...]frame{frameOf(opBeat, 0).flagged(beatWantsCount), frameOf(reclaimOp, 0, 0, 0)}[i%2])
			p.await([...]byte{opBeat, opYield}[i%2])
		}
	}
	fill()
	ask(2)
	p.beat(0)
	p.expect(opMsg)
	p.waitsFor("")
	if p.dice.OneIn(3) { // this takes long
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

// A stalledFile counts the calls that wait for it.
type stalledFile struct {
	*puppet
	region *fabric.Region
	cond   *sim.Cond
	calls  int
	passes int // so many calls may return
}

// stallFile registers a file, which is to be released before the Fabric closes.
func (p *puppet) stallFile(key uint64) *stalledFile {
	f := &stalledFile{puppet: p, cond: p.World.NewCond()}
	f.region = must(p.fabric.RegisterFile(f, 1<<30, fabric.RegionOptions{Access: readWrite, RawKey: &key}))
	return f
}

func (f *stalledFile) ReadAt(b []byte, _ int64) (int, error) {
	f.calls++
	_ = f.cond.Wait(f.ctx, func() bool { return f.passes > 0 }) // the context never ends
	f.calls, f.passes = f.calls-1, f.passes-1
	return len(b), nil
}

func (f *stalledFile) WriteAt(b []byte, at int64) (int, error) { return f.ReadAt(b, at) }

func (f *stalledFile) pass(calls int) {
	f.passes += calls
	f.cond.Broadcast()
}

func (f *stalledFile) release() { f.pass(1 << 20) }

func (f *stalledFile) has(calls int) {
	f.sleep(instant)
	require(f.calls == calls, "a file has %d calls, and should have %d", f.calls, calls)
}

// overlappingWrites wait for the earlier ones to the same bytes, and for no longer than those are stored or are given up.
func (p *puppet) overlappingWrites() {
	file := p.stallFile(fileKey)
	defer file.release()
	p.say(p.access(opWrite, 0, fileKey, 0, 99).carrying(2), p.access(opWrite, 1, fileKey, 1, 2), p.access(opWrite, 2, fileKey, 2, 2), p.access(opWrite, 3, fileKey, 0, 1))
	file.has(1)
	p.say(frameOf(opAbort, 0, 1))
	file.has(2)
	file.pass(2)
	file.has(1)
}

// revokesOfAFile wait for the calls that were made through their own key, even past the end of their context.
func (p *puppet) revokesOfAFile() {
	file, other := p.stallFile(fileKey+1), p.stallFile(fileKey+2)
	defer file.release()
	near, far := p.connect(p.open(0, fabric.Config{}), "", p.listener, fabric.AcceptOptions{})
	used, unused := must(file.region.GrantRange(far, 0, 8, readWrite)), must(file.region.GrantRange(far, 0, 8, readWrite))
	written := p.beside(func() {
		err := near.Write(p.ctx, used, 0, make([]byte, 8))
		require(errors.Is(err, fabric.ErrBadKey) && !errors.Is(err, fabric.ErrNotExecuted), "a write that was being stored has ended with: %v", err)
	})
	file.has(1)
	revoked := p.beside(func() { p.takes(moment, func() { succeeds(file.region.Revoke(p.within(instant), used)) }) })
	p.beside(func() {
		p.sleep(moment)
		file.release()
	})
	written()
	p.takesUpTo(0, instant, func() { succeeds(errors.Join(file.region.Revoke(p.ctx, unused), other.region.Close())) })
	p.takesUpTo(moment/2, moment, func() { succeeds(file.region.Close()) })
	revoked()
}

// voids fail their exchanges, whatever their status says.
func (p *puppet) voids() {
	const abandoned, faulted = 6, 9
	region := p.expose(8)
	withdrawn := func(f frame, status byte) { p.write(p.encode(f.flagged(void).detailed(status))[:16+8*len(f.words)]) }
	withdrawn(p.access(opWrite, 0, memoryKey, 0, 8), abandoned)
	require(p.expect(opReply)[0].detail != 0 && region.Writes() == 0, "a write that was withdrawn has succeeded")
	for status, kind := range []error{0: fabric.ErrBadKey, faulted: fabric.ErrFault} {
		if kind != nil {
			p.post(fabric.Op{Kind: fabric.Read, Key: postedRead.Key, Buf: make([]byte, 8)})
			p.expect(opRead)
			withdrawn(frameOf(opData, 0, 0, 0).carrying(8), byte(status))
			fails(p.next(p.ops).Err, kind)
		}
	}
}

// sharedFile has a connection whose reads of one file have taken all its buffers. It gets a call on another as soon as that has none.
func (p *puppet) sharedFile() {
	var files [4]*stalledFile
	for i := range uint64(len(files)) {
		files[i] = p.stallFile(fileKey + i)
		defer files[i].release()
		for id := range uint64(8) {
			p.say(p.access(opRead, 8*i+id, fileKey+i, 0, 1))
		}
	}
	shared := p.stallFile(fileKey + 4)
	defer shared.release()
	p.another(func(other *puppet) {
		other.say(p.access(opRead, 0, fileKey+4, 0, 1))
		shared.has(1)
		p.say(p.access(opRead, 32, fileKey+4, 0, 1))
		shared.has(1)
		shared.pass(1)
		other.expect(opData)
		shared.has(1)
		shared.pass(1)
		p.expect(opData)

		// A write waits for one of the region's eight calls, whichever connection has them.
		other.say(p.access(opWrite, 0, fileKey, 0, 1))
		files[0].has(8)
		files[0].pass(1)
		files[0].has(8)
	})
}

// longFileRead gets buffers for 4 MiB of its read, and no more.
func (p *puppet) longFileRead() {
	if p.dice.OneIn(3) { // the memory takes long to clear
		file := p.stallFile(fileKey)
		defer file.release()
		p.say(p.access(opRead, 0, fileKey, 0, 5<<20))
		file.has(4)
		p.conn.Abort()
	}
}

// pause writes to a file until the Fabric takes no more input, and then once more. It returns the position at which the input has stopped.
func (p *puppet) pause(file *stalledFile) (position uint64) {
	const mostBuffers = 32
	for id := range mostBuffers + 1 {
		position = p.said
		p.say(p.access(opWrite, uint64(1+id), fileKey, id, 1))
	}
	file.has(8)
	p.waitsFor("the peer is held back until its reads and writes of a file are done")
	return position
}

// pausedByAFile is not heard, and cannot fill the receive that it holds. It is enough that its host answers.
func (p *puppet) pausedByAFile() {
	file := p.stallFile(fileKey)
	defer file.release()
	p.post(fabric.Op{Kind: fabric.Recv, Buf: make([]byte, 8)})
	p.say(frameOf(opRTS, 0, 8, 0, 0).flagged(wantAck))
	p.pause(file)
	p.heard = nil
	succeeds(p.until(2*drillTimeout+3*beatGap, nil))
	for _, f := range p.heard {
		require(f.flags == beatTaking, "a peer that waits for a file has been sent %+v", f)
	}
	defer p.Partition(p.hosts[0], p.hosts[1])()
	p.endsAfter(drillTimeout-beatGap, 2*beatGap, nil, fabric.ErrUnreachable, "nothing heard")
}

// resetWhilePaused gets a new link at once, on which it is to repeat what was not taken.
func (p *puppet) resetWhilePaused() {
	file := p.stallFile(fileKey)
	defer file.release()
	p.relink(p.pause(file))
}

// hangUpWhilePaused cannot be resumed. Its end is no goodbye, and what it has written is still stored.
func (p *puppet) hangUpWhilePaused() {
	file := p.stallFile(fileKey)
	p.post(*postedDelivered)
	p.pause(file)
	p.socket.CloseWrite()
	fails(p.next(p.ops).Err, fabric.ErrReset)
	file.release()
	p.endsAfter(0, instant, nil, fabric.ErrReset)
	require(p.conn.Info().Accesses == 33, "only %d writes have been taken", p.conn.Info().Accesses)
}

// filesOfC are read and written in one frame, of at most 64 MiB.
func (p *puppet) filesOfC() {
	p.stallFile(fileKey).release()
	p.say(p.access(opWrite, 0, fileKey, 0, 8), p.access(opRead, 0, fileKey, 0, 8))
	p.expect(opMsg, opData)
	for extra, words := range []string{"MaxBuffered has no room", "at most"} {
		p.another(func(p *puppet) {
			p.say(p.access(opRead, 0, fileKey, 0, 64<<20+extra))
			p.endsAfter(0, instant, nil, fabric.ErrLimit, words)
		})
	}
}
