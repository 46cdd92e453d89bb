package match

import "github.com/fabric/fabric/internal/list"

// The queues that each Message is in.
const (
	byArrival = iota
	bySource
	byTag
	numViews
)

// A Message is a place among the Unexpected.
type Message[T any] struct {
	Envelope
	Value  T
	places [numViews]place[Message[T]]
}

// Waiting reports whether m waits for a receive.
func (m *Message[T]) Waiting() bool { return m.places[byArrival].node.Linked() }

// Unexpected holds messages that wait for a receive. A pattern that ignores only
// some bits of the tag is found by a scan, and others by a look-up.
type Unexpected[T any] struct {
	views [numViews]index[Message[T]]
	// Most messages are received in order, so one enters the views only when a receive
	// has passed it over. Those in the views are the older.
	fresh   list.List[Message[T]]
	indexed int
}

func viewKey(view int, e Envelope) key {
	if view != bySource {
		e.Source = AnySource
	}
	if view != byTag {
		e.Tag = 0
	}
	return Pattern{Envelope: e}.key()
}

// Len returns the number of messages.
func (u *Unexpected[T]) Len() int { return u.fresh.Len() + u.indexed }

// Add puts m behind all others.
func (u *Unexpected[T]) Add(m *Message[T]) { u.fresh.Push(&m.places[byArrival].node, m) }

// Remove takes m out.
func (u *Unexpected[T]) Remove(m *Message[T]) {
	if first := &m.places[byArrival]; first.bucket == nil {
		first.node.Remove()
		return
	}
	u.indexed--
	for view := range numViews {
		u.views[view].remove(&m.places[view])
	}
}

// Find returns the oldest message that matches p, or nil.
func (u *Unexpected[T]) Find(p Pattern) *Message[T] {
	if u.indexed > 0 {
		if m := u.lookUp(p); m != nil {
			return m
		}
	}
	m := u.fresh.Front()
	for ; m != nil && !p.Matches(m.Envelope); m = u.fresh.Front() {
		u.indexed++
		for view := range numViews {
			u.views[view].push(viewKey(view, m.Envelope), &m.places[view], m)
		}
	}
	return m
}

// lookUp walks the shortest view that holds every candidate.
func (u *Unexpected[T]) lookUp(p Pattern) *Message[T] {
	var shortest *bucket[Message[T]]
	var walk int
	for view, usable := range [numViews]bool{true, p.Source != AnySource, p.Ignore == 0} {
		if !usable {
			continue
		}
		b := u.views[view].find(viewKey(view, p.Envelope))
		if b == nil {
			return nil
		}
		if shortest == nil || b.queue.Len() < shortest.queue.Len() {
			shortest, walk = b, view
		}
	}
	m := shortest.queue.Front()
	for m != nil && !p.Matches(m.Envelope) {
		m = m.places[walk].node.Next()
	}
	return m
}
