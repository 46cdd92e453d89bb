package netio

import (
	"net/netip"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
)

type stream struct {
	socket
	remote netip.AddrPort
}

func (s *stream) RemoteAddr() netip.AddrPort { return s.remote }

func (s *stream) Established() (bool, *core.Error) {
	sys := s.driver.sys
	if errno := sys.SocketError(s.fd); errno != 0 {
		return false, failure("connect", errno)
	}
	// No error also describes a connect that is still under way.
	switch _, errno := sys.PeerAddr(s.fd); {
	case errno == core.ENOTCONN:
		s.driver.marks.Hit(mark.ConnectUnderWay)
		return false, nil
	case errno != 0:
		return false, failure("connect", errno)
	case s.LocalAddr() == s.remote:
		// With nobody listening, the kernel picked the destination as our own port.
		return false, failure("connect", core.ECONNREFUSED)
	}
	return true, nil
}

func (s *stream) Read(bufs [][]byte) (int, *core.Error) {
	n, errno := s.driver.sys.Read(s.fd, bufs)
	switch {
	case errno != 0:
		return 0, moveFailure("read", errno)
	case n == 0:
		return 0, core.EOF
	}
	return n, nil
}

func (s *stream) Write(bufs [][]byte) (int, *core.Error) {
	n, errno := s.driver.sys.Write(s.fd, bufs)
	if errno != 0 {
		return 0, moveFailure("write", errno)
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
