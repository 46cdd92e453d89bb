package group

// A span is a run of bytes in a buffer that is taken as a ring. It has a tail if it wraps around.
type span struct{ head, tail []byte }

func (s span) len() int { return len(s.head) + len(s.tail) }

// cut returns up to n bytes of s, from an offset that may be past its end.
func (s span) cut(offset, n int) span {
	part := func(b []byte, from, to int) []byte {
		return b[min(max(from, 0), len(b)):min(max(to, 0), len(b))]
	}
	return span{part(s.head, offset, offset+n), part(s.tail, offset-len(s.head), offset+n-len(s.head))}
}

// A layout divides a buffer into one block for each rank. Rank origin has the first block, and the
// blocks follow the ring of ranks from there. They have whole units, and the first ones have one
// more if need be. So a buffer that is one unit is all the origin's.
type layout struct {
	buf          []byte
	ranks        int
	origin       int
	unit         int // in bytes
	each, longer int // the units of a block, and the number of blocks with one more
}

func divide(buf []byte, unit, ranks, origin int) layout {
	l := layout{buf: buf, ranks: ranks, origin: origin, unit: unit}
	if len(buf) > 0 {
		units := len(buf) / unit
		l.each, l.longer = units/ranks, units%ranks
	}
	return l
}

// place returns how far a rank is ahead of the origin. Ranks count round the ring, in both directions.
func (l *layout) place(rank int) int {
	place := rank - l.origin
	for place < 0 {
		place += l.ranks
	}
	for place >= l.ranks {
		place -= l.ranks
	}
	return place
}

func (l *layout) offset(place int) int { return (place*l.each + min(place, l.longer)) * l.unit }

// blocks returns those of n ranks from the given one.
func (l *layout) blocks(rank, n int) span {
	first := l.place(rank)
	if first+n <= l.ranks {
		return span{head: l.buf[l.offset(first):l.offset(first+n)]}
	}
	return span{l.buf[l.offset(first):], l.buf[:l.offset(first+n-l.ranks)]}
}
