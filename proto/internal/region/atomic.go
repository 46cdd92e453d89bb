package region

import (
	"sync/atomic"
	"unsafe"

	"github.com/fabric/fabric/internal/core"
)

// WordSize is the size of what an atomic acts on.
const WordSize = 8

func aligned(word []byte) bool { return uintptr(unsafe.Pointer(&word[0]))%WordSize == 0 }

// Apply performs an atomic on u's word and returns the old value. It uses the
// processor's atomics, since other loops and the program share the word.
func (u *Use) Apply(kind core.Kind, operand, compare uint64) uint64 {
	word := (*uint64)(unsafe.Pointer(&u.Memory[0]))
	if kind == core.FetchAdd {
		return atomic.AddUint64(word, operand) - operand
	}
	for {
		// A retry means that somebody else made progress.
		old := atomic.LoadUint64(word)
		if next := combine(kind, old, operand, compare); next == old || atomic.CompareAndSwapUint64(word, old, next) {
			return old
		}
	}
}

func combine(kind core.Kind, old, operand, compare uint64) uint64 {
	switch {
	case kind == core.Swap, kind == core.CompareSwap && old == compare:
		return operand
	case kind == core.FetchAnd:
		return old & operand
	case kind == core.FetchOr:
		return old | operand
	case kind == core.FetchXor:
		return old ^ operand
	case kind == core.FetchMin:
		return min(old, operand)
	case kind == core.FetchMax:
		return max(old, operand)
	default:
		return old
	}
}
