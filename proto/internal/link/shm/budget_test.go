package shm

import (
	"maps"
	"testing"

	"github.com/fabric/fabric/internal/core"
)

type budget struct {
	core.Budget
	left int
}

func (b *budget) Left() int { return b.left }

func (b *budget) Take(n int) bool {
	if n > b.left {
		return false
	}
	b.left -= n
	return true
}

func TestRingsShrinkAsTheBudgetFills(t *testing.T) {
	for size, want := range map[int]map[int]int{
		256 << 20: {512 << 10: 64, 256 << 10: 64, 128 << 10: 125, 64 << 10: 991},
		1 << 20:   {64 << 10: 7},
		8 << 10:   {2 << 10: 1},
		1:         {},
	} {
		b, links := &budget{left: size}, map[int]int{}
		for ring := reserve(b, size); ring > 0; ring = reserve(b, size) {
			links[ring]++
		}
		if !maps.Equal(links, want) {
			t.Errorf("a budget of %d has these links, by the size of their rings: %v; want %v", size, links, want)
		}
	}
}
