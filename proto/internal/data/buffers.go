package data

// maxSpareBytes bounds the buffers that an engine keeps for later messages.
const maxSpareBytes = 8 << 20

// buffers recycles the memory of messages that had to be kept.
type buffers struct {
	spare [32][][]byte // by sizeClass
	bytes int
}

func (b *buffers) get(n int) []byte {
	if n == 0 {
		return nil
	}
	class := sizeClass(n)
	last := len(b.spare[class]) - 1
	if last < 0 {
		return make([]byte, n, 1<<class)
	}
	buf := b.spare[class][last]
	b.spare[class][last] = nil
	b.spare[class] = b.spare[class][:last]
	b.bytes -= cost(cap(buf))
	return buf[:n]
}

func (b *buffers) put(buf []byte) {
	if n := cap(buf); n > 0 && b.bytes+cost(n) <= maxSpareBytes {
		b.spare[sizeClass(n)] = append(b.spare[sizeClass(n)], buf)
		b.bytes += cost(n)
	}
}

// Buffer returns n bytes of memory, with any content.
func (s *Shared) Buffer(n int) []byte { return s.buffers.get(n) }

// Close lets go of the spare buffers, and keeps no more.
func (s *Shared) Close() { s.buffers = buffers{bytes: maxSpareBytes} }

// Recycle takes back what Buffer gave.
func (s *Shared) Recycle(buf []byte) { s.buffers.put(buf) }
