package stream

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/data"
	"github.com/fabric/fabric/proto/internal/wire"
)

// These bounds let other connections, and input, have their turn. A Flush can lead to
// the next for as long as the peer keeps up, so the second spans them.
const (
	maxWrites    = 8
	maxTurnBytes = 2 << 20
)

func (l *Link) transmit() {
	if l.sendErr != nil {
		l.discardOutput()
		return
	}
	if l.turn != l.shared.Turn {
		l.turn, l.spent = l.shared.Turn, 0
	}
	for writes := 0; ; writes++ {
		if l.outbox == nil && !l.fill() {
			break
		}
		if writes == maxWrites || l.spent >= maxTurnBytes || !l.write() {
			return
		}
	}
	if l.leaving && !l.left {
		// Only libfabric needs the half-close, which some proxies take for a full one.
		l.left = true
		if l.codec.Dialect != wire.Native {
			l.socket.CloseWrite()
		}
	}
}

// fill takes frames from the machine, and reports whether there is anything to write.
func (l *Link) fill() bool {
	out := &l.shared.out
	for l.err == nil && (l.outbox == nil || l.outbox.hasRoom(l.shared.ChunkSize)) && l.machine.Next(out) {
		// After a failure, libfabric would take this frame for the answer that is missing.
		if l.err == nil {
			l.add(out)
		}
		*out = data.Out{}
	}
	return l.outbox != nil
}

func (l *Link) add(out *data.Out) {
	l.leaving = l.leaving || out.Type == wire.Goodbye
	if l.codec.Dialect != wire.Native && !l.plain.outgoing(&out.Frame) {
		return
	}
	if l.outbox == nil {
		l.outbox = l.shared.getOutbox()
	}
	if l.shared.Observer != nil {
		l.observe(core.FrameSent, &l.sent, &out.Frame)
	}
	l.outbox.add(&l.codec, out, l.encoded)
	l.encoded++
	if out.Payload.Faulted() { // the program has protected a page of the Go heap
		l.abort(errFaultInFrame)
	}
}

// write makes one system call, and reports whether the socket took all it was given.
func (l *Link) write() bool {
	vectors, size := l.outbox.pending(l.shared.vectors[:0])
	n, err := l.socket.Write(vectors)
	clear(vectors)
	switch {
	case err != nil && err.Errno == core.EFAULT && l.outbox.salvage():
		l.shared.Marks.Hit(mark.FrameSalvaged)
		return true
	case err != nil && err.Errno == core.EFAULT:
		l.abort(errFaultInFrame)
		return false
	case err != nil:
		l.stopSending(err)
		return false
	}
	if n > 0 {
		l.Spoke, l.spent = true, l.spent+n
		l.shared.Stats.Flushes++
		l.shared.Stats.BytesSent += uint64(n)
	}
	if l.outbox.advance(n) {
		l.dropOutbox()
	} else if n > 0 {
		l.machine.Moved()
	}
	return n == size
}

// stopSending drops the output. The machine learns of it when the input has ended.
func (l *Link) stopSending(err *core.Error) {
	if l.sendErr == nil {
		l.sendErr = err
	}
	l.dropOutbox()
}

// discardOutput keeps replies that can no longer go from pausing the input.
func (l *Link) discardOutput() {
	l.machine.StopSending(l.sendErr)
	for out := &l.shared.out; l.machine.Next(out); *out = (data.Out{}) {
		if out.Lender != nil {
			out.Lender.Returned()
		}
	}
}

func (l *Link) dropOutbox() {
	if l.outbox != nil {
		l.shared.putOutbox(l.outbox)
		l.outbox = nil
	}
}

var errHalfSent = &core.Error{
	Code:   core.Reset,
	Detail: "a long transfer was cut off half-way, which libfabric's protocol cannot survive",
}

// Release implements data.Link. A frame that has begun must be finished, so it
// copies what is left: between Go peers, a few chunks at most.
func (l *Link) Release(lender data.Lender) {
	l.shared.Marks.HitIf(l.outbox != nil, mark.ReleaseInMidWrite)
	if l.outbox != nil && !l.outbox.release(lender) {
		l.abort(errHalfSent)
	}
}

var errFaultInFrame = &core.Error{Code: core.Fault, Errno: core.EFAULT, Detail: "a buffer faulted in the middle of a frame, which ends the connection"}

// abort ends the connection because a frame that has begun cannot be finished.
func (l *Link) abort(err *core.Error) {
	l.stopSending(err)
	l.Fail(err)
}
