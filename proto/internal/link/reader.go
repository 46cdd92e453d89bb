package link

import (
	"bytes"
	"slices"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/wire"
)

const (
	// directLimit is the shortest payload that is read straight into place.
	// Below it, a copy costs less than a system call.
	directLimit = 16 << 10
	// stagedMessage is the same limit for a Message. A Message takes its receive only when it is
	// whole, so one that arrives in pieces is copied anyway.
	stagedMessage = 64 << 10
	// How far to read ahead into the staging buffer. It grows while short frames fill
	// it, and falls back after a long one so that the next is not copied.
	minReadAhead = 512
	maxReadAhead = 256 << 10
	// MinPaced is the number of posted receives from which a read takes only about as many messages. Further
	// messages would have to be buffered, which costs more than leaving them in the kernel.
	MinPaced = 16
)

// readsInTurn bounds a turn, so that other connections get theirs, and so that even a drain ends.
var readsInTurn = [...]int{Buffered: 0, Read: 8, Drain: 1 << 16}

// A Reader is the input half of a Link over Bytes.
type Reader struct {
	env    *Env
	from   Bytes
	lender Lender // from, if that is a Lender
	codec  wire.Codec
	err    *core.Error // why nothing more can be read

	input     []byte // read and not yet taken
	staged    bool   // input is borrowed, or in the Env's staging buffer, and another link will overwrite it
	message   bool   // the current frame is a Message
	carried   []byte // holds the start of a header that a read has cut short
	unread    uint64 // of the current frame's payload
	size      uint64 // of all that payload
	header    int    // the size of its header
	readAhead int
	position  uint64 // of the end of input

	// Of the current turn.
	mode            InputMode
	reads, receives int
	heard, starved  bool

	// InRecord is set by a link whose last turn has ended within a record of TLS that is long enough for a payload.
	InRecord bool
	// Worn is set by a link each time that its keys have carried Config.KeyLife. The session clears it if it gets no other link.
	Worn bool
}

// BeginInput implements Link.
func (r *Reader) BeginInput(mode InputMode, receives int) {
	r.mode, r.reads, r.receives, r.heard, r.starved = mode, readsInTurn[mode], receives, false, false
}

// EndInput implements Link.
func (r *Reader) EndInput() (heard bool, err *core.Error) {
	if len(r.input) == 0 {
		r.input = nil
	} else {
		r.keepInput()
	}
	if r.lender != nil {
		r.lender.Return()
	}
	if r.starved {
		err = r.err
	}
	return r.heard, err
}

// keepInput moves what is left out of the staging buffer.
func (r *Reader) keepInput() {
	if len(r.input) <= wire.MaxHeader {
		r.carried = append(slices.Grow(r.carried[:0], wire.MaxHeader), r.input...)
		r.input = r.carried
	} else if r.staged {
		r.input = bytes.Clone(r.input)
	}
	r.staged = false
}

// Taken implements Link.
func (r *Reader) Taken(filling bool) (position, rest uint64) {
	position = r.position - uint64(len(r.input))
	if filling {
		return position, r.unread
	}
	return position + r.unread, 0
}

// Ended reports whether the input has come to its end, between two frames.
func (r *Reader) Ended() bool { return r.err == core.EOF && r.unread == 0 && len(r.input) == 0 }

// Next implements Link.
func (r *Reader) Next(f *wire.Frame) (payload []byte, ok bool) {
	switch have := uint64(len(r.input)); {
	case r.unread == have:
		r.input, r.unread = r.input[:0], 0
		if !r.mayRead() || !r.read(nil) {
			return nil, false
		}
	case r.unread < have:
		r.input, r.unread = r.input[r.unread:], 0
	case !r.Fill(new(core.Vec)):
		return nil, false
	}
	size := 0
	if len(r.input) >= wire.ShortHeader {
		size = r.codec.DecodeShort((*[wire.ShortHeader]byte)(r.input), f)
	}
	if size == 0 {
		return r.decode(f)
	}
	r.input, r.unread, r.size, r.header, r.message = r.input[size:], f.Size, f.Size, size, true
	return r.input[:min(f.Size, uint64(len(r.input)))], true
}

// decode is Next for a header of any kind. It reads until it has the whole header.
func (r *Reader) decode(f *wire.Frame) (payload []byte, ok bool) {
	size := wire.HeaderSize(r.input)
	for ; size > len(r.input); size = wire.HeaderSize(r.input) {
		if !r.mayRead() || !r.read(nil) {
			return nil, false
		}
	}
	if err := r.codec.Decode(r.input[:size], f); err != nil {
		r.err, r.starved = err, true
		return nil, false
	}
	r.input, r.unread, r.size, r.header, r.message = r.input[size:], f.Size, f.Size, size, f.Type == wire.Message
	if f.Flags&wire.Void != 0 {
		r.position, r.unread = r.position+f.Size, 0
	}
	return r.input[:min(r.unread, uint64(len(r.input)))], true
}

// Fill implements Link.
func (r *Reader) Fill(sink *core.Vec) (done bool) {
	for {
		n := int(min(r.unread, uint64(len(r.input))))
		sink.Fill(r.input[:n])
		r.input, r.unread = r.input[n:], r.unread-uint64(n)
		if r.unread == 0 {
			return true
		}
		if !r.mayRead() || !r.read(sink) {
			return false
		}
	}
}

// mayRead is called when the input has run out. It reports whether the turn allows another read.
func (r *Reader) mayRead() bool {
	r.starved = r.reads == 0 || r.err != nil
	return !r.starved
}

// read reads once, and reports whether it is worth parsing again. The rest of a long payload
// goes straight to sink, and all other bytes are appended to the input.
func (r *Reader) read(sink *core.Vec) bool {
	if r.lender != nil && len(r.input) == 0 {
		return r.borrow()
	}
	r.reads--
	vectors, direct := r.env.vectors[:0], 0
	if sink != nil && r.long() {
		vectors, direct = r.place(*sink)
	}
	ahead, paced := r.stage()
	if direct > 0 && uint64(direct) < r.unread {
		ahead = nil
	} else {
		vectors = append(vectors, ahead)
	}
	n, err := r.from.Read(vectors)
	if direct > 0 {
		clear(vectors) // keep no caller's buffer alive
		if err != nil && err.Code == core.Fault {
			sink.Fault() // the bytes have not been read, and will now be dropped
			r.reads++
			return true
		}
	}
	if n == 0 {
		r.err, r.reads, r.starved = err, 0, true
		return false
	}
	r.heard, r.position = true, r.position+uint64(n)
	r.env.Stats.BytesReceived += uint64(n)
	full, placed := n == direct+len(ahead), min(n, direct)
	r.env.Marks.HitIf(full && paced, mark.ReadPaced)
	if placed > 0 {
		sink.Skip(placed)
		r.unread -= uint64(placed)
	} else if full && !paced && r.lender == nil {
		r.readAhead = min(16*r.readAhead, maxReadAhead)
	}
	if (!full || paced) && r.mode != Drain {
		r.reads = 0 // another call would most likely find nothing
	}
	r.input = r.input[:len(r.input)+n-placed]
	return true
}

// ParseInPlace makes r borrow its input. It then copies only to join a header that comes in two pieces.
func (r *Reader) ParseInPlace(from Lender) { r.lender = from }

// borrow is read for a Lender. A long payload does not use up the turn, since no more of it can
// have come than the link has room for.
func (r *Reader) borrow() bool {
	if r.unread == 0 || r.size < directLimit {
		r.reads--
	}
	most, paced := r.pace(maxReadAhead)
	if paced {
		most += int(r.unread) // so that it ends with a frame
	} else if r.header == 0 {
		most = minReadAhead // until it knows how long frames are
	}
	input, err := r.lender.Borrow(most, r.mode == Drain)
	if len(input) == 0 {
		r.err, r.reads, r.starved = err, 0, true
		return false
	}
	if paced && len(input) == most && r.mode != Drain {
		r.reads = 0
	}
	r.input, r.staged, r.heard, r.position = input, true, true, r.position+uint64(len(input))
	r.env.Stats.BytesReceived += uint64(len(input))
	return true
}

// long reports whether the current payload is worth reading straight into place.
func (r *Reader) long() bool {
	return r.size >= directLimit && (!r.message || r.size > stagedMessage)
}

// stage moves the input, which is at most the start of a header, into the staging buffer. It
// returns the room behind it, and whether that has been cut to the posted receives.
func (r *Reader) stage() (ahead []byte, paced bool) {
	env, size := r.env, r.readAhead
	if len(env.staging) < wire.MaxHeader+size {
		env.staging = make([]byte, wire.MaxHeader+size)
	}
	kept := 0
	if len(r.input) > 0 {
		env.Marks.Hit(mark.HeaderCut)
		kept = copy(env.staging, r.input)
	}
	r.input, r.staged = env.staging[:kept], true
	size, paced = r.pace(size)
	return env.staging[kept : kept+size], paced
}

// pace cuts the size of a read to the posted receives, and reports whether that has made it smaller.
func (r *Reader) pace(size int) (int, bool) {
	if r.receives >= MinPaced && r.header > 0 && !r.long() {
		stride := r.header + int(r.size) // the next frames are likely to be like the last
		if r.receives <= size/stride {
			return r.receives * stride, true
		}
	}
	return size, false
}

// place returns the memory that the rest of the payload goes to.
func (r *Reader) place(sink core.Vec) (vectors [][]byte, size int) {
	vectors = r.env.vectors[:0]
	sink = sink.Take(int(min(r.unread, uint64(sink.Len()))))
	size = sink.Len()
	for sink.Len() > 0 && len(vectors) < core.MaxVectors-1 {
		vectors = append(vectors, sink.Next(sink.Len()))
	}
	if size > 0 {
		r.readAhead = minReadAhead
	}
	return vectors, size - sink.Len()
}
