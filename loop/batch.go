package loop

import "github.com/fabric/fabric/internal/core"

// A Batch posts a queue's operations on one loop. It holds both locks until End.
type Batch struct {
	queue      *Queue
	loop       *Loop
	next, last *core.Op
}

// Begin starts a Batch.
func (q *Queue) Begin(l *Loop) (Batch, *core.Error) {
	q.group.Enter()
	q.Follow(l)
	l.Lock()
	q.mu.Lock()
	b := Batch{queue: q, loop: l}
	if q.closing {
		b.End()
		return Batch{}, errClosed
	}
	return b, nil
}

// Room returns how many more operations fit.
func (b *Batch) Room() int { return b.queue.depth - b.queue.slots.used }

// Op returns a zero Op for the caller to fill and Post. There must be Room.
func (b *Batch) Op() *core.Op {
	b.next = b.queue.slots.get()
	b.next.Sink = b.queue
	return b.next
}

// Post posts the last Op on target.
func (b *Batch) Post(target core.Target) *core.Error {
	op := b.next
	if op.Flags&core.Chained != 0 {
		op.After = b.last
	}
	if err := b.loop.post(target, op); err != nil {
		b.queue.slots.put(op)
		return err
	}
	b.queue.slots.posted(op, b.loop.set())
	b.queue.pending++
	b.last = op
	return nil
}

// End sends the batch.
func (b *Batch) End() {
	b.queue.mu.Unlock()
	b.loop.release(false)
}
