package linearizability

import (
	"fmt"
	"iter"
	"slices"

	"github.com/fabric/fabric"
)

// An Atomic is an operation of the model [Atomics]. Its result is the word's old value.
type Atomic struct {
	Kind    fabric.Kind // an atomic, such as [fabric.FetchAdd]
	Word    int         // which word: say, its offset divided by 8
	Operand uint64
	Compare uint64 // for [fabric.CompareSwap]
}

// Atomics returns the model of 64-bit words, each linearizable by itself. Word i
// starts as initial[i], or as zero if there is none.
func Atomics(initial ...uint64) Model[Atomic, uint64] { return atomics(slices.Clone(initial)) }

type atomics []uint64

func (initial atomics) parts(calls []Call[Atomic, uint64]) iter.Seq[part] {
	// A load that failed neither changed nor saw anything.
	calls = slices.DeleteFunc(calls, func(c Call[Atomic, uint64]) bool { return c.in.Kind == fabric.Load && !c.done() })
	return func(yield func(part) bool) {
		for word, group := range groups(calls, func(a Atomic) int { return a.Word }) {
			spec := Spec[uint64, Atomic, uint64]{Apply: func(old uint64, a Atomic) (uint64, uint64) { return a.apply(old), old }}
			if word >= 0 && word < len(initial) {
				spec.Init = initial[word]
			}
			if !spec.obvious(group) && !yield(spec.part(fmt.Sprint("word ", word), group)) {
				return
			}
		}
	}
}

func (a Atomic) apply(old uint64) uint64 {
	switch a.Kind {
	case fabric.FetchAdd:
		return old + a.Operand
	case fabric.CompareSwap:
		if old == a.Compare {
			return a.Operand
		}
		return old
	case fabric.Swap:
		return a.Operand
	case fabric.FetchAnd:
		return old & a.Operand
	case fabric.FetchOr:
		return old | a.Operand
	case fabric.FetchXor:
		return old ^ a.Operand
	case fabric.FetchMin:
		return min(old, a.Operand)
	case fabric.FetchMax:
		return max(old, a.Operand)
	default:
		return old
	}
}
