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

// Remove takes n out of its list, if it is in one.
func (n *Node[T]) Remove() {
	l := n.list
	if l == nil {
		return
	}
	if n.prev != nil {
		n.prev.next = n.next
	} else {
		l.head = n.next
	}
	if n.next != nil {
		n.next.prev = n.prev
	} else {
		l.tail = n.prev
	}
	l.len--
	n.prev, n.next, n.list = nil, nil, nil
}

// A List is a queue. The zero List is empty. It must not be copied once used.
type List[T any] struct {
	head, tail *Node[T]
	len        int
}

// Len returns the number of values.
func (l *List[T]) Len() int { return l.len }

// Front returns the oldest value, or nil.
func (l *List[T]) Front() *T {
	if l.head == nil {
		return nil
	}
	return l.head.value
}

// Push moves v, which holds n, to the back of l from wherever it was.
func (l *List[T]) Push(n *Node[T], v *T) {
	n.Remove()
	n.prev, n.list, n.value = l.tail, l, v
	if l.tail != nil {
		l.tail.next = n
	} else {
		l.head = n
	}
	l.tail = n
	l.len++
}

// Pop removes and returns the oldest value, or nil.
func (l *List[T]) Pop() *T {
	n := l.head
	if n == nil {
		return nil
	}
	n.Remove()
	return n.value
}
