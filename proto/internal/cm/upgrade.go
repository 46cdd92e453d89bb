package cm

import (
	"net/netip"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/rdma"
	"github.com/fabric/fabric/proto/internal/timer"
)

const (
	// probeSize fills a packet of the largest MTU, because a path that loses those can
	// still pass empty ones.
	probeSize = 4096
	// A probe may take this long, or this share of PeerTimeout if that is less.
	maxProbeTime = 2 * time.Second
	probeShare   = 4
)

func (env *Env) probeTime() time.Duration { return min(maxProbeTime, env.PeerTimeout/probeShare) }

var errProbe = &core.Error{Code: core.Unreachable, Detail: "a probe on the queue pairs got no answer; RDMA traffic may be blocked, or the MTUs may differ"}

// An upgrade is the NIC's part of a handshake: it makes a queue pair, joins it to the
// peer's, and proves the path.
type upgrade struct {
	handshake *handshake
	// decided is called once: at a dialer when the probe has come back, at a listener
	// when it can be echoed, and at either when the handshake has declined.
	decided func()
	dialer  bool
	closed  bool

	channel *rdma.Channel
	probe   []byte // what has come of it
	timer   timer.Timer
}

// step wraps what follows a slow call.
func (u *upgrade) step(next func()) func(*core.Error) {
	return func(err *core.Error) {
		switch {
		case u.closed:
		case err != nil:
			u.decline(err)
		default:
			next()
		}
	}
}

// prepare makes our channel.
func (u *upgrade) prepare(local netip.Addr, next func()) {
	env := u.handshake.env
	env.RDMA.NewPair(local, core.RC, func(pair core.Pair, err *core.Error) {
		switch {
		case err != nil:
			u.step(nil)(err)
		case u.closed:
			pair.Close(func() {})
		default:
			u.channel = rdma.NewChannel(env.Links, pair, u.step(next))
		}
	})
}

// addr returns our queue pair's, if there is one.
func (u *upgrade) addr() core.PairAddr {
	if u.channel == nil {
		return core.PairAddr{}
	}
	return u.channel.Pair().Info().Addr
}

// join connects our channel to the peer's, and watches for the probe.
func (u *upgrade) join() {
	next := u.decided
	if u.dialer {
		next = u.sendProbe
	}
	u.channel.Pair().Join(u.handshake.pair, u.step(func() { u.step(next)(u.channel.Watch(core.Readable, u)) }))
}

func (u *upgrade) sendProbe() {
	env := u.handshake.env
	u.timer.Fire = func() { u.decline(errProbe) }
	env.Clock.Set(&u.timer, env.Clock.Now.Add(env.probeTime()))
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
		u.handshake.env.Clock.Stop(&u.timer)
		u.decided()
	}
}

func (u *upgrade) decline(why *core.Error) {
	u.close()
	u.handshake.decline(why)
	u.decided()
}

// close gives up the queue pair. u may be nil.
func (u *upgrade) close() {
	if u == nil {
		return
	}
	u.closed = true
	u.handshake.env.Clock.Stop(&u.timer)
	if u.channel != nil {
		u.channel.Abort()
		u.channel = nil
	}
}

// established ends a handshake whose last message has passed on socket. u may be nil.
func (h *handshake) established(socket core.Stream, u *upgrade) *Established {
	made := &Established{Agreed: h.Agreed, Socket: socket, Fallback: h.fallback}
	switch call, overCM := socket.(*rdma.Call); {
	case overCM:
		made.Bare = call.Bare()
	case h.triesVerbs():
		u.channel.Watch(0, nil)
		u.channel.Beside(socket)
		made.Socket, u.channel = u.channel, nil
	case h.local.Verbs != 0 && h.Hello.Verbs == 0:
		made.Fallback = errPeerNoVerbs
	}
	u.close()
	return made
}
