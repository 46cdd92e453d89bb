package cm

import (
	"cmp"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/rdma"
	"github.com/fabric/fabric/proto/internal/timer"
	"github.com/fabric/fabric/proto/internal/wire"
)

const (
	// probeSize fills a packet of the largest MTU, because a path that loses those can
	// still pass empty ones.
	probeSize = 4096
	// A probe may take this long, or this share of PeerTimeout if that is less.
	maxProbeTime = 2 * time.Second
	probeShare   = 4
)

// An upgrade ends a handshake. If both sides may have verbs, it tries them:
//
//	offer   ->           the dialer's queue pair
//	        <-  answer   the listener's, ready to receive
//	probe   =>  <=       there and back, on the queue pairs
//	choice  ->
//
// Private data in any of these says why the connection stays on TCP, and ends the
// conversation. With a secret, each continues the handshake's HMAC.
type upgrade struct {
	handshake *handshake
	socket    core.Stream
	stream    *streamCarrier
	done      Done
	dialer    bool
	over      bool

	channel *rdma.Channel
	peer    core.PairAddr
	probe   []byte // what has come of it
	timer   timer.Timer
	expect  wire.CMType // 0 while it is our turn
}

func newUpgrade(h *handshake, socket core.Stream, done Done) *upgrade {
	return &upgrade{handshake: h, socket: socket, done: done}
}

var (
	errPeerNoVerbs = &core.Error{Code: core.Unsupported, Detail: "the peer does not offer RDMA"}
	errProbe       = &core.Error{Code: core.Unreachable, Detail: "a probe on the queue pairs got no answer; RDMA traffic may be blocked, or the MTUs may differ"}
)

// start may end u before it returns.
func (u *upgrade) start(dialer bool) {
	h := u.handshake
	switch call, overCM := u.socket.(*rdma.Call); {
	case overCM:
		u.over = true
		u.done(&Established{Agreed: h.Agreed, Socket: call, Bare: call.Bare()}, nil)
	case h.local.Verbs == 0:
		u.stay(h.noVerbs)
	case h.Hello.Verbs == 0:
		u.stay(errPeerNoVerbs)
	default:
		u.dialer, u.stream = dialer, &streamCarrier{socket: u.socket, party: u}
		if u.timer.Fire = func() { u.decline(errProbe) }; dialer {
			u.prepare(func() { u.say(wire.PairOffer, wire.PairAnswer) })
		} else {
			u.expect = wire.PairOffer
		}
		u.stream.flush()
	}
}

// step wraps what follows a slow call.
func (u *upgrade) step(next func()) func(*core.Error) {
	return func(err *core.Error) {
		switch {
		case u.over:
		case err != nil:
			u.decline(err)
		default:
			next()
		}
	}
}

// prepare makes our channel.
func (u *upgrade) prepare(next func()) {
	env := u.handshake.env
	env.RDMA.NewPair(u.socket.LocalAddr().Addr(), core.RC, func(pair core.Pair, err *core.Error) {
		switch {
		case err != nil:
			u.step(nil)(err)
		case u.over:
			pair.Close(func() {})
		default:
			u.channel = rdma.NewChannel(env.Links, pair, u.step(next))
		}
	})
}

// join connects our channel to the peer's, and watches for the probe.
func (u *upgrade) join(next func()) {
	u.channel.Pair().Join(u.peer, u.step(func() { u.step(next)(u.channel.Watch(core.Readable, u)) }))
}

func (u *upgrade) say(t, expect wire.CMType) {
	u.expect = expect
	u.stream.send(u.handshake.sign(u.handshake.message(t, nil, wire.AppendPair(nil, u.channel.Pair().Info().Addr))))
}

func (u *upgrade) handleMessage(m *wire.CM) {
	u.handshake.observe(core.HandshakeReceived, m.Type)
	var err *core.Error
	switch {
	case !m.Marked || u.expect == 0 || m.Type != u.expect && (u.dialer || m.Type != wire.PairChoice || len(m.Data) == 0):
		err = outOfTurn(m)
	case !u.handshake.verify(m):
		err = errSecretsDiffer
	case len(m.Data) > 0:
		u.finish(nil, core.Errorf(core.Unsupported, "the peer says: %q", m.Data))
		return
	case m.Type == wire.PairChoice:
		u.finish(nil, nil)
		return
	default:
		u.peer, err = wire.ParsePair(m.Extension)
	}
	switch u.expect = 0; {
	case err != nil:
		u.handleFailure(err)
	case u.dialer:
		u.join(u.sendProbe)
	default:
		u.prepare(func() { u.join(func() { u.say(wire.PairAnswer, wire.PairChoice) }) })
	}
}

func (u *upgrade) sendProbe() {
	env := u.handshake.env
	env.Clock.Set(&u.timer, env.Clock.Now.Add(min(maxProbeTime, env.PeerTimeout/probeShare)))
	u.channel.Write([][]byte{make([]byte, probeSize)}) // a new channel has room, and a failure shows when it is read
}

// HandleReady implements core.Handler, for the probe.
func (u *upgrade) HandleReady(core.Events) {
	rest := make([]byte, probeSize-len(u.probe))
	n, err := u.channel.Read([][]byte{rest})
	if u.probe = append(u.probe, rest[:n]...); err == nil && len(u.probe) < probeSize {
		return
	}
	u.channel.Watch(0, nil)
	switch {
	case !u.dialer: // the dialer chooses
		u.channel.Write([][]byte{u.probe})
	case err != nil:
		u.decline(err)
	default:
		u.finish(u.handshake.sign(u.handshake.message(wire.PairChoice, nil, nil)), nil)
	}
}

// decline tells the peer, when it is our turn, why we stay on TCP.
func (u *upgrade) decline(why *core.Error) {
	t, text := wire.PairAnswer, cmp.Or(why.Detail, "the RDMA device has failed")
	if u.dialer {
		t = wire.PairChoice
	}
	u.finish(u.handshake.sign(u.handshake.message(t, []byte(text[:min(len(text), core.MaxPrivateData)]), nil)), why)
}

// finish sends a last message, if there is one, and then ends on the queue pair unless
// there is a reason not to.
func (u *upgrade) finish(last *wire.CM, reason *core.Error) {
	if u.handshake.env.Clock.Stop(&u.timer); reason != nil {
		u.dropChannel()
	}
	u.stream.finish(last, func(socket core.Stream) {
		if reason != nil {
			u.stay(reason)
			return
		}
		u.over = true
		u.channel.Watch(0, nil)
		u.channel.Beside(socket)
		u.done(&Established{Agreed: u.handshake.Agreed, Socket: u.channel}, nil)
	})
}

func (u *upgrade) stay(why *core.Error) {
	u.over = true
	u.done(&Established{Agreed: u.handshake.Agreed, Socket: u.socket, Fallback: why}, nil)
}

func (u *upgrade) dropChannel() {
	if u.channel != nil {
		u.channel.Abort()
		u.channel = nil
	}
}

func (u *upgrade) handleFailure(err *core.Error) { u.done(nil, err) }

func (u *upgrade) send(*wire.CM) {} // it has its own conversation

func (u *upgrade) close() {
	if !u.over {
		u.over = true
		u.handshake.env.Clock.Stop(&u.timer)
		u.dropChannel()
		u.stream.close()
	}
}
