package loop

import (
	"iter"
	"testing"

	"github.com/fabric/fabric/internal/core"
)

func postSlot(s *slots, id uint64) *core.Op { return s.get(id, nil, 1) }

func wantSlots(t *testing.T, what string, some iter.Seq[*slot], want int) {
	t.Helper()
	got := 0
	for range some {
		got++
	}
	if got != want {
		t.Fatalf("%s has %d slots, want %d", what, got, want)
	}
}

func TestFreedSlotComesBackZero(t *testing.T) {
	var s slots
	op := postSlot(&s, 7)
	op.Tag, op.Offset, op.Done = 1, 2, true
	s.putAll(op)
	wantSlots(t, "an empty queue", s.each, 0)
	again := postSlot(&s, 0)
	if again != op || again.ID|again.Tag|again.Offset != 0 || again.Done {
		t.Fatalf("the next slot is %p, with %+v; want %p, zeroed", again, again, op)
	}
}

// The table is made by the first look-up, which finds freed slots still linked.
func TestSlotsAreFoundByIDAsTheTableGrowsAndShrinks(t *testing.T) {
	const ids, each = 2000, 2
	var s slots
	freed := []*core.Op{postSlot(&s, 0), postSlot(&s, 0), postSlot(&s, 0)}
	for _, op := range freed {
		s.putAll(op)
	}
	ops := []*core.Op{postSlot(&s, 0)}
	wantSlots(t, "the id of the freed slots", s.withID(0), 1)
	for i := 1; i < ids*each; i++ {
		ops = append(ops, postSlot(&s, uint64(i/each)))
	}
	if n := len(s.table.buckets); n < len(ops) {
		t.Fatalf("%d buckets for %d operations", n, len(ops))
	}
	wantSlots(t, "the queue", s.each, len(ops))
	for i, op := range ops {
		wantSlots(t, "an id", s.withID(op.ID), each-i%each)
		s.putAll(op)
	}
	wantSlots(t, "the drained queue", s.each, 0)
	if n := len(s.table.buckets); n != minBuckets || s.used != 0 {
		t.Fatalf("the drained queue has %d buckets, and %d slots in use", n, s.used)
	}
}
