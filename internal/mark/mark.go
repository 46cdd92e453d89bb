// Package mark counts how often rare branches are taken, so that a campaign can prove
// that it has been there. Outside the simulator a mark costs a nil check.
package mark

import (
	"slices"
	"sync/atomic"
)

// A Mark names one rare branch.
type Mark uint8

// Counts belong to one simulated world. A nil *Counts counts nothing.
type Counts struct {
	hits     [count]atomic.Int64
	distinct atomic.Int64
}

// Hit notes that m's branch is being taken.
func (c *Counts) Hit(m Mark) {
	if c != nil {
		c.add(m)
	}
}

// HitIf is Hit for a rare case that has no branch of its own.
func (c *Counts) HitIf(rare bool, m Mark) {
	if c != nil && rare {
		c.add(m)
	}
}

// add stays out of line, so that a mark adds little to the code around it.
//
//go:noinline
func (c *Counts) add(m Mark) {
	if c.hits[m].Add(1) == 1 {
		c.distinct.Add(1)
	}
}

// Distinct returns how many marks have been hit.
func (c *Counts) Distinct() int { return int(c.distinct.Load()) }

// Hits returns the counts that are not zero, by name.
func (c *Counts) Hits() map[string]int {
	hits := map[string]int{}
	for m, name := range names {
		if n := c.hits[m].Load(); n > 0 {
			hits[name] = int(n)
		}
	}
	return hits
}

// Names lists every mark.
func Names() []string { return slices.Clone(names[:]) }
