package proto

import (
	"net/netip"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/cm"
	"github.com/fabric/fabric/proto/internal/data"
	"github.com/fabric/fabric/proto/internal/peer"
	"github.com/fabric/fabric/proto/internal/wire"
)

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

func (m *member) needsDial() bool { return m.wanted() || m.inquest != nil }

// startDial dials for operations that wait, or else only for an inquest.
func (m *member) startDial(wanted bool) {
	ep, e := m.endpoint, m.endpoint.engine
	rdm := wire.RDM{Version: 1, Port: ep.self.IP.Port(), PID: ep.pid()}
	if ep.self.Lane != 0 || m.addr.Lane != 0 {
		rdm.Port = 1 // libfabric must not take this for the connection of lane 0
	}
	cfg := cm.DialConfig{Duplicate: m.duplicate, Wanted: m.needsDial, Endpoint: wire.Hello{
		Instance: ep.id.Instance, Name: ep.self.IP, Lane: uint64(ep.self.Lane), ToLane: uint64(m.addr.Lane),
	}}
	cfg.Transport, cfg.From = ep.id.Transport, ep.id.From
	cfg.Addrs, cfg.Data = []netip.AddrPort{m.addr.IP}, rdm.Append(nil)
	cfg.Deadline = m.timeout()
	if wanted {
		cfg.Deadline, cfg.WaitForListener = m.deadline, ep.cfg.WaitForListener
	}
	m.dial = cm.NewDial(&e.cm, cfg, func(made *cm.Established, err *core.Error) {
		if m.dial == nil {
			return // we cancelled it
		}
		m.dial = nil
		if err == nil {
			m.established(made, true)
			return
		}
		m.closeInquest(m.loss)
		if wanted {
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
		r.Reject(wire.Crossed, r.Agreed().Data)
		if state.Connected {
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
		m.accepting = nil
		if err == nil {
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
		s.close()
		if err.Code == core.Shutdown {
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
	ep.engine.cfg.Marks.Hit(mark.PeerRestarted)
	if old.session != nil {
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
