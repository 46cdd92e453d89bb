// Package dice is the simulator's source of chance. A generator is one word, so that
// every link and kind of fault can have its own, and a change to one part of a
// scenario disturbs little else.
package dice

import (
	"math/bits"
	"time"
)

// Dice is a SplitMix64 generator.
type Dice struct{ state uint64 }

const golden = 0x9e3779b97f4a7c15

// New returns the generator for a seed.
func New(seed uint64) Dice { return Dice{Mix(0, seed)} }

// Mix folds a word into a hash.
func Mix(hash, word uint64) uint64 {
	z := (hash ^ word) + golden
	z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
	z = (z ^ z>>27) * 0x94d049bb133111eb
	return z ^ z>>31
}

// Split returns an independent generator for each n, and leaves d as it is.
func (d *Dice) Split(n uint64) Dice { return Dice{Mix(Mix(d.state, golden), n)} }

// Derive is Split by name.
func (d *Dice) Derive(name string) *Dice {
	child := d.Split(uint64(len(name)))
	for i := range len(name) {
		child.state = Mix(child.state, uint64(name[i]))
	}
	return &child
}

// Uint64 returns 64 random bits.
func (d *Dice) Uint64() uint64 {
	d.state += golden
	return Mix(d.state, 0)
}

// Below returns a number from 0 to n-1.
func (d *Dice) Below(n int) int { return int(d.below(uint64(n))) }

func (d *Dice) below(n uint64) uint64 {
	high, _ := bits.Mul64(d.Uint64(), n)
	return high
}

// Within returns a duration from 0 to most.
func (d *Dice) Within(most time.Duration) time.Duration {
	return time.Duration(d.below(uint64(most) + 1))
}

// Chance reports true with probability p. It draws nothing if p is zero.
func (d *Dice) Chance(p float64) bool {
	return p > 0 && float64(d.Uint64()>>11) < p*(1<<53)
}

// Scale returns a number from least to most, both positive. Each power of two is
// as likely as any other, because bugs gather at small sizes.
func (d *Dice) Scale(least, most int) int {
	low, high := bits.Len(uint(least)), bits.Len(uint(most))
	size := low + d.Below(high-low+1)
	least, most = max(least, 1<<(size-1)), min(most, 1<<size-1)
	return least + d.Below(most-least+1)
}

// Pick returns one of the choices.
func Pick[T any](d *Dice, choices ...T) T { return choices[d.Below(len(choices))] }
