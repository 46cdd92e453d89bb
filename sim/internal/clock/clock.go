// Package clock is virtual time: a reading, and the timers that move it.
package clock

import "github.com/fabric/fabric/internal/core"

// A Clock fires timers in order of time, and ties in the order they were set. The
// zero Clock reads zero.
type Clock struct {
	now  core.Time
	sets uint64
	heap []entry
}

// An entry repeats its timer's key, so that sifting stays within the heap's memory.
type entry struct {
	at    core.Time
	order uint64
	timer *Timer
}

func (e *entry) before(other *entry) bool {
	return e.at < other.at || e.at == other.at && e.order < other.order
}

// A Timer calls Fire when it is due. Fire never blocks.
type Timer struct {
	Fire  func()
	place int // in the heap, counted from 1
}

// Pending reports whether t is set.
func (t *Timer) Pending() bool { return t.place > 0 }

// Now returns the reading.
func (c *Clock) Now() core.Time { return c.now }

// Set makes t fire at the given time, or as soon as possible if that has passed. A time of
// core.Never stops t.
func (c *Clock) Set(t *Timer, at core.Time) {
	c.sets++
	c.set(t, at, c.sets)
}

// SetUnseen is Set for one timer that must make no difference before it fires, however early it
// was set. It wins every tie, and Foresees leaves it out.
func (c *Clock) SetUnseen(t *Timer, at core.Time) { c.set(t, at, 0) }

func (c *Clock) set(t *Timer, at core.Time, order uint64) {
	if at == core.Never {
		c.Stop(t)
		return
	}
	if !t.Pending() {
		c.heap = append(c.heap, entry{})
		t.place = len(c.heap)
	}
	c.sift(t.place-1, entry{max(at, c.now), order, t})
}

// Stop keeps t from firing.
func (c *Clock) Stop(t *Timer) {
	if !t.Pending() {
		return
	}
	hole, end := t.place-1, len(c.heap)-1
	last := c.heap[end]
	c.heap[end], t.place = entry{}, 0
	c.heap = c.heap[:end]
	if hole < end {
		c.sift(hole, last)
	}
}

// Next returns when the first timer is due.
func (c *Clock) Next() core.Time {
	if len(c.heap) == 0 {
		return core.Never
	}
	return c.heap[0].at
}

// Foresees reports whether a timer is due by the given time, other than that of SetUnseen.
func (c *Clock) Foresees(by core.Time) bool {
	for i := range min(len(c.heap), 3) { // if the root is unseen, the next is one of its children
		if e := &c.heap[i]; e.order != 0 && (i == 0 || e.at <= by) {
			return e.at <= by
		}
	}
	return false
}

// Step moves to the first timer and fires it, if it is due by limit.
func (c *Clock) Step(limit core.Time) bool {
	if len(c.heap) == 0 || c.heap[0].at > limit {
		return false
	}
	first := c.heap[0]
	c.Stop(first.timer)
	c.now = first.at
	first.timer.Fire()
	return true
}

// Skip moves to the given time, if no timer is due by then.
func (c *Clock) Skip(to core.Time) bool {
	if c.Next() <= to {
		return false
	}
	c.now = max(c.now, to)
	return true
}

// sift moves the hole at i to where e belongs, and fills it.
func (c *Clock) sift(i int, e entry) {
	for parent := (i - 1) / 2; i > 0 && e.before(&c.heap[parent]); parent = (i - 1) / 2 {
		c.put(i, c.heap[parent])
		i = parent
	}
	for child := 2*i + 1; child < len(c.heap); child = 2*i + 1 {
		if child+1 < len(c.heap) && c.heap[child+1].before(&c.heap[child]) {
			child++
		}
		if !c.heap[child].before(&e) {
			break
		}
		c.put(i, c.heap[child])
		i = child
	}
	c.put(i, e)
}

func (c *Clock) put(i int, e entry) {
	c.heap[i] = e
	e.timer.place = i + 1
}
