package loop

import "sync/atomic"

// A budget is a core.Budget. The zero budget has nothing left.
type budget struct {
	left atomic.Int64
}

func newBudget(n int) *budget {
	b := new(budget)
	b.Give(n)
	return b
}

func (b *budget) Take(n int) bool {
	for {
		left := b.left.Load()
		if left < int64(n) {
			return false
		}
		if b.left.CompareAndSwap(left, left-int64(n)) {
			return true
		}
	}
}

func (b *budget) Give(n int) { b.left.Add(int64(n)) }
