package ofiverbs

import (
	"math"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/link"
	"github.com/fabric/fabric/proto/internal/wire"
)

// output is the sending half of a link. A batch is one frame.
type output struct {
	frame       wire.Frame // of the batch
	payload     link.Payload
	taken, sent uint64

	request wire.Frame // that has the send buffer
	working uint64     // the id of its work request, or 0 if the buffer is free
	leaving bool       // our Goodbye has been sent
}

func (l *verbsLink) HasRoom() bool { return l.taken == l.sent }

func (l *verbsLink) Send(f *wire.Frame, p *link.Payload) (borrowed bool) {
	l.frame, l.payload = *f, *p
	l.taken++
	return p.Buffer == nil
}

// Given counts nothing, since libfabric confirms nothing.
func (*verbsLink) Given() uint64 { return 0 }

// SendCopy takes nothing, since Flush copies every payload anyway.
func (*verbsLink) SendCopy([]byte, bool, uint64) bool { return false }

func (l *verbsLink) Reclaim(frame uint64, _ wire.Status) bool {
	p := &l.payload
	if frame != l.taken || p.Buffer != nil {
		return true
	}
	own := make([]byte, p.Bytes.Len())
	p.Bytes.AppendTo(own[:0])
	intact := !p.Bytes.Faulted()
	p.Bytes = core.NewVec(own, nil)
	return intact || p.Fragile
}

var errPeerClosed = &core.Error{Code: core.Reset, Errno: core.EPIPE}

func (l *verbsLink) Flush() (p link.Progress) {
	if l.working != 0 {
		l.q.Reap()
	}
	switch {
	case l.HasRoom() || l.q.Err != nil:
	case l.frame.Type == wire.Goodbye:
		l.leaving, l.sent = true, l.taken
	case l.working == 0:
		p.Bytes, p.Spoiled = int(l.frame.Size), !l.post()
	}
	l.q.Flush()
	p.Sent, p.Err = l.sent, l.q.Err
	p.Blocked = !l.HasRoom() && p.Err == nil
	if !p.Blocked {
		l.dropBatch()
	}
	if p.Err == core.EOF {
		p.Err = errPeerClosed
	}
	return p
}

// dropBatch lets go of the payload. After a failure it makes room, although nothing is sent.
func (l *verbsLink) dropBatch() {
	l.q.Env.Buffers.Put(l.payload.Buffer)
	l.payload, l.taken = link.Payload{}, l.sent
}

// post makes a work request of the batch. It reports false if it has sent zeros for a Fragile payload.
func (l *verbsLink) post() (intact bool) {
	q, f := l.q, &l.frame
	buf := l.slot(l.slots)[:f.Size]
	l.payload.Bytes.AppendTo(buf[:0])
	intact = !l.payload.Bytes.Faulted()
	if !intact && !l.payload.Fragile {
		q.Fail(core.ErrFault)
		return true
	} else if !intact {
		clear(buf)
	}
	verb, immediate := core.VerbSend, f.Flags&wire.WithData != 0
	switch {
	case f.Type == wire.Read:
		verb, buf = core.VerbRead, buf[:f.Spans[0].Len]
	case f.Type == wire.Write && immediate:
		verb = core.VerbWriteImmediate
	case f.Type == wire.Write:
		verb = core.VerbWrite
	case immediate:
		verb = core.VerbSendImmediate
	}
	work := q.Send(verb, buf, q.Key)
	work.Flags |= core.SendSignaled
	work.Immediate, work.RemoteAddr = uint32(f.Data), f.Spans[0].Offset
	work.RemoteKey = uint32(min(f.Spans[0].Key, math.MaxUint32))
	l.request, l.working = *f, work.ID
	if f.Type == wire.Write && q.IWARP() {
		l.working = q.Confirm()
	}
	q.Post()
	if q.Err == nil {
		l.sent++
		q.Env.Stats.Flushes++
		q.Env.Stats.BytesSent += f.Size
	}
	return intact
}

// Retired implements qp.Owner. A completion takes the place of the peer's answer.
func (l *verbsLink) Retired(id uint64) {
	f := &l.request
	switch {
	case id != l.working:
	case f.Type == wire.Read: // the buffer is free once the session has taken the data
		l.arrivals = append(l.arrivals, arrival{kind: wire.Data, id: f.ID, payload: l.slot(l.slots)[:f.Spans[0].Len], slot: l.slots})
	case f.Flags&wire.WantAck != 0:
		l.arrivals = append(l.arrivals, arrival{kind: wire.Reply, id: f.ID, slot: noSlot})
		l.working = 0
	default:
		l.working = 0
	}
}
