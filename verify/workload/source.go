package workload

import (
	"math/bits"
	"math/rand/v2"
)

// A Source makes the choices from which a plan is drawn. Each has a simplest
// answer, towards which a shrinker can move.
type Source interface {
	// Below returns a number from 0 to n-1. It may favour small ones.
	Below(n int) int
	// OneIn reports true about once in n times.
	OneIn(n int) bool
	// Repeat calls draw from least to most times.
	Repeat(least, most int, draw func())
}

// Pick returns one of the choices.
func Pick[T any](s Source, choices ...T) T { return choices[s.Below(len(choices))] }

// Scale returns a number from 0 to most, with each power of two as likely as any other.
func Scale[T ~int | ~int64](s Source, most T) T {
	top := 1 << s.Below(bits.Len64(uint64(most))+1)
	return min(most, T(top/2+s.Below(top-top/2)))
}

// Seeded returns a Source that favours no answer.
func Seeded(seed uint64) Source { return dice{rand.New(rand.NewPCG(seed, 0))} }

type dice struct{ *rand.Rand }

func (d dice) Below(n int) int { return d.IntN(n) }

func (d dice) OneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) Repeat(least, most int, draw func()) {
	for range least + d.IntN(most-least+1) {
		draw()
	}
}
