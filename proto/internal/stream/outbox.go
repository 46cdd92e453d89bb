package stream

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/usermem"
	"github.com/fabric/fabric/proto/internal/data"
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
	// maxRelease bounds what Release copies. No batch to a Go peer is larger.
	maxRelease = core.MaxPayload/2 + core.MaxPayload
	// maxSpareOutboxes bounds those that an engine keeps.
	maxSpareOutboxes = 4
)

// An outbox is a batch of frames on its way into the socket.
type outbox struct {
	batch    []byte // headers and short payloads
	open     bool   // the last segment ends where batch does
	segments []segment
	loans    []loan
	buffers  [][]byte // that hold payloads, and are recycled with the outbox
	size     int      // bytes in all
	written  int
	fragile  bool // the last frame's payload may fault
	payload  int  // its first segment
	faulted  bool // and has, so it is being sent as zeros

	segment, loan int // the first of each that is not finished
}

// A segment is a run of bytes, in the batch or in a lender's memory.
type segment struct {
	bytes  []byte
	lender data.Lender
}

// A loan is returned when the outbox has been written up to end.
type loan struct {
	lender data.Lender
	end    int
}

func (s *Shared) getOutbox() *outbox {
	last := len(s.spare) - 1
	if last < 0 {
		return &outbox{batch: make([]byte, 0, batchSize)}
	}
	o := s.spare[last]
	s.spare = s.spare[:last]
	return o
}

func (s *Shared) putOutbox(o *outbox) {
	for _, buf := range o.buffers {
		s.Recycle(buf)
	}
	if len(s.spare) < maxSpareOutboxes {
		clear(o.segments)
		clear(o.loans)
		clear(o.buffers)
		*o = outbox{batch: o.batch[:0], segments: o.segments[:0], loans: o.loans[:0], buffers: o.buffers[:0]}
		s.spare = append(s.spare, o)
	}
}

// hasRoom reports whether o takes another frame. Nothing can overtake what it holds, so it
// stops at half a chunk, and a whole chunk is always its last frame.
func (o *outbox) hasRoom(chunk int) bool {
	return !o.fragile && len(o.batch)+wire.MaxHeader+copyLimit <= batchSize && len(o.segments)+2 <= core.MaxVectors && o.size < max(chunk/2, minBatch)
}

func (o *outbox) add(codec *wire.Codec, out *data.Out, before uint64) {
	start := len(o.batch)
	header := codec.Encode(o.batch[start:start+wire.MaxHeader], &out.Frame, before)
	o.batch = o.batch[:start+header]
	o.size += header + out.Payload.Len()
	if out.Payload.Len() <= copyLimit {
		o.batch = out.Payload.AppendTo(o.batch)
	}
	if o.open {
		last := &o.segments[len(o.segments)-1]
		last.bytes = last.bytes[:len(last.bytes)+len(o.batch)-start]
	} else {
		o.segments = append(o.segments, segment{bytes: o.batch[start:]})
	}
	o.open = out.Payload.Len() == 0
	o.fragile, o.payload = out.Fragile, len(o.segments)
	owner := out.Lender
	if out.Buffer != nil {
		o.buffers, owner = append(o.buffers, out.Buffer), nil
	}
	for out.Payload.Len() > 0 {
		o.segments = append(o.segments, segment{out.Payload.Next(out.Payload.Len()), owner})
	}
	if out.Lender != nil {
		o.loans = append(o.loans, loan{out.Lender, o.size})
	}
}

// pending appends what is to be written next, and returns its size too.
func (o *outbox) pending(vectors [][]byte) ([][]byte, int) {
	size := 0
	for _, s := range o.segments[o.segment:min(o.segment+core.MaxVectors, len(o.segments))] {
		vectors = append(vectors, s.bytes)
		size += len(s.bytes)
	}
	return vectors, size
}

// advance notes that n bytes were written, and reports whether that was all.
func (o *outbox) advance(n int) bool {
	o.written += n
	for n > 0 {
		s := &o.segments[o.segment]
		part := min(n, len(s.bytes))
		s.bytes, n = s.bytes[part:], n-part
		if len(s.bytes) == 0 {
			o.segment++
		}
	}
	for ; o.loan < len(o.loans) && o.loans[o.loan].end <= o.written; o.loan++ {
		switch lender := o.loans[o.loan].lender; {
		case lender == nil:
		case o.faulted && o.loan == len(o.loans)-1:
			lender.Faulted()
		default:
			lender.Returned()
		}
	}
	return o.written == o.size
}

// release replaces lender's memory by a copy, or reports that there is too much, or that
// it faults where nothing else can stand in for it.
func (o *outbox) release(lender data.Lender) bool {
	copied := 0
	for i := o.segment; i < len(o.segments); i++ {
		s := &o.segments[i]
		if s.lender != lender {
			continue
		}
		copied += len(s.bytes)
		if copied > maxRelease {
			return false
		}
		own := make([]byte, len(s.bytes))
		// A fragile frame's transfer is failing anyway, so its bytes do not matter.
		if !usermem.CopyShared(own, s.bytes) && (!o.fragile || i < o.payload) {
			return false
		}
		*s = segment{bytes: own}
	}
	for i := o.loan; i < len(o.loans); i++ {
		if o.loans[i].lender == lender {
			o.loans[i].lender = nil
		}
	}
	return true
}

// salvage follows a fault in a write. It puts zeros in place of what is left of a fragile
// payload, or reports that the fault lay elsewhere.
func (o *outbox) salvage() bool {
	if !o.fragile || o.faulted {
		return false
	}
	for i := max(o.segment, o.payload); i < len(o.segments); i++ {
		o.segments[i] = segment{bytes: make([]byte, len(o.segments[i].bytes))}
	}
	o.faulted = true
	return o.faulted
}
