package group

import (
	"context"
	"errors"

	"github.com/fabric/fabric"
)

// An exchanger has what the messages of a call need, so that a call allocates nothing.
type exchanger struct {
	queue     *fabric.Queue
	signature signature
	ops       [2]fabric.Op
	tails     [2][1][]byte
	done      [2]fabric.Completion
}

// The indexes of an exchanger's arrays, which are also the IDs of its operations.
const (
	sending = iota
	receiving
)

// begin starts a call, which [Group.end] must end unless this fails. A mistake in its arguments makes
// the group fail, because the other ranks would wait for this one.
func (g *Group) begin(s signature, mistake error) error {
	if g.calling.Swap(true) {
		g.fail(blame(g.rank, ErrAborted, invalid("another call is in progress"), "in %v", s))
		g.awaitNotices()
		return g.Err()
	}
	if mistake != nil {
		g.fail(blame(g.rank, ErrAborted, mistake, "in %v", s))
	}
	if g.life.Err() != nil {
		return g.end(false)
	}
	g.signature = s
	return nil
}

// end ends a call and returns its result.
func (g *Group) end(succeeded bool) error {
	g.ops[sending].Buf, g.ops[receiving].Buf, g.tails = nil, nil, [2][1][]byte{}
	g.calling.Store(false)
	if succeeded {
		return nil
	}
	g.awaitNotices()
	return g.Err()
}

// exchange sends one message and receives one, side by side. Either link may be nil. It reports
// false if the group has ended. Either way the memory is the caller's again.
func (g *Group) exchange(ctx context.Context, to *link, out span, from *link, in span) bool {
	first, last := receiving, sending
	if to != nil {
		first = sending
		g.prepare(sending, fabric.Send, to, out).Tag = uint64(g.signature)
	}
	if from != nil {
		last = receiving
		g.prepare(receiving, fabric.Recv, from, in).Ignore = ^uint64(0) // a wrong signature must show, not wait
	}
	links := [2]*link{sending: to, receiving: from}
	ops := g.ops[first : last+1]
	posted, err := g.queue.Post(ops...)
	if err != nil {
		return g.abandon(g.explain(ctx, links[first+posted], err))
	}
	n, err := g.queue.Wait(ctx, g.done[:], posted)
	for i := range n {
		done := &g.done[i]
		if done.ID == receiving && signature(done.Tag) != g.signature && (done.Err == nil || errors.Is(done.Err, fabric.ErrTruncated)) {
			return g.abandon(blame(from.rank, ErrMismatch, nil, "it has called %v, and rank %d %v", signature(done.Tag), g.rank, g.signature))
		}
	}
	for i := range n {
		done := &g.done[i]
		switch {
		case done.Err != nil:
			return g.abandon(g.explain(ctx, links[done.ID], done.Err))
		case done.ID == receiving && done.N != in.len():
			return g.abandon(blame(from.rank, ErrMismatch, fabric.ErrProtocol, "in %v it has sent %d bytes, not %d", g.signature, done.N, in.len()))
		}
	}
	if err != nil {
		awaited := links[last]
		if n == 1 && g.done[0].ID == receiving {
			awaited = to
		}
		return g.abandon(blame(g.rank, ErrAborted, err, "in %v, while it waited for rank %d", g.signature, awaited.rank))
	}
	return true
}

func (g *Group) prepare(index int, kind fabric.Kind, l *link, data span) *fabric.Op {
	op := &g.ops[index]
	op.Kind, op.Flags, op.ID, op.Conn, op.Buf, op.Bufs = kind, fabric.Tagged, uint64(index), l.conn, data.head, nil
	if len(data.tail) > 0 {
		g.tails[index][0] = data.tail
		op.Bufs = g.tails[index][:]
	}
	return op
}

// explain finds who is at fault when an operation on l has failed.
func (g *Group) explain(ctx context.Context, l *link, err error) *Error {
	if errors.Is(err, fabric.ErrAbandoned) { // the neighbour has failed, and is about to say why
		select {
		case <-g.Done():
		case <-l.conn.Done():
		case <-ctx.Done():
		}
	}
	verdict := g.judge(l)
	switch {
	case verdict == nil && errors.Is(err, fabric.ErrShutdown), verdict != nil && verdict.isDepartureOf(l.rank):
		return blame(l.rank, ErrLeft, nil, "rank %d needs it for %v", g.rank, g.signature)
	case verdict == nil:
		return blame(g.rank, ErrAborted, err, "in %v with rank %d", g.signature, l.rank)
	}
	return verdict
}

// abandon makes the group fail, waits until no operation has the call's memory, and returns false.
func (g *Group) abandon(failure *Error) bool {
	g.fail(failure)
	for {
		// Whoever has ended the group closes the queue, and so cancels the operations.
		if _, err := g.queue.Wait(context.Background(), g.done[:], 1); err != nil {
			return false
		}
	}
}
