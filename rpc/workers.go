package rpc

import (
	"errors"
	"fmt"

	"github.com/fabric/fabric"
)

// A connection can have so many running calls for each one that it leaves free. Its handlers may
// block for ever, and others must still get a turn.
const callsPerFree = 8

// workers are the goroutines of a service. The one that has collected a batch of requests runs their
// handlers itself, and sends their replies together, so a quick call changes goroutines nowhere. Before
// a handler it summons another worker, which takes over the rest should that handler block.
type workers struct {
	turns   fifo[*peer] // that have calls waiting
	capped  []*peer     // likewise, but they have their share of MaxCalls
	running int         // calls under MaxCalls
	sending map[sendKey]*call
	outbox  []fabric.Op
	spare   []fabric.Op // an outbox that has been posted

	summoned   bool // a worker is about to start
	collecting bool // one is at the queue, and has the batch
	stopped    bool
	batch      [4 * receives]fabric.Completion
}

type sendKey struct {
	conn *fabric.Conn
	id   uint64
}

func (v *service) enqueue(c *call) {
	if c.peer.waiting.len() == 0 {
		v.turns.push(c.peer)
	}
	c.peer.waiting.push(c)
}

// runnable reports whether dequeue has a call.
func (v *service) runnable() bool {
	free := v.MaxCalls - v.running
	for free > 0 && v.turns.len() > 0 && v.turns.front().running >= callsPerFree*free {
		v.capped = append(v.capped, v.turns.pop())
	}
	return free > 0 && v.turns.len() > 0
}

func (v *service) dequeue() *call {
	p := v.turns.pop()
	c := p.waiting.pop()
	if p.waiting.len() > 0 {
		v.turns.push(p)
	}
	v.running, p.running = v.running+1, p.running+1
	return c
}

// work returns when there is nothing to do that another worker is not doing.
func (v *service) work() {
	v.mu.Lock()
	v.summoned = false
	// What a blocked worker has left in the outbox goes first.
	for overdue := true; ; overdue = false {
		switch {
		case len(v.outbox) > 0 && (overdue || !v.runnable()):
			v.flush()
		case v.runnable():
			v.answer(v.dequeue())
		case !v.collecting && !v.stopped:
			v.collect()
		default:
			v.mu.Unlock()
			return
		}
	}
}

// answer runs a call, and puts its reply into the outbox. Like flush and collect, it lets go of the
// mutex meanwhile.
func (v *service) answer(c *call) {
	summons := !v.summoned && (v.runnable() || len(v.outbox) > 0 || !v.collecting)
	v.summoned = v.summoned || summons
	v.mu.Unlock()
	if summons {
		v.spawn(v.work)
	}
	var reply fabric.Op
	returned := false
	defer func() {
		v.fabric.Yield() // a timer may have woken several handlers at once
		v.mu.Lock()
		v.outbox = append(v.outbox, reply)
		v.sending[sendKey{reply.Conn, c.id}] = c
		if !returned { // runtime.Goexit ends this worker
			v.mu.Unlock()
			v.spawn(v.work)
		}
	}()
	v.run(c, &reply)
	returned = true
}

func (v *service) flush() {
	ops := v.outbox
	v.outbox, v.spare = v.spare, nil
	v.mu.Unlock()
	for rest := ops; len(rest) > 0; {
		n, err := v.queue.Post(rest...)
		if err == nil {
			break
		}
		if op := &rest[n]; op.Kind == fabric.Send {
			v.handleSent(op.Conn, op.ID, err)
		} else {
			v.abort(fmt.Errorf("rpc: %w", err))
		}
		rest = rest[n+1:]
	}
	clear(ops)
	v.mu.Lock()
	v.spare = ops[:0]
}

func (v *service) collect() {
	v.collecting = true
	v.mu.Unlock()
	n, err := v.queue.Wait(v.life, v.batch[:], 1)
	for i := range n {
		switch done := &v.batch[i]; done.Kind {
		case fabric.Recv:
			v.handleMessage(done)
		case fabric.Send:
			v.handleSent(done.Conn, done.ID, done.Err)
		case fabric.Closed:
			v.part(done.Conn)
		}
	}
	if err != nil {
		v.abort(fmt.Errorf("rpc: %w", err))
	}
	v.mu.Lock()
	for i := range n {
		if done := &v.batch[i]; done.Kind == fabric.Recv && err == nil {
			v.outbox = append(v.outbox, v.receiveOp(done.ID))
		}
	}
	clear(v.batch[:n])
	v.collecting, v.stopped = false, err != nil
}

// handleSent follows the send of a reply, or with the id 0 of a refusal.
func (v *service) handleSent(conn *fabric.Conn, id uint64, err error) {
	v.mu.Lock()
	key := sendKey{conn, id}
	c := v.sending[key]
	switch {
	case c == nil:
		v.refusals--
		if p := v.peers[conn]; p != nil {
			p.refusals--
		}
	case errors.Is(err, fabric.ErrFault):
		v.outbox, c = append(v.outbox, failureOp(conn, id, fmt.Errorf("%w: %w", Internal, err))), nil
	default:
		delete(v.sending, key)
		v.release(c)
	}
	draining := v.draining
	if draining {
		v.checkDrained()
	}
	v.mu.Unlock()
	if draining && c != nil {
		v.dismissIfIdle(c.peer)
	}
}

func (v *service) release(c *call) {
	p := c.peer
	delete(p.calls, c.id)
	p.memory, v.memory, p.running, v.running = p.memory-c.cost, v.memory+c.cost, p.running-1, v.running-1
	for _, capped := range v.capped {
		v.turns.push(capped)
	}
	clear(v.capped)
	v.capped = v.capped[:0]
}

// A fifo is a queue whose memory follows its length.
type fifo[T any] struct {
	items []T
	head  int
}

func (q *fifo[T]) len() int    { return len(q.items) - q.head }
func (q *fifo[T]) front() T    { return q.items[q.head] }
func (q *fifo[T]) push(item T) { q.items = append(q.items, item) }

func (q *fifo[T]) pop() T {
	const keep = 4 * receives // items of room that an empty queue holds on to
	var zero T
	item := q.items[q.head]
	q.items[q.head], q.head = zero, q.head+1
	if q.head == len(q.items) && cap(q.items) <= keep {
		q.items, q.head = q.items[:0], 0
	} else if q.head > keep && q.head >= q.len() {
		q.items, q.head = append([]T(nil), q.items[q.head:]...), 0
	}
	return item
}
