package cm

import (
	"net/netip"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/timer"
	"github.com/fabric/fabric/proto/internal/wire"
)

const (
	// The pause before a datagram is sent again doubles from the first of these to
	// the second, or to a share of PeerTimeout if that is less.
	firstResend = 20 * time.Millisecond
	maxResend   = 500 * time.Millisecond
	resendShare = 20
	// maxDatagrams bounds what a UDP carrier reads in one turn.
	maxDatagrams = 64
)

// A port is a UDP socket for handshakes.
type port struct {
	socket core.PacketSocket
	buf    [wire.DatagramHeader + wire.MaxCM]byte
	closed bool
}

// write treats a failure as one more way to lose a datagram.
func (p *port) write(b []byte, to netip.AddrPort) {
	if !p.closed {
		p.socket.WritePackets([]core.Packet{{Buf: b, Addr: to}})
	}
}

// read passes on the datagrams that have come, and drops what is not ours.
func (p *port) read(handle func(wire.Datagram, netip.AddrPort)) {
	packets := []core.Packet{{Buf: p.buf[:]}}
	for i := 0; i < maxDatagrams && !p.closed; i++ {
		if n, _ := p.socket.ReadPackets(packets); n == 0 {
			return
		}
		if size := packets[0].Len; size <= len(p.buf) {
			if d, ok := wire.ParseDatagram(p.buf[:size]); ok {
				handle(d, packets[0].Addr)
			}
		}
	}
}

func (p *port) localIP() netip.Addr { return p.socket.LocalAddr().Addr() }

func (p *port) close() {
	p.closed = true
	p.socket.Close()
}

// A caller is the dialer's carrier over UDP. It repeats its last message until that
// is answered, and the listener's side only ever answers.
type caller struct {
	port
	env      *Env
	to       netip.AddrPort
	party    party
	current  wire.Datagram
	answered bool // the listener has been heard from
	pause    time.Duration
	timer    timer.Timer // runs until current is answered
}

func newCaller(env *Env, from netip.Addr, to netip.AddrPort, p party) (*caller, *core.Error) {
	switch {
	case from.IsValid():
	case to.Addr().Is4():
		from = netip.IPv4Unspecified()
	default:
		from = netip.IPv6Unspecified()
	}
	socket, err := env.IO.Bind(netip.AddrPortFrom(from, 0))
	if err != nil {
		return nil, err
	}
	c := &caller{port: port{socket: socket}, env: env, to: to, party: p, current: wire.Datagram{Attempt: env.Random()}}
	c.timer.Fire = c.resend
	if err := socket.Watch(core.Readable, c); err != nil {
		socket.Close()
		return nil, err
	}
	return c, nil
}

func (c *caller) send(m *wire.CM) {
	c.current.Step++
	c.current.Message, c.pause = m.Append(nil), firstResend
	c.resend()
}

func (c *caller) resend() {
	c.write(c.current.Append(nil), c.to)
	c.pause = min(c.pause, maxResend, c.env.PeerTimeout/resendShare)
	c.env.Clock.Set(&c.timer, c.env.Clock.Now.Add(c.env.jitter(c.pause)))
	c.pause *= 2
}

// HandleReady implements core.Handler.
func (c *caller) HandleReady(core.Events) { c.read(c.handleDatagram) }

var errForgotten = &core.Error{Code: core.Reset, Detail: "the listener has dropped the handshake"}

// handleDatagram knows an answer by its attempt, since a listener with several
// addresses may answer from another.
func (c *caller) handleDatagram(d wire.Datagram, _ netip.AddrPort) {
	if d.Attempt != c.current.Attempt || d.Step != c.current.Step || !c.timer.Running() {
		return
	}
	c.answered = true
	switch {
	case len(d.Message) > 0:
		c.env.Clock.Stop(&c.timer)
		if m, err := wire.ParseCM(d.Message); err != nil {
			c.party.handleFailure(err)
		} else {
			c.party.handleMessage(m)
		}
	case c.current.Cookie == wire.Cookie{}:
		c.current.Cookie, c.pause = d.Cookie, firstResend
		c.resend()
	case d.Cookie == wire.Cookie{}:
		c.party.handleFailure(errForgotten)
	}
}

func (c *caller) close() {
	c.env.Clock.Stop(&c.timer)
	c.port.close()
}
