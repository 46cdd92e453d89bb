package kernel

import (
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim/internal/clock"
)

type packetKind uint8

const (
	syn packetKind = iota
	synAck
	ack
	data
	fin
	probe // asks for an ack
	rst
	udp
	rdma
)

var packetNames = [...]string{"syn", "syn-ack", "ack", "data", "fin", "probe", "rst", "datagram", "rdma"}

const (
	maxSegment = 64 << 10        // as with segmentation offload
	byteTime   = time.Nanosecond // 8 Gbit/s
)

// A segment is a TCP packet on its way. It names the ends of its connection
// directly, so a stray one never reaches a newer connection on the same ports.
type segment struct {
	kind       packetKind
	link       *link
	from, to   *conn // to is nil in a SYN, and from in the RST that refuses one
	start, end int64
	ack, edge  int64
	timer      clock.Timer
}

// transmit sends a segment to c's peer, with the latest acknowledgment and window.
func (c *conn) transmit(kind packetKind, start, end int64) {
	net := c.machine.net
	c.offered = c.window()
	if !c.link.admits() {
		return
	}
	delay := c.latency + c.link.delay
	if net.Clock.Now() < c.lateUntil {
		delay += c.lateBy
	}
	if kind == data && c.link.suffers(Reorder) { // other connections overtake it
		delay += c.link.luck[Reorder].Within(reorderLatencies * net.MaxLatency)
	}
	c.lastArrival = max(c.lastArrival, net.after(delay)).Add(time.Duration(end-start) * byteTime)
	g := net.launch(c.link, kind, c, c.peer, c.lastArrival)
	g.start, g.end, g.ack, g.edge = start, end, c.received, c.offered
	if c.finReceived {
		g.ack++
	}
}

func (n *Network) launch(l *link, kind packetKind, from, to *conn, arrival core.Time) *segment {
	var g *segment
	if last := len(n.spare) - 1; last >= 0 {
		g, n.spare = n.spare[last], n.spare[:last]
	} else {
		g = new(segment)
		g.timer.Fire = g.arrive
	}
	*g = segment{kind: kind, link: l, from: from, to: to, timer: g.timer}
	n.Clock.Set(&g.timer, arrival)
	return g
}

func (g *segment) arrive() {
	if g.link.delivers() {
		g.link.notePacket(g.kind, int(g.end-g.start))
		g.dispatch()
	}
	net := g.link.to.net
	net.spare = append(net.spare, g)
}

func (g *segment) dispatch() {
	switch c := g.to; {
	case g.kind == syn:
		g.link.to.gotSyn(g)
	case c.state == synSent && g.kind == synAck:
		c.gotSynAck(g)
	case g.kind == rst:
		if c.peer == g.from && c.machine.net.Clock.Now() >= c.deafUntil {
			c.gotReset()
		}
	case c.state == closed || c.peer != g.from:
		g.refuse()
	default:
		c.got(g)
	}
}

// refuse answers a segment that belongs to no connection.
func (g *segment) refuse() {
	m, sender := g.link.to, g.from
	if c := g.to; c != nil && c.finished() && g.kind == fin {
		c.transmit(ack, 0, 0) // as in TIME_WAIT: the last ack was lost
		return
	}
	arrival := m.net.after(sender.latency + m.linkTo(g.link.from).delay)
	if g.to != nil {
		arrival = max(arrival, g.to.lastArrival) // it must not overtake what that end sent
	}
	if back := m.linkTo(g.link.from); back.admits() {
		m.net.launch(back, rst, g.to, sender, arrival)
	}
}
