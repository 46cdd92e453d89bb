package link

import (
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/internal/usermem"
	"github.com/fabric/fabric/proto/internal/wire"
)

const (
	// copyLimit is the longest payload that is copied next to its header. Up to here
	// that is cheaper than another vector.
	copyLimit = 1 << 10
	// batchSize is the room for headers and copied payloads in one write.
	batchSize = 32 << 10
	// minBatch is how much a write may take, however small the chunks are.
	minBatch = 4 << 10
	// maxReclaim bounds what Reclaim copies. No frame to a Go peer is larger.
	maxReclaim = core.MaxPayload + core.MaxPayload/2
	// maxSpareBatches bounds those that an Env keeps.
	maxSpareBatches = 8
)

// A link is fast for a while after it has moved a sample at this rate.
const (
	sampleSize             = 4 << 20
	fastBytesPerNanosecond = 1
	sampleTime             = time.Duration(sampleSize / fastBytesPerNanosecond)
)

// A Writer is the output half of a Link over Bytes.
type Writer struct {
	env   *Env
	to    Bytes
	codec wire.Codec
	batch *batch // nil while there is nothing to write
	taken uint64 // frames
	sent  uint64
	err   *core.Error

	sampled                int
	sampleStart, fastUntil core.Time
}

// A batch is the frames of one write.
type batch struct {
	copied        *[batchSize]byte // headers and short payloads
	used, covered int              // how much of that is filled, and how much the segments hold
	segments      []segment
	ends          []frameEnd // of each frame, except those that SendCopy has taken in a row
	buffers       [][]byte   // that go back to the pool with the batch
	size          int
	limit         int // the size from which it takes no further frame

	written, segment, frame int // how far it has got

	fragile int  // the first segment of the last frame's payload, if that may fault; otherwise 0
	spoiled bool // it has faulted, and is being sent as zeros
}

// A frameEnd says that the frames up to one are sent once so many bytes of the batch are.
type frameEnd struct {
	frame uint64
	size  int
}

// A segment is a run of bytes.
type segment struct {
	bytes []byte
	frame uint64 // whose payload it is, if that is the session's memory; otherwise 0
}

// NewWriter returns a Writer that encodes with codec.
func NewWriter(env *Env, to Bytes, codec wire.Codec) Writer {
	return Writer{env: env, to: to, codec: codec}
}

// HasRoom implements Link.
func (w *Writer) HasRoom() bool { return w.batch == nil || w.batch.hasRoom() }

func (b *batch) hasRoom() bool {
	return b.size < b.limit && uint(b.used) <= batchSize-wire.MaxHeader-copyLimit
}

// open returns the batch. Nothing can overtake what that holds, so it stops at half a chunk, and
// a whole chunk is always its last frame.
func (w *Writer) open() *batch {
	if w.batch != nil {
		return w.batch
	}
	env := w.env
	env.openBatches++
	if last := len(env.batches) - 1; last >= 0 {
		w.batch, env.batches = env.batches[last], env.batches[:last]
	} else {
		w.batch = &batch{copied: new([batchSize]byte)}
	}
	w.batch.limit = max(env.ChunkSize>>1, minBatch)
	if env.Clock.Now < w.fastUntil {
		w.batch.limit = max(env.FastChunkSize>>1, minBatch)
	}
	return w.batch
}

// measure notes that n bytes have gone, and finds out whether the link is fast.
func (w *Writer) measure(n int) {
	w.sampled += n
	if w.sampled < sampleSize {
		return
	}
	now := w.env.Clock.Now
	if now.Sub(w.sampleStart) < sampleTime {
		w.fastUntil = now.Add(sampleTime)
	}
	w.sampled, w.sampleStart = 0, now
}

// SendCopy implements Link.
func (w *Writer) SendCopy(payload []byte, tagged bool, tag uint64) bool {
	b := w.batch
	// A batch is held until the flush, so a post to many links must not open one for each.
	if b == nil && len(payload) <= copyLimit && (len(w.env.batches) > 0 || w.env.openBatches < maxSpareBatches) {
		b = w.open()
	}
	if b == nil || len(payload) > copyLimit || !b.hasRoom() || w.codec.BigEndian {
		return false
	}
	room := (*[wire.ShortHeader + copyLimit]byte)(b.copied[b.used:])
	header := wire.EncodeShort((*[wire.ShortHeader]byte)(room[:]), len(payload), tagged, tag, w.taken)
	size := header + len(payload)
	if !usermem.Copy(room[header:], payload) {
		return false
	}
	w.taken, b.used, b.size = w.taken+1, b.used+size, b.size+size
	return true
}

// Send implements Link.
func (w *Writer) Send(f *wire.Frame, p *Payload) {
	b, size := w.open(), p.Bytes.Len()
	header := w.codec.Encode(b.copied[b.used:], f, w.taken)
	b.used += header
	owner := w.taken + 1
	if p.Buffer != nil {
		b.buffers, owner = append(b.buffers, p.Buffer), 0
	}
	if size <= copyLimit {
		b.used = len(p.Bytes.AppendTo(b.copied[:b.used]))
	} else {
		b.cover()
	}
	if p.Fragile {
		b.fragile = len(b.segments)
	}
	for p.Bytes.Len() > 0 {
		b.segments = append(b.segments, segment{p.Bytes.Next(p.Bytes.Len()), owner})
	}
	if p.Bytes.Faulted() { // the program has protected a page of the Go heap
		w.err = core.ErrFault
	}
	if p.Fragile || len(b.segments)+2 > core.MaxVectors {
		b.limit = 0
	}
	w.finishFrame(b, header+size)
}

func (w *Writer) finishFrame(b *batch, size int) {
	if last := len(b.ends) - 1; b.size > 0 && (last < 0 || b.ends[last].frame < w.taken) {
		b.ends = append(b.ends, frameEnd{w.taken, b.size})
	}
	w.taken++
	b.size += size
	b.ends = append(b.ends, frameEnd{w.taken, b.size})
}

// Skip numbers a frame that does not go on the wire. It counts as sent with those before it.
func (w *Writer) Skip() { w.finishFrame(w.open(), 0) }

// cover makes a segment of what has been copied since the last one.
func (b *batch) cover() {
	if b.covered < b.used {
		b.segments = append(b.segments, segment{bytes: b.copied[b.covered:b.used]})
		b.covered = b.used
	}
}

// Flush implements Link.
func (w *Writer) Flush() Progress {
	var p Progress
	b := w.batch
	for more := b != nil && w.err == nil; more && b.written < b.size; {
		var n int
		n, more = w.write(b)
		p.Bytes += n
	}
	switch {
	case b == nil:
	case w.err != nil:
		w.Close()
	case b.written == b.size:
		w.sent, p.Spoiled = w.taken, b.spoiled
		w.Close()
	default:
		for ; b.frame < len(b.ends) && b.ends[b.frame].size <= b.written; b.frame++ {
			w.sent = b.ends[b.frame].frame
		}
		b.limit, p.Blocked = 0, true
	}
	p.Sent, p.Err, p.FastUntil = w.sent, w.err, w.fastUntil
	return p
}

// write makes one call, and reports whether another is worth making.
func (w *Writer) write(b *batch) (n int, more bool) {
	vectors, size := w.env.vectors[:1], b.used-b.covered
	if len(b.segments) == 0 { // the usual batch is all in one piece
		vectors[0] = b.copied[b.covered:b.used]
	} else {
		vectors, size = vectors[:0], 0
		b.cover()
		for _, s := range b.segments[b.segment:min(b.segment+core.MaxVectors, len(b.segments))] {
			vectors = append(vectors, s.bytes)
			size += len(s.bytes)
		}
	}
	n, err := w.to.Write(vectors)
	clear(vectors) // keep no caller's buffer alive
	b.cover()
	if err != nil && err.Code == core.Fault && b.salvage() {
		w.env.Marks.Hit(mark.FrameSalvaged)
		return 0, true
	}
	w.err = err
	if n > 0 {
		w.env.Stats.Flushes++
		w.env.Stats.BytesSent += uint64(n)
		b.advance(n)
		w.measure(n)
	}
	return n, n == size
}

func (b *batch) advance(n int) {
	b.written += n
	for n > 0 && b.written < b.size {
		s := &b.segments[b.segment]
		part := min(n, len(s.bytes))
		s.bytes, n = s.bytes[part:], n-part
		if len(s.bytes) == 0 {
			b.segment++
		}
	}
}

// salvage follows a fault in a write. It puts zeros in place of what is left of a fragile
// payload, or reports that the fault lay elsewhere.
func (b *batch) salvage() bool {
	if b.fragile == 0 || b.spoiled {
		return false
	}
	for i := max(b.segment, b.fragile); i < len(b.segments); i++ {
		b.segments[i] = segment{bytes: make([]byte, len(b.segments[i].bytes))}
	}
	b.spoiled = true
	return true
}

// Reclaim implements Link.
func (w *Writer) Reclaim(frame uint64) bool {
	b, copied := w.batch, 0
	if b == nil {
		return true
	}
	w.env.Marks.Hit(mark.ReclaimInMidWrite)
	for i := b.segment; i < len(b.segments); i++ {
		s := &b.segments[i]
		if s.frame != frame {
			continue
		}
		copied += len(s.bytes)
		if copied > maxReclaim {
			return false
		}
		own := make([]byte, len(s.bytes))
		// A fragile frame's transfer is failing anyway, so its bytes do not matter.
		if !usermem.CopyShared(own, s.bytes) && (b.fragile == 0 || i < b.fragile) {
			return false
		}
		*s = segment{bytes: own}
	}
	return true
}

// Err returns why nothing more can be written, or nil.
func (w *Writer) Err() *core.Error { return w.err }

// Close drops the batch.
func (w *Writer) Close() {
	b, env := w.batch, w.env
	if b == nil {
		return
	}
	w.batch = nil
	env.openBatches--
	for _, buf := range b.buffers {
		env.Buffers.Put(buf)
	}
	if len(env.batches) < maxSpareBatches {
		clear(b.segments)
		clear(b.buffers)
		b.used, b.segments, b.ends, b.buffers = 0, b.segments[:0], b.ends[:0], b.buffers[:0]
		b.covered, b.size, b.written, b.segment, b.frame, b.fragile, b.spoiled = 0, 0, 0, 0, 0, 0, false
		env.batches = append(env.batches, b)
	}
}
