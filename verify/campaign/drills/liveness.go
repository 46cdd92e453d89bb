package drills

import (
	"syscall"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// Heartbeats come at the pace, and with the flags, that docs/wire-protocol.md gives. Silence ends a connection on time.
var heartbeats = eachOf((*drill).crowdedLoop, puppetShow(
	puppetAct{run: (*puppet).flagsOfHeartbeats}, puppetAct{run: (*puppet).silence}, puppetAct{run: (*puppet).silence, listens: true},
	puppetAct{run: (*puppet).fasterPace, timeout: drillTimeout / 5}, puppetAct{run: (*puppet).crowdedPeer}, puppetAct{run: (*puppet).blindPoll},
	puppetAct{run: (*puppet).ownPause}, puppetAct{run: (*puppet).deadCHost, speaks: asC},
))

// A peer that lives is given up after a whole PeerTimeout in which nothing has moved, and no sooner.
var progress = puppetShow(
	puppetAct{run: (*puppet).stalledRead}, puppetAct{run: (*puppet).stalledMessage}, puppetAct{run: (*puppet).unconfirmed},
	puppetAct{run: (*puppet).unread, clogs: true}, puppetAct{run: (*puppet).stalledWrite}, puppetAct{run: (*puppet).unansweredShutdown},
	puppetAct{run: (*puppet).stalledAndReset, listens: true},
)

// A dialer makes a new link just when it has cause to doubt the old one, and both go on where they had stopped.
var newLinks = eachOf((*drill).wornLink, puppetShow(
	puppetAct{run: (*puppet).doubts, listens: true}, puppetAct{run: (*puppet).slowResumption, listens: true},
	puppetAct{run: (*puppet).resumptions, listens: true}, puppetAct{run: (*puppet).voidReplay, listens: true}, puppetAct{run: (*puppet).patience},
))

// beatsAre requires the time from the next heartbeat to the one after it.
func (p *puppet) beatsAre(gap time.Duration) {
	p.await(opBeat)
	p.beat(0)
	p.takesUpTo(gap, gap+time.Millisecond, func() { p.await(opBeat) })
	p.beat(0)
}

// flagsOfHeartbeats requires the flag taking on the first heartbeat after any payload, and on no other.
func (p *puppet) flagsOfHeartbeats() {
	p.expose(8)
	p.beatsAre(beatGap)
	nextHas := func(flags uint16) {
		beat := p.await(opBeat)
		require(beat.flags == flags && beat.words[0] == p.said, "after %d bytes, a heartbeat should have the flags %#x, and is %+v", p.said, flags, beat)
	}
	p.takesUpTo(0, instant, func() {
		p.beat(beatWantsCount)
		nextHas(0)
	})
	for _, payload := range []frame{emptyMessage, p.access(opWrite, 0, memoryKey, 0, 8)} {
		p.say(payload, frameOf(opBeat, p.taken))
		nextHas(beatTaking)
	}
	p.say(p.access(opRead, 0, memoryKey, 0, 8))
	nextHas(0)

	rest := p.encode(emptyMessage.carrying(2))
	p.said -= 2
	for _, n := range []int{16, 1, 1} {
		p.write(rest[:n])
		p.said, rest = p.said+uint64(n%16), rest[n:]
		nextHas(beatTaking)
	}
}

// silence ends a connection after exactly PeerTimeout. From 0.3 of that on, the accepting side says that it hears nothing.
func (p *puppet) silence() {
	p.await(opBeat)
	p.sleep(beatGap / 2)
	p.beat(0)
	began := p.Now()
	p.endsAfter(drillTimeout, instant, nil, fabric.ErrUnreachable, "nothing heard")
	require(len(p.heard) >= 9, "a silent peer has been sent only %+v", p.heard)
	for _, f := range p.heard {
		unheard := !p.listens && f.at-began > 3*beatGap
		require(f.op != opBeat || (f.flags == beatUnheard) == unheard, "after a silence of %v, a heartbeat has the flags %#x", f.at-began, f.flags)
	}
}

// fasterPace has a shorter timeout than the Fabric's. That sets the pace only for as long as the puppet keeps it too.
func (p *puppet) fasterPace() {
	p.beatsAre(p.timeout / 10)
	p.sleep(p.timeout - p.timeout/10 - instant)
	p.takesUpTo(0, p.timeout/10, func() { p.await(opBeat) })
	p.sleep(p.timeout / 5)
	p.await(opBeat)
	p.takes(beatGap, func() { p.await(opBeat) })
	p.beat(0)
	p.takesUpTo(0, p.timeout/10+instant, func() { p.await(opBeat) })
}

// crowdedPeer gets an answer to each heartbeat, and no others unless its own are overdue or its payload is arriving.
func (p *puppet) crowdedPeer() {
	const gap = drillTimeout / 7
	p.await(opBeat)
	for _, pause := range []time.Duration{beatGap / 2, gap, gap, gap, gap} {
		p.sleep(pause)
		require(len(p.heard) == 0, "a crowded peer has been sent %+v", p.heard)
		p.beat(beatCrowded)
		p.takesUpTo(0, instant, func() { p.await(opBeat) })
	}
	p.takesUpTo(gap*3/2, gap*3/2+beatGap, func() { p.await(opBeat) })
	p.say(emptyMessage)
	p.takesUpTo(0, beatGap+instant, func() {
		require(p.await(opBeat).flags&beatTaking != 0, "a crowded peer is not told that its bytes arrive")
	})
}

// blindPoll keeps the Fabric from seeing its input. It must still read before it takes the peer for silent, or a Close for unanswered.
func (p *puppet) blindPoll() {
	p.sleep(drillTimeout - beatGap)
	trap := p.hosts[1].FailCall("epoll_wait", 1, syscall.EIO).Repeat()
	succeeds(p.until(2*beatGap, func() { p.beat(0) }))
	require(trap.Sprung(), "the Fabric has not polled")
	trap.Disarm()
}

// ownPause stops the Fabric for most of a tick beyond its next. That time is not the peer's silence.
func (p *puppet) ownPause() {
	const late = beatGap * 3 / 4
	p.beforeTick()
	resume := p.hosts[1].Pause()
	p.sleep(2*instant + late)
	resume()
	p.endsAfter(drillTimeout-beatGap-instant, 2*instant, nil, fabric.ErrUnreachable, "nothing heard")
}

// deadCHost is noticed at the last tick within PeerTimeout, if TCP has been repeating a message to it. A stuck program is not noticed.
func (p *puppet) deadCHost() {
	p.post(*postedRead)
	p.outlasts(nil)
	p.say(frameOf(opData).carrying(8))
	p.sleep(instant)
	defer p.Partition(p.hosts[0], p.hosts[1])()
	succeeds(p.conn.Send(p.ctx, nil))
	p.endsAfter(drillTimeout-beatGap-instant, beatGap+instant, nil, fabric.ErrUnreachable, "its host has not answered")
}

// stalledRead is not answered. Heartbeats, credit and messages are no progress, even if they come in pieces.
func (p *puppet) stalledRead() {
	p.beforeTick()
	p.post(*postedRead)
	p.endsAfter(drillTimeout, beatGap, func() {
		beat := p.encode(frameOf(opBeat, p.taken))
		p.write(beat[:8])
		p.sleep(instant)
		p.write(append(beat[8:], p.encode(creditFrame(0, 0, 0), emptyMessage)...))
	}, fabric.ErrUnreachable, "no progress")
}

// stalledMessage holds a receive. Only its own bytes keep that, or the news that ours are ahead of them.
func (p *puppet) stalledMessage() {
	p.expose(8)
	p.post(recvOf(8))
	p.say(offerFrame(0, 8))
	p.expect(opCTS)
	idle := func() { p.say(p.access(opRead, 1, memoryKey, 0, 0), frameOf(opChunk, p.taken, 0, 0)) }
	succeeds(p.until(3*beatGap, idle))
	p.beat(beatTaking)
	succeeds(p.until(3*beatGap, idle))
	p.endsAfter(drillTimeout-3*beatGap, 2*beatGap+instant, idle, fabric.ErrUnreachable, "no progress")
}

// stalledWrite sends half of a write. The peer's other exchanges are progress, but its heartbeats are not.
func (p *puppet) stalledWrite() {
	p.expose(8)
	p.say(p.access(opWrite, 0, memoryKey, 0, 8).carrying(4))
	succeeds(p.until(3*beatGap, func() { p.say(frameOf(opAbort, p.taken, 1)) }))
	p.endsAfter(drillTimeout-beatGap, 2*beatGap, func() { p.beat(0) }, fabric.ErrUnreachable, "no progress")
}

// unansweredShutdown lives, and never follows the Fabric's goodbye with its own.
func (p *puppet) unansweredShutdown() {
	p.beside(func() { fails(p.conn.Shutdown(p.ctx), fabric.ErrUnreachable) })
	p.endsAfter(drillTimeout, beatGap+instant, func() { p.beat(0) }, fabric.ErrUnreachable, "no progress")
}

// stalledAndReset does not answer a read, and then loses its link for good. The reset is what the read is told of, and it wins no time.
func (p *puppet) stalledAndReset() {
	p.beforeTick()
	p.post(*postedRead)
	succeeds(p.until(8*beatGap, func() { p.beat(0) }))
	defer p.hosts[0].DropConnects()()
	p.socket.Abort()
	p.endsAfter(2*beatGap, beatGap, nil, fabric.ErrReset)
}

// unconfirmed lives, and confirms nothing. That is excused while its messages come, since its confirmations may be behind them.
func (p *puppet) unconfirmed() {
	succeeds(p.until(6*beatGap, func() { p.say(emptyMessage) }))
	p.endsAfter(2*drillTimeout-beatGap, 2*beatGap+instant, func() { p.say(frameOf(opBeat, 0)) }, fabric.ErrUnreachable, "no progress")
}

// unread lives, and takes nothing from its socket.
func (p *puppet) unread() {
	p.clog(10 * p.Buffer)
	p.endsAfter(drillTimeout-instant, 4*beatGap, func() { p.beat(0) }, fabric.ErrUnreachable, "no progress")
}

// redial returns the socket of the next dial, or nil if none comes in time.
func (p *puppet) redial(limit time.Duration) *sim.Socket {
	socket, _ := p.door.Accept(p.within(limit)) // it can only time out
	return socket
}

// dialsAfter requires whether the Fabric dials in the time of so many heartbeats.
func (p *puppet) dialsAfter(want bool, beats int, each func()) {
	succeeds(p.until(time.Duration(beats)*beatGap, each))
	require(p.hasDialled() == want, "the dialer should be making a new link: %t", want)
}

// hasDialled reports whether the Fabric has dialled since the last call. It answers none of those dials.
func (p *puppet) hasDialled() (got bool) {
	for socket := p.redial(instant); socket != nil; socket = p.redial(instant) {
		got = true
		mockPeer{socket, p.drill}.closeLast()
	}
	return got
}

// doubts has a link that is slow, or broken in one direction. The Fabric must dial a new one just while it has cause to.
func (p *puppet) doubts() {
	var position uint64
	stale := func(flags uint16) func() {
		return func() { p.say(frameOf(opBeat, position).flagged(flags)) }
	}
	recovers := func() { // only a confirmation shows that the link works, and hearing the peer does not
		p.dialsAfter(true, 1, stale(0))
		p.await(opBeat)
		position = p.taken
		stale(0)()
		p.hasDialled()
		p.dialsAfter(false, 1, stale(0))
	}
	p.await(opBeat)
	p.sleep(beatGap / 2)
	p.dialsAfter(false, 5, func() {
		position++
		stale(0)()
	})
	p.dialsAfter(false, 1, stale(0))
	p.dialsAfter(true, 3, stale(0))
	recovers()

	p.dialsAfter(false, 4, stale(beatTaking))
	p.dialsAfter(true, 1, stale(beatTaking|beatUnheard))
	recovers()

	p.beat(0)
	p.dialsAfter(false, 2, nil)
	p.dialsAfter(true, 2, nil)
	recovers()
}

// relink resets the link, accepts the dial that must follow at once, and requires the position at which the Fabric resumes.
func (p *puppet) relink(position uint64) {
	p.socket.Abort()
	socket := p.redial(instant)
	require(socket != nil, "a reset has not led to a new link")
	p.admit(socket)
	p.heard = nil
	p.startReading()
	resume := p.expect(opResume)[0]
	require(resume.words[0] == position, "a link is resumed at %d, and not at %d", resume.words[0], position)
}

// slowResumption is late with its position, so that another link is tried beside the new one. The replay then counts as new output.
func (p *puppet) slowResumption() {
	succeeds(p.conn.Send(p.ctx, nil))
	p.dialsAfter(false, 4, func() { p.say(frameOf(opBeat, 0).flagged(beatTaking)) })
	p.dialsAfter(false, 1, func() { p.say(frameOf(opBeat, 0)) })
	p.relink(p.said)
	p.waitsFor("the link has broken, and the connection is being resumed")
	var beside *sim.Socket
	p.takesUpTo(drillTimeout/20-2*instant, drillTimeout/20, func() { beside = p.redial(moment) })
	p.say(frameOf(opResume, 0))
	p.takesUpTo(0, instant, mockPeer{beside, p.drill}.closeLast())
	p.expect(opReplay, opMsg)
	p.say(frameOf(opReplay, 0))
	p.dialsAfter(false, 2, func() { p.say(frameOf(opBeat, 0)) })
}

// resumptions go wrong, or are followed at once by the end.
func (p *puppet) resumptions() {
	const sent = 2 * 16
	resume, replay := frameOf(opResume, sent/2), frameOf(opReplay, 0)
	p.door.Close()
	for _, c := range []struct {
		frames []frame
		kind   error
		answer []byte
	}{
		{[]frame{frameOf(opResume, sent/2-1)}, fabric.ErrProtocol, nil}, {[]frame{frameOf(opResume, 1<<10)}, fabric.ErrProtocol, nil},
		{[]frame{replay}, fabric.ErrProtocol, nil}, {[]frame{resume, resume}, fabric.ErrProtocol, nil},
		{[]frame{resume, replay, lastGoodbye}, fabric.ErrShutdown, []byte{opReplay, opMsg, opGoodbye}},
	} {
		p.another(func(p *puppet) {
			p.post(fabric.Op{Kind: fabric.Send}, fabric.Op{Kind: fabric.Send})
			p.say(frameOf(opBeat, p.expect(opMsg, opMsg)[0].end))
			p.sleep(instant)
			p.relink(p.said)
			p.say(c.frames...)
			p.endsAfter(0, instant, nil, c.kind)
			if c.answer != nil {
				p.expect(c.answer...)
			}
		})
	}
}

// voidReplay has sent half of a read's data when the link breaks, and withdraws the rest. The connection goes on behind that frame.
func (p *puppet) voidReplay() {
	p.post(accessOf(fabric.Read, make([]byte, 8), 0))
	p.expect(opRead)
	data := p.encode(dataFrame(0, 8))
	p.write(data[:len(data)-4])
	p.sleep(instant)
	p.relink(p.said - 4)
	p.say(frameOf(opResume, p.taken), frameOf(opReplay, 0).flagged(void))
	fails(p.next(p.ops).Err, fabric.ErrBadKey)
	require(p.await(opBeat).words[0] == uint64(len(data)), "a void does not count with its payload")
}

// patience resets the link, and does not come back. It is waited for a fifth of PeerTimeout, in which the Fabric has been running.
func (p *puppet) patience() {
	resume := p.hosts[1].Pause()
	p.sleep(3 * drillTimeout)
	p.socket.Abort()
	p.sleep(instant)
	resume()
	p.endsAfter(drillTimeout/5, instant, nil, fabric.ErrReset)
}
