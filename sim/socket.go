package sim

import (
	"context"
	"io"
	"net"
	"net/netip"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim/internal/kernel"
)

// A Socket is a bare TCP socket, with which a test plays a stranger or a mock peer.
// The network's faults reach it, and faults of calls do not. It does not count
// against [HostConfig.Descriptors], but must be closed all the same.
//
// Its errors are a [syscall.Errno], a context's, [io.EOF] or [net.ErrClosed].
type Socket struct {
	world   *World
	process *kernel.Process
	fd      core.FD
	closed  bool
}

func (h *Host) socket(ip netip.Addr) (*Socket, error) {
	family := core.IPv4
	if ip.Is6() {
		family = core.IPv6
	}
	fd, errno := h.program.bare.Socket(family, core.TCP)
	if errno != 0 {
		return nil, errno.System()
	}
	return &Socket{world: h.world, process: h.program.bare, fd: fd}, nil
}

// Dial connects a bare socket from h to addr.
func (h *Host) Dial(ctx context.Context, addr netip.AddrPort) (*Socket, error) {
	defer h.world.enter()()
	s, err := h.socket(addr.Addr())
	if err != nil {
		return nil, err
	}
	if errno := s.process.Connect(s.fd, addr); errno != core.EINPROGRESS {
		err = errno.System()
	} else {
		err = s.retry(ctx, core.Writable, s.connected)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Socket) connected() core.Errno {
	if errno := s.process.SocketError(s.fd); errno != 0 {
		return errno
	}
	if _, errno := s.process.PeerAddr(s.fd); errno != 0 {
		return core.EAGAIN
	}
	return 0
}

// Listen returns a bare socket that listens on a port of h's IPv4 addresses.
func (h *Host) Listen(port uint16) (*Socket, error) {
	defer h.world.enter()()
	s, err := h.socket(netip.IPv4Unspecified())
	if err != nil {
		return nil, err
	}
	errno := s.process.Bind(s.fd, netip.AddrPortFrom(netip.IPv4Unspecified(), port))
	if errno == 0 {
		errno = s.process.Listen(s.fd, defaultBacklog)
	}
	if errno != 0 {
		s.Close()
		return nil, errno.System()
	}
	return s, nil
}

// retry repeats call, whenever s has the given events, until it does not give EAGAIN.
func (s *Socket) retry(ctx context.Context, events core.Events, call func() core.Errno) error {
	defer s.world.enter()()
	for !s.closed {
		switch errno := call(); {
		case errno == 0:
			return nil
		case errno != core.EAGAIN:
			return errno.System()
		case !s.process.Await(ctx, s.fd, events):
			return ctx.Err()
		}
	}
	return net.ErrClosed
}

// Accept waits for a connection to a listening socket.
func (s *Socket) Accept(ctx context.Context) (*Socket, error) {
	conn := &Socket{world: s.world, process: s.process}
	err := s.retry(ctx, core.Readable, func() (errno core.Errno) {
		conn.fd, _, errno = s.process.Accept(s.fd)
		return errno
	})
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// Read waits for some bytes, and returns how many it put into buf.
func (s *Socket) Read(ctx context.Context, buf []byte) (n int, err error) {
	if len(buf) == 0 {
		return 0, nil
	}
	err = s.retry(ctx, core.Readable, func() (errno core.Errno) {
		n, errno = s.process.Read(s.fd, [][]byte{buf})
		return errno
	})
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, err
}

// Write waits until the kernel has all of data.
func (s *Socket) Write(ctx context.Context, data []byte) error {
	return s.retry(ctx, core.Writable, func() core.Errno {
		for len(data) > 0 {
			n, errno := s.process.Write(s.fd, [][]byte{data})
			if errno != 0 {
				return errno
			}
			data = data[n:]
		}
		return 0
	})
}

// CloseWrite sends a FIN after what has been written.
func (s *Socket) CloseWrite() {
	defer s.world.enter()()
	if !s.closed {
		s.process.CloseWrite(s.fd)
	}
}

// Close closes s as a program would: with a FIN, or an RST if input is unread. A
// second Close does nothing.
func (s *Socket) Close() {
	defer s.world.enter()()
	if !s.closed {
		s.closed = true
		s.process.Close(s.fd)
	}
}

// Abort closes s with an RST.
func (s *Socket) Abort() {
	defer s.world.enter()()
	if !s.closed {
		s.process.Abort(s.fd)
		s.Close()
	}
}
