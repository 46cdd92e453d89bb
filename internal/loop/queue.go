package loop

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/fabric/fabric/internal/core"
)

// A Queue owns the memory of posted operations, and collects them as they complete.
// They are linked through themselves, so there is no ring to overflow.
type Queue struct {
	group  *Group
	member member
	depth  int
	busy   bool
	loops  atomic.Uint64 // a loopSet of where completions come from

	mu      sync.Mutex
	ops     []*core.Op
	slots   []slot // parallel to ops, and compact so that Cancel can scan it
	free    []int
	done    Taken
	waiters waitList // each needs a number of completions
	pending int      // operations that have not been delivered
	closers waitList
	lamp    Lamp
	lit     bool
	closing bool // posts and events are refused
	closed  bool // and every operation has ended
}

type slot struct {
	id   uint64
	loop loopSet // empty while the slot is free
}

// Taken is a list of completions, linked by Next.
type Taken struct {
	First, last *core.Op
	n           int
}

// NewQueue returns an empty queue with room for depth operations.
func (g *Group) NewQueue(depth int, busy bool) (*Queue, *core.Error) {
	q := &Queue{group: g, depth: depth, busy: busy}
	return q, g.join(&q.member, q.Close)
}

// Follow makes q's waiters drive l.
func (q *Queue) Follow(l *Loop) {
	if loopSet(q.loops.Load())&l.set() == 0 {
		q.loops.Or(uint64(l.set()))
	}
}

// Origin returns the loop that an event came from.
func (q *Queue) Origin(event *core.Op) *Loop { return q.group.loops[event.Slot] }

// Deliver implements core.Sink.
func (q *Queue) Deliver(loop int, first, last *core.Op, n int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if first.Event {
		if q.closing {
			return false
		}
		for event := first; event != nil; event = event.Next {
			event.Slot = loop
		}
	} else if q.pending -= n; q.pending == 0 {
		q.closers.wakeAll()
	}
	if q.done.n == 0 {
		q.done.First = first
	} else {
		q.done.last.Next = first
	}
	q.done.last = last
	q.done.n += n
	q.showLamp()
	q.waiters.wake(uint64(q.done.n), q.group.loops[loop])
	return true
}

// Wait takes up to most completions, once there are least. Give them back with Release.
func (q *Queue) Wait(ctx context.Context, least, most int) (Taken, *core.Error) {
	q.mu.Lock()
	if least == 0 && q.done.n == 0 {
		q.mu.Unlock()
		for l := range q.group.each(loopSet(q.loops.Load())) {
			l.drive()
		}
		q.mu.Lock()
	}
	var err *core.Error
	for q.done.n < least && !q.closed && err == nil {
		w := q.waiters.add(q.group.host.Runtime, uint64(least), nil)
		q.mu.Unlock()
		done := q.group.await(ctx, w.waiter, loopSet(q.loops.Load()), q.busy)
		q.mu.Lock()
		q.waiters.remove(w)
		if !done && q.done.n < least {
			err = ContextError(ctx)
		}
	}
	if q.closed && q.done.n < max(least, 1) {
		err = errClosed
	}
	taken := q.take(most)
	q.showLamp()
	q.mu.Unlock()
	return taken, err
}

func (q *Queue) take(most int) Taken {
	taken := q.done
	if taken.n <= most {
		q.done = Taken{}
		return taken
	}
	if most == 0 {
		return Taken{}
	}
	taken.last, taken.n = taken.First, most
	for range most - 1 {
		taken.last = taken.last.Next
	}
	q.done.First, taken.last.Next = taken.last.Next, nil
	q.done.n -= most
	return taken
}

// Release frees the room of completions that the program has seen.
func (q *Queue) Release(taken Taken) {
	if taken.n == 0 {
		return
	}
	var events *core.Op
	q.mu.Lock()
	for op := taken.First; op != nil; {
		next := op.Next
		if op.Event {
			op.Next, events = events, op
		} else {
			q.freeSlot(op.Slot)
		}
		op = next
	}
	q.mu.Unlock()
	for events != nil {
		first, last := events, events
		for last.Next != nil && last.Next.Slot == first.Slot {
			last = last.Next
		}
		events, last.Next = last.Next, nil
		l := q.Origin(first)
		l.Lock()
		l.collect(first)
		l.Unlock()
	}
}

func (q *Queue) freeSlot(i int) {
	*q.ops[i], q.slots[i] = core.Op{}, slot{}
	q.free = append(q.free, i)
}

// Cancel ends the operations that have the given id.
func (q *Queue) Cancel(id uint64) { q.cancel(id, 0, errCanceled) }

// cancel ends the operations whose ids equal id outside the bits of ignore.
func (q *Queue) cancel(id, ignore uint64, err *core.Error) {
	var loops loopSet
	q.mu.Lock()
	for _, s := range q.slots {
		if (s.id^id)&^ignore == 0 {
			loops |= s.loop
		}
	}
	q.mu.Unlock()
	for l := range q.group.each(loops) {
		engine := l.Lock()
		q.mu.Lock()
		for i, s := range q.slots {
			if (s.id^id)&^ignore == 0 && s.loop == l.set() {
				engine.Cancel(q.ops[i], err)
			}
		}
		q.mu.Unlock()
		l.Unlock()
	}
}

// Close ends every operation, and then every wait.
func (q *Queue) Close() {
	q.mu.Lock()
	q.closing = true
	q.mu.Unlock()
	q.cancel(0, ^uint64(0), errClosed)
	q.mu.Lock()
	for q.pending > 0 { // a NIC still has their memory
		w := q.closers.add(q.group.host.Runtime, 0, nil)
		q.mu.Unlock()
		q.group.await(context.Background(), w.waiter, loopSet(q.loops.Load()), false)
		q.mu.Lock()
		q.closers.remove(w)
	}
	q.closed = true
	q.waiters.wakeAll()
	lamp := q.lamp
	q.lamp = nil
	q.mu.Unlock()
	if lamp != nil {
		lamp.Close()
	}
	q.group.leave(&q.member)
}
