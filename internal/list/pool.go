package list

// maxSpare bounds a Pool. Beyond it, values are left to the garbage collector.
const maxSpare = 1 << 14

// A Pool is a free list. Unlike sync.Pool it is deterministic and takes no lock.
type Pool[T any] struct {
	spare []*T
}

// Get returns a zero value.
func (p *Pool[T]) Get() *T {
	n := len(p.spare) - 1
	if n < 0 {
		return new(T)
	}
	v := p.spare[n]
	p.spare = p.spare[:n]
	return v
}

// Put zeroes v and keeps it for reuse.
func (p *Pool[T]) Put(v *T) {
	var zero T
	*v = zero
	if len(p.spare) < maxSpare {
		p.spare = append(p.spare, v)
	}
}
