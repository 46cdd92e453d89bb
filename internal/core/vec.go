package core

// A Vec is a cursor over one buffer or a list of them. Copying it forks the cursor.
type Vec struct {
	head []byte
	rest [][]byte
	left int
}

// NewVec returns a cursor over buf followed by more.
func NewVec(buf []byte, more [][]byte) Vec {
	v := Vec{head: buf, rest: more, left: len(buf)}
	for _, b := range more {
		v.left += len(b)
	}
	return v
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
func (v *Vec) Take(n int) Vec {
	part := *v
	part.left = min(n, v.left)
	v.Skip(part.left)
	return part
}

// Fill copies src to the cursor, and drops what does not fit.
func (v *Vec) Fill(src []byte) {
	for len(src) > 0 && v.left > 0 {
		src = src[copy(v.Next(len(src)), src):]
	}
}

// AppendTo passes all that is left and appends it to dst.
func (v *Vec) AppendTo(dst []byte) []byte {
	for v.left > 0 {
		dst = append(dst, v.Next(v.left)...)
	}
	return dst
}
