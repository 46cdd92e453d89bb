package cm

import (
	"bytes"
	"math"
	"net/netip"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/rdma"
	"github.com/fabric/fabric/proto/internal/timer"
	"github.com/fabric/fabric/proto/internal/wire"
)

const (
	// MaxResets is how many attempts may be reset before a dial fails.
	MaxResets = 6
	// The pause after a failed attempt doubles from the first of these to the second.
	firstBackoff = 10 * time.Millisecond
	maxBackoff   = 320 * time.Millisecond
	// addressPatience bounds the wait for one of a host's addresses when it has more.
	addressPatience = 2 * time.Second
)

// DialConfig configures a Dial.
type DialConfig struct {
	core.DialConfig
	From     netip.Addr
	Endpoint wire.Hello // its fields for connectionless endpoints
	// Duplicate reports whether an endpoint's instance is a peer already, by another address.
	Duplicate func(instance uint64) bool
}

// A Dial makes attempts until it has one outcome.
type Dial struct {
	env   *Env
	cfg   DialConfig
	done  Done
	node  list.Node[Dial]
	timer timer.Timer

	attempts, resets int
	address          int
	backoff          time.Duration
	last             *core.Error // why the last attempt failed

	handshake handshake
	carrier   carrier // nil between attempts
	upgrade   *upgrade
}

// NewDial returns a Dial that has not started.
func NewDial(env *Env, cfg DialConfig, done Done) *Dial {
	d := &Dial{env: env, cfg: cfg, done: done, backoff: firstBackoff}
	d.timer.Fire = d.handleTimeout
	env.dials.Push(&d.node, d)
	return d
}

// Start makes an attempt. The outcome may come before it returns.
func (d *Dial) Start() {
	if d.attempts++; d.attempts > 1 {
		d.env.Stats.DialRetries++
	}
	now, patience := d.env.Clock.Now, time.Duration(math.MaxInt64)
	if left := len(d.cfg.Addrs) - d.address; left > 1 || d.goesRound() {
		patience = min(addressPatience, d.cfg.Deadline.Sub(now)/time.Duration(left))
	}
	d.env.Clock.Set(&d.timer, min(d.cfg.Deadline, now.Add(patience)))
	d.handshake = newHandshake(d.env, d.cfg.Endpoint, d.cfg.Transport, d.cfg.Addrs[d.address])
	d.observe(core.Dialing, nil)
	var err *core.Error
	if to := d.cfg.Addrs[d.address]; d.cfg.UDP {
		d.handshake.useUDP()
		d.carrier, err = newCaller(d.env, to, d)
	} else {
		err = d.connect(to)
	}
	if err != nil {
		d.handleFailure(err)
		return
	}
	d.carrier.send(d.handshake.request(d.cfg.Data))
}

// goesRound reports whether the first address follows the last. Over UDP none refuses.
func (d *Dial) goesRound() bool { return d.cfg.UDP && len(d.cfg.Addrs) > 1 }

func (d *Dial) observe(step core.Step, err *core.Error) {
	d.env.Life.Tell(core.Observation{Step: step, Peer: d.handshake.peer, N: uint64(d.attempts), Err: err})
}

func (d *Dial) connect(to netip.AddrPort) *core.Error {
	from := d.cfg.From
	if from.Is4() != to.Addr().Is4() {
		from = netip.Addr{}
	}
	if d.cfg.Transport == core.OnlyRDMA {
		d.carrier = &streamCarrier{socket: rdma.Dial(d.env.Links, from, to), party: d, connecting: true}
		return nil
	}
	socket, err := d.env.IO.Connect(from, to)
	if err == nil {
		d.carrier = &streamCarrier{socket: socket, party: d, connecting: true}
	}
	return err
}

// Reached reports whether the listener may have seen the current attempt.
func (d *Dial) Reached() bool {
	switch c := d.carrier.(type) {
	case *streamCarrier:
		return !c.connecting
	case *caller:
		return c.answered
	}
	return false
}

var errDropped = &core.Error{Code: core.Reset, Detail: "the listener dropped the request"}

// dropped reports whether m comes from a kernel whose listener has closed or died. With
// rdma_cm that looks like libfabric's reject without data, so it shows only if the
// listener cannot be libfabric.
func (d *Dial) dropped(m *wire.CM) bool {
	onlyGo := d.cfg.Endpoint.Instance != 0 || len(d.env.Secret) > 0
	return onlyGo && d.cfg.Transport == core.OnlyRDMA && m.Type == wire.Reject && !m.Marked && len(m.Data) == 0
}

func (d *Dial) handleMessage(m *wire.CM) {
	if d.dropped(m) {
		d.handleFailure(errDropped)
		return
	}
	switch reply, err := d.handshake.handleAnswer(m); {
	case err != nil:
		d.handleFailure(err)
	case reply != nil:
		d.carrier.send(reply)
	case m.Type == wire.Linked:
		d.finish(nil)
	case !d.handshake.triesVerbs():
		d.ready()
	case m.Type == wire.Accept:
		d.offerPair()
	default:
		d.upgrade.join()
	}
}

func (d *Dial) offerPair() {
	d.upgrade = &upgrade{handshake: &d.handshake, decided: d.ready, dialer: true}
	d.upgrade.prepare(d.handshake.localIP(d.carrier), func() { d.carrier.send(d.handshake.offer(d.upgrade.addr())) })
}

// ready tells the listener that the link is settled.
func (d *Dial) ready() {
	if !d.cfg.UDP {
		d.finish(d.handshake.ready())
	} else if err := d.takeOffer(); err != nil {
		d.handleFailure(err)
	} else {
		d.carrier.send(d.handshake.ready())
	}
}

func (d *Dial) finish(last *wire.CM) {
	d.carrier.(*streamCarrier).finish(last, func(socket core.Stream) { d.end(d.handshake.established(socket, d.upgrade), nil) })
}

// takeOffer moves to the link that the accept has offered.
func (d *Dial) takeOffer() *core.Error {
	d.carrier.close()
	d.carrier = nil
	port := d.handshake.Hello.Port
	if port == 0 || port > math.MaxUint16 {
		return core.Errorf(core.Protocol, "an accept that offers no link")
	}
	return d.connect(netip.AddrPortFrom(d.cfg.Addrs[d.address].Addr(), uint16(port)))
}

func (d *Dial) hangUp() {
	d.upgrade.close()
	if d.upgrade = nil; d.carrier != nil {
		d.carrier.close()
		d.carrier = nil
	}
}

// handleFailure decides whether there is another attempt.
func (d *Dial) handleFailure(err *core.Error) {
	reached := d.Reached() && err.Code != core.Refused // rdma_cm refuses only after the request
	d.hangUp()
	if err != errResolved {
		d.observe(core.DialFailed, err)
	}
	if err.Errno == core.ETIMEDOUT {
		err = &core.Error{Code: core.Timeout, Errno: err.Errno}
	}
	if err.Code == core.Unsupported && d.cfg.Transport == core.OnlyRDMA && d.resets > 0 && !reached {
		err = core.ErrDeviceGone // an earlier attempt had one, whose removal reset it
	}
	// A refusal or a lost device says more than a missing route.
	if d.address == 0 || d.last.Code != core.Refused && d.last.Code != core.DeviceGone || reached {
		d.last = err
	}
	switch {
	case err.Code == core.Reset:
		d.env.Marks.HitIf(d.resets > 0, mark.ResetRetried)
		if d.resets++; d.resets == MaxResets || !d.pause() {
			d.env.Marks.HitIf(d.resets == MaxResets, mark.ResetsExhausted)
			d.end(nil, err)
		}
	case err == errCrossed && d.cfg.Duplicate != nil && d.cfg.Duplicate(d.handshake.Hello.Instance):
		d.end(nil, core.Errorf(core.Invalid, "this is the endpoint %v, which is a peer already by another address; use only one", d.handshake.Hello.Name))
	case err.Code == core.Rejected && d.crossed(err):
		d.env.Marks.Hit(mark.DialCrossed)
		d.last = errCrossed
		d.pause()
	case reached:
		d.end(nil, err)
	case d.address+1 < len(d.cfg.Addrs):
		d.env.Marks.Hit(mark.NextAddress)
		d.address++
		d.Start()
	case err == errTimeout && d.goesRound():
		d.address = 0
		d.Start()
	case d.cfg.WaitForListener && (d.last.Code == core.Refused || d.last.Code == core.Unreachable || d.last.Code == core.Timeout):
		d.env.Marks.Hit(mark.ListenerAwaited)
		d.address = 0
		d.pause()
	default:
		d.end(nil, d.last)
	}
}

// Resolution returns the queue pair that a datagram endpoint has answered d with.
func (d *Dial) Resolution(outcome *core.Error) (core.PairAddr, *core.Error) {
	if outcome != errResolved {
		return core.PairAddr{}, outcome
	}
	return d.handshake.pair, nil
}

// crossed reports whether an endpoint has turned us away for now. libfabric says so
// by echoing the request.
func (d *Dial) crossed(err *core.Error) bool {
	return err == errCrossed || d.cfg.Endpoint.Instance != 0 && d.handshake.Version == 0 && bytes.Equal(err.Data, d.cfg.Data)
}

// pause sets the time of the next attempt, and reports whether that is before the deadline.
func (d *Dial) pause() bool {
	next := d.env.Clock.Now.Add(d.env.jitter(d.backoff))
	d.backoff = min(2*d.backoff, maxBackoff)
	d.env.Clock.Set(&d.timer, min(next, d.cfg.Deadline))
	return next < d.cfg.Deadline
}

var errTimeout = &core.Error{Code: core.Timeout}

func (d *Dial) handleTimeout() {
	switch {
	case d.env.Clock.Now >= d.cfg.Deadline:
		d.Cancel(errTimeout)
	case d.carrier == nil:
		d.Start()
	case d.Reached():
		d.env.Clock.Set(&d.timer, d.cfg.Deadline)
	default:
		d.handleFailure(errTimeout)
	}
}

// Cancel ends d with err. A timeout also says what d was waiting for.
func (d *Dial) Cancel(err *core.Error) {
	if err.Code == core.Timeout {
		switch {
		case d.Reached():
			err = core.Errorf(core.Timeout, "the peer took the connection but did not accept or reject it")
		case d.cfg.UDP && (d.last == nil || d.last == errTimeout):
			err = core.Errorf(core.Timeout, "no answer over UDP; the listener needs ListenOptions.UDP")
		case d.last != nil:
			err = &core.Error{Code: core.Timeout, Errno: d.last.Errno, Detail: d.last.Detail}
		default:
			err = core.Errorf(core.Timeout, "no answer from the host")
		}
	}
	d.observe(core.DialFailed, err)
	d.end(nil, err)
}

func (d *Dial) end(made *Established, err *core.Error) {
	d.hangUp()
	d.node.Remove()
	d.env.Clock.Stop(&d.timer)
	d.done(made, err)
}
