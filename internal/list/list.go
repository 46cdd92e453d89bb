// Package list has the two containers that keep the data path free of allocation:
// a linked list whose nodes live inside their values, and a free list.
package list

// A Node is a value's place in at most one List. The zero Node is in none.
type Node[T any] struct {
	prev, next *Node[T]
	list       *List[T]
	value      *T
}

// Linked reports whether n is in a list.
func (n *Node[T]) Linked() bool { return n.list != nil }

// Next returns the value after n's, or nil.
func (n *Node[T]) Next() *T {
	if n.next == nil {
		return nil
	}
	return n.next.value
}

// Prev returns the value before n's, or nil. The node must be in a list.
func (n *Node[T]) Prev() *T { return n.prev.value }

// Remove takes n out of its list, if it is in one.
func (n *Node[T]) Remove() {
	l := n.list
	if l == nil {
		return
	}
	prev, next := n.prev, n.next
	prev.next, next.prev, n.prev, n.next, n.list = next, prev, nil, nil, nil
	l.len--
}

// A List is a queue. The zero List is empty. It must not be copied while it has values.
type List[T any] struct {
	// The nodes form a ring through root, so that linking needs no branches.
	root Node[T]
	len  int
}

// Len returns the number of values.
func (l *List[T]) Len() int { return l.len }

// Front returns the oldest value, or nil.
func (l *List[T]) Front() *T {
	if l.len == 0 {
		return nil
	}
	return l.root.next.value
}

// Back returns the newest value, or nil.
func (l *List[T]) Back() *T {
	if l.len == 0 {
		return nil
	}
	return l.root.prev.value
}

// Push moves v, which holds n, to the back of l from wherever it was.
func (l *List[T]) Push(n *Node[T], v *T) {
	n.Remove()
	root := &l.root
	last := root.prev
	if l.len == 0 {
		last = root
	}
	n.prev, n.next, n.list, n.value, last.next, root.prev = last, root, l, v, n, n
	l.len++
}

// Pop removes and returns the oldest value, or nil.
func (l *List[T]) Pop() *T {
	if l.len == 0 {
		return nil
	}
	n := l.root.next
	n.Remove()
	return n.value
}
