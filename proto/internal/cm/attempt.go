package cm

import (
	"bytes"
	"math"
	"net/netip"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/rdma"
	"github.com/fabric/fabric/proto/internal/wire"
)

// A stage is how much an attempt has said. A libfabric listener shows its program the
// request at once, and a Go listener only after the proof.
type stage uint8

const (
	connecting stage = iota
	requested
	proved
)

// An attempt is the dialer's side of one handshake, with one address.
type attempt struct {
	dial   *Dial
	target *target
	number int // among its dial's, from 1

	stage stage
	since core.Time     // when it entered that stage
	rtt   time.Duration // how long the stage before took
	held  *wire.CM      // starts the next stage, and waits for its turn

	handshake handshake
	carrier   carrier // nil once it has ended
	upgrade   *upgrade
}

func (a *attempt) start() {
	env, cfg, to := a.dial.env, &a.dial.cfg, a.target.addr
	a.since = env.Clock.Now
	a.handshake = newHandshake(env, cfg.Endpoint, cfg.Transport, to)
	a.handshake.local.Dial = a.dial.id
	if a.number == 1 {
		a.dial.id = a.handshake.local.Nonce[0]
	}
	a.observe(core.Dialing, nil)
	if !cfg.UDP {
		a.connect(to, a.greet)
		return
	}
	a.handshake.useUDP()
	udp, err := newCaller(env, a.source(), to, a)
	if err != nil {
		a.handleFailure(err)
		return
	}
	a.carrier = udp
	a.greet()
}

func (a *attempt) observe(step core.Step, err *core.Error) {
	a.dial.env.Life.Tell(core.Observation{Step: step, Peer: a.target.addr, N: uint64(a.number), Err: err})
}

// source returns the address to send from, or the zero one to leave that to the kernel.
func (a *attempt) source() netip.Addr {
	if from := a.dial.cfg.From; from.Is4() == a.target.addr.Addr().Is4() {
		return from
	}
	return netip.Addr{}
}

// connect makes a stream the carrier, and calls connected when that can be written to.
func (a *attempt) connect(to netip.AddrPort, connected func()) {
	env := a.dial.env
	var socket core.Stream
	var err *core.Error
	if a.dial.cfg.Transport == core.OnlyRDMA {
		socket = rdma.Dial(env.Links, a.source(), to)
	} else {
		socket, err = env.IO.Connect(a.source(), to)
	}
	if err != nil {
		a.handleFailure(err)
		return
	}
	c := &streamCarrier{socket: socket, party: a, connecting: true, connected: connected}
	a.carrier = c
	c.flush()
}

func (a *attempt) greet() { a.hold(a.handshake.request(a.dial.cfg.Data)) }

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
	a.carrier.send(m)
}

// reached reports whether the listener may have seen a.
func (a *attempt) reached() bool {
	if udp, ok := a.carrier.(*caller); ok {
		return udp.answered
	}
	return a.stage > connecting
}

// linking reports whether a has been accepted over UDP, and has yet to get its TCP link.
func (a *attempt) linking() bool {
	_, overStream := a.carrier.(*streamCarrier)
	return a.dial.cfg.UDP && overStream
}

var errDropped = &core.Error{Code: core.Reset, Detail: "the listener dropped the request"}

// dropped reports whether m comes from a kernel whose listener has closed or died. With
// rdma_cm that looks like libfabric's reject without data, so it shows only if the
// listener cannot be libfabric.
func (a *attempt) dropped(m *wire.CM) bool {
	d := a.dial
	onlyGo := d.cfg.Endpoint.Instance != 0 || len(d.env.Secret) > 0
	return onlyGo && d.cfg.Transport == core.OnlyRDMA && m.Type == wire.Reject && !m.Marked && len(m.Data) == 0
}

var errSpokeFirst = &core.Error{Code: core.Protocol, Detail: "the peer answered before it was asked"}

// handleMessage implements party.
func (a *attempt) handleMessage(m *wire.CM) {
	switch {
	case a.dropped(m):
		a.handleFailure(errDropped)
		return
	case a.held != nil:
		a.handleFailure(errSpokeFirst)
		return
	}
	reply, err := a.handshake.handleAnswer(m)
	switch {
	case err != nil && err.Code == core.Protocol:
		a.handleFailure(err)
	case err != nil:
		a.dial.handleVerdict(a, err)
	case reply != nil:
		a.hold(reply)
	case m.Type == wire.Accept:
		a.handleAccept()
	case m.Type == wire.Linked:
		a.finish(nil)
	case a.handshake.triesVerbs():
		a.upgrade.join()
	default:
		a.ready()
	}
}

// handleFailure implements party.
func (a *attempt) handleFailure(err *core.Error) { a.dial.handleFailure(a, err) }

// crossed reports whether an endpoint has turned us away for now. libfabric says so
// by echoing the request.
func (a *attempt) crossed(err *core.Error) bool {
	cfg := &a.dial.cfg
	echoed := cfg.Endpoint.Instance != 0 && a.handshake.Version == 0 && bytes.Equal(err.Data, cfg.Data)
	return err == errCrossed || err.Code == core.Rejected && echoed
}

func (a *attempt) handleAccept() {
	if !a.dial.cfg.UDP { // otherwise the path has yet to show that it passes TCP
		a.dial.choose(a)
	}
	if !a.handshake.triesVerbs() {
		a.ready()
		return
	}
	a.upgrade = &upgrade{handshake: &a.handshake, decided: a.ready, dialer: true}
	a.upgrade.prepare(a.handshake.localIP(a.carrier), func() { a.carrier.send(a.handshake.offer(a.upgrade.addr())) })
}

// ready tells the listener that the link is settled.
func (a *attempt) ready() {
	if a.dial.cfg.UDP {
		a.takeOffer()
	} else {
		a.finish(a.handshake.ready())
	}
}

// takeOffer moves to the link that the accept has offered.
func (a *attempt) takeOffer() {
	port := a.handshake.Hello.Port
	if port == 0 || port > math.MaxUint16 {
		a.handleFailure(core.Errorf(core.Protocol, "an accept that offers no link"))
		return
	}
	a.carrier.close()
	a.carrier = nil
	a.connect(netip.AddrPortFrom(a.target.addr.Addr(), uint16(port)), func() {
		a.dial.choose(a)
		a.carrier.send(a.handshake.ready())
	})
}

func (a *attempt) finish(last *wire.CM) {
	a.carrier.(*streamCarrier).finish(last, func(socket core.Stream) { a.dial.end(a.handshake.established(socket, a.upgrade), nil) })
}

func (a *attempt) close() {
	a.upgrade.close()
	if a.carrier != nil {
		a.carrier.close()
	}
	a.upgrade, a.carrier = nil, nil
}
