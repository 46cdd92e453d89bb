package drills

import (
	"errors"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// A file that stalls holds up only what must wait for it, and ends no connection.
var stalledFiles = puppetShow(
	puppetAct{run: eachPuppet((*puppet).overlappingWrites, (*puppet).revokesOfAFile, (*puppet).voids)}, puppetAct{run: (*puppet).sharedFile, cfg: fabric.Config{Loops: 1}},
	puppetAct{run: (*puppet).pausedByAFile}, puppetAct{run: (*puppet).resetWhilePaused, listens: true},
	puppetAct{run: (*puppet).hangUpWhilePaused, cfg: fabric.Config{NoResume: true}}, puppetAct{run: (*puppet).longFileRead, cfg: fabric.Config{ChunkSize: 1 << 20}},
	puppetAct{run: (*puppet).filesOfC, speaks: asC, cfg: fabric.Config{MaxBuffered: 1 << 20}},
)

// A stalledFile is a file whose reads and writes wait until the drill lets them pass. It counts those that wait.
type stalledFile struct {
	*puppet
	region *fabric.Region
	cond   *sim.Cond
	calls  int
	passes int // so many calls may return
}

// stallFile registers a file, which is to be released before the Fabric closes.
func (p *puppet) stallFile(key uint64) *stalledFile {
	f := &stalledFile{puppet: p, cond: p.NewCond()}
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

// pass lets so many more calls return.
func (f *stalledFile) pass(calls int) {
	f.passes += calls
	f.cond.Broadcast()
}

func (f *stalledFile) release() { f.pass(1 << 20) }

// has requires that so many calls are waiting.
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
	p.say(abortFrame(1, 0))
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

// voids sends frames whose payloads are withdrawn. Each must fail its operation, whatever its status says.
func (p *puppet) voids() {
	region := p.expose(8)
	withdrawn := func(f frame, status byte) { p.write(p.encode(f.flagged(void).detailed(status))[:16+8*len(f.words)]) }
	withdrawn(p.access(opWrite, 0, memoryKey, 0, 8), statusAbandoned)
	require(p.expect(opReply)[0].detail != 0 && region.Writes() == 0, "a write that was withdrawn has succeeded")
	for status, kind := range []error{0: fabric.ErrBadKey, statusFaulted: fabric.ErrFault} {
		if kind != nil {
			p.post(accessOf(fabric.Read, make([]byte, 8), 0))
			p.expect(opRead)
			withdrawn(dataFrame(0, 8), byte(status))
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
	if p.dice.OneIn(4) { // the memory takes long to clear
		file := p.stallFile(fileKey)
		defer file.release()
		p.say(p.access(opRead, 0, fileKey, 0, 5<<20))
		file.has(4)
		p.conn.Abort()
	}
}

// unreadFileData asks for more reads of a quick file than it has buffers, and takes none. The rest wait until it does.
func (p *puppet) unreadFileData() {
	const reads, mostBuffers = 36, 32
	file := p.stallFile(fileKey)
	file.pass(reads)
	messages := p.clog(10 * p.Buffer)
	for id := range uint64(reads) {
		p.say(p.access(opRead, id, fileKey, 0, 1))
	}
	p.sleep(instant)
	require(reads-file.passes == mostBuffers, "a peer that takes no data has had %d reads of a file", reads-file.passes)
	p.startReading()
	p.sleep(moment)
	require(len(p.recent()) == messages+reads, "not all reads of a file have been answered")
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
	p.post(recvOf(8))
	p.say(offerFrame(0, 8))
	p.pause(file)
	p.heard = nil
	succeeds(p.until(2*drillTimeout+3*beatGap, nil))
	require(len(p.heard) > 0, "a peer that waits for a file has been sent no heartbeat")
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

// filesOfC are read and written in one frame, of at most 64 MiB. Only one buffer, of up to 1 MiB, may lie beyond the budget.
func (p *puppet) filesOfC() {
	p.stallFile(fileKey).release()
	p.say(p.access(opWrite, 0, fileKey, 0, 8), p.access(opRead, 0, fileKey, 0, 8))
	p.expect(opMsg, opData)
	for i, words := range []string{"MaxBuffered has no room", "MaxBuffered has no room", "at most"} {
		p.another(func(p *puppet) {
			p.say(p.access(opRead, 0, fileKey, 0, [...]int{1<<20 + 1, 64 << 20, 64<<20 + 1}[i]))
			p.endsAfter(0, instant, nil, fabric.ErrLimit, words)
		})
	}
	files := [...]*stalledFile{p.stallFile(fileKey + 1), p.stallFile(fileKey + 2)}
	p.say(p.access(opRead, 0, fileKey+1, 0, 1<<20), p.access(opRead, 0, fileKey+2, 0, 1))
	files[0].has(1)
	files[1].has(0)
	p.waitsFor("the peer is held back until its reads and writes of a file are done")
	p.conn.Abort()
	files[0].release()
}
