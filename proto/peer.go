package proto

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/cm"
	"github.com/fabric/fabric/proto/internal/session"
	"github.com/fabric/fabric/proto/internal/timer"
	"github.com/fabric/fabric/proto/internal/wire"
)

// probeShare is the share of PeerTimeout that a restart probe may take.
const probeShare = 4

// A peer is a Conn's entry in an endpoint's table. It connects on demand. An idle peer has to stay
// under 4 KiB, so what only a departure needs, such as a timer's function, is allocated then.
type peer struct {
	endpoint  *Endpoint
	conn      *Conn
	addr      core.Addr
	explicit  bool        // the program has inserted it; otherwise it ends when it has no connection and needs none
	addressed bool        // the program has posted to its address, so it may be dialled
	noDial    bool        // the peer has said that it cannot be dialled
	instance  uint64      // 0 until it has been connected
	dialed    bool        // we dialled its session
	cause     *core.Error // why the last session ended
	proven    uint64      // the claim with which that instance has been accepted
	wasGuest  *peer       // the same instance under its earlier name as a guest, while we dial it

	parting *session.Session // a session that has ended, whose sends are not yet known to be delivered or lost
	verdict *core.Error      // the account's Loss, as last seen
	loss    *loss            // the latest at this address, or nil

	dial      *cm.Dial
	deadline  core.Time // for the operations that wait for a session
	accepting *cm.Request
	selfLink  *session.Session // the far end, when the peer is this very endpoint

	// After a reset that was not resumed, the operations that were on their way wait in their session for a
	// restart probe: one dial, which finds out whether they fail with Reset or with Restarted.
	unexplained *session.Session
	probeTimer  timer.Timer

	stay     timer.Timer // runs while only its unreceived messages keep it in the table
	inFormer list.Node[peer]
	formerAt *core.Addr
}

var (
	errRestarted     = &core.Error{Code: core.Restarted}
	errLostInRestart = &core.Error{Code: core.Restarted, Lost: true, Detail: "messages that were sent may not have arrived"}
	errSuperseded    = &core.Error{Code: core.Reset, Detail: "the peer has made a new connection"}
	errSelfLinkCut   = &core.Error{Code: core.Reset, Detail: "the endpoint's link to itself ended in the middle of a message"}
	errNoDial        = &core.Error{Code: core.Unreachable, Detail: "the peer is behind a firewall, and has no connection to us"}
	errLibfabricLane = &core.Error{Code: core.Unsupported, Detail: "a libfabric peer talks only to and from lane 0"}
	errRxm           = &core.Error{Code: core.Rejected, Detail: "the peer runs libfabric's ofi_rxm; it needs the tcp provider of 1.18 or later, or net"}
)

// newPeer returns a new peer. The caller has already reserved its MaxConns slot.
func (ep *Endpoint) newPeer(addr core.Addr) *peer {
	c := ep.engine.newConn(addr, ep, ep.cfg.Events)
	p := &peer{endpoint: ep, conn: c, addr: addr, cause: errClosed}
	c.peer, c.Local, c.account.Strong = p, ep.self, ep.cfg.NewHandle(c)
	ep.peers[addr] = p
	if left := ep.gaps.take(addr); left != nil {
		p.inherit(left.news)
	}
	return p
}

// takePlace reserves a MaxConns slot for p, if p gave its slot back while it only held unreceived messages.
func (p *peer) takePlace() *core.Error {
	if p.conn.placed {
		return nil
	}
	err := p.endpoint.engine.reserve()
	p.conn.placed = err == nil
	return err
}

// predecessor returns p or the previous peer at its address, whichever has an ended session whose
// sends are not yet known to be delivered or lost. It returns nil if neither has.
func (p *peer) predecessor() *peer {
	if p.parting != nil {
		return p
	}
	if former := p.endpoint.former[p.addr]; former != nil && former.Back().parting != nil {
		return former.Back()
	}
	return nil
}

func (p *peer) connecting() bool { return p.dial != nil || p.accepting != nil }

// unreachable returns why no session will come, or nil if one may.
func (p *peer) unreachable() *core.Error {
	switch {
	case p.connecting():
		return nil
	case p.guest() && (p.explicit || p.addressed):
		return errGuestGone
	case p.noDial:
		return errNoDial
	case !p.explicit && !p.addressed:
		return p.cause
	}
	return nil
}

// wanted reports whether operations wait for a session.
func (p *peer) wanted() bool {
	c := p.conn
	return c.session != nil && !c.session.Idle() || p.unexplained == nil && c.account.Receives() > 0
}

func (p *peer) advance() {
	c := p.conn
	if !c.linked() && p.wanted() { // also during an accept or a restart probe
		p.setDeadline()
	}
	switch {
	case c.linked() || p.connecting():
	case p.unreachable() != nil && p.wanted():
		p.giveUp(p.unreachable())
	case p.wanted() && p.predecessor() != nil: // the peer would take a new dial to mean that the predecessor's session is over
	case p.wanted():
		p.startDial(true)
	case p.unexplained != nil:
		p.startDial(false)
	case p.explicit:
	case c.account.Unexpected() == 0 || p.endpoint.err != nil:
		if p.instance == 0 {
			c.account.Events = nil // it never was a connection, and so has no final event
		}
		c.end(p.cause)
	default: // the program may yet insert it, and receive from it
		c.setPlaced(c.placed && c.needsPlace())
		if !p.stay.Running() {
			p.stay.Fire = p.endStay
			c.engine.env.Clock.Set(&p.stay, p.timeout())
		}
	}
}

func (p *peer) endStay() {
	if p.needless() {
		c := p.conn
		c.end(p.cause)
		c.engine.env.Clock.Stop(&c.patience) // its messages have already waited for a PeerTimeout
	}
}

// setDeadline bounds the wait for a session. With WaitForListener only the operations' own
// contexts bound it, until a shutdown begins.
func (p *peer) setDeadline() {
	switch {
	case p.endpoint.cfg.WaitForListener && !p.conn.closing():
		p.deadline = core.Never
	case p.deadline == 0 || p.deadline == core.Never:
		p.deadline = p.timeout()
		if p.dial != nil {
			p.dial.Shorten(p.deadline)
		}
	}
}

// timeout returns the time that is one PeerTimeout away.
func (p *peer) timeout() core.Time {
	e := p.endpoint.engine
	return e.env.Clock.Now.Add(e.cfg.PeerTimeout)
}

func (p *peer) needless() bool {
	return !p.explicit && !p.conn.linked() && !p.connecting() && p.unexplained == nil && !p.wanted()
}

// renew does nothing while operations wait for a session. Otherwise it clears the deadline, and stops a
// dial that has not reached the listener, so that the next operation starts afresh.
func (p *peer) renew() {
	if p.wanted() {
		return
	}
	p.deadline = 0
	if p.dial != nil && !p.dial.Reached() && p.unexplained == nil {
		p.stopDial()
	}
}

// giveUp fails the operations that wait for a session.
func (p *peer) giveUp(err *core.Error) {
	c := p.conn
	p.deadline = 0
	if err.Code == core.Rejected && wire.IsRxmReject(err.Data) {
		err = errRxm
	}
	if c.closing() {
		c.end(err)
		return
	}
	if waiting := c.session; waiting != nil {
		c.session = nil
		waiting.Close(err)
	}
	c.account.Inbox.FailReceives(&c.account, err)
	c.changed()
}

// collectLosses looks for sessions that have lost their links.
func (p *peer) collectLosses() {
	c, env := p.conn, &p.conn.engine.env
	if s := p.selfLink; s != nil && s.Lost() != nil {
		p.selfLink = nil
		s.Close(s.Lost())
	}
	p.noteVerdict()
	s := c.session
	if !c.linked() || s.Lost() == nil {
		return
	}
	p.cause = s.Lost()
	p.observeEnd(p.cause)
	if c.closing() {
		c.end(p.cause)
		return
	}
	c.session, p.unexplained = nil, s
	// The probe must not put off the news of a death beyond PeerTimeout.
	deadline := min(env.Clock.Now.Add(env.PeerTimeout/probeShare), s.Heard().Add(env.PeerTimeout))
	broken := p.cause.Code == core.Reset && s.Closed() && c.Terms.Dialect == wire.Native
	if broken && deadline > env.Clock.Now && p.unreachable() == nil && (!s.Idle() || c.account.Receives() > 0) {
		env.Marks.Hit(mark.RestartProbed)
		p.probeTimer.Fire = func() { p.endRestartProbe(p.cause) }
		env.Clock.Set(&p.probeTimer, deadline)
	} else {
		p.endRestartProbe(p.cause)
	}
}

func (p *peer) observeEnd(err *core.Error) { p.conn.observe(core.LinkLost, p.conn.Terms.LinkID, err) }

// endRestartProbe fails the operations that depended on the lost session.
func (p *peer) endRestartProbe(err *core.Error) {
	if lost := p.unexplained; lost != nil {
		p.unexplained = nil
		p.endpoint.engine.env.Clock.Stop(&p.probeTimer)
		lost.Close(err)
		p.parting = lost
		p.noteVerdict()
		p.conn.account.Inbox.FailReceives(&p.conn.account, err)
	}
}

// windDown is called after each change to a peer that has ended.
func (p *peer) windDown() {
	a := &p.conn.account
	if a.Unsettled > 0 {
		return
	}
	if next := p.endpoint.peers[p.addr]; next != nil {
		next.conn.changed() // it may have waited for its predecessor
	}
	if a.Unexpected() == 0 {
		p.endpoint.forget(p)
	}
}

// end takes p out of the table.
func (p *peer) end(err *core.Error) {
	ep := p.endpoint
	if ep.peers[p.addr] == p {
		delete(ep.peers, p.addr)
	}
	if ep.incarnations[p.incarnation()] == p {
		delete(ep.incarnations, p.incarnation())
	}
	ep.remember(p, p.addr)
	ep.engine.env.Clock.Stop(&p.stay)
	p.wasGuest = nil
	p.stopDial()
	p.stopAccepting()
	p.endRestartProbe(err)
	p.dropSelfLink(err)
	if s := p.conn.session; s != nil && s.Started() {
		p.parting = s
	}
}
