package session

import "github.com/fabric/fabric/internal/core"

// Memory outside the Go heap can vanish at any moment, as when a mapped file is truncated.
// Once a frame's header has gone, though, its payload must follow. There are two ways out:
//
//   - Copy the payload before the frame is begun. That is always right.
//   - Send it in place, and if it faults, send zeros and then fail the transfer. That needs a
//     later frame to withhold, and a receiver whose buffer means nothing after a failure. So
//     it serves the data of reads and long messages, but not writes.

const (
	// minFragile is the shortest payload that is worth sending in place.
	minFragile = 32 << 10
	// fragileTail is how much of a transfer is left for its last frame, which is copied.
	fragileTail = 64
)

// A holding says how the link may hold a payload.
type holding uint8

const (
	borrow  holding = iota // by reference, if it is on the Go heap
	inPlace                // by reference, even if it is Fragile
	copyOut                // never by reference
)

// cutPayload moves the next bytes of a transfer, up to n, into out. If they fault, it zeroes
// out and reports false.
func (s *Session) cutPayload(out *outFrame, rest *core.Vec, n int, how holding) bool {
	if how != inPlace && n > s.terms.Eager && !rest.OnHeap() {
		n = min(n, s.terms.Chunk) // a copy takes memory, so it stays small however fast the link is
	}
	whole := *rest
	rest.Cut(&out.Bytes, n)
	size := out.Bytes.Len()
	switch {
	case how != copyOut && out.Bytes.OnHeap():
	case size > core.MaxPayload:
		// Only libfabric's frames are this long. A fault in one ends the connection.
	case how == inPlace && s.native() && size >= minFragile:
		if rest.Len() == 0 {
			*rest = whole
			rest.Cut(&out.Bytes, size-fragileTail)
		}
		out.Fragile = true
	case !s.env.copyPayload(out):
		*out = outFrame{}
		return false
	}
	out.Size = uint64(out.Bytes.Len())
	return true
}

func (env *Env) copyPayload(out *outFrame) bool {
	buf := out.Bytes.AppendTo(env.Buffers.Get(out.Bytes.Len())[:0])
	if out.Bytes.Faulted() {
		env.Buffers.Put(buf)
		return false
	}
	out.Bytes, out.Buffer = core.NewVec(buf, nil), buf
	return true
}
