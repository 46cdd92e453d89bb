package loop

import (
	"context"
	"iter"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fabric/fabric/internal/core"
)

// A Queue owns the memory of posted operations, and collects them as they complete.
// They are linked through themselves, so there is no ring to overflow.
type Queue struct {
	group    *Group
	resource resource
	depth    int
	spin     time.Duration
	loops    atomic.Uint64 // a loopSet of where completions come from

	level atomic.Uint32 // how many completions there are, for callers that spin; the most once it is closed

	mu      sync.Mutex
	slots   slots
	done    core.Ops
	waiters waitList // each needs a number of completions, and claims as many as it has room for
	pending int      // operations that have not been delivered
	closers waitList
	readyFD core.ReadyFD
	ready   bool
	closing bool // posts and events are refused
	closed  bool // and every operation has ended
}

// NewQueue returns an empty queue with room for depth operations.
func (g *Group) NewQueue(depth int, busy bool) (*Queue, *core.Error) {
	g.Enter()
	q := &Queue{group: g, depth: depth, spin: g.spin}
	if busy {
		q.spin = busyPoll
	}
	return q, g.join(&q.resource, q.Close)
}

// Follow makes q's waiters drive l.
func (q *Queue) Follow(l *Loop) {
	if loopSet(q.loops.Load())&l.set == 0 {
		q.loops.Or(uint64(l.set))
	}
}

// Deliver implements core.Sink.
func (q *Queue) Deliver(loop int, ops core.Ops) bool {
	q.mu.Lock()
	wanted := true
	if ops.First.Event {
		wanted = q.addEvents(loop, ops)
	} else {
		q.pending -= ops.Len
		q.done.Append(ops)
	}
	q.show()
	if len(q.waiters.waiting)+len(q.closers.waiting) > 0 {
		q.waiters.wake(uint64(q.done.Len), q.group.loops[loop])
		if q.pending == 0 {
			q.closers.wakeAll()
		}
	}
	q.mu.Unlock()
	return wanted
}

// addEvents reports false if q is closing, and so does not take them.
func (q *Queue) addEvents(loop int, events core.Ops) bool {
	for event := events.First; event != nil; event = event.Next {
		event.Slot = loop
		if q.closing && event.Kind == core.Recv { // a part of a Multi receive, which has consumed a message
			part := detached(event)
			part.Next = nil
			q.done.Push(part)
		}
	}
	if !q.closing {
		q.done.Append(events)
	}
	return !q.closing
}

// show publishes the number of completions, for callers that do not take the lock.
func (q *Queue) show() {
	if !q.closed {
		q.level.Store(uint32(q.done.Len))
	}
	if q.readyFD != nil {
		q.showReady()
	}
}

// Wait takes up to most completions, once there are least. It returns with q locked, so that
// the caller can copy them, and Release must follow.
func (q *Queue) Wait(ctx context.Context, least, most int) (first *core.Op, err *core.Error) {
	q.group.Enter()
	enough := goal{&q.level, uint32(min(max(least, 1), math.MaxInt32))}
	switch {
	case enough.reached():
	case least == 0:
		for l := range q.group.each(loopSet(q.loops.Load())) {
			l.drive(0, enough)
		}
	default:
		q.group.trySpin(ctx, enough, loopSet(q.loops.Load()), q.spin)
	}
	q.mu.Lock()
	if q.done.Len < least || q.closed {
		err = q.await(ctx, least, most)
	}
	if most > 0 {
		first = q.done.Take(most).First
	}
	return first, err
}

// await is the rest of a Wait that has not found enough, under q's lock. Only a queue that polls spins again.
func (q *Queue) await(ctx context.Context, least, most int) (err *core.Error) {
	var spin time.Duration
	if q.spin == busyPoll {
		spin = busyPoll
	}
	for q.done.Len < least && !q.closed && err == nil {
		w := q.waiters.add(q.group, uint64(least), uint64(most), nil)
		q.passOn()
		q.mu.Unlock()
		done := q.group.await(ctx, w.waiter, loopSet(q.loops.Load()), spin)
		q.mu.Lock()
		q.waiters.remove(q.group, w)
		if !done && q.done.Len < least {
			err = ContextError(ctx)
		}
	}
	if q.closed && q.done.Len < max(least, 1) {
		return errClosed
	}
	return err
}

// passOn wakes the waiters for the completions that a caller has claimed and not taken.
func (q *Queue) passOn() { q.waiters.wake(uint64(q.done.Len), nil) }

// Release ends a Wait, and frees the room of the completions that it has taken.
func (q *Queue) Release(first *core.Op) {
	events := q.slots.putAll(first)
	q.show()
	q.mu.Unlock()
	if events != nil {
		q.giveBack(events)
	}
}

// giveBack returns a list of events to their engines.
func (q *Queue) giveBack(events *core.Op) {
	for events != nil {
		first, last := events, events
		for last.Next != nil && last.Next.Slot == first.Slot {
			last = last.Next
		}
		events, last.Next = last.Next, nil
		l := q.group.loops[first.Slot]
		l.Lock()
		l.collect(first)
		l.Unlock()
	}
}

// detachEvents leaves copies in place of the events that wait, and returns the
// originals. They hold credit, and nobody need ever collect from a closed queue.
func (q *Queue) detachEvents() (events *core.Op) {
	for link := &q.done.First; *link != nil; link = &q.done.Last.Next {
		if event := *link; event.Event && event.Sink != nil {
			*link = detached(event)
			event.Next, events = events, event
		}
		q.done.Last = *link
	}
	return events
}

// detached returns a copy of an event, which need not go back to its engine.
func detached(event *core.Op) *core.Op {
	copied := *event
	copied.Sink, copied.Canceler = nil, nil
	return &copied
}

// Cancel ends the operations that have the given id.
func (q *Queue) Cancel(id uint64) { q.cancel(q.slots.withID(id), errCanceled) }

// cancel ends the operations in some slots. It walks them only under q's lock.
func (q *Queue) cancel(some iter.Seq[*slot], err *core.Error) {
	var loops loopSet
	q.group.Enter()
	q.mu.Lock()
	for s := range some {
		loops |= s.loop
	}
	q.mu.Unlock()
	for l := range q.group.each(loops) {
		engine := l.Lock()
		q.mu.Lock()
		for s := range some {
			if s.loop == l.set {
				engine.Cancel(&s.op, err)
			}
		}
		q.mu.Unlock()
		l.Unlock()
	}
}

// Close ends every operation, and then every wait.
func (q *Queue) Close() {
	q.group.Enter()
	q.mu.Lock()
	q.closing = true
	events := q.detachEvents()
	q.mu.Unlock()
	q.giveBack(events)
	q.cancel(q.slots.each, errClosed)
	q.mu.Lock()
	for q.pending > 0 { // a NIC still has their memory
		w := q.closers.add(q.group, 0, 0, nil)
		q.mu.Unlock()
		q.group.await(context.Background(), w.waiter, loopSet(q.loops.Load()), q.group.spin)
		q.mu.Lock()
		q.closers.remove(q.group, w)
	}
	q.closed = true
	q.level.Store(math.MaxUint32)
	q.waiters.wakeAll()
	readyFD := q.readyFD
	q.readyFD = nil
	q.mu.Unlock()
	if readyFD != nil {
		readyFD.Close()
	}
	q.group.leave(&q.resource)
}
