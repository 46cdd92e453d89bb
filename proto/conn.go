package proto

import (
	"math"
	"slices"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/cm"
	"github.com/fabric/fabric/proto/internal/data"
	"github.com/fabric/fabric/proto/internal/timer"
)

// A conn is one incarnation of a peer, from the program's side. It has one session,
// or as a member of an endpoint, one after another.
type conn struct {
	engine   *engine
	info     core.ConnInfo
	peer     data.Peer
	machine  *data.Machine // nil while a member has nothing to do
	session  *session
	shared   *endpoint // where it receives, unless it has an Inbox of its own
	inShared list.Node[conn]
	inEngine list.Node[conn]
	member   *member

	handle core.Handle // nil once it has been weakened
	weak   func() core.Handle
	weaken func() func() core.Handle // core.ConnConfig.Weaken, until it is used

	active    int // sends, reads, writes and atomics that have not ended
	leaving   bool
	shutdowns []*core.Op

	err       *core.Error // why it ended
	clean     bool        // with a goodbye
	announced bool
	unseen    bool // a member's final event has not been collected
	released  bool
	patience  timer.Timer // runs while the final event waits for messages to be received
	settler   task
	closer    task
}

// newConn returns a conn for which the budget has been taken.
func (e *engine) newConn(remote core.Addr, shared *endpoint, events core.Sink) *conn {
	e.sources++
	e.stats.Conns++
	c := &conn{engine: e, shared: shared, info: core.ConnInfo{Remote: remote}}
	c.peer = data.Peer{Conn: c, Source: e.sources, Events: events, Drained: c.unsettle}
	if shared != nil {
		c.peer.Inbox = shared.inbox
		shared.conns.Push(&c.inShared, c)
		shared.live++
	} else {
		c.peer.Inbox = data.NewInbox(&e.data)
	}
	c.settler.run, c.closer.run, c.patience.Fire = c.settle, c.Close, c.unsettle
	c.closer.queue(&e.open)
	e.conns.Push(&c.inEngine, c)
	return c
}

// connect gives c a session, and starts what has been posted.
func (c *conn) connect(made *cm.Established) {
	if c.machine == nil {
		c.machine = data.NewMachine(&c.engine.data, &c.peer)
	}
	c.session = newSession(c, c.machine, made)
	limits := c.machine.Limits()
	c.info.Version, c.info.MaxRequests, c.info.Tags, c.info.Atomics = made.Version, limits.Requests, limits.Tags, limits.Atomics
	c.info.NIC, c.info.Fallback = core.Place{}, made.Fallback
	if c.session.nic != nil {
		c.info.NIC = c.session.nic.Where()
	}
	if c.member == nil {
		c.info.Local.IP, c.info.Data = made.Socket.LocalAddr(), made.Data
	}
	if limits.Eager < math.MaxInt {
		c.info.EagerLimit = limits.Eager
	} else if limits.Offers > 0 {
		c.info.EagerLimit = c.engine.cfg.EagerLimit
	}
	c.observe(core.Connected, made.Link, nil)
	c.unsettle()
}

func (c *conn) Handle() core.Handle {
	if c.weak != nil {
		return c.weak()
	}
	return c.handle
}

func (c *conn) ID() uint64 {
	cfg := &c.engine.cfg
	return (c.peer.Source-1)*uint64(cfg.Loops) + uint64(cfg.Loop) + 1
}

func (c *conn) observe(step core.Step, link uint32, err *core.Error) {
	o := core.Observation{Step: step, Conn: c.ID(), Link: link, Local: c.info.Local.IP, Peer: c.info.Remote.IP, Err: err}
	if step == core.Connected {
		o.Name = c.info.Transport()
	}
	c.engine.cfg.Life.Tell(o)
}

func (c *conn) Info() core.ConnInfo {
	info := c.info
	info.ID, info.State, info.Err = c.ID(), c.state(), c.err
	info.Sending, info.Receiving = c.active, c.peer.Receives()
	info.OnlyRDMA = c.member != nil && c.shared.id.Transport == core.OnlyRDMA
	if c.machine != nil {
		info.Buffered, info.Accesses = c.machine.Buffered(), c.machine.Accesses()
	}
	switch {
	case c.err != nil:
	case c.session != nil:
		info.Waiting = c.session.waiting()
	case c.member.connecting():
		info.Waiting = "the handshake has not finished"
	}
	return info
}

func (c *conn) state() string {
	switch {
	case c.err != nil:
		return "ended"
	case c.leaving:
		return "closing"
	case c.session != nil:
		return "open"
	case c.member.connecting():
		return "connecting"
	}
	return "idle"
}

var errLeaving = &core.Error{Code: core.Closed, Detail: "the connection is shutting down"}

func (c *conn) Post(op *core.Op) *core.Error {
	if !op.Kind.Receives() {
		if c.leaving && c.err == nil {
			return errLeaving
		}
		c.active++
	}
	op.Target = c
	err := c.err
	switch {
	case op.After == nil:
		err = c.start(op)
	case err == nil:
		c.engine.chain(op)
	}
	if err != nil {
		c.deactivate(op)
	}
	return err
}

func (c *conn) deactivate(op *core.Op) {
	if !op.Kind.Receives() {
		c.active--
		if c.active == 0 && c.leaving {
			c.unsettle()
		}
	}
}

// start gives op to a machine, or refuses it.
func (c *conn) start(op *core.Op) *core.Error {
	if op.Kind.Receives() {
		return c.receive(op)
	}
	if c.session == nil {
		if err := c.usable(); err != nil {
			return err
		}
		if c.machine == nil {
			c.machine = data.NewMachine(&c.engine.data, &c.peer)
		}
	}
	return c.machine.Post(op)
}

// usable returns why c, which has no session, cannot get one. A member that can is made to try.
func (c *conn) usable() *core.Error {
	if c.err != nil {
		return c.err
	}
	c.unsettle()
	c.member.renew()
	return c.member.unreachable()
}

// receive can take a message that came before c ended.
func (c *conn) receive(op *core.Op) *core.Error {
	inbox := c.peer.Inbox
	if c.session == nil && !inbox.Has(op, &c.peer) {
		if err := c.usable(); err != nil {
			c.engine.clock.Stop(&c.patience) // the program has met the end
			c.unsettle()
			return err
		}
	}
	if op.Flags&core.Tagged != 0 && c.session != nil && !c.machine.Limits().Tags {
		return data.ErrNoTags
	}
	inbox.Post(op, &c.peer)
	if c.err != nil && !op.Done { // a Multi receive that has room left
		op.Holder.Cancel(op, c.err)
	}
	return nil
}

func (c *conn) Shutdown(op *core.Op) {
	op.Holder = holder(func(op *core.Op, err *core.Error) {
		c.shutdowns = slices.DeleteFunc(c.shutdowns, func(other *core.Op) bool { return other == op })
		c.engine.fail(op, err)
	})
	c.shutdowns = append(c.shutdowns, op)
	c.leave()
}

func (c *conn) leave() {
	c.leaving = true
	c.unsettle()
}

func (c *conn) Close() {
	c.end(errClosed)
	c.peer.Discard()
	c.engine.clock.Stop(&c.patience)
	c.closer.cancel()
	c.unsettle()
}

// lost is told that a session has failed. Its machine has not.
func (c *conn) lost(s *session, err *core.Error) {
	if c.member != nil {
		c.member.lost(s, err)
		return
	}
	c.session = nil
	c.end(err)
}

// end is the one place where a conn ends.
func (c *conn) end(err *core.Error) {
	if c.err != nil {
		return
	}
	e := c.engine
	c.clean = err.Code == core.Shutdown
	if c.clean && c.leaving {
		err = errClosed
	}
	c.err = err
	e.stats.Conns--
	c.observe(core.ConnEnded, 0, err)
	if s := c.session; s != nil {
		c.session = nil
		s.close()
	}
	if c.member != nil {
		c.member.end(err)
	}
	if c.machine != nil {
		c.machine.Fail(err)
	}
	c.peer.Inbox.FailReceives(&c.peer, err)
	e.data.Regions.RevokeAll(&c.peer.Grantee)
	if c.shared != nil {
		c.shared.ended(c)
	}
	if goodbye := err.Code == core.Shutdown || err == errRestarted && c.member.loss.Code == core.Shutdown; goodbye && c.peer.Kept() > 0 {
		// A program that closes on the final event would lose these messages.
		e.cfg.Marks.Hit(mark.FinalEventHeld)
		e.clock.Set(&c.patience, e.clock.Now.Add(e.cfg.PeerTimeout))
	}
	c.unsettle()
}

func (c *conn) unsettle() { c.settler.queue(&c.engine.settling) }

// settle takes the next step that c's state calls for. It runs when no machine is
// in the middle of something, and after the completions that led to it.
func (c *conn) settle() {
	switch {
	case c.err != nil:
		if !c.peer.Pinned() {
			c.settleEnd()
		}
	case c.leaving && c.active == 0 && c.session != nil:
		c.machine.Leave()
	case c.leaving && c.active == 0:
		c.end(data.ErrShutdown)
	case c.member != nil:
		c.member.settle()
	}
}

func (c *conn) settleEnd() {
	e := c.engine
	for _, op := range c.shutdowns {
		op.Err = c.failure()
		e.complete(op)
	}
	c.shutdowns = nil
	drained := c.peer.Kept() == 0
	if drained || !c.patience.Running() {
		c.announce()
	}
	if drained && c.member != nil {
		c.shared.forget(c)
	}
	// It counts against the bound on connections for as long as it holds memory.
	if !c.peer.Holds() && !c.released && !c.unseen {
		c.released = true
		c.closer.cancel()
		c.inShared.Remove()
		c.inEngine.Remove()
		e.cfg.Conns.Give(1)
	}
	// An endpoint's receives, and a final event that is still to come, lead to the messages too.
	if !c.released && c.weaken != nil && c.shared == nil && (c.announced || c.peer.Events == nil) {
		c.weak = c.weaken()
		c.handle, c.weaken = nil, nil
		c.peer.Events = nil // a closed queue may hold the final event, and so the handle
	}
}

// failure returns why an ended conn cannot vouch for all that it has sent, or nil.
func (c *conn) failure() *core.Error {
	if c.clean {
		return c.info.Lost
	}
	return c.err
}

// announce raises the final event, once.
func (c *conn) announce() {
	e := c.engine
	e.clock.Stop(&c.patience)
	if c.announced || c.peer.Events == nil {
		return
	}
	c.announced = true
	event := e.data.NewEvent(core.Ended, c.peer.Events)
	event.Conn, event.Err = c, c.err
	c.unseen = c.member != nil
	if c.unseen { // peers alone could fill a queue with these
		event.Holder = holder(func(*core.Op, *core.Error) {
			c.unseen = false
			c.unsettle()
		})
	}
	e.complete(event)
}
