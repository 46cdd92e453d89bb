package kernel

import (
	"net/netip"
	"slices"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/sim/internal/dice"
)

// Linux's range of ephemeral ports.
const (
	firstEphemeral = 32768
	numEphemeral   = 28232
)

var loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// A Machine is a kernel with an address in each family.
type Machine struct {
	net        *Network
	id         int
	name       string
	addrs      [2]netip.Addr // by family
	maxBacklog int
	dice       *dice.Dice
	luck       luck
	traps      []*Trap
	packets    int       // that have arrived
	computer   *Computer // nil unless it can share memory
	ideal      bool      // see Process.Idealize

	off       bool
	deaf      int // reasons to drop SYNs
	hostile   int // reasons to refuse them
	links     map[*Machine]*link
	ports     map[port][]*socket
	nextPort  int
	conns     list.List[conn] // all that are not closed
	processes []*Process
}

type port struct {
	kind   core.SocketKind
	number uint16
}

// AddMachine adds a machine. It has an IPv6 address only if ipv6 is set.
func (n *Network) AddMachine(name string, maxBacklog int, ipv6 bool) *Machine {
	id := len(n.machines) + 1
	m := &Machine{
		net: n, id: id, name: name, maxBacklog: maxBacklog, dice: n.Dice.Derive(name),
		links: map[*Machine]*link{}, ports: map[port][]*socket{},
	}
	m.luck, m.nextPort = newLuck(m.dice), m.dice.Below(numEphemeral)
	m.addrs[core.IPv4] = netip.AddrFrom4([4]byte{10, byte(id >> 16), byte(id >> 8), byte(id)})
	if ipv6 {
		m.addrs[core.IPv6] = netip.AddrFrom16([16]byte{0: 0xfd, 13: byte(id >> 16), 14: byte(id >> 8), 15: byte(id)})
	}
	for _, ip := range m.Addrs() {
		n.owners[ip] = m
	}
	n.machines = append(n.machines, m)
	return m
}

// Addr returns m's address in a family, which is invalid if it has none.
func (m *Machine) Addr(family core.Family) netip.Addr { return m.addrs[family] }

func (m *Machine) families() int {
	if m.addrs[core.IPv6].IsValid() {
		return 2
	}
	return 1
}

// Addrs returns the addresses by which others reach m.
func (m *Machine) Addrs() []netip.Addr { return slices.Clone(m.addrs[:m.families()]) }

// Loopbacks returns the addresses by which only m reaches itself.
func (m *Machine) Loopbacks() []netip.Addr {
	return []netip.Addr{loopback4, netip.IPv6Loopback()}[:m.families()]
}

func familyOf(ip netip.Addr) core.Family {
	if ip.Is4() {
		return core.IPv4
	}
	return core.IPv6
}

// has reports whether ip is one of m's addresses.
func (m *Machine) has(ip netip.Addr) bool { return ip.IsLoopback() || m.net.owners[ip] == m }

// route finds how s reaches an address, from the given one unless that is a wildcard. It
// returns the link, the source address, and the destination with a wildcard replaced by loopback.
func (m *Machine) route(s *socket, from netip.Addr, to netip.AddrPort) (*link, netip.Addr, netip.AddrPort, core.Errno) {
	ip, family := to.Addr().Unmap(), familyOf(to.Addr().Unmap())
	if familyOf(to.Addr()) != s.family {
		return nil, ip, to, s.wrongFamily()
	}
	if ip.IsUnspecified() {
		ip = m.Loopbacks()[family]
	}
	peer, source := m.net.owners[ip], m.addrs[family]
	if ip.IsLoopback() {
		peer, source = m, m.Loopbacks()[family]
	}
	if from.IsValid() && !from.IsUnspecified() {
		source = from
	}
	switch {
	case peer == nil || familyOf(source) != family || family == core.IPv4 && s.family == core.IPv6 && s.v6Only:
		return nil, source, to, core.ENETUNREACH
	case source.IsLoopback() && peer != m:
		return nil, source, to, core.EINVAL
	}
	return m.linkTo(peer), source, netip.AddrPortFrom(ip, to.Port()), 0
}

// bind gives s an address, with an ephemeral port in place of port 0.
func (m *Machine) bind(s *socket, addr netip.AddrPort) core.Errno {
	if addr.Port() == 0 {
		number, ok := m.ephemeral(s.kind)
		if !ok {
			return core.EADDRNOTAVAIL
		}
		addr = netip.AddrPortFrom(addr.Addr(), number)
	}
	if m.taken(s, addr) {
		return core.EADDRINUSE
	}
	key := port{s.kind, addr.Port()}
	m.ports[key] = append(m.ports[key], s)
	s.local, s.bound = addr, true
	return 0
}

func (m *Machine) ephemeral(kind core.SocketKind) (uint16, bool) {
	for range numEphemeral {
		m.nextPort = (m.nextPort + 1) % numEphemeral
		if number := uint16(firstEphemeral + m.nextPort); len(m.ports[port{kind, number}]) == 0 {
			return number, true
		}
	}
	return 0, false
}

// taken reports whether another socket keeps s from addr.
func (m *Machine) taken(s *socket, addr netip.AddrPort) bool {
	for _, other := range m.ports[port{s.kind, addr.Port()}] {
		shared := s.reuseAddr && other.reuseAddr && other.listener == nil
		overlap := covers(other.local.Addr(), other.v6Only, addr.Addr()) || covers(addr.Addr(), s.v6Only, other.local.Addr())
		if other != s && overlap && !shared {
			return true
		}
	}
	return false
}

// covers reports whether a socket that is bound to one address takes packets for ip.
func covers(bound netip.Addr, v6Only bool, ip netip.Addr) bool {
	return bound == ip || bound.IsUnspecified() && (bound.Is4() == ip.Is4() || bound.Is6() && !v6Only)
}

func (m *Machine) unbind(s *socket) {
	if !s.bound {
		return
	}
	s.bound = false
	key := port{s.kind, s.local.Port()}
	if m.ports[key] = slices.DeleteFunc(m.ports[key], func(other *socket) bool { return other == s }); len(m.ports[key]) == 0 {
		delete(m.ports, key)
	}
}

// receiver returns the listener or datagram socket for an address, or nil.
func (m *Machine) receiver(kind core.SocketKind, addr netip.AddrPort) *socket {
	for _, s := range m.ports[port{kind, addr.Port()}] {
		if (kind == core.UDP || s.listener != nil) && covers(s.local.Addr(), s.v6Only, addr.Addr()) {
			return s
		}
	}
	return nil
}

// Crash ends m's processes, and closes their descriptors.
func (m *Machine) Crash() {
	m.Note(Crash)
	m.killProcesses()
}

// PowerOff makes m forget everything, and fall silent until PowerOn.
func (m *Machine) PowerOff() {
	m.Note(PowerLoss)
	m.off = true
	m.killProcesses()
	for c := m.conns.Front(); c != nil; c = m.conns.Front() {
		c.finish(0)
	}
}

// PowerOn undoes PowerOff.
func (m *Machine) PowerOn() { m.off = false }

func (m *Machine) killProcesses() {
	for _, p := range m.processes {
		p.kill()
	}
	m.processes = nil
}

// DropConnects drops the SYNs that come to m, until heal.
func (m *Machine) DropConnects() (heal func()) {
	m.Note(Partition)
	return raise(&m.deaf)
}

// raise adds one to count, and returns a function that takes it away again. Only the first
// call of that has an effect.
func raise(count *int) (lower func()) {
	*count++
	one := 1
	return func() { *count, one = *count-one, 0 }
}

// Reset resets both ends of every connection between m and peer.
func (m *Machine) Reset(peer *Machine) {
	m.noteFault(Reset, peer.name)
	m.resetTowards(peer)
	peer.resetTowards(m)
}

func (m *Machine) resetTowards(peer *Machine) {
	for c := m.conns.Front(); c != nil; {
		next := c.inMachine.Next()
		if c.link.to == peer && c.state != synSent {
			c.gotReset()
		}
		c = next
	}
}
