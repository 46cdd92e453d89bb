package proto

import (
	"slices"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
)

var errChain = &core.Error{Code: core.Chain}

// complete is the one place where an operation ends or an event is raised.
func (e *engine) complete(op *core.Op) {
	for op != nil {
		if op.Done {
			panic("fabric: an operation has ended twice") // its Holder is cleared below
		}
		op.Done = true
		e.count(op)
		if p, ok := op.Sink.(*pipe); ok {
			p.Deliver(0, op, op, 1)
			return
		}
		if op.Handle == nil && op.Conn != nil {
			op.Handle = op.Conn.Handle()
		}
		if e.last == nil {
			e.first = op
		} else {
			e.last.Next = op
		}
		e.last = op

		next := op.Then
		op.Then = nil
		switch {
		case next == nil:
		case op.Err == nil:
			next.After = nil
			e.chained = append(e.chained, next)
			return
		default:
			e.cfg.Marks.Hit(mark.ChainBroken)
			next.Err, next.Untouched = errChain, true
		}
		op = next
	}
}

func (e *engine) count(op *core.Op) {
	if op.Event {
		return
	}
	op.Holder = nil
	if op.Kind == core.Control {
		return
	}
	e.stats.Operations++
	if op.Err != nil {
		e.stats.FailedOperations++
	}
	if c, ok := op.Target.(*conn); ok {
		op.Conn = c
		c.deactivate(op)
	}
}

// fail completes an operation that has had no effect.
func (e *engine) fail(op *core.Op, err *core.Error) {
	op.Err, op.Untouched = err, true
	e.complete(op)
}

func (e *engine) Completed() *core.Op {
	first := e.first
	e.first, e.last = nil, nil
	return first
}

func (e *engine) Collected(event *core.Op) {
	if event.Holder != nil {
		event.Holder.Cancel(event, nil)
	}
	e.data.Events.Put(event)
}

func (e *engine) Cancel(op *core.Op, err *core.Error) {
	if op.Done {
		return
	}
	c, ok := op.Target.(*conn)
	if ok && c.member != nil && c.member.dial != nil {
		err = c.member.dial.Explain(err)
	}
	op.Holder.Cancel(op, err)
}

// A holder makes a core.Holder of a function.
type holder func(op *core.Op, err *core.Error)

func (h holder) Cancel(op *core.Op, err *core.Error) { h(op, err) }

// chain holds op back until the operation before it has succeeded.
func (e *engine) chain(op *core.Op) {
	op.Holder = (*chainHolder)(e)
	switch {
	case !op.After.Done:
		op.After.Then = op
	case op.After.Err != nil:
		e.fail(op, errChain)
	default:
		op.After = nil
		e.chained = append(e.chained, op)
	}
}

// A chainHolder has the operations that wait for another.
type chainHolder engine

func (h *chainHolder) Cancel(op *core.Op, err *core.Error) {
	if op.After != nil {
		op.After.Then = nil
	}
	(*engine)(h).fail(op, err)
}

// startChained runs outside the machines, which are not re-entrant.
func (e *engine) startChained() {
	ready := e.chained
	for _, op := range ready {
		if !op.Done {
			if err := op.Target.(*conn).start(op); err != nil {
				e.fail(op, err)
			}
		}
	}
	e.chained = slices.Delete(e.chained, 0, len(ready)) // those may have readied more
}
