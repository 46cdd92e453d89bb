package loop

import (
	"iter"
	"math/bits"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
)

// A slot is the memory of one posted operation.
type slot struct {
	op   core.Op
	id   uint64
	loop loopSet // empty unless it has been posted
	node list.Node[slot]
}

// slots is a queue's operations. From the first Cancel on they are hashed by id, so
// that the next need not scan them.
type slots struct {
	all     []*slot
	free    []int
	buckets []list.List[slot] // none, or no fewer than all
}

func (s *slots) used() int { return len(s.all) - len(s.free) }

// get returns a zero Op, whose Slot is set.
func (s *slots) get() *core.Op {
	i := len(s.all)
	if last := len(s.free) - 1; last >= 0 {
		i, s.free = s.free[last], s.free[:last]
	} else if s.all = append(s.all, new(slot)); s.buckets != nil && len(s.all) > len(s.buckets) {
		s.rehash()
	}
	op := &s.all[i].op
	op.Slot = i
	return op
}

func (s *slots) rehash() {
	s.buckets = make([]list.List[slot], 2*len(s.all)+1)
	for posted := range s.each {
		s.bucket(posted.id).Push(&posted.node, posted)
	}
}

func (s *slots) bucket(id uint64) *list.List[slot] {
	const goldenRatio = 0x9e3779b97f4a7c15
	i, _ := bits.Mul64(id*goldenRatio, uint64(len(s.buckets)))
	return &s.buckets[i]
}

// posted notes that op is with a loop.
func (s *slots) posted(op *core.Op, loop loopSet) {
	posted := s.all[op.Slot]
	if posted.id, posted.loop = op.ID, loop; s.buckets != nil {
		s.bucket(op.ID).Push(&posted.node, posted)
	}
}

func (s *slots) put(op *core.Op) {
	freed := s.all[op.Slot]
	s.free = append(s.free, op.Slot)
	freed.node.Remove()
	*freed = slot{}
}

// each is an iterator over the slots that have been posted.
func (s *slots) each(yield func(*slot) bool) {
	for _, one := range s.all {
		if one.loop != 0 && !yield(one) {
			return
		}
	}
}

func (s *slots) withID(id uint64) iter.Seq[*slot] {
	return func(yield func(*slot) bool) {
		if s.buckets == nil {
			s.rehash()
		}
		for one := s.bucket(id).Front(); one != nil; one = one.node.Next() {
			if one.id == id && !yield(one) {
				return
			}
		}
	}
}
