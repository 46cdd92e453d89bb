package cm

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"hash"
	"net/netip"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/timer"
	"github.com/fabric/fabric/proto/internal/wire"
)

// maxCalls bounds the attempts that a listener remembers, ended ones included.
const maxCalls = 1 << 14

// An answerer is a listener's UDP socket. It keeps nothing for a dialer until that
// has sent a cookie back, and remembers an attempt until every cookie for it has
// expired, so a late copy never makes a second request.
type answerer struct {
	port
	listener    *Listener
	mac         hash.Hash
	calls       map[uint64]*call // by attempt
	live, ended list.List[call]
	floor       uint64              // cookies that expire by then are void, since their calls may be forgotten
	offers      map[[2]uint64]*call // by token
}

// A path is the two ends of a datagram that has come. An answer goes back along it, since
// a firewall drops one from another of our addresses.
type path struct {
	peer  netip.AddrPort
	local netip.Addr // invalid if the socket has only one, or cannot tell
}

// A call is the listener's carrier for one attempt.
type call struct {
	answerer *answerer
	node     list.Node[call]
	forget   timer.Timer
	path     path
	attempt  uint64
	expires  uint64 // of its cookie
	step     uint8
	answer   []byte   // to that step, kept to be repeated
	request  *Request // nil once it has ended
	token    [2]uint64
	rejected bool
}

func newAnswerer(l *Listener) (*answerer, *core.Error) {
	socket, err := l.bindPackets()
	if err != nil {
		return nil, err
	}
	var key []byte
	for len(key) < sha256.Size {
		key = binary.LittleEndian.AppendUint64(key, l.env.Random())
	}
	a := &answerer{
		port: port{socket: socket}, listener: l, mac: hmac.New(sha256.New, key),
		calls: map[uint64]*call{}, offers: map[[2]uint64]*call{},
	}
	if err := socket.Watch(core.Readable, a); err != nil {
		socket.Close()
		return nil, err
	}
	return a, nil
}

func (l *Listener) bindPackets() (core.PacketSocket, *core.Error) {
	if file := l.cfg.Files.UDP; file != nil {
		return l.env.IO.InheritPackets(file)
	}
	return l.env.IO.Bind(l.Addr())
}

func (a *answerer) cookie(from netip.AddrPort, attempt, expires uint64) wire.Cookie {
	a.mac.Reset()
	a.mac.Write(from.AppendTo(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, attempt), expires)))
	return wire.Cookie{Expires: expires, Tag: [16]byte(a.mac.Sum(nil))}
}

// HandleReady implements core.Handler.
func (a *answerer) HandleReady(core.Events) {
	packets := []core.Packet{{Buf: a.buf[:]}}
	for i := 0; i < maxDatagrams && !a.closed; i++ {
		if n, _ := a.socket.ReadPackets(packets); n == 0 {
			return
		}
		packet := packets[0]
		if packet.Len > len(a.buf) {
			continue
		}
		if d, ok := wire.ParseDatagram(a.buf[:packet.Len]); ok {
			a.handleDatagram(d, path{packet.Addr, packet.Local})
		}
	}
}

// reply treats a failure as one more way to lose a datagram.
func (a *answerer) reply(b []byte, along path) {
	if !a.closed {
		a.socket.WritePackets([]core.Packet{{Buf: b, Addr: along.peer, Local: along.local}})
	}
}

// handleDatagram never answers an unproven address with more than it has sent.
func (a *answerer) handleDatagram(d wire.Datagram, came path) {
	env, from := a.listener.env, came.peer
	m, err := wire.ParseCM(d.Message)
	if err != nil || !m.Marked {
		return
	}
	c := a.calls[d.Attempt]
	bare := wire.Datagram{Step: d.Step, Attempt: d.Attempt}
	switch proven := d.Cookie == a.cookie(from, d.Attempt, d.Cookie.Expires); {
	case d.Cookie == wire.Cookie{}:
		if c == nil {
			bare.Cookie = a.cookie(from, d.Attempt, uint64(env.Clock.Now.Add(env.PeerTimeout)))
			a.reply(bare.Append(nil), came)
		}
	case proven && c == nil && d.Step == 1 && d.Cookie.Expires > max(uint64(env.Clock.Now), a.floor):
		a.admit(d, came, m)
	case !proven || c == nil || c.request == nil && !c.rejected:
		env.Marks.Hit(mark.DatagramTooLate)
		a.reply(bare.Append(nil), came)
	case c.path.peer != from:
	case d.Step == c.step && c.answer != nil:
		env.Marks.Hit(mark.AnswerRepeated)
		a.reply(c.answer, came)
	case d.Step == c.step+1 && c.answer != nil && c.request != nil:
		c.step, c.answer = d.Step, nil
		c.request.handleMessage(m)
	}
}

// admit starts a handshake if there is room. Otherwise the dialer will try again.
func (a *answerer) admit(d wire.Datagram, came path, m *wire.CM) {
	l := a.listener
	if oldest := a.ended.Front(); len(a.calls) == maxCalls && oldest != nil {
		a.floor = max(a.floor, oldest.expires)
		oldest.drop()
	}
	// A silent connection may be the link of a handshake that has its place already.
	links, age := min(a.links(), l.silent.Len()), time.Duration(0)
	if links == l.silent.Len() {
		age = grace
	}
	if len(a.calls) == maxCalls || l.full(links) && !l.evict(age) {
		return
	}
	c := &call{answerer: a, path: came, attempt: d.Attempt, expires: d.Cookie.Expires, step: d.Step, request: l.newRequest(came.peer)}
	c.request.carrier = c
	c.request.handshake.useUDP()
	c.forget.Fire = c.drop
	l.env.Clock.Set(&c.forget, l.env.Clock.Now.Add(l.env.PeerTimeout).Add(l.env.PeerTimeout))
	a.calls[d.Attempt] = c
	a.live.Push(&c.node, c)
	c.request.handleMessage(m)
}

// offer returns the link for an accept: a TCP connection to the listener's own port.
func (a *answerer) offer(r *Request) wire.Hello {
	c := r.carrier.(*call)
	c.token = [2]uint64{r.env.Random() | 1, r.env.Random()}
	a.offers[c.token] = c
	return wire.Hello{Port: uint64(a.listener.Addr().Port()), Token: c.token}
}

// links returns how many TCP connections are due, for handshakes that already have a place.
func (a *answerer) links() int {
	if a == nil {
		return 0
	}
	return len(a.offers)
}

// owner returns the request whose token a ready has brought, or nil.
func (a *answerer) owner(ready *wire.CM) *Request {
	if a != nil {
		if c := a.offers[a.listener.env.tokenIn(ready)]; c != nil {
			return c.request
		}
	}
	return nil
}

func (a *answerer) close() {
	a.port.close()
	for _, calls := range []*list.List[call]{&a.live, &a.ended} {
		for calls.Len() > 0 {
			calls.Front().drop()
		}
	}
}

func (c *call) send(m *wire.CM) {
	c.rejected = m.Type == wire.Reject
	c.answer = (&wire.Datagram{Step: c.step, Attempt: c.attempt, Message: m.Append(nil)}).Append(nil)
	c.answerer.reply(c.answer, c.path)
}

func (c *call) localIP() netip.Addr { return cmp.Or(c.path.local, c.answerer.localIP()) }

// close lingers, to repeat a reject.
func (c *call) close() {
	delete(c.answerer.offers, c.token)
	if c.node.Linked() {
		c.answerer.ended.Push(&c.node, c)
	}
	c.request = nil
	if !c.rejected {
		c.answer = nil
	}
}

func (c *call) drop() {
	c.answerer.listener.env.Clock.Stop(&c.forget)
	delete(c.answerer.calls, c.attempt)
	c.node.Remove()
}
