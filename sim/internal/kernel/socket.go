package kernel

import (
	"fmt"
	"net/netip"

	"github.com/fabric/fabric/internal/core"
)

// A socket is the file behind a socket's descriptor. At most one of its roles is set, and
// a TCP socket starts with none.
type socket struct {
	machine *Machine
	family  core.Family
	kind    core.SocketKind
	local   netip.AddrPort // never a mapped address
	bound   bool           // it is in the machine's table of ports
	options
	watches []*watch

	listener *listener
	conn     *conn
	inbox    *inbox
	notifier *Notifier // not a socket at all, but a poller watches it as one
	unix     *unixEnd
	memory   *memoryFile // no socket either
}

// options are what an accepted socket inherits.
type options struct {
	reuseAddr, v6Only, latePort, keepAlive bool
	resetOnClose                           bool
	packetInfo                             [2]bool // by family

	unsentLimit, receiveBuffer        int // 0 if not set
	keepIdle, keepInterval, keepCount int
}

// Linux's defaults and bounds.
var defaultOptions = options{keepIdle: 7200, keepInterval: 75, keepCount: 9}

const (
	maxKeepSeconds = 32767
	maxKeepCount   = 127
)

func (s *socket) String() string {
	switch {
	case s.notifier != nil:
		return s.notifier.what
	case s.unix != nil:
		return "a Unix socket"
	case s.memory != nil:
		return "a file of shared memory"
	case s.listener != nil:
		return fmt.Sprintf("a listener on %v", s.local)
	case s.conn != nil:
		return fmt.Sprintf("a connection from %v to %v", s.local, s.conn.remote)
	case s.inbox != nil:
		return fmt.Sprintf("a UDP socket on %v", s.local)
	default:
		return "an unconnected TCP socket"
	}
}

// events returns what a poll would report.
func (s *socket) events() core.Events {
	switch {
	case s.conn != nil:
		return s.conn.events()
	case s.listener != nil:
		return when(s.listener.queue.Len() > 0, core.Readable)
	case s.inbox != nil:
		return s.inbox.events()
	case s.notifier != nil:
		return when(s.notifier.readable, core.Readable)
	case s.unix != nil:
		return s.unix.events()
	default:
		return core.Writable | core.Broken
	}
}

func when(condition bool, events core.Events) core.Events {
	if condition {
		return events
	}
	return 0
}

// changed tells those who watch s that it may have become ready.
func (s *socket) changed() {
	for _, w := range s.watches {
		w.check()
	}
}

func (s *socket) release() {
	for len(s.watches) > 0 {
		s.watches[0].end()
	}
	s.machine.unbind(s)
	switch {
	case s.conn != nil:
		s.conn.close()
	case s.listener != nil:
		s.listener.close()
	case s.notifier != nil:
		s.notifier.released()
	case s.unix != nil:
		s.unix.close()
	}
}

func (s *socket) setOption(option core.Option, value int) core.Errno {
	number := func(field *int, most int) core.Errno {
		if value < 1 || value > most {
			return core.EINVAL
		}
		*field = value
		return 0
	}
	var errno core.Errno
	switch option {
	case core.ReuseAddr:
		s.reuseAddr = value != 0
	case core.V6Only:
		if s.bound {
			return core.EINVAL
		}
		s.v6Only = value != 0
	case core.NoDelay, core.Reno, core.WindowClamp: // the model never holds data back
	case core.UnsentLimit:
		s.unsentLimit = value
	case core.LatePort:
		s.latePort = value != 0
	case core.ReceiveBuffer:
		s.receiveBuffer = value
	case core.KeepAlive:
		s.keepAlive = value != 0
	case core.ResetOnClose:
		s.resetOnClose = true
	case core.PacketInfo4:
		s.packetInfo[core.IPv4] = value != 0
	case core.PacketInfo6:
		s.packetInfo[core.IPv6] = value != 0
	case core.KeepAliveIdle:
		errno = number(&s.keepIdle, maxKeepSeconds)
	case core.KeepAliveInterval:
		errno = number(&s.keepInterval, maxKeepSeconds)
	case core.KeepAliveCount:
		errno = number(&s.keepCount, maxKeepCount)
	}
	if s.conn != nil {
		s.conn.startKeepAlive()
	}
	return errno
}

func (s *socket) wrongFamily() core.Errno {
	if s.family == core.IPv6 {
		return core.EINVAL // the address is too short
	}
	return core.EAFNOSUPPORT
}

func (s *socket) bind(addr netip.AddrPort) core.Errno {
	m, ip := s.machine, addr.Addr().Unmap()
	switch {
	case familyOf(addr.Addr()) != s.family:
		return s.wrongFamily()
	case s.bound || s.conn != nil:
		return core.EINVAL
	case !ip.IsUnspecified() && !m.has(ip):
		return core.EADDRNOTAVAIL
	case addr.Port() == 0 && s.latePort:
		s.local = netip.AddrPortFrom(ip, 0)
		return 0
	default:
		return m.bind(s, netip.AddrPortFrom(ip, addr.Port()))
	}
}

// autobind gives s a port, if it has none.
func (s *socket) autobind() core.Errno {
	if s.bound {
		return 0
	}
	return s.machine.bind(s, s.local)
}

// present returns addr as s's program sees it.
func (s *socket) present(addr netip.AddrPort) netip.AddrPort {
	if ip := addr.Addr(); s.family == core.IPv6 && ip.Is4() {
		return netip.AddrPortFrom(netip.AddrFrom16(ip.As16()), addr.Port())
	}
	return addr
}

func wildcard(family core.Family) netip.AddrPort {
	if family == core.IPv4 {
		return netip.AddrPortFrom(netip.IPv4Unspecified(), 0)
	}
	return netip.AddrPortFrom(netip.IPv6Unspecified(), 0)
}
