package rdma

import (
	"cmp"
	"encoding/binary"
	"net/netip"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/usermem"
)

const (
	// packetSlots is the number of buffers each way. A datagram that finds none is lost.
	packetSlots = core.PairSends - 1
	nameSize    = core.DatagramName
	// packetSize holds the longest that any MTU lets anyone send, since one that does not
	// fit would stop the queue pair.
	packetSize = core.GRHBytes + 4096
	// maxRoutes bounds the address handles. The oldest makes way.
	maxRoutes = 4096
)

// Packets is a core.PacketSocket on an unreliable queue pair. It sends only to
// addresses that have been given a route.
type Packets struct {
	base
	routes  map[netip.AddrPort]*route
	order   list.List[route]
	leaving list.List[route] // they wait for their last send

	lengths        [packetSlots]int
	first, waiting int
}

type route struct {
	node     list.Node[route]
	to       netip.AddrPort
	ah       core.AH
	qp       uint32
	longest  int
	expires  core.Time
	lastSend uint64
}

// NewPackets makes Packets of a UD pair, and calls done when they are ready or have failed.
func NewPackets(env *Env, pair core.Pair, done func(*core.Error)) *Packets {
	p := &Packets{routes: map[netip.AddrPort]*route{}}
	p.init(env, pair, (*packetEvents)(p))
	pair.Join(core.PairAddr{}, func(err *core.Error) {
		p.fail(err)
		p.allocate(2*packetSlots*packetSize, func() {
			for slot := 0; slot < packetSlots && p.err == nil; slot++ {
				p.receive(slot, p.slot(slot))
			}
			p.flush()
			done(p.err)
		})
	})
	return p
}

// SetName sets the address that receivers are told.
func (p *Packets) SetName(name netip.AddrPort) { p.local = name }

// Addr returns what a peer needs for its route to p.
func (p *Packets) Addr() core.PairAddr { return p.pair.Info().Addr }

func (p *Packets) slot(i int) []byte { return p.memory[i*packetSize:][:packetSize] }

// Routed reports whether there is a route. One expires, since its peer may restart.
func (p *Packets) Routed(to netip.AddrPort) bool {
	r := p.routes[to]
	return r != nil && r.expires > p.env.Clock.Now
}

// Route makes a route.
func (p *Packets) Route(to netip.AddrPort, peer core.PairAddr, done func(*core.Error)) {
	p.pair.Route(peer, func(ah core.AH, err *core.Error) {
		if err == nil && !p.closed {
			if old := p.routes[to]; old != nil {
				p.retire(old)
			} else if len(p.routes) == maxRoutes {
				p.retire(p.order.Front())
			}
			r := &route{to: to, ah: ah, qp: peer.QP, expires: p.env.Clock.Now.Add(p.env.PeerTimeout)}
			r.longest = min(peer.MTU, p.Addr().MTU).Bytes() - nameSize
			p.routes[to] = r
			p.order.Push(&r.node, r)
		}
		done(err)
	})
}

func (p *Packets) retire(r *route) {
	delete(p.routes, r.to)
	p.leaving.Push(&r.node, r)
	p.freeRoutes()
}

func (p *Packets) freeRoutes() {
	for p.leaving.Len() > 0 && p.leaving.Front().lastSend <= p.done {
		p.pair.Unroute(p.leaving.Pop().ah)
	}
}

// packetEvents is the protocol of Packets.
type packetEvents Packets

func (p *packetEvents) retired(uint64) { (*Packets)(p).freeRoutes() }
func (p *packetEvents) released()      {}

func (p *packetEvents) received(slot int, c *core.WorkCompletion) {
	p.lengths[slot] = int(c.Bytes)
	p.waiting++
}

func (p *packetEvents) ready() (events core.Events) {
	if p.waiting > 0 {
		events = core.Readable
	}
	if (*Packets)(p).room() > 0 {
		events |= core.Writable
	}
	return events
}

// ReadPackets implements core.PacketSocket.
func (p *Packets) ReadPackets(packets []core.Packet) (n int, err *core.Error) {
	p.pump()
	for ; p.waiting > 0 && n < len(packets); p.waiting-- {
		slot := p.slot(p.first)
		if b := slot[core.GRHBytes:max(p.lengths[p.first], core.GRHBytes)]; len(b) >= nameSize {
			packets[n].Addr = netip.AddrPortFrom(netip.AddrFrom16([16]byte(b)).Unmap(), binary.BigEndian.Uint16(b[16:]))
			packets[n].Len = len(b) - nameSize
			if !usermem.Copy(packets[n].Buf, b[nameSize:]) {
				err = core.ErrFault
				break
			}
			n++
		}
		p.receive(p.first, slot)
		p.first = (p.first + 1) % packetSlots
	}
	p.flush()
	p.notify()
	if n > 0 {
		return n, nil
	}
	return 0, cmp.Or(p.err, err)
}

var errNoRoute = &core.Error{Code: core.Limit, Detail: "its address handle has made way for others"}

// WritePackets implements core.PacketSocket.
func (p *Packets) WritePackets(packets []core.Packet) (n int, err *core.Error) {
	for p.pump(); n < len(packets) && p.room() > 0 && p.err == nil && err == nil; {
		switch r, buf := p.routes[packets[n].Addr], packets[n].Buf; {
		case r == nil:
			err = errNoRoute
		case len(buf) > r.longest:
			err = core.Errorf(core.Limit, "the MTU allows datagrams of %d bytes", r.longest)
		default:
			name := p.local.Addr().As16()
			b := binary.BigEndian.AppendUint16(append(p.slot(packetSlots + int(p.posted%packetSlots))[:0], name[:]...), p.local.Port())
			if !usermem.Copy(b[len(b):cap(b)], buf) {
				err = core.ErrFault
				break
			}
			work := p.send(core.VerbSend, b[:len(b)+len(buf)], p.key)
			work.Flags |= core.SendSignaled
			work.AH, work.PeerQP, work.QKey, r.lastSend = r.ah, r.qp, core.DatagramKey, work.ID
			n++
		}
	}
	p.flush()
	p.notify()
	if n > 0 {
		return n, nil
	}
	return 0, cmp.Or(p.err, err)
}

// Close implements core.Socket.
func (p *Packets) Close() { p.close(false) }

// room returns how many more sends the queue takes. One place is kept for a probe.
func (p *Packets) room() int { return core.PairSends - 1 - int(p.posted-p.done) }
