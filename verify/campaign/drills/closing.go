package drills

import (
	"errors"
	"io"
	"slices"
	"syscall"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/workload"
)

// Each way of ending says the goodbye that docs/wire-protocol.md gives it, and waits for no more than it must.
var goodbyes = puppetShow(
	puppetAct{run: eachPuppet((*puppet).ourEndings, (*puppet).theirEndings, (*puppet).closesThatWait, (*puppet).theirShutdown), cfg: fabric.Config{EagerLimit: victimEager}},
	puppetAct{run: eachPuppet((*puppet).ourShutdown, (*puppet).shutdownWhileClogged), clogs: true}, puppetAct{run: (*puppet).failedWrite, cfg: fabric.Config{NoResume: true}},
	puppetAct{run: eachPuppet((*puppet).closeTowardsC, (*puppet).hangUpOfC, (*puppet).abortTowardsC, (*puppet).faultTowardsC), speaks: asC, cfg: fabric.Config{Window: victimWindow}},
	puppetAct{run: eachPuppet((*puppet).shutdownTowardsC, (*puppet).closeWhileClogged), speaks: asC, clogs: true},
)

// goodbye requires that the recent frames are one goodbye, with just these flags.
func (p *puppet) goodbye(flags uint16) {
	got := p.expect(opGoodbye)[0].flags
	require(got == flags, "a goodbye has the flags %#x, and should have %#x", got, flags)
}

func (p *puppet) inputHasEnded(want error) {
	p.sleep(instant)
	require(errors.Is(p.end, want), "the peer's stream should end with %v, and has ended with %v", want, p.end)
}

// ourEndings are clean, unless they are aborts or cut a send or a write short. After a Close the link stays until the peer is done too.
func (p *puppet) ourEndings() {
	p.conn.Abort()
	p.goodbye(closedAndDone | byeCutShort)
	p.another(func(p *puppet) {
		p.say(frameOf(opYield, 0))
		p.goodbye(closedAndDone | byeCutShort)
	})
	for op, flags := range []uint16{0, byeCutShort, byeCutShort} {
		p.another(func(p *puppet) {
			p.post([...]fabric.Op{*postedRead, *postedLong, {Kind: fabric.Write, Key: postedRead.Key}}[op])
			half := p.encode(emptyMessage.carrying(2))
			p.write(half[:17])
			p.sleep(instant)
			p.recent()
			p.takesUpTo(0, instant, func() { succeeds(p.conn.Close()) })
			p.goodbye(closedAndDone | flags)
			p.inputHasEnded(nil)
			p.write(half[17:])
			p.say(lastGoodbye)
			p.expect()
			p.inputHasEnded(io.EOF)
		})
	}
}

// theirEndings are answered at once. What they cut short is no fault of ours, and nothing is taken behind them.
func (p *puppet) theirEndings() {
	for _, c := range []struct {
		flags     uint16
		kind, end error
	}{{byeClosed, fabric.ErrShutdown, nil}, {closedAndDone, fabric.ErrShutdown, io.EOF}, {closedAndDone | byeCutShort, fabric.ErrReset, io.EOF}} {
		p.another(func(p *puppet) {
			p.post(*postedLong)
			p.expect(opRTS)
			p.say(frameOf(opGoodbye, 0).flagged(c.flags), emptyMessage)
			p.goodbye(closedAndDone)
			p.inputHasEnded(c.end)
			fails(p.next(p.ops).Err, c.kind)
			fails(errOf(p.conn.Recv(p.ctx, nil)), c.kind)
		})
	}
}

// closesThatWait wait for the last byte of the last message, on whichever path that has gone, and for nothing behind it.
func (p *puppet) closesThatWait() {
	short, gathered := fabric.Op{Kind: fabric.Send}, fabric.Op{Kind: fabric.Send, Bufs: [][]byte{{1}, {2}}}
	for _, send := range []fabric.Op{short, gathered} {
		for _, crossed := range []bool{false, true} {
			p.another(func(p *puppet) {
				p.post(send, *postedRead)
				end := p.expect(opMsg, opRead)[0].end
				var err error
				closed := p.beside(func() { err = p.conn.Close() })
				p.goodbye(byeClosed)
				p.say(frameOf(opBeat, end-1))
				p.expect()
				last, want := frameOf(opBeat, end), error(nil)
				if crossed {
					last, want = frameOf(opGoodbye, 0).flagged(byeClosed), fabric.ErrLost
				}
				p.say(last)
				p.takesUpTo(0, instant, closed)
				fails(err, want)
				p.goodbye(closedAndDone)
			})
		}
	}
}

// theirShutdown fails the send that waits for a receive, and lets the read finish.
func (p *puppet) theirShutdown() {
	p.post(*postedLong)
	p.post(accessOf(fabric.Read, make([]byte, 8), 0))
	p.expect(opRTS, opRead)
	p.say(frameOf(opGoodbye, 0))
	p.expect(opAbort)
	fails(p.next(p.ops).Err, fabric.ErrShutdown)
	fails(p.conn.Send(p.ctx, nil), fabric.ErrShutdown)
	p.say(dataFrame(1, 8))
	p.goodbye(closedAndDone)
	succeeds(p.next(p.ops).Err)
}

// ourShutdown says goodbye only once each operation has ended, also one that waits in the socket's batch.
func (p *puppet) ourShutdown() {
	p.post(*postedDelivered)
	messages := 1 + p.clog(1<<10)
	shut := p.beside(func() { succeeds(p.conn.Shutdown(p.ctx)) })
	p.sleep(instant)
	p.startReading()
	p.sleep(moment)
	p.expect(slices.Repeat([]byte{opMsg}, messages)...)
	p.say(replyFrame(0, 0, 0))
	p.goodbye(0)
	p.say(frameOf(opGoodbye, p.taken).flagged(closedAndDone))
	p.takesUpTo(0, instant, shut)
}

// shutdownWhileClogged says its goodbye while a read is open, and a short message waits for the socket. Both may finish.
func (p *puppet) shutdownWhileClogged() {
	p.post(*postedRead)
	p.clog(1 << 10)
	p.say(frameOf(opGoodbye, 0))
	succeeds(p.until(instant, nil))
}

// failedWrite has its last frames unread when a write to it fails. They still arrive, and explain the end.
func (p *puppet) failedWrite() {
	resume := p.hosts[1].Pause()
	p.say(emptyMessage, lastGoodbye)
	p.sleep(instant)
	defer p.hosts[1].FailCall("write", 1, syscall.EPIPE).Disarm()
	resume()
	require(p.conn.Send(p.ctx, nil) != nil, "a send has succeeded whose write has failed")
	must(p.conn.Recv(p.ctx, nil))
	fails(errOf(p.conn.Recv(p.ctx, nil)), fabric.ErrShutdown)
}

// closeTowardsC keeps the socket open only if a reset could take a message from the peer.
func (p *puppet) closeTowardsC() {
	for _, c := range []struct{ sends, shutsDown, stays bool }{{}, {sends: true, stays: true}, {sends: true, shutsDown: true}} {
		p.another(func(p *puppet) {
			if c.sends {
				succeeds(p.conn.Send(p.ctx, nil))
			}
			if c.shutsDown {
				p.beside(func() { _ = p.conn.Shutdown(p.ctx) }) // the Close ends it
				p.sleep(instant)
			}
			before := p.hosts[1].Descriptors()
			p.takesUpTo(0, instant, func() { succeeds(p.conn.Close()) })
			p.inputHasEnded(io.EOF)
			require((p.hosts[1].Descriptors() == before) == c.stays, "a C peer's socket has stayed open: %t, in the case %+v", !c.stays, c)
		})
	}
}

// closeWhileClogged has no message that a later close could save, so its socket is closed at once.
func (p *puppet) closeWhileClogged() {
	succeeds(p.conn.Send(p.ctx, nil))
	p.clog(10 * p.Buffer)
	p.post(fabric.Op{Kind: fabric.Send})
	p.waitsFor("output waits for room in the socket")
	before := p.hosts[1].Descriptors()
	succeeds(p.conn.Close())
	require(p.hosts[1].Descriptors() == before-1, "a C peer's socket has stayed open in the middle of a frame")
}

// abortTowardsC, with input unread, must not look like a goodbye.
func (p *puppet) abortTowardsC() {
	p.say(emptyMessage, emptyMessage, emptyMessage)
	p.sleep(instant)
	p.say(emptyMessage)
	p.sleep(instant)
	p.conn.Abort()
	p.inputHasEnded(syscall.ECONNRESET)
}

// hangUpOfC comes behind more messages than its window holds. All can be received, and a Shutdown need not wait for that.
func (p *puppet) hangUpOfC() {
	const messages = 4
	p.expose(8)
	for _, receives := range []bool{true, false} {
		p.another(func(p *puppet) {
			for range messages {
				p.say(emptyMessage.carrying(1))
			}
			p.say(p.access(opRead, 0, memoryKey, 0, 8), emptyMessage)
			p.socket.CloseWrite()
			p.sleep(instant)
			p.waitsFor("the peer is held back until its messages are received")
			if !receives {
				p.takesUpTo(0, instant, func() { succeeds(p.conn.Shutdown(p.ctx)) })
				return
			}
			fails(p.conn.Send(p.ctx, nil), fabric.ErrShutdown)
			for range messages + 1 {
				must(p.conn.Recv(p.within(moment), make([]byte, 1)))
			}
			p.endsAfter(0, instant, nil, fabric.ErrShutdown)
		})
	}
}

// faultTowardsC is in a frame that is too long to be copied first, and so ends the connection.
func (p *puppet) faultTowardsC() {
	fails(p.conn.Send(p.ctx, workload.Inaccessible(1<<20)), fabric.ErrFault)
	succeeds(p.until(instant, nil))
	p.post(fabric.Op{Kind: fabric.Send, Buf: workload.Inaccessible(1<<20 + 1)})
	p.endsAfter(0, instant, nil, fabric.ErrFault, "in the middle of a frame")
}

// shutdownTowardsC waits for as long as the peer's program takes to read the answers that it is owed.
func (p *puppet) shutdownTowardsC() {
	p.expose(10 * p.Buffer)
	p.say(p.access(opRead, 0, memoryKey, 0, 10*p.Buffer))
	p.sleep(instant)
	p.say(p.access(opRead, 0, memoryKey, 0, 1), p.access(opWrite, 0, memoryKey, 0, 1))
	p.sleep(instant)
	shut := p.beside(func() { succeeds(p.conn.Shutdown(p.ctx)) })
	p.outlasts(nil)
	p.startReading()
	p.sleep(moment)
	p.expect(opData, opMsg, opData)
	p.inputHasEnded(io.EOF)
	p.socket.Close()
	p.takesUpTo(0, instant, shut)
}
