package core

import (
	"slices"
	"unsafe"
)

// A Vec is a cursor over one buffer or a list of them. Copying it forks the cursor.
type Vec struct {
	head   []byte
	rest   [][]byte
	left   int
	shared bool
}

// NewVec returns a cursor over buf followed by more.
func NewVec(buf []byte, more [][]byte) (v Vec) {
	v.Set(buf, more)
	return v
}

// Set is NewVec in place, on a zero Vec.
func (v *Vec) Set(buf []byte, more [][]byte) {
	v.head, v.rest, v.left = buf, more, len(buf)
	for _, b := range more {
		v.left += len(b)
	}
}

// NewSharedVec returns a cursor over memory that other loops may touch meanwhile.
func NewSharedVec(bufs [][]byte) Vec {
	v := NewVec(nil, bufs)
	v.shared = true
	return v
}

// Address returns where b starts, for telling whether it lies within other memory.
func Address(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

// Within reports whether part is a slice of whole.
func Within(part, whole []byte) bool {
	// Unsigned wrap-around makes a part that starts too early look too far in.
	return len(part) <= len(whole) && Address(part)-Address(whole) <= uintptr(len(whole)-len(part))
}

// Len returns the number of bytes ahead of the cursor.
func (v *Vec) Len() int { return v.left }

// Next passes and returns the next contiguous bytes, at most limit of them. It
// returns none only if limit or Len is zero.
func (v *Vec) Next(limit int) []byte {
	for len(v.head) == 0 && v.left > 0 {
		v.head, v.rest = v.rest[0], v.rest[1:]
	}
	n := min(limit, v.left, len(v.head))
	b := v.head[:n]
	v.head, v.left = v.head[n:], v.left-n
	return b
}

// Skip passes n bytes, or all that are left.
func (v *Vec) Skip(n int) {
	for n > 0 && v.left > 0 {
		n -= len(v.Next(n))
	}
}

// Take passes up to n bytes and returns a cursor over them.
func (v *Vec) Take(n int) (part Vec) {
	v.Cut(&part, n)
	return part
}

// Cut is Take in place.
func (v *Vec) Cut(part *Vec, n int) {
	if *part = *v; n >= v.left {
		v.left = 0
	} else {
		part.left = n
		v.Skip(n)
	}
}

// Copy is Fill that leaves the cursor where it is.
func (v *Vec) Copy(src []byte) {
	if len(src) <= min(len(v.head), v.left) && !v.shared {
		copy(v.head, src)
		return
	}
	fork := *v
	fork.Fill(src)
}

// Fill copies src to the cursor, and drops what does not fit.
func (v *Vec) Fill(src []byte) {
	for len(src) > 0 && v.left > 0 {
		if dst := v.Next(len(src)); v.shared {
			src = src[CopyShared(dst, src):]
		} else {
			src = src[copy(dst, src):]
		}
	}
}

// AppendTo passes all that is left and appends it to dst.
func (v *Vec) AppendTo(dst []byte) []byte {
	if n := v.left; n <= len(v.head) && !v.shared {
		v.left = 0
		return append(dst, v.head[:n]...)
	}
	for v.left > 0 {
		if src := v.Next(v.left); v.shared {
			dst = slices.Grow(dst, len(src))
			dst = dst[:len(dst)+CopyShared(dst[len(dst):cap(dst)], src)]
		} else {
			dst = append(dst, src...)
		}
	}
	return dst
}

// CopyShared is copy for a region's memory, which peers on other loops may read and
// write at the same time. It stores each byte once, whereas copy can store some
// twice, and so undo a write that came between. Like the kernel's copies, it is
// hidden from the race detector.
//
//go:norace
func CopyShared(dst, src []byte) int {
	const block, word = 64, 8
	n := min(len(dst), len(src))
	dst, src = dst[:n], src[:n]
	for ; len(src) >= block; dst, src = dst[block:], src[block:] {
		part := *(*[block]byte)(src)
		*(*[block]byte)(dst) = part
	}
	for ; len(src) >= word; dst, src = dst[word:], src[word:] {
		*(*[word]byte)(dst) = *(*[word]byte)(src)
	}
	for i := range src { //nolint:staticcheck // copy is what must not be used
		dst[i] = src[i]
	}
	return n
}
