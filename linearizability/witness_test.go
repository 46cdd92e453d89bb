package linearizability

import (
	"math/rand/v2"
	"testing"

	"github.com/anishathalye/porcupine"
)

func TestAnAdditionThatLandsLateAmongManyUnknownOnes(t *testing.T) {
	var h History[Atomic, uint64]
	h.Begin(0, add(1)).End(0, errLost)
	h.Begin(1, add(2)).End(0, nil)
	for i := range 16 {
		h.Begin(1, add(4<<i)).End(0, errLost)
	}
	h.Begin(1, load).End(3, nil)
	if err := h.Check(Atomics(), Options{}); err != nil {
		t.Fatal(err)
	}
}

func TestPorcupineAgreesWithEveryObviousOrder(t *testing.T) {
	spec := Spec[uint64, uint64, uint64]{Apply: func(old, in uint64) (uint64, uint64) { return (2*old + in) % 3, old }}
	found := 0
	for seed := range uint64(5000) {
		var h History[uint64, uint64]
		r, begun := rand.New(rand.NewPCG(seed, 0)), []*Call[uint64, uint64]{h.Begin(0, 1)}
		for range 12 {
			c := begun[r.IntN(len(begun))]
			switch r.IntN(4) {
			case 0:
				c.Settle()
			case 1:
				begun = append(begun, h.Begin(len(begun), r.Uint64N(3)))
			default:
				c.End(r.Uint64N(3), nil)
			}
		}
		if calls := h.executed(); !spec.inTurn(calls) && spec.obvious(calls) {
			found++
			if p := spec.part("", calls); !porcupine.CheckOperations(p.model, p.ops) {
				t.Fatalf("seed %d has no legal order", seed)
			}
		}
	}
	if found < 100 {
		t.Fatalf("only %d histories needed the search", found)
	}
}
