package cm

import (
	"bytes"
	"math"
	"net/netip"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/cm/transport"
	"github.com/fabric/fabric/proto/internal/wire"
)

// A stage is how far an attempt has come.
type stage uint8

const (
	connecting stage = iota
	requested        // the listener's program may have the request, unless the listener answers with a challenge
	shown            // a Go listener has said that its program has the request
)

// An attempt is the dialer's side of one handshake, with one address.
type attempt struct {
	dial   *Dial
	target *target
	number int // among its dial's attempts, from 1

	stage stage
	since core.Time     // when it entered that stage
	rtt   time.Duration // how long the stage before took
	held  *wire.CM      // the message that starts the next stage, while it waits for its turn

	securing  bool // TLS has begun
	handshake handshake
	transport cmTransport
	udp       *udpDialer     // the transport, until an accept over UDP
	conn      transport.Conn // the transport otherwise
}

func (a *attempt) start() {
	env, cfg, to := a.dial.env, &a.dial.cfg, a.target.addr
	a.since = env.Clock.Now
	a.handshake = newHandshake(env, cfg.Endpoint, cfg.Transport, to)
	a.handshake.dial, a.handshake.udp = a.dial.id, cfg.UDP
	if redial := cfg.redial; redial != nil {
		redial.claim(&a.handshake)
	}
	a.observe(core.Dialing, nil)
	if !cfg.UDP {
		a.connect(to)
		return
	}
	udp, err := newUDPDialer(env, a.source(), to, a)
	if err != nil {
		a.HandleFailure(err)
		return
	}
	a.transport, a.udp = udp, udp
	a.greet()
}

func (a *attempt) observe(step core.Step, err *core.Error) {
	a.dial.env.Life.Tell(core.Observation{Step: step, Peer: a.target.addr, N: uint64(a.number), Err: err})
}

// source returns the address to send from, or the zero address to leave the choice to the kernel.
func (a *attempt) source() netip.Addr {
	if from := a.dial.cfg.From; from.Is4() == a.target.addr.Addr().Is4() {
		return from
	}
	return netip.Addr{}
}

func (a *attempt) connect(to netip.AddrPort) {
	conn, err := a.open(to)
	if err != nil {
		a.HandleFailure(err)
		return
	}
	a.transport, a.conn = conn, conn
	conn.SetParty(a)
	conn.Start()
}

func (a *attempt) open(to netip.AddrPort) (transport.Conn, *core.Error) {
	switch env, cfg := a.dial.env, &a.dial.cfg; {
	case cfg.TLS != nil:
		a.handshake.requireTLS()
		return transport.DialTLS(&env.Callouts, a.source(), core.Addr{IP: to, Lane: uint16(cfg.Endpoint.ToLane)}, cfg.TLS)
	case cfg.Transport == core.OnlyRDMA:
		return transport.DialRDMA(env.Env, a.source(), to)
	case cfg.Transport == core.DAPL:
		return transport.DialDAPL(env.Env, a.source(), to)
	default:
		return transport.DialTCP(env.Env, a.source(), to)
	}
}

// HandleConnected implements transport.Party.
func (a *attempt) HandleConnected() {
	if !a.linking() {
		a.greet()
		return
	}
	a.dial.choose(a)
	if a.handshake.session == (core.Token{}) || a.handshake.mailbox() != nil { // this session cannot be resumed, so a reset here must fail the attempt
		a.conn.Send(a.handshake.ready())
	} else {
		a.conn.Commit(a.handshake.ready()) // the listener may have made the session, which a new attempt would orphan
	}
}

func (a *attempt) greet() {
	a.handshake.locate(a.transport)
	a.hold(a.handshake.request(a.dial.cfg.Data))
}

// hold sends m, which may bring the request before a listener's program, once the dial's
// other attempts allow it.
func (a *attempt) hold(m *wire.CM) {
	a.held, a.rtt = m, a.dial.env.Clock.Now.Sub(a.since)
	a.dial.requestTurn(a)
}

// release sends the held message.
func (a *attempt) release() {
	m := a.held
	a.held, a.since = nil, a.dial.env.Clock.Now
	a.stage++
	a.transport.Send(m)
}

// reached reports whether the listener may have seen a.
func (a *attempt) reached() bool {
	if a.udp != nil {
		return a.udp.answered
	}
	return a.stage > connecting
}

// linking reports whether a has been accepted over UDP, and has yet to get its TCP link.
func (a *attempt) linking() bool { return a.dial.cfg.UDP && a.conn != nil }

var errDropped = &core.Error{Code: core.Reset, Detail: "the listener dropped the request"}

// dropped reports whether m comes from a kernel whose listener has closed or died. With rdma_cm such a message looks like
// libfabric's reject without data, so it can be recognized only if the listener cannot be libfabric.
func (a *attempt) dropped(m *wire.CM) bool {
	d := a.dial
	onlyGo := d.cfg.Endpoint.Instance != 0 || len(d.env.Secret) > 0
	return onlyGo && d.cfg.Transport == core.OnlyRDMA && m.Type == wire.Reject && !m.Native && len(m.Data) == 0
}

var errSpokeFirst = &core.Error{Code: core.Protocol, Detail: "the peer answered before it was asked"}

// HandleMessage implements transport.Party.
func (a *attempt) HandleMessage(m *wire.CM) {
	switch {
	case a.dropped(m):
		a.HandleFailure(errDropped)
		return
	case a.held != nil:
		a.HandleFailure(errSpokeFirst)
		return
	}
	reply, err := a.handshake.handleFromListener(m)
	switch {
	case err != nil && err.Code == core.Protocol:
		a.HandleFailure(err)
	case err != nil:
		a.dial.handleVerdict(a, err)
	case reply != nil && a.handshake.expect == wire.Confirm: // no program sees the request yet
		a.since = a.dial.env.Clock.Now
		a.transport.Send(reply)
	case reply != nil:
		a.hold(reply)
	case m.Type == wire.Pending:
		a.stage = shown
		a.dial.schedule()
	case m.Type == wire.Accept:
		a.handleAccept()
	case m.Type == wire.Linked:
		a.conn.Finish(nil)
	default: // the answer to our offer
		a.handshake.connectOffer(a.unlessDeclined(a.ready))
	}
}

// HandleFailure implements transport.Party.
func (a *attempt) HandleFailure(err *core.Error) {
	h := &a.handshake
	switch err = h.collect(err, wire.Linked, h.handleFromListener); {
	case err == nil:
		a.HandleFinished()
	case a.refusedByTLS(err):
		a.dial.handleVerdict(a, err)
	default:
		a.dial.handleFailure(a, err)
	}
}

// putOff reports whether the listener has turned us away only for now. A libfabric endpoint
// says so by echoing the request's private data.
func (a *attempt) putOff(err *core.Error) bool {
	cfg := &a.dial.cfg
	echoed := cfg.Endpoint.Instance != 0 && a.handshake.Dialect != wire.Native && bytes.Equal(err.Data, cfg.Data)
	return err == errCrossed || err == errBusy || err.Code == core.Rejected && echoed
}

func (a *attempt) handleAccept() {
	redial := a.dial.cfg.redial
	if redial != nil && a.handshake.Hello.Incarnation != redial.incarnation {
		a.dial.handleVerdict(a, errSessionGone)
		return
	}
	if !a.dial.cfg.UDP { // after UDP, the path has yet to show that it passes TCP
		a.dial.choose(a)
	}
	a.offerNext()
}

// offerNext tries the next kind of link, or settles for TCP.
func (a *attempt) offerNext() {
	h := &a.handshake
	if h.chooseOffer(h.Hello.Links) {
		h.prepareOffer(true, a.unlessDeclined(func() { a.transport.Send(h.offer()) }))
	} else {
		a.ready()
	}
}

// unlessDeclined returns the continuation for a step of an offer. It calls next, or tries
// the next kind of link if the offer has been declined.
func (a *attempt) unlessDeclined(next func()) func() {
	return func() {
		if a.handshake.ours != nil {
			next()
		} else {
			a.offerNext()
		}
	}
}

// ready tells the listener that the link has been chosen.
func (a *attempt) ready() {
	switch err := a.handshake.checkChoice(); {
	case err != nil:
		a.dial.handleVerdict(a, err)
	case a.dial.cfg.UDP:
		a.leaveUDP()
	default:
		a.handshake.finish(a.conn, a, a.handshake.ready())
	}
}

// leaveUDP moves to the TCP port that the accept has named.
func (a *attempt) leaveUDP() {
	port := a.handshake.Hello.Port
	if port == 0 || port > math.MaxUint16 {
		a.HandleFailure(core.Errorf(core.Protocol, "an accept that offers no link"))
		return
	}
	a.transport.Close()
	a.transport, a.udp = nil, nil
	a.connect(netip.AddrPortFrom(a.target.addr.Addr(), uint16(port)))
}

// HandleFinished implements transport.Party.
func (a *attempt) HandleFinished() {
	if a.dial.cfg.Stays {
		a.conn.Stay()
	}
	if prober := a.handshake.prober; prober != nil {
		prober.BlamePath()
	}
	made := a.handshake.established(a.conn)
	made.Redial = a.redial(made)
	a.dial.end(made, nil)
}

// withdraw tells a Go listener, which may have accepted a, not to wait for its dialer to come back. A close alone could be a proxy's.
// The message is not signed, since whoever can forge it can also garble the handshake.
func (a *attempt) withdraw() {
	h := &a.handshake
	asked := a.held == nil && h.Dialect == wire.Native && h.expect != wire.Confirm && h.expect != wire.Linked
	if asked && !h.udp && h.Features&wire.FeatureResume != 0 && h.epoch == 0 {
		a.dial.env.Marks.Hit(mark.DialWithdrawn)
		a.conn.Hint(h.message(wire.Withdraw, nil, nil))
	}
}

func (a *attempt) close() {
	a.handshake.close()
	if a.transport != nil {
		a.transport.Close()
	}
	a.transport, a.udp, a.conn = nil, nil, nil
}
