// Package timer orders an engine's deadlines. It never reads a clock.
package timer

import (
	"container/heap"

	"github.com/fabric/fabric/internal/core"
)

// A Timer calls Fire once its time has come. The zero Timer is stopped.
type Timer struct {
	Fire  func()
	at    core.Time
	place int // in the heap, plus one
}

// Running reports whether t is set and has not fired.
func (t *Timer) Running() bool { return t.place != 0 }

// A Clock is the time that the engine was last given, and its running timers.
type Clock struct {
	Now    core.Time
	timers timers
}

// Set starts or moves t.
func (c *Clock) Set(t *Timer, at core.Time) {
	t.at = at
	if t.place == 0 {
		heap.Push(&c.timers, t)
	} else {
		heap.Fix(&c.timers, t.place-1)
	}
}

// Stop stops t, if it is running.
func (c *Clock) Stop(t *Timer) {
	if t.place != 0 {
		heap.Remove(&c.timers, t.place-1)
	}
}

// Next returns the earliest deadline.
func (c *Clock) Next() core.Time {
	if len(c.timers) == 0 {
		return core.Never
	}
	return c.timers[0].at
}

// Expire fires the timers that are due.
func (c *Clock) Expire() {
	for c.Next() <= c.Now {
		t := c.timers[0]
		c.Stop(t)
		t.Fire()
	}
}

type timers []*Timer

func (h timers) Len() int           { return len(h) }
func (h timers) Less(i, j int) bool { return h[i].at < h[j].at }

func (h timers) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i+1, j+1
}

func (h *timers) Push(x any) {
	t := x.(*Timer)
	*h = append(*h, t)
	t.place = len(*h)
}

func (h *timers) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], t.place = nil, 0
	*h = (*h)[:last]
	return t
}
