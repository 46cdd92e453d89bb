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
func (b *Batch) Room() int {
	q := b.queue
	return q.depth - len(q.ops) + len(q.free)
}

// Op returns a zero Op for the caller to fill and Post. There must be Room.
func (b *Batch) Op() *core.Op {
	q := b.queue
	i := len(q.ops)
	if n := len(q.free) - 1; n >= 0 {
		i, q.free = q.free[n], q.free[:n]
	} else {
		q.ops, q.slots = append(q.ops, new(core.Op)), append(q.slots, slot{})
	}
	b.next = q.ops[i]
	b.next.Sink, b.next.Slot = q, i
	return b.next
}

// Post posts the last Op on target.
func (b *Batch) Post(target core.Target) *core.Error {
	op := b.next
	if op.Flags&core.Chained != 0 {
		op.After = b.last
	}
	if err := target.Post(op); err != nil {
		b.queue.freeSlot(op.Slot)
		return err
	}
	b.queue.slots[op.Slot] = slot{id: op.ID, loop: b.loop.set()}
	b.queue.pending++
	b.last = op
	return nil
}

// End sends the batch.
func (b *Batch) End() {
	b.queue.mu.Unlock()
	b.loop.release(false)
}
