package kernel

// A pipe holds one direction of a stream, from the first byte that the receiver has
// not read to the last that was written. It serves as the send buffer, the wire and
// the receive buffer, so that a byte is copied once on the way in and once on the way
// out. Segments carry only offsets.
type pipe struct {
	buf           []byte
	read, written int64 // offsets in the stream
}

// unread returns the bytes that p holds.
func (p *pipe) unread() []byte { return p.buf[len(p.buf)-int(p.written-p.read):] }

// put appends the first n bytes of bufs, and returns them.
func (p *pipe) put(bufs [][]byte, n int) []byte {
	live := p.unread()
	if len(p.buf)+n > cap(p.buf) {
		// The unread bytes slide to the front only if they are at most half of the buffer.
		// Otherwise it grows, which keeps the cost per byte constant.
		if len(live)+n > cap(p.buf) || len(live) > len(p.buf)/2 {
			p.buf = make([]byte, 0, 2*len(live)+n)
		}
		p.buf = append(p.buf[:0], live...)
	}
	start := len(p.buf)
	for _, b := range bufs {
		p.buf = append(p.buf, b[:min(len(b), start+n-len(p.buf))]...)
	}
	p.written += int64(n)
	return p.buf[start:]
}

// take moves n bytes into bufs.
func (p *pipe) take(bufs [][]byte, n int) {
	data := p.unread()[:n]
	for _, b := range bufs {
		data = data[copy(b, data):]
	}
	p.read += int64(n)
	if p.read == p.written {
		p.buf = p.buf[:0]
	}
}
