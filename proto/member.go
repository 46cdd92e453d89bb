package proto

import (
	"net/netip"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/cm"
	"github.com/fabric/fabric/proto/internal/data"
	"github.com/fabric/fabric/proto/internal/peer"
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

// An incarnation is one lane of one life of an endpoint, whatever it is called.
type incarnation struct {
	instance uint64
	lane     uint16
}

func (m *member) incarnation() incarnation { return incarnation{m.instance, m.addr.Lane} }

// duplicate reports whether an endpoint that m has dialled is a peer by another address.
func (m *member) duplicate(instance uint64) bool {
	ep := m.endpoint
	other := ep.incarnations[incarnation{instance, m.addr.Lane}]
	return other != nil && other != m && other.conn.session != nil || instance == ep.id.Instance && m.addr.IP != ep.self.IP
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
	if c.session == nil && m.deadline == 0 && m.wanted() { // also during an accept or an inquest
		m.deadline = m.timeout()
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
	if m.deadline = 0; m.dial != nil && !m.dial.Reached() && m.inquest == nil {
		m.stopDial()
	}
}

// startDial dials for operations that wait, or else only for an inquest.
func (m *member) startDial(wanted bool) {
	ep, e := m.endpoint, m.endpoint.engine
	rdm := wire.RDM{Version: 1, Port: ep.self.IP.Port(), PID: ep.pid()}
	if ep.self.Lane != 0 || m.addr.Lane != 0 {
		rdm.Port = 1 // libfabric must not take this for the connection of lane 0
	}
	cfg := cm.DialConfig{From: ep.id.From, Duplicate: m.duplicate, Endpoint: wire.Hello{
		Instance: ep.id.Instance, Name: ep.self.IP, Lane: uint64(ep.self.Lane), ToLane: uint64(m.addr.Lane),
	}}
	cfg.Transport = ep.id.Transport
	cfg.Addrs, cfg.Data = []netip.AddrPort{m.addr.IP}, rdm.Append(nil)
	if cfg.Deadline = m.timeout(); wanted {
		cfg.Deadline, cfg.WaitForListener = m.deadline, ep.cfg.WaitForListener
	}
	m.dial = cm.NewDial(&e.cm, cfg, func(made *cm.Established, err *core.Error) {
		if m.dial == nil {
			return // we cancelled it
		}
		if m.dial = nil; err == nil {
			m.established(made, true)
			return
		}
		if m.closeInquest(m.loss); wanted {
			m.giveUp(err)
		}
		m.conn.unsettle()
	})
	m.dial.Start()
}

func (m *member) stopDial() {
	if dial := m.dial; dial != nil {
		m.dial = nil
		dial.Cancel(errClosed)
	}
}

func (m *member) stopAccepting() {
	if r := m.accepting; r != nil {
		m.accepting = nil
		r.Abort(errClosed)
	}
}

// giveUp fails what waits for a session.
func (m *member) giveUp(err *core.Error) {
	c := m.conn
	if m.deadline = 0; err.Code == core.Rejected && wire.IsRxmReject(err.Data) {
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

func (m *member) requested(r *cm.Request, rdm wire.RDM) {
	c, ep := m.conn, m.endpoint
	answer := rdm.Answer(ep.pid()).Append(nil)
	if m.addr == ep.self {
		m.endpoint.engine.cfg.Marks.Hit(mark.DialedItself)
		m.requestedBySelf(r, rdm, answer)
		return
	}
	state := peer.State{
		Dialing: m.dial != nil && m.dial.Reached(), Accepting: m.accepting != nil,
		Connected: c.session != nil, Dialed: m.dialed, Instance: m.instance,
	}
	if state.Accepting {
		state.Instance = instance(m.accepting.Agreed())
	}
	call := peer.Call{
		From: m.addr, To: ep.self, Instance: instance(r.Agreed()),
		Extended: r.Agreed().Version > 0 || state.Connected && c.session.heartbeats,
		Moved:    state.Connected && c.session.socket.RemoteAddr().Addr() != r.Peer().Addr(),
	}
	if !peer.Accepts(state, call) {
		m.endpoint.engine.cfg.Marks.Hit(mark.CrossedRequestRefused)
		if r.Reject(wire.Crossed, r.Agreed().Data); state.Connected {
			c.machine.Heartbeat()
		}
		return
	}
	if restarted := m.instance != 0 && m.instance != call.Instance; restarted && !ep.engine.mayOverdraw() || !restarted && !c.peer.Retire() {
		r.Refuse(wire.AtLimit, nil)
		return
	}
	m.endpoint.engine.cfg.Marks.HitIf(m.dial != nil, mark.OwnDialDropped)
	m.stopDial()
	m.stopAccepting()
	m.accepting, m.shy = r, rdm.Firewall
	r.Accept(answer, func(made *cm.Established, err *core.Error) {
		if m.accepting != r {
			return // we aborted it
		}
		if m.accepting = nil; err == nil {
			m.established(made, false)
		} else {
			c.unsettle()
		}
	})
}

// requestedBySelf accepts the far end of our own dial.
func (m *member) requestedBySelf(r *cm.Request, rdm wire.RDM, answer []byte) {
	c := m.conn
	if m.dial == nil || rdm.PID != m.endpoint.pid() {
		r.Refuse(wire.Crossed, nil) // an alias of ours has been dialled
		c.unsettle()
		return
	}
	r.Accept(answer, func(made *cm.Established, err *core.Error) {
		switch {
		case err != nil:
		case c.err != nil:
			made.Socket.Close()
		default:
			m.dropEcho(errSuperseded)
			m.echo = newSession(c, data.NewMachine(&c.engine.data, &c.peer), made)
		}
	})
}

func (m *member) dropEcho(err *core.Error) {
	if s := m.echo; s != nil {
		m.echo = nil
		if s.close(); err.Code == core.Shutdown {
			err = errEchoCut // with libfabric's protocol, a broken link can look like a goodbye
		}
		s.machine.Fail(err)
	}
}

func (m *member) established(made *cm.Established, dialed bool) {
	c := m.conn
	m.deadline = 0
	switch now := instance(&made.Agreed); {
	case made.Version == 0 && m.addr.Lane|m.endpoint.self.Lane != 0:
		made.Socket.Close()
		m.closeInquest(m.loss)
		m.giveUp(errPlainLane)
	case m.instance != 0 && m.instance != now:
		m.replace(made, dialed)
	default:
		if s := c.session; s != nil {
			m.endpoint.engine.cfg.Marks.Hit(mark.LinkSuperseded)
			s.close()
			c.session, c.machine = nil, nil
			m.noteLoss(s, errSuperseded)
			s.machine.Fail(errSuperseded)
		}
		m.closeInquest(m.loss)
		m.instance, m.dialed = now, dialed
		m.endpoint.incarnations[m.incarnation()] = m
		c.engine.clock.Stop(&m.stay)
		c.connect(made)
	}
}

// replace gives the address to a new conn. Operations that were posted for the
// address, and have only waited for a session, go to the newcomer.
func (m *member) replace(made *cm.Established, dialed bool) {
	old, ep := m.conn, m.endpoint
	if ep.engine.cfg.Marks.Hit(mark.PeerRestarted); old.session != nil {
		m.noteLoss(old.session, errRestarted)
	}
	if ep.err != nil || !ep.engine.mayOverdraw() {
		made.Socket.Close()
		old.end(errRestarted)
		return
	}
	ep.engine.cfg.Conns.Give(-1)
	heir := ep.newMember(m.addr)
	heir.inserted, heir.addressed, heir.shy = m.inserted, m.addressed, m.shy
	heir.established(made, dialed)
	if old.session == nil && m.inquest == nil {
		old.peer.Bequeath(&heir.conn.peer)
	}
	if old.session == nil && old.machine != nil {
		old.machine.Withdraw(func(op *core.Op) bool {
			if !op.Addr.IP.IsValid() {
				return false
			}
			old.deactivate(op)
			if err := heir.conn.Post(op); err != nil {
				heir.conn.active++ // failing it takes that back
				ep.engine.fail(op, err)
			}
			return true
		})
	}
	old.end(errRestarted)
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
	if c.session, m.loss = nil, err; c.leaving {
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
