package proto

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/cm"
	"github.com/fabric/fabric/proto/internal/data"
	"github.com/fabric/fabric/proto/internal/timer"
	"github.com/fabric/fabric/proto/internal/wire"
)

// inquestShare is the share of PeerTimeout that an inquest may take.
const inquestShare = 4

// A member is a conn's place in an endpoint's table. It connects on demand.
type member struct {
	endpoint  *endpoint
	conn      *conn
	addr      core.Addr
	inserted  bool        // by the program; otherwise it ends when it has no connection and needs none
	addressed bool        // the program has posted to its address, so it may be dialled
	shy       bool        // the peer has said that it cannot be dialled
	instance  uint64      // 0 until it has been connected
	dialed    bool        // the session is one that we made
	loss      *core.Error // why the last session ended

	dial      *cm.Dial
	deadline  core.Time // for the operations that wait for a session
	accepting *cm.Request
	echo      *session // the far end, when the peer is this very endpoint

	// After a reset, the operations that were on their way wait for one dial, which
	// tells whether the peer has restarted.
	inquest      *data.Machine
	inquestTimer timer.Timer

	stay timer.Timer // runs while only its kept messages hold it in the table
}

var (
	errRestarted  = &core.Error{Code: core.Restarted}
	errSuperseded = &core.Error{Code: core.Reset, Detail: "the peer has made a new connection"}
	errEchoCut    = &core.Error{Code: core.Reset, Detail: "the endpoint's link to itself ended in the middle of a message"}
	errShy        = &core.Error{Code: core.Unreachable, Detail: "the peer is behind a firewall, and has no connection to us"}
	errPlainLane  = &core.Error{Code: core.Unsupported, Detail: "a libfabric peer talks only to and from lane 0"}
	errBacklog    = &core.Error{Code: core.Limit, Detail: "its earlier messages fill Config.Window or MaxBuffered; receive them first"}
	errRxm        = &core.Error{Code: core.Rejected, Detail: "the peer runs libfabric's ofi_rxm; it needs the tcp provider of 1.18 or later, or net"}
)

// newMember returns one for which the budget has been taken.
func (ep *endpoint) newMember(addr core.Addr) *member {
	c := ep.engine.newConn(addr, ep, ep.cfg.Events)
	m := &member{endpoint: ep, conn: c, addr: addr, loss: errClosed}
	m.inquestTimer.Fire = func() { m.closeInquest(m.loss) }
	m.stay.Fire = func() {
		if m.needless() {
			c.end(m.loss)
			ep.engine.clock.Stop(&c.patience) // it has had its time
		}
	}
	c.member, c.info.Local, c.handle = m, ep.self, ep.cfg.NewHandle(c, addr)
	ep.members[addr] = m
	return m
}

func (m *member) connecting() bool { return m.dial != nil || m.accepting != nil }

// unreachable returns why no session will come, or nil if one may.
func (m *member) unreachable() *core.Error {
	switch {
	case m.connecting():
		return nil
	case m.shy:
		return errShy
	case !m.inserted && !m.addressed:
		return m.loss
	}
	return nil
}

// wanted reports whether operations wait for a session.
func (m *member) wanted() bool {
	c := m.conn
	return c.machine != nil && !c.machine.Idle() || m.inquest == nil && c.peer.Awaited()
}

func (m *member) settle() {
	c := m.conn
	if c.session == nil && m.wanted() { // also during an accept or an inquest
		m.setDeadline()
	}
	switch {
	case c.session != nil || m.connecting():
	case m.unreachable() != nil && m.wanted():
		m.giveUp(m.unreachable())
	case (m.wanted() || m.inquest != nil) && !c.peer.Retire():
		m.closeInquest(m.loss)
		m.giveUp(errBacklog)
	case m.wanted():
		m.startDial(true)
	case m.inquest != nil:
		m.startDial(false)
	case m.inserted:
	case c.peer.Kept() == 0 || m.endpoint.err != nil:
		c.announced = m.instance == 0 // it never was a connection
		c.end(m.loss)
	case !m.stay.Running(): // the program may yet insert it, and receive from it
		c.engine.clock.Set(&m.stay, m.timeout())
	}
}

// setDeadline bounds the wait for a session. With WaitForListener only the operations'
// own contexts do, until a shutdown begins.
func (m *member) setDeadline() {
	switch {
	case m.endpoint.cfg.WaitForListener && !m.conn.leaving:
		m.deadline = core.Never
	case m.deadline == 0 || m.deadline == core.Never:
		m.deadline = m.timeout()
		if m.dial != nil {
			m.dial.Shorten(m.deadline)
		}
	}
}

// timeout returns the time that is one PeerTimeout away.
func (m *member) timeout() core.Time {
	e := m.endpoint.engine
	return e.clock.Now.Add(e.cfg.PeerTimeout)
}

func (m *member) needless() bool {
	return !m.inserted && m.conn.session == nil && !m.connecting() && m.inquest == nil && !m.wanted()
}

// renew gives the next operation a dial and a deadline of its own, if those that the
// present ones were for have all ended.
func (m *member) renew() {
	if m.wanted() {
		return
	}
	m.deadline = 0
	if m.dial != nil && !m.dial.Reached() && m.inquest == nil {
		m.stopDial()
	}
}

// giveUp fails what waits for a session.
func (m *member) giveUp(err *core.Error) {
	c := m.conn
	m.deadline = 0
	if err.Code == core.Rejected && wire.IsRxmReject(err.Data) {
		err = errRxm
	}
	if c.leaving {
		c.end(err)
		return
	}
	if machine := c.machine; machine != nil {
		c.machine = nil
		machine.Fail(err)
	}
	c.peer.Inbox.FailReceives(&c.peer, err)
	c.unsettle()
}

// lost is told that a session has failed. Its machine has not.
func (m *member) lost(s *session, err *core.Error) {
	c, e := m.conn, m.endpoint.engine
	if s == m.echo {
		m.echo = nil
		s.machine.Fail(err)
		return
	}
	m.noteLoss(s, err)
	c.session, m.loss = nil, err
	if c.leaving {
		c.end(err)
		return
	}
	c.machine, m.inquest = nil, s.machine
	if err.Code == core.Reset && s.heartbeats && m.unreachable() == nil && (!s.machine.Idle() || c.peer.Awaited()) {
		m.endpoint.engine.cfg.Marks.Hit(mark.InquestOpened)
		e.clock.Set(&m.inquestTimer, e.clock.Now.Add(e.cfg.PeerTimeout/inquestShare))
	} else {
		m.closeInquest(err)
	}
	c.unsettle()
}

// noteLoss remembers that sends which have succeeded may not have arrived.
func (m *member) noteLoss(s *session, err *core.Error) {
	m.conn.observe(core.LinkLost, s.link.ID, err)
	if info := &m.conn.info; info.Lost == nil && err.Code != core.Shutdown && s.machine.Unconfirmed() {
		info.Lost = &core.Error{Code: err.Code, Errno: err.Errno, Detail: "a link broke earlier, and messages on it may be lost"}
	}
}

// closeInquest fails what depended on the lost session.
func (m *member) closeInquest(err *core.Error) {
	if lost := m.inquest; lost != nil {
		m.inquest = nil
		m.endpoint.engine.clock.Stop(&m.inquestTimer)
		lost.Fail(err)
		m.conn.peer.Inbox.FailReceives(&m.conn.peer, err)
	}
}

// end takes m out of the table.
func (m *member) end(err *core.Error) {
	ep := m.endpoint
	if ep.members[m.addr] == m {
		delete(ep.members, m.addr)
	}
	if ep.incarnations[m.incarnation()] == m {
		delete(ep.incarnations, m.incarnation())
	}
	ep.former[m.addr] = append(ep.former[m.addr], m.conn)
	ep.engine.clock.Stop(&m.stay)
	m.stopDial()
	m.stopAccepting()
	m.closeInquest(err)
	m.dropEcho(err)
}
