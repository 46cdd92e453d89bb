// Package match pairs messages with receives. Receives match in posting order and
// messages in arrival order, at a cost that does not grow with their number.
package match

import "github.com/fabric/fabric/internal/list"

// AnySource in a Pattern matches every sender.
const AnySource = 0

// An Envelope is what a message is matched by.
type Envelope struct {
	Source uint64
	Tag    uint64
	Tagged bool
}

// A Pattern is what a receive matches.
type Pattern struct {
	Envelope
	Ignore uint64
}

// Matches reports whether a message with envelope e fits p.
func (p Pattern) Matches(e Envelope) bool {
	return p.Tagged == e.Tagged && (p.Source == AnySource || p.Source == e.Source) && (p.Tag^e.Tag)&^p.Ignore == 0
}

// A key is a Pattern in a form that hashes quickly, and is equal for equal meanings.
type key struct {
	space, tag, ignore uint64
}

func (p Pattern) key() key {
	k := key{space: p.Source << 1, tag: p.Tag &^ p.Ignore, ignore: p.Ignore}
	if p.Tagged {
		k.space |= 1
	}
	return k
}

type bucket[T any] struct {
	key   key
	queue list.List[T]
}

// An index keeps a queue for each key that has values.
type index[T any] struct {
	buckets map[key]*bucket[T]
	// recent stays in the map even while it is empty, so that a run of one key never
	// touches the map.
	recent *bucket[T]
	spare  list.Pool[bucket[T]]
}

// A place is a value's membership of an index.
type place[T any] struct {
	node   list.Node[T]
	bucket *bucket[T]
}

// find returns the bucket for k, which may be empty or nil.
func (x *index[T]) find(k key) *bucket[T] {
	if x.recent != nil && x.recent.key == k {
		return x.recent
	}
	return x.buckets[k]
}

// front returns the oldest value with the key k, or nil.
func (x *index[T]) front(k key) *T {
	b := x.find(k)
	if b == nil {
		return nil
	}
	return b.queue.Front()
}

func (x *index[T]) push(k key, p *place[T], v *T) {
	b := x.find(k)
	if b == nil {
		if x.buckets == nil {
			x.buckets = map[key]*bucket[T]{}
		}
		b = x.spare.Get()
		b.key, x.buckets[k] = k, b
	}
	b.queue.Push(&p.node, v)
	p.bucket = b
	if old := x.recent; old != b {
		x.recent = b
		x.prune(old)
	}
}

func (x *index[T]) remove(p *place[T]) {
	p.node.Remove()
	x.prune(p.bucket)
	p.bucket = nil
}

func (x *index[T]) prune(b *bucket[T]) {
	if b != nil && b != x.recent && b.queue.Len() == 0 {
		delete(x.buckets, b.key)
		x.spare.Put(b)
	}
}
