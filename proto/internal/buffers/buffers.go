// Package buffers recycles the memory that an engine holds payloads in.
package buffers

import "math/bits"

const (
	// maxSpareBytes bounds what a Pool keeps.
	maxSpareBytes = 8 << 20
	// leastSize is what the smallest buffer counts as, so that their number is bounded too.
	leastSize = 512
)

// A Pool holds spare buffers, whose capacities are powers of two. The zero Pool is empty.
type Pool struct {
	spare [32][][]byte // by class
	bytes int
}

func class(n int) int { return bits.Len(uint(n - 1)) }

// Capacity returns how much memory a buffer of n bytes takes.
func Capacity(n int) int {
	if n == 0 {
		return 0
	}
	return 1 << (class(n) % bits.UintSize) // the remainder spares the shift a check
}

// Get returns n bytes with any content.
func (p *Pool) Get(n int) []byte {
	if n == 0 {
		return nil
	}
	spare := &p.spare[class(n)]
	last := len(*spare) - 1
	if last < 0 {
		return make([]byte, n, Capacity(n))
	}
	buf := (*spare)[last]
	(*spare)[last], *spare = nil, (*spare)[:last]
	p.bytes -= max(cap(buf), leastSize)
	return buf[:n]
}

// Put takes back what Get gave.
func (p *Pool) Put(buf []byte) {
	n := cap(buf)
	if n > 0 && p.bytes+max(n, leastSize) <= maxSpareBytes {
		p.spare[class(n)] = append(p.spare[class(n)], buf)
		p.bytes += max(n, leastSize)
	}
}

// Close lets go of the spare buffers, and keeps no more.
func (p *Pool) Close() { *p = Pool{bytes: maxSpareBytes} }
