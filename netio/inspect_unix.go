//go:build unix

package netio

import (
	"errors"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/zone"
)

// withDescriptor avoids File.Fd, which can make the socket block in every process that shares it.
func withDescriptor(file *os.File, use func(fd int) error) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	var result error
	if err := raw.Control(func(fd uintptr) { result = use(int(fd)) }); err != nil {
		return err
	}
	return result
}

var errOtherSocket = errors.New("another kind of socket")

// inspect describes a socket of TCP or UDP, or says what else file is.
func inspect(file *os.File) (state socketState, problem string) {
	switch err := withDescriptor(file, state.read); {
	case err == nil:
		return state, ""
	case errors.Is(err, errOtherSocket):
		return state, "is a socket of neither TCP nor UDP"
	case errors.Is(err, unix.ENOTSOCK):
		return state, "is not a socket"
	default:
		return state, "is not an open socket: " + err.Error()
	}
}

func (s *socketState) read(fd int) error {
	name, err := unix.Getsockname(fd)
	if err != nil {
		return err
	}
	option := func(level, name int) int {
		value, _ := unix.GetsockoptInt(fd, level, name) // a socket that lacks the option has it off
		return value
	}
	switch name := name.(type) {
	case *unix.SockaddrInet4:
		s.Addr = netip.AddrPortFrom(netip.AddrFrom4(name.Addr), uint16(name.Port))
	case *unix.SockaddrInet6:
		s.Addr = netip.AddrPortFrom(zone.With(netip.AddrFrom16(name.Addr), name.ZoneId).Unmap(), uint16(name.Port))
		s.V6Only = option(unix.IPPROTO_IPV6, unix.IPV6_V6ONLY) != 0
	default:
		return errOtherSocket
	}
	switch option(unix.SOL_SOCKET, unix.SO_TYPE) {
	case unix.SOCK_STREAM:
		s.kind = core.TCP
	case unix.SOCK_DGRAM:
		s.kind = core.UDP
	default:
		return errOtherSocket
	}
	_, err = unix.Getpeername(fd)
	s.connected = err == nil
	// macOS cannot say whether a socket listens, so there a bound one with no peer passes.
	accepts, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
	s.listening = accepts != 0 || err != nil && !s.connected && s.Addr.Port() != 0
	return nil
}
