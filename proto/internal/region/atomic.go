package region

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/usermem"
)

// WordSize is the size of what an atomic acts on.
const WordSize = usermem.WordSize

// Apply performs an atomic on u's word and returns the old value. It reports false if the
// word faults.
func (u *Use) Apply(kind core.Kind, operand, compare uint64) (old uint64, ok bool) {
	return usermem.Update(u.Memory, func(old uint64) uint64 { return combine(kind, old, operand, compare) })
}

func combine(kind core.Kind, old, operand, compare uint64) uint64 {
	switch {
	case kind == core.FetchAdd:
		return old + operand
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
