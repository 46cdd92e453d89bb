package netio

import (
	"net/netip"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
)

type stream struct {
	socket
	remote     netip.AddrPort
	connecting bool // it was dialled, and is not known to have reached a peer
}

func (s *stream) RemoteAddr() netip.AddrPort { return s.remote }

func (s *stream) Established() (bool, *core.Error) {
	sys := s.driver.sys
	// SO_ERROR is also zero while a connect is under way, so first ask whether there is a peer.
	switch _, errno := sys.PeerAddr(s.fd); {
	case errno == core.ENOTCONN:
		if errno := sys.SocketError(s.fd); errno != 0 {
			return false, s.driver.connectFailure(s.remote, errno)
		}
		s.driver.marks.Hit(mark.ConnectUnderWay)
		return false, nil
	case errno != 0:
		return false, failure(callConnect, errno)
	case s.selfConnected():
		return false, failure(callConnect, core.ECONNREFUSED)
	}
	s.connecting = false
	return true, nil
}

// selfConnected reports whether, with nobody listening, the kernel has picked the
// destination as our own port.
func (s *stream) selfConnected() bool { return s.LocalAddr() == s.remote }

// Close resets a connection to itself. TIME_WAIT would keep the port from the listener
// that the dialer is waiting for.
func (s *stream) Close() {
	if s.connecting && !s.closed && s.selfConnected() {
		s.tune(core.ResetOnClose, 1)
	}
	s.socket.Close()
}

func (s *stream) Read(bufs [][]byte) (int, *core.Error) {
	n, errno := s.driver.sys.Read(s.fd, bufs)
	switch {
	case errno != 0:
		return 0, moveFailure(callRead, errno)
	case n == 0:
		return 0, core.EOF
	}
	return n, nil
}

func (s *stream) Write(bufs [][]byte) (int, *core.Error) {
	n, errno := s.driver.sys.Write(s.fd, bufs)
	if errno != 0 {
		return 0, moveFailure(callWrite, errno)
	}
	return n, nil
}

// CloseWrite fails only on a broken connection, which the next Read reports.
func (s *stream) CloseWrite() { s.driver.sys.CloseWrite(s.fd) }

const (
	keepAliveProbes = 3
	maxKeepAlive    = 32767 // seconds, Linux's bound
)

func (s *stream) KeepAlive(timeout time.Duration) bool {
	seconds := int(min(max(timeout/(keepAliveProbes+1)/time.Second, 1), maxKeepAlive))
	return s.tune(core.KeepAliveIdle, seconds) && s.tune(core.KeepAliveInterval, seconds) &&
		s.tune(core.KeepAliveCount, keepAliveProbes) && s.tune(core.KeepAlive, 1)
}

func (s *stream) Silence() core.Silence {
	silence, errno := s.driver.sys.Silence(s.fd)
	if errno != 0 {
		return core.Silence{}
	}
	return silence
}
