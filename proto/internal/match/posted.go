package match

// A Receive is a place among the Posted.
type Receive[T any] struct {
	Pattern
	Value T
	seq   uint64
	place place[Receive[T]]
}

// Posted reports whether r waits for a message.
func (r *Receive[T]) Posted() bool { return r.place.bucket != nil }

// A shape is what patterns share that one look-up can serve.
type shape struct {
	ignore           uint64
	tagged, directed bool
}

func (p Pattern) shape() shape { return shape{p.Ignore, p.Tagged, p.Source != AnySource} }

type shapeCount struct {
	shape
	count int
}

// Posted holds receives that wait for a message. Finding one costs a look-up for
// each distinct ignore mask in use.
type Posted[T any] struct {
	index  index[Receive[T]]
	shapes []shapeCount
	seq    uint64
}

// Add puts r behind all others.
func (p *Posted[T]) Add(r *Receive[T]) {
	p.seq++
	r.seq = p.seq
	p.index.push(r.key(), &r.place, r)
	i := p.shapeIndex(r.shape())
	if i == len(p.shapes) {
		p.shapes = append(p.shapes, shapeCount{shape: r.shape()})
	}
	p.shapes[i].count++
}

// Redirect makes r wait for another source, which no later receive may be waiting
// for. It keeps its turn.
func (p *Posted[T]) Redirect(r *Receive[T], source uint64) {
	p.index.remove(&r.place)
	r.Source = source
	p.index.push(r.key(), &r.place, r)
}

// Remove takes r out.
func (p *Posted[T]) Remove(r *Receive[T]) {
	p.index.remove(&r.place)
	i := p.shapeIndex(r.shape())
	if p.shapes[i].count--; p.shapes[i].count == 0 {
		last := len(p.shapes) - 1
		p.shapes[i], p.shapes = p.shapes[last], p.shapes[:last]
	}
}

func (p *Posted[T]) shapeIndex(s shape) int {
	i := 0
	for i < len(p.shapes) && p.shapes[i].shape != s {
		i++
	}
	return i
}

// Find returns the oldest receive that matches e, or nil.
func (p *Posted[T]) Find(e Envelope) *Receive[T] {
	var oldest *Receive[T]
	for _, s := range p.shapes {
		if s.tagged != e.Tagged {
			continue
		}
		wanted := Pattern{e, s.ignore}
		if !s.directed {
			wanted.Source = AnySource
		}
		if b := p.index.find(wanted.key()); b != nil {
			if r := b.queue.Front(); r != nil && (oldest == nil || r.seq < oldest.seq) {
				oldest = r
			}
		}
	}
	return oldest
}
