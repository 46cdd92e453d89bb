package prototest

import (
	"bytes"
	"math"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/wire"
)

// A Pipe is one direction of a link. The writer can fill it even while it is held, as it can a
// socket's buffer.
type Pipe struct {
	Frames  []Frame // whose headers have been written
	Writes  int     // calls that have moved bytes
	Carried int     // bytes that have been read

	t        T
	codec    wire.Codec
	inFlight bytes.Buffer
	capacity int
	allowed  int  // bytes that may still be read
	drained  bool // a Raw reads it
	resumed  bool // it may begin in the middle of a frame, so Frames stays empty

	ended, abandoned, reset bool // by the writer, by the reader, by Cut
	partitionedAt           core.Time

	header  []byte // of the frame that is being written, until it is whole
	payload uint64 // bytes of that frame that are still to come
}

// A Frame is a header that has been written to a Pipe.
type Frame struct {
	wire.Frame
	Header []byte
}

func (h *Host) newPipe() *Pipe {
	return &Pipe{t: h.t, codec: h.codec(), capacity: h.config.SocketBuffer, allowed: math.MaxInt, partitionedAt: core.Never}
}

// Hold keeps every byte from the reader.
func (p *Pipe) Hold() { p.Pass(0) }

// Pass lets the reader have n more bytes, and holds the rest.
func (p *Pipe) Pass(n int) { p.allowed = n }

// Release ends a hold.
func (p *Pipe) Release() { p.Pass(math.MaxInt) }

// InFlight returns how many bytes have been written and not read.
func (p *Pipe) InFlight() int { return p.inFlight.Len() }

// Count returns how many of the Frames have a type.
func (p *Pipe) Count(kind wire.Type) (n int) {
	for i := range p.Frames {
		if p.Frames[i].Type == kind {
			n++
		}
	}
	return n
}

func (p *Pipe) room() int { return p.capacity - p.InFlight() }

func (p *Pipe) readable() int { return min(p.InFlight(), p.allowed) }

// atEnd reports whether the writer's close has reached the reader, perhaps behind unread bytes.
func (p *Pipe) atEnd() bool { return p.ended && p.allowed > p.InFlight() }

// push puts bytes in flight, and notes the frames among them.
func (p *Pipe) push(b []byte) {
	if p.drained {
		p.Carried += len(b)
	} else {
		p.inFlight.Write(b)
	}
	for len(b) > 0 && !p.resumed {
		if p.payload > 0 {
			n := min(p.payload, uint64(len(b)))
			b, p.payload = b[n:], p.payload-n
			continue
		}
		n := min(wire.HeaderSize(p.header)-len(p.header), len(b))
		p.header, b = append(p.header, b[:n]...), b[n:]
		if len(p.header) == wire.HeaderSize(p.header) {
			p.noteFrame()
		}
	}
}

func (p *Pipe) noteFrame() {
	f := Frame{Header: p.header}
	if err := p.codec.Decode(f.Header, &f.Frame); err != nil {
		p.t.Fatalf("the header %x was written: %v", f.Header, err)
	}
	p.Frames, p.header, p.payload = append(p.Frames, f), nil, f.Size
	if f.Flags&wire.Void != 0 {
		p.payload = 0
	}
}
