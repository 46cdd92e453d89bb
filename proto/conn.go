package proto

import (
	"slices"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/agenda"
	"github.com/fabric/fabric/proto/internal/cm"
	"github.com/fabric/fabric/proto/internal/session"
	"github.com/fabric/fabric/proto/internal/timer"
	"github.com/fabric/fabric/proto/internal/wire"
)

// A Conn is one incarnation of a peer, from the program's side. It has one session, or as
// the peer of an Endpoint, one after another.
type Conn struct {
	// These describe it to the program.
	Local, Remote core.Addr
	Data          []byte        // the peer's private data
	Version       int           // of the handshake
	Terms         session.Terms // of the last session that has started
	Fallback      *core.Error   // why that is not over verbs, if it could have been
	Lost          *core.Error   // why an earlier session ended that had unconfirmed sends

	engine   *Engine
	account  session.Peer
	session  *session.Session // nil while the peer of an Endpoint has nothing to do
	endpoint *Endpoint        // where it receives, unless it has an Inbox of its own
	peer     *peer            // its place in that Endpoint's table, if it has one

	inEndpoint, inEngine list.Node[Conn]
	closer               core.Task
	weaken               func() func() core.Handle // ConnConfig.Weaken, until it is used

	shutdowns []*core.Op
	err       *core.Error // why it ended
	failure   *core.Error // why it then could not vouch for all that it had sent
	patience  timer.Timer // runs while the final event waits for messages to be received
}

// newConn returns a Conn for which the budget has been taken.
func (e *Engine) newConn(remote core.Addr, endpoint *Endpoint, events core.Sink) *Conn {
	c := &Conn{engine: e, endpoint: endpoint, Remote: remote}
	c.account.ID, c.account.Events = e.made*uint64(e.cfg.Loops)+uint64(e.cfg.Loop)+1, events
	e.made++
	e.env.Stats.Conns++
	if endpoint != nil {
		c.account.Inbox = endpoint.inbox
		endpoint.conns.Push(&c.inEndpoint, c)
		endpoint.live++
	} else {
		c.account.Inbox = session.NewInbox(&e.env)
	}
	c.account.Changed.Run, c.closer.Run, c.patience.Fire = c.advance, c.Close, c.changed
	c.closer.Queue(&e.env.Open)
	e.conns.Push(&c.inEngine, c)
	return c
}

// connect gives c a link, and starts what has been posted.
func (c *Conn) connect(made *cm.Established) {
	c.needSession()
	c.startSession(c.session, made)
	c.Version, c.Terms, c.Fallback = made.Version, *c.session.Terms(), made.Fallback
	c.Terms.NIC = nil
	if c.peer == nil {
		c.Local.IP, c.Data = c.Terms.Local, made.Data
	}
	c.observe(core.Connected, made.Link, nil)
	c.changed()
}

func (c *Conn) needSession() {
	if c.session == nil {
		c.session = session.New(&c.engine.env, &c.account)
	}
}

func (c *Conn) startSession(s *session.Session, made *cm.Established) {
	with := session.Agreement{Hello: made.Hello, LinkID: made.Link, Connectionless: c.peer != nil}
	if c.peer != nil {
		rdm, _ := wire.ParseRDM(made.Data)
		with.Rendezvous = rdm.AllowsRTS(c.peer.dialed)
	}
	s.Start(made.Open(&c.engine.env.Env), with)
}

// linked reports whether c has a session that has started, and has not been given up.
func (c *Conn) linked() bool { return c.session != nil && c.session.Started() && c.err == nil }

func (c *Conn) closing() bool { return c.account.State == core.ConnClosing }

func (c *Conn) observe(step core.Step, link uint32, err *core.Error) {
	o := core.Observation{Step: step, Conn: c.account.ID, Link: link, Local: c.Local.IP, Peer: c.Remote.IP, Err: err}
	if step == core.Connected {
		o.Name = c.Transport()
	}
	c.engine.cfg.Life.Tell(o)
}

var errClosing = &core.Error{Code: core.Closed, Detail: "the connection is shutting down"}

// Post implements core.Target.
func (c *Conn) Post(op *core.Op) *core.Error {
	op.Conn = &c.account.Account
	switch {
	case !op.Simple || c.account.State != core.ConnLive || c.session == nil:
	case op.Kind == core.Send:
		if c.session.SendAtOnce(op) {
			c.account.Active++
			return nil
		}
	case c.session.Started() && c.Terms.Tags:
		c.account.Inbox.Post(op, &c.account)
		return nil
	}
	return c.post(op)
}

func (c *Conn) post(op *core.Op) (err *core.Error) {
	sends := !op.Kind.Receives()
	if sends {
		if c.closing() {
			return errClosing
		}
		c.account.Active++
	}
	if op.After != nil {
		err = c.chain(op)
	} else {
		err = c.start(op)
	}
	if err != nil && sends {
		c.account.Active--
	}
	return err
}

// chain holds op back until the operation before it has succeeded.
func (c *Conn) chain(op *core.Op) *core.Error {
	env := &c.engine.env
	op.Canceler = (*chainCanceler)(c)
	switch {
	case c.err != nil:
		return c.err
	case !op.After.Done:
		op.After.Then = op
	case op.After.Err != nil:
		env.Refuse(op, agenda.ErrChain)
	default:
		c.account.MakeReady(op, &env.Due)
	}
	return nil
}

// A chainCanceler has the operations that wait for another.
type chainCanceler Conn

func (c *chainCanceler) Cancel(op *core.Op, err *core.Error) {
	if op.After != nil {
		op.After.Then = nil
	}
	c.engine.env.Refuse(op, err)
}

// startChained starts the operations whose turn has come. That may ready others, for the next advance.
func (c *Conn) startChained() {
	ready := c.account.Ready
	for _, op := range ready {
		if op.Done {
			continue
		}
		if err := c.start(op); err != nil {
			c.engine.env.Refuse(op, err)
		}
	}
	c.account.Ready = slices.Delete(c.account.Ready, 0, len(ready))
}

// start gives op to the Inbox or a session, or refuses it.
func (c *Conn) start(op *core.Op) *core.Error {
	if op.Kind.Receives() {
		return c.receive(op)
	}
	if !c.linked() {
		if err := c.requestLink(); err != nil {
			return err
		}
		c.needSession()
	}
	return c.session.Post(op)
}

// requestLink makes the peer of an Endpoint try for a link, or returns why c will get none.
func (c *Conn) requestLink() *core.Error {
	if c.err != nil {
		return c.err
	}
	c.changed()
	c.peer.renew()
	return c.peer.unreachable()
}

// receive can take a message that came before c ended.
func (c *Conn) receive(op *core.Op) *core.Error {
	inbox := c.account.Inbox
	switch {
	case c.linked():
		if op.Flags&core.Tagged != 0 && !c.Terms.Tags {
			return session.ErrNoTags
		}
	case !inbox.Has(op, &c.account):
		if err := c.requestLink(); err != nil {
			c.engine.env.Clock.Stop(&c.patience) // the program has seen the error, so the final event need not wait
			c.changed()
			return err
		}
	}
	inbox.Post(op, &c.account)
	if c.err != nil && !op.Done { // a Multi receive that has room left
		op.Canceler.Cancel(op, c.err)
	}
	return nil
}

// await adds op to those that wait for a shutdown. A cancel takes it out again.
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

// Close aborts c, and drops the messages that it keeps.
func (c *Conn) Close() {
	c.end(errClosed)
	c.account.Discard()
	c.engine.env.Clock.Stop(&c.patience)
	c.closer.Cancel()
	c.changed()
}

func (c *Conn) changed() { c.account.Changed.Queue(&c.engine.env.Due) }

// advance takes the next step that c's state calls for. It runs when no machine is in the
// middle of something, and after the completions that have led to it.
func (c *Conn) advance() {
	if c.peer != nil {
		c.peer.collectLosses()
	} else if c.linked() && c.session.Lost() != nil {
		c.end(c.session.Lost())
	}
	if len(c.account.Ready) > 0 {
		c.startChained()
	}
	done := c.closing() && c.account.Active == 0
	switch {
	case c.err != nil:
		if c.account.Pinned+len(c.account.Ready) == 0 {
			c.windDown()
		}
	case done && c.linked():
		c.session.Leave()
	case done:
		c.end(session.ErrShutdown)
	case c.peer != nil:
		c.peer.advance()
	}
}

// end is the one place where a Conn ends.
func (c *Conn) end(err *core.Error) {
	if c.err != nil {
		return
	}
	env, wasClosing := &c.engine.env, c.closing()
	c.account.State, c.err, c.failure = core.ConnOver, err, err
	if err.Code == core.Shutdown {
		c.failure = c.Lost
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
		c.session.Fail(c.err)
	}
	c.account.Inbox.FailReceives(&c.account, c.err)
	env.Regions.RevokeAll(&c.account.Grantee)
	if c.endpoint != nil {
		c.endpoint.ended(c, wasClosing)
	}
	goodbye := c.err.Code == core.Shutdown || err == errRestarted && c.peer.loss.Code == core.Shutdown
	if goodbye && c.account.Unexpected() > 0 {
		// A program that closes on the final event would lose these messages.
		env.Marks.Hit(mark.FinalEventHeld)
		env.Clock.Set(&c.patience, env.Clock.Now.Add(env.PeerTimeout))
	}
	c.changed()
}

// windDown takes a Conn that has ended through its remaining states.
func (c *Conn) windDown() {
	a, env := &c.account, &c.engine.env
	for _, op := range c.shutdowns {
		env.End(op, c.failure)
	}
	c.shutdowns = nil
	drained := a.Unexpected() == 0
	if a.State == core.ConnOver && (drained || !c.patience.Running()) {
		c.announce()
	}
	if drained && c.peer != nil {
		c.endpoint.forget(c)
	}
	// It counts against the bound on connections for as long as it holds memory.
	if a.State == core.ConnSeen && !a.Holds() {
		a.State = core.ConnReleased
		c.closer.Cancel()
		c.inEndpoint.Remove()
		c.inEngine.Remove()
		env.Conns.Give(1)
	}
	// Hold the handle weakly, so that a forgotten connection's messages can be collected. That must
	// wait while an endpoint's receives, or a final event that is still to come, can reach them.
	if c.weaken != nil && c.endpoint == nil && (a.State == core.ConnSeen || a.State == core.ConnOver && a.Events == nil) {
		a.Weak = c.weaken()
		a.Strong, c.weaken = nil, nil
		a.Events = nil // a closed queue may hold the final event, and so the handle
	}
}

// announce raises the final event.
func (c *Conn) announce() {
	a, env := &c.account, &c.engine.env
	env.Clock.Stop(&c.patience)
	a.State = core.ConnSeen
	if a.Events == nil {
		return
	}
	event := env.NewEvent(core.Ended, a.Events)
	event.Conn = &a.Account
	if c.peer != nil { // it keeps the connection's place, so that peers who come and go cannot fill the queue
		a.State = core.ConnAnnounced
		event.Canceler = core.CancelFunc(func(*core.Op, *core.Error) {
			a.State = core.ConnSeen
			c.changed()
		})
	}
	env.End(event, c.err)
}
