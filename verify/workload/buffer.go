package workload

import (
	"bytes"
	"math/rand/v2"
	"sync"
)

const (
	poisonByte = 0xDB
	guard      = 8 // poisoned bytes on either side of all lent memory

	// maxSize bounds the size of a step or of memory.
	maxSize = 1 << 20
)

// randomTable is the table of random bytes from which payloads are cut. It lacks the poison byte,
// so that poison never passes for a payload.
var randomTable = sync.OnceValue(func() []byte {
	table := make([]byte, 2*maxSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(table) // it cannot fail
	return bytes.ReplaceAll(table, []byte{poisonByte}, []byte{0})
})

// noise returns n bytes that depend on id. They must not be changed.
func noise(id uint64, n int) []byte {
	start := int(id * 7919 % (maxSize / 2))
	return randomTable()[start : start+n : start+n]
}

func poison(b []byte) {
	if len(b) > 0 {
		b[0] = poisonByte
	}
	for filled := 1; filled < len(b); filled *= 2 {
		copy(b[filled:], b[:filled])
	}
}

func poisoned(b []byte) bool { return bytes.Count(b, []byte{poisonByte}) == len(b) }

// A buffer is an operation's memory: pieces with guards between them.
type buffer struct {
	whole      []byte
	pieces     [][]byte
	registered bool
}

// newBuffer returns a poisoned buffer that is cut at places which depend on id.
// Some pieces may be empty.
func (a *arena) newBuffer(lib *Library, size, cuts int, id uint64) buffer {
	b := buffer{pieces: make([][]byte, cuts+1)}
	b.whole, b.registered = a.take(lib, size+(cuts+2)*guard, id)
	poison(b.whole)
	start := guard
	for i, chance := range noise(id, cuts+1) {
		n := size
		if i < cuts {
			n = min(size, size*int(chance)/128/(cuts+1-i))
		}
		b.pieces[i] = b.whole[start : start+n]
		start, size = start+n+guard, size-n
	}
	return b
}

func (b *buffer) fill(data []byte) {
	for _, piece := range b.pieces {
		data = data[copy(piece, data):]
	}
}

// lend returns the buffer as the library takes it.
func (b *buffer) lend() (first []byte, rest [][]byte) {
	return b.pieces[0], append(rest, b.pieces[1:]...)
}

// bytes returns a copy of n bytes from offset on, or of as many as there are.
func (b *buffer) bytes(offset, n int) []byte {
	all := make([]byte, 0, max(0, min(n, len(b.whole))))
	for _, piece := range b.pieces {
		skip := max(0, min(offset, len(piece)))
		piece, offset = piece[skip:], offset-skip
		all = append(all, piece[:min(len(piece), cap(all)-len(all))]...)
	}
	return all
}

// poison overwrites the pieces, but leaves the guards between them as they are, so that an
// earlier overrun still shows.
func (b *buffer) poison() {
	for _, piece := range b.pieces {
		poison(piece)
	}
}
