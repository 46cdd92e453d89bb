package proto

import (
	"cmp"
	"slices"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/session"
)

// await adds op to a list of operations that wait for a shutdown or a close. Cancelling op removes it again.
func (e *Engine) await(waiting *[]*core.Op, op *core.Op) {
	op.Canceler = core.CancelFunc(func(op *core.Op, err *core.Error) {
		*waiting = slices.DeleteFunc(*waiting, func(other *core.Op) bool { return other == op })
		e.env.Refuse(op, err)
	})
	*waiting = append(*waiting, op)
}

// Shutdown completes op once c has said goodbye and ended.
func (c *Conn) Shutdown(op *core.Op) {
	c.engine.await(&c.shutdowns, op)
	c.leave()
}

func (c *Conn) leave() {
	c.account.State = max(c.account.State, core.ConnClosing)
	c.changed()
}

// Close ends c, and drops its unreceived messages. It completes op once no NIC has c's memory, and the peer has
// every message that was reported as sent. If the peer may lack some, op fails with the reason.
func (c *Conn) Close(op *core.Op) {
	c.engine.await(&c.closes, op)
	c.end(errClosed)
	c.discard()
}

// Abort is like Close, but waits for nothing and reports no loss.
func (c *Conn) Abort() {
	if len(c.closes) == 0 {
		c.markTold()
	}
	c.Forget()
}

// Forget is like Abort, for a Conn that the program can no longer reach. Any loss is left for the engine's Close to report.
func (c *Conn) Forget() {
	c.abort(errClosed)
	if c.session != nil {
		c.session.Abort(errClosed) // it may have been delivering
	}
	c.discard()
}

// Abandon is like Abort, but completes op as Close does, and so reports a loss.
func (c *Conn) Abandon(op *core.Op) {
	c.engine.await(&c.closes, op)
	c.Abort()
}

func (c *Conn) discard() {
	c.account.Discard()
	c.engine.env.Clock.Stop(&c.patience)
	c.closer.Cancel()
	c.changed()
}

// end ends c, and lets its session deliver what was already sent. abort ends c, and drops the link at once.
func (c *Conn) end(err *core.Error)   { c.endBy((*session.Session).Close, err) }
func (c *Conn) abort(err *core.Error) { c.endBy((*session.Session).Abort, err) }

// endBy is the one place where a Conn ends.
func (c *Conn) endBy(stop func(*session.Session, *core.Error), err *core.Error) {
	if c.err != nil {
		return
	}
	env, wasClosing := &c.engine.env, c.closing()
	c.account.State, c.err, c.failure = core.ConnOver, err, err
	if err.Code == core.Shutdown {
		c.failure = nil
		if wasClosing {
			c.err = errClosed
		}
	}
	env.Stats.Conns--
	c.observe(core.ConnEnded, 0, c.err)
	if c.peer != nil {
		c.peer.end(c.err)
	}
	if c.session != nil {
		stop(c.session, c.err)
	}
	c.account.Inbox.FailReceives(&c.account, c.err)
	env.Regions.RevokeAll(&c.account.Grantee)
	if c.endpoint != nil {
		c.endpoint.ended(c, wasClosing)
	}
	goodbye := c.err.Code == core.Shutdown || err == errRestarted && c.peer.cause.Code == core.Shutdown
	if goodbye && c.account.Unexpected() > 0 {
		// A program that closes on the final event would lose these messages.
		env.Marks.Hit(mark.FinalEventHeld)
		c.patience.Fire = c.changed
		env.Clock.Set(&c.patience, env.Clock.Now.Add(env.PeerTimeout))
	}
	c.changed()
}

// windDown takes a Conn that has ended through its remaining states.
func (c *Conn) windDown() {
	a, env := &c.account, &c.engine.env
	if a.Unsettled == 0 {
		c.tellOutcome()
	}
	drained := a.Unexpected() == 0
	if a.State == core.ConnOver && (drained || !c.patience.Running()) {
		c.announce()
		if c.eventDue {
			c.engine.finalEventsDue--
			c.engine.checkFinalEvents()
		}
	}
	if c.peer != nil {
		c.peer.windDown()
	}
	// Unreceived messages that are charged to MaxBuffered hold no MaxConns slot. An uncollected final
	// event holds one, except for an endpoint's peer that still has such messages.
	unseen := a.Events != nil && a.State < core.ConnSeen && (c.peer == nil || !a.Holds())
	c.setPlaced(c.needsPlace() || unseen)
	if a.State == core.ConnSeen && !c.placed && !a.Holds() {
		a.State = core.ConnReleased
		if c.untoldLoss() {
			env.Losses.Add(a.Loss)
		}
		c.closer.Cancel()
		c.inEndpoint.Remove()
		c.inEngine.Remove()
	}
	// Hold the handle weakly, so that a forgotten connection's messages can be collected. That must
	// wait while an endpoint's receives, or a final event that is still to come, can reach them.
	if c.weaken != nil && c.endpoint == nil && (a.State == core.ConnSeen || a.State == core.ConnOver && a.Events == nil) {
		a.Weak = c.weaken()
		a.Strong, c.weaken = nil, nil
		a.Events = nil // a closed queue may hold the final event, and so the handle
	}
}

// needsPlace reports whether c, though it has no live session, still holds memory that only MaxConns bounds.
func (c *Conn) needsPlace() bool { return c.account.Unsettled > 0 || c.account.Unbudgeted() }

// setPlaced gives back c's MaxConns slot, or takes one even if that exceeds the limit.
func (c *Conn) setPlaced(placed bool) {
	switch {
	case c.placed && !placed:
		c.engine.env.Conns.Give(1)
	case placed && !c.placed:
		c.engine.env.Conns.Give(-1)
	}
	c.placed = placed
}

// shutdownLoss returns the loss for a shutdown to report. The loss of an endpoint's peer is
// left out if another call has reported it.
func (c *Conn) shutdownLoss() *core.Error {
	if c.peer == nil {
		return c.account.Loss
	}
	c.peer.noteVerdict()
	return c.peer.loss.untold()
}

// tellOutcome completes the waiting shutdowns and closes. A close does not repeat a loss that has been reported.
func (c *Conn) tellOutcome() {
	env, loss := &c.engine.env, c.shutdownLoss()
	for _, op := range c.shutdowns {
		env.End(op, cmp.Or(loss, c.failure))
	}
	if c.told {
		loss = nil
	}
	for _, op := range c.closes {
		env.End(op, loss)
	}
	if len(c.shutdowns)+len(c.closes) > 0 {
		c.markTold()
	}
	if c.told && c.peer != nil {
		c.peer.loss.tell()
	}
	c.shutdowns, c.closes = nil, nil
}

// untoldLoss reports whether c has lost messages that only c.Close would report. Endpoints
// and streams report their losses themselves.
func (c *Conn) untoldLoss() bool {
	return c.account.Loss != nil && !c.told && c.peer == nil && c.account.Watcher == nil
}

func (c *Conn) markTold() {
	if c.account.State == core.ConnReleased && c.untoldLoss() {
		c.engine.env.Losses.Told()
	}
	c.told = true
}

// AwaitEnd completes op along with the final event, or at once if that has been raised. It may be
// called once.
func (c *Conn) AwaitEnd(op *core.Op) {
	c.done = op
	if c.account.State > core.ConnOver {
		c.engine.env.Complete(op)
	}
}

// announce raises the final event.
func (c *Conn) announce() {
	a, env := &c.account, &c.engine.env
	env.Clock.Stop(&c.patience)
	a.State = core.ConnSeen
	if c.done != nil {
		env.Complete(c.done)
	}
	if a.Events == nil {
		return
	}
	event := env.NewEvent(core.Ended, a.Events)
	event.Conn = &a.Account
	if c.peer != nil { // the event holds the MaxConns slot until it is collected, so that peers who come and go cannot fill the queue
		a.State = core.ConnAnnounced
		event.Canceler = core.CancelFunc(func(*core.Op, *core.Error) {
			a.State = core.ConnSeen
			c.changed()
		})
	}
	env.End(event, c.err)
}
