package kernel

import (
	"net/netip"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/usermem"
)

var _ core.Sys = (*Process)(nil)

// begin starts a call on a socket. It returns an error if the call is to fail, and
// has then broken the connection if the error says so.
func (p *Process) begin(c Call, fd core.FD) (*socket, core.Errno) {
	errno := p.enter(c)
	s := p.socket(c, fd)
	if s == nil {
		return nil, core.EBADF
	}
	switch {
	case errno == 0 || s.conn == nil:
	case c == callSocketError || fatal(errno) && (c == callRead || c == callWrite):
		s.conn.abort(0)
	case fatal(errno):
		s.conn.abort(core.ECONNRESET) // only those three calls take the pending error
	}
	return s, errno
}

// Socket implements core.Sys.
func (p *Process) Socket(family core.Family, kind core.SocketKind) (core.FD, core.Errno) {
	m, fd, errno := p.machine, noFD, p.enter(callSocket)
	switch {
	case errno != 0:
	case !m.addrs[family].IsValid():
		errno = core.EAFNOSUPPORT
	case p.full():
		errno = core.EMFILE
	default:
		s := &socket{machine: m, family: family, kind: kind, local: wildcard(family), options: defaultOptions}
		if kind == core.UDP {
			s.inbox = newInbox(s)
		}
		fd = p.install(s)
	}
	return fd, p.leave(callSocket, noFD, int(fd), errno)
}

// SetOption implements core.Sys.
func (p *Process) SetOption(fd core.FD, option core.Option, value int) core.Errno {
	s, errno := p.begin(callSetOption, fd)
	if errno == 0 {
		errno = s.setOption(option, value)
	}
	return p.leave(callSetOption, fd, 0, errno)
}

// Bind implements core.Sys.
func (p *Process) Bind(fd core.FD, addr netip.AddrPort) core.Errno {
	s, errno := p.begin(callBind, fd)
	if errno == 0 {
		errno = s.bind(addr)
	}
	return p.leave(callBind, fd, 0, errno)
}

// Listen implements core.Sys.
func (p *Process) Listen(fd core.FD, backlog int) core.Errno {
	s, errno := p.begin(callListen, fd)
	if errno == 0 {
		errno = s.listen(backlog)
	}
	return p.leave(callListen, fd, 0, errno)
}

// Accept implements core.Sys.
func (p *Process) Accept(fd core.FD) (core.FD, netip.AddrPort, core.Errno) {
	s, errno := p.begin(callAccept, fd)
	accepted, remote := noFD, netip.AddrPort{}
	switch {
	case s == nil:
	case s.listener == nil:
		errno = core.EINVAL
	case errno != 0:
		if c := s.listener.queue.Front(); c != nil && fatal(errno) {
			s.listener.drop(c)
		}
	case p.full():
		errno = core.EMFILE
	case s.listener.queue.Len() == 0:
		errno = core.EAGAIN
	default:
		c := s.listener.queue.Pop()
		accepted, remote = p.install(c.socket), s.present(c.remote)
	}
	return accepted, remote, p.leave(callAccept, fd, int(accepted), errno)
}

// Connect implements core.Sys.
func (p *Process) Connect(fd core.FD, addr netip.AddrPort) core.Errno {
	s, errno := p.begin(callConnect, fd)
	switch {
	case errno != 0 && errno != core.EINTR && errno != core.EINPROGRESS: // after those two a connect goes on
	case s.kind == core.UDP:
		if errno == 0 {
			errno = s.inbox.connect(addr)
		}
	case s.conn != nil || s.listener != nil:
		p.misuse("connect on descriptor %d, %v", fd, s)
		errno = core.EINVAL
	default:
		if failure := s.connect(addr); failure != 0 {
			errno = failure
		} else if errno == 0 {
			errno = core.EINPROGRESS
		}
	}
	return p.leave(callConnect, fd, 0, errno)
}

// SocketError implements core.Sys.
func (p *Process) SocketError(fd core.FD) core.Errno {
	s, errno := p.begin(callSocketError, fd)
	if errno == 0 && s.conn != nil {
		errno = s.conn.takeError()
	}
	return p.leave(callSocketError, fd, 0, errno)
}

// LocalAddr implements core.Sys.
func (p *Process) LocalAddr(fd core.FD) (addr netip.AddrPort, _ core.Errno) {
	s, errno := p.begin(callLocalAddr, fd)
	if errno == 0 {
		addr = s.present(s.local)
	}
	return addr, p.leave(callLocalAddr, fd, 0, errno)
}

// PeerAddr implements core.Sys.
func (p *Process) PeerAddr(fd core.FD) (addr netip.AddrPort, _ core.Errno) {
	s, errno := p.begin(callPeerAddr, fd)
	switch {
	case errno != 0:
	case s.conn != nil && s.conn.state == established:
		addr = s.present(s.conn.remote)
	case s.inbox != nil && s.inbox.peer.IsValid():
		addr = s.present(s.inbox.peer)
	default:
		errno = core.ENOTCONN
	}
	return addr, p.leave(callPeerAddr, fd, 0, errno)
}

// Silence implements core.Sys.
func (p *Process) Silence(fd core.FD) (silence core.Silence, _ core.Errno) {
	s, errno := p.begin(callSilence, fd)
	if errno == 0 && s.conn != nil {
		silence = s.conn.silence()
	}
	return silence, p.leave(callSilence, fd, silence.Retries, errno)
}

// total returns the size of the buffers of a read or write.
func (p *Process) total(c Call, bufs [][]byte) (n int) {
	if len(bufs) == 0 || len(bufs) > core.MaxVectors {
		p.misuse("%v with %d buffers", c, len(bufs))
	}
	for _, b := range bufs {
		n += len(b)
		if len(b) == 0 {
			p.misuse("%v with an empty buffer", c)
		}
	}
	return n
}

// accessible cuts a transfer of n bytes short at the first buffer that would fault. As in
// Linux, that is an error only if nothing comes before it.
func accessible(bufs [][]byte, n int, write bool) (int, core.Errno) {
	good := 0
	for _, b := range bufs {
		b = b[:min(len(b), n-good)]
		if !usermem.Accessible(b, write) {
			break
		}
		good += len(b)
	}
	if good == 0 && n > 0 {
		return 0, core.EFAULT
	}
	return good, 0
}

// Read implements core.Sys.
func (p *Process) Read(fd core.FD, bufs [][]byte) (n int, _ core.Errno) {
	s, errno := p.begin(callRead, fd)
	room := p.total(callRead, bufs)
	switch {
	case errno != 0:
	case s.conn == nil:
		errno = core.ENOTCONN
	case s.conn.unread() == 0:
		if errno = s.conn.whyNoInput(); errno == core.EAGAIN {
			p.idle(idleCost / 4)
		}
	default:
		n = p.shorten(ShortRead, min(room, s.conn.unread()))
		if n, errno = accessible(bufs, n, true); errno == 0 {
			s.conn.read(bufs, n)
		}
	}
	return n, p.leave(callRead, fd, n, errno)
}

// Write implements core.Sys.
func (p *Process) Write(fd core.FD, bufs [][]byte) (n int, _ core.Errno) {
	s, errno := p.begin(callWrite, fd)
	size := p.total(callWrite, bufs)
	switch {
	case errno != 0:
	case s.conn == nil:
		errno = core.EPIPE
	default:
		if errno = s.conn.whyNoOutput(); errno == 0 {
			n, errno = accessible(bufs, p.shorten(ShortWrite, min(size, s.conn.room())), false)
		}
		if errno == 0 {
			s.conn.write(bufs, n)
		}
	}
	return n, p.leave(callWrite, fd, n, errno)
}

// beginPackets is begin for a call that moves datagrams.
func (p *Process) beginPackets(c Call, fd core.FD, packets []core.Packet) (*socket, core.Errno) {
	s, errno := p.begin(c, fd)
	if s != nil && (s.inbox == nil || len(packets) == 0 || len(packets) > core.MaxPackets) {
		p.misuse("%v with %d packets on %v", c, len(packets), s)
		return s, core.EINVAL
	}
	return s, errno
}

// ReadPackets implements core.Sys.
func (p *Process) ReadPackets(fd core.FD, packets []core.Packet) (n int, _ core.Errno) {
	s, errno := p.beginPackets(callReadPackets, fd, packets)
	if errno == 0 {
		if n = p.shorten(ShortRead, min(len(packets), s.inbox.queue.Len())); n == 0 {
			errno = core.EAGAIN
		}
		for i := range n {
			if !s.inbox.receive(&packets[i]) {
				n, errno = 0, core.EFAULT // the driver gives such a buffer only as the first
				break
			}
		}
	}
	return n, p.leave(callReadPackets, fd, n, errno)
}

// WritePackets implements core.Sys.
func (p *Process) WritePackets(fd core.FD, packets []core.Packet) (n int, _ core.Errno) {
	s, errno := p.beginPackets(callWritePackets, fd, packets)
	if errno == 0 {
		for most := p.shorten(ShortWrite, len(packets)); n < most; n++ {
			if errno = s.inbox.send(packets[n]); errno != 0 {
				break
			}
		}
		if n > 0 {
			errno = 0
		}
	}
	return n, p.leave(callWritePackets, fd, n, errno)
}

// CloseWrite implements core.Sys.
func (p *Process) CloseWrite(fd core.FD) core.Errno {
	s, errno := p.begin(callCloseWrite, fd)
	switch {
	case errno != 0:
	case s.conn == nil || s.conn.state == closed:
		errno = core.ENOTCONN
	default:
		s.conn.closeWrite()
	}
	return p.leave(callCloseWrite, fd, 0, errno)
}

// Close implements core.Sys.
func (p *Process) Close(fd core.FD) core.Errno {
	s, errno := p.begin(callClose, fd)
	if s != nil {
		p.uninstall(fd)
	}
	return p.leave(callClose, fd, 0, errno)
}

// Abort resets a connection, as a close with a linger time of zero would.
func (p *Process) Abort(fd core.FD) {
	if s := p.socket(callClose, fd); s != nil && s.conn != nil {
		s.conn.abort(0)
	}
}
