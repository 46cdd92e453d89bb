package kernel

import (
	"bytes"
	"cmp"
	"net/netip"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/usermem"
	"github.com/fabric/fabric/sim/internal/clock"
)

const (
	datagramOverhead = 256 // bytes of buffer that even an empty one takes
	reorderLatencies = 8   // how late a reordered datagram or a duplicate can be
)

// maxDatagram is by family.
var maxDatagram = [...]int{core.IPv4: 65507, core.IPv6: 65527}

// An inbox is the UDP side of a socket. As on Linux, each buffer takes datagrams until
// it is over its size.
type inbox struct {
	*socket
	peer             netip.AddrPort // valid if it is connected
	size             int            // of each buffer
	queue            list.List[datagram]
	queued, outgoing int       // bytes in the two buffers
	lastDeparture    core.Time // datagrams leave in order
}

type datagram struct {
	from, to netip.AddrPort
	payload  []byte
	inInbox  list.Node[datagram]
}

func (d *datagram) cost() int { return len(d.payload) + datagramOverhead }

func newInbox(s *socket) *inbox {
	return &inbox{socket: s, size: s.machine.linkTo(s.machine).buffer()}
}

func (in *inbox) events() core.Events {
	return when(in.queue.Len() > 0, core.Readable) | when(in.outgoing <= in.size/2, core.Writable)
}

func (in *inbox) connect(addr netip.AddrPort) core.Errno {
	_, source, peer, errno := in.machine.route(in.socket, in.local.Addr(), addr)
	if errno != 0 {
		return errno
	}
	in.local, in.peer = netip.AddrPortFrom(source, in.local.Port()), peer
	return in.autobind()
}

func (in *inbox) send(packet core.Packet) core.Errno {
	if errno := in.autobind(); errno != 0 {
		return errno
	}
	l, source, to, errno := in.machine.route(in.socket, cmp.Or(packet.Local, in.local.Addr()), packet.Addr)
	switch {
	case errno != 0:
		return errno
	case !in.machine.has(source) && source.Is4():
		return core.ENETUNREACH
	case !in.machine.has(source) || to.Port() == 0:
		return core.EINVAL
	case len(packet.Buf) > maxDatagram[familyOf(source)]:
		return core.EMSGSIZE
	case in.outgoing >= in.size:
		return core.EAGAIN
	case !usermem.Accessible(packet.Buf, false):
		return core.EFAULT
	}
	net := in.machine.net
	net.hashBytes(packet.Buf)
	d := datagram{from: netip.AddrPortFrom(source, in.local.Port()), to: to, payload: bytes.Clone(packet.Buf)}
	in.outgoing += d.cost()
	in.lastDeparture = max(in.lastDeparture, net.Clock.Now()).Add(time.Duration(d.cost()) * byteTime)
	net.Clock.Set(&clock.Timer{Fire: func() {
		in.outgoing -= d.cost()
		in.changed()
		l.post(d)
	}}, in.lastDeparture)
	return 0
}

// post sends d on its way. Without a fault, a link keeps datagrams in order.
func (l *link) post(d datagram) {
	if !l.admits() {
		return
	}
	net := l.from.net
	fly := func(late time.Duration) {
		arrived := d
		net.Clock.Set(&clock.Timer{Fire: func() { l.deliver(&arrived) }}, l.lastDatagram.Add(late))
	}
	l.lastDatagram = max(l.lastDatagram, net.after(l.latency()+l.delay))
	if l.suffers(Reorder) {
		fly(l.luck[Reorder].Within(reorderLatencies * net.MaxLatency))
	} else {
		fly(0)
	}
	if l.suffers(Duplicate) {
		fly(l.luck[Duplicate].Within(reorderLatencies * net.MaxLatency))
	}
}

func (l *link) deliver(d *datagram) {
	if !l.delivers() {
		return
	}
	l.notePacket(udp, len(d.payload))
	s := l.to.receiver(core.UDP, d.to)
	if s == nil {
		return
	}
	in := s.inbox
	full := in.queued >= in.size || in.receiveBuffer > 0 && in.queued >= in.receiveBuffer
	if full || in.peer.IsValid() && in.peer != d.from {
		return
	}
	in.queued += d.cost()
	in.queue.Push(&d.inInbox, d)
	in.changed()
}

// receive reports false if the buffer faults, which costs the datagram.
func (in *inbox) receive(packet *core.Packet) bool {
	d := in.queue.Pop()
	in.queued -= d.cost()
	packet.Addr, packet.Len = in.present(d.from), len(d.payload)
	switch ip := d.to.Addr(); {
	case in.packetInfo[familyOf(ip)]:
		packet.Local = ip
	case in.packetInfo[in.family]:
		packet.Local = in.present(d.to).Addr()
	default:
		packet.Local = netip.Addr{}
	}
	return usermem.Copy(packet.Buf, d.payload)
}
