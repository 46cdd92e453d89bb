package loop

import "github.com/fabric/fabric/internal/core"

// A Batch posts operations of a Queue. From Begin to End it holds that, and one loop.
type Batch struct {
	Queue *Queue
	Last  *core.Op // that it has posted
	loop  *Loop
}

// Begin moves b to l, unless it is there.
func (b *Batch) Begin(l *Loop) *core.Error {
	q := b.Queue
	if b.loop != l {
		if b.loop != nil {
			b.End()
		}
		q.group.Enter()
		q.Follow(l)
		l.beginPost()
		q.mu.Lock()
		b.loop = l
	}
	if q.closing {
		return errClosed
	}
	return nil
}

// Takes reports whether b is on l, and has room for an operation.
func (b *Batch) Takes(l *Loop) bool { return b.loop == l && b.Room() > 0 }

// MoveTo is Begin and Takes. It reports false if anything is in the way.
func (b *Batch) MoveTo(l *Loop) bool {
	return l.group == b.Queue.group && b.Begin(l) == nil && b.Room() > 0
}

// Room returns how many more operations fit.
func (b *Batch) Room() int { return b.Queue.depth - b.Queue.slots.used }

// Op returns a zero Op for the caller to fill and Post. There must be Room.
func (b *Batch) Op() *core.Op { return b.Queue.slots.get((*slots).getSpare) }

// Post posts op on target.
func (b *Batch) Post(target core.Target, op *core.Op) (err *core.Error) {
	q := b.Queue
	op.Sink, b.Last = q, op
	posted := slotOf(op)
	posted.loop = b.loop.set
	if !posted.node.Linked() {
		q.slots.link(posted)
	}
	q.pending++
	if b.loop.observers.Traffic == nil {
		err = target.Post(op)
	} else {
		err = b.loop.postObserved(target, op)
	}
	if err != nil {
		b.Queue.pending--
		b.Queue.slots.putAll(b.Last)
	}
	return err
}

// End sends what has been posted.
func (b *Batch) End() {
	if l := b.loop; l != nil {
		b.loop = nil
		b.Queue.mu.Unlock()
		l.endPost(false)
	}
}
