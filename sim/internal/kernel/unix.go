package kernel

import (
	"cmp"
	"net/netip"

	"github.com/fabric/fabric/internal/core"
)

var _ core.SharedSys = (*Process)(nil)

// unixBuffer is how many bytes a Unix socket holds. Linux's takes about as many writes of one byte.
const unixBuffer = 256

// A Computer is what the machines that can share memory have in common: the abstract names
// of Unix sockets. Each keeps its own addresses and ports.
type Computer struct {
	names map[string]*unixEnd
}

// NewComputer returns one with no machines.
func NewComputer() *Computer { return &Computer{names: map[string]*unixEnd{}} }

// Join makes m a part of c.
func (m *Machine) Join(c *Computer) { m.computer = c }

// A unixEnd is a Unix stream socket. What is sent arrives at once.
type unixEnd struct {
	socket  socket
	name    string
	backlog int // 0 unless it listens
	queue   []*unixEnd

	peer         *unixEnd
	input        []byte
	passed       *memoryFile // comes with the input
	ended, reset bool        // the peer has closed, and has left input unread
}

func newUnixEnd(m *Machine) *unixEnd {
	u := new(unixEnd)
	u.socket = socket{machine: m, unix: u}
	return u
}

func (u *unixEnd) events() core.Events {
	return when(len(u.input)+len(u.queue) > 0, core.Readable) | when(u.ended, core.Readable|core.PeerClosed|core.Broken)
}

func (u *unixEnd) close() {
	delete(u.socket.machine.computer.names, u.name)
	for _, waiting := range u.queue {
		waiting.close()
	}
	if peer := u.peer; peer != nil && !u.ended {
		peer.ended, peer.reset = true, len(u.input) > 0
		peer.socket.changed()
	}
}

// beginUnix starts a call on a Unix socket.
func (p *Process) beginUnix(c Call, fd core.FD) (*unixEnd, core.Errno) {
	s, errno := p.begin(c, fd)
	if s == nil || s.unix == nil {
		p.misuse("%v on descriptor %d, which is not a Unix socket", c, fd)
		return nil, core.EBADF
	}
	return s.unix, errno
}

// HasAddr implements core.SharedSys.
func (p *Process) HasAddr(ip netip.Addr) core.Errno {
	errno := p.enter(callHasAddr)
	if owner := p.machine.net.owners[ip]; owner == nil || owner.computer != p.machine.computer {
		errno = cmp.Or(errno, core.EADDRNOTAVAIL)
	}
	return p.leave(callHasAddr, noFD, 0, errno)
}

// User implements core.SharedSys. There is only one.
func (*Process) User() uint32 { return 0 }

// StrictOvercommit implements core.SharedSys.
func (*Process) StrictOvercommit() bool { return false }

// RefuseFDs implements core.SharedSys, as a kernel without that option does.
func (*Process) RefuseFDs(core.FD) {}

// PeerUser implements core.SharedSys.
func (p *Process) PeerUser(fd core.FD) (uint32, core.Errno) {
	_, errno := p.beginUnix(callPeerUser, fd)
	return p.User(), p.leave(callPeerUser, fd, 0, errno)
}

// create ends a call that makes a descriptor for s.
func (p *Process) create(c Call, s *socket) (core.FD, core.Errno) {
	fd, errno := noFD, p.enter(c)
	switch {
	case errno != 0:
	case p.full():
		errno = core.EMFILE
	default:
		fd = p.install(s)
	}
	return fd, p.leave(c, noFD, int(fd), errno)
}

// UnixSocket implements core.SharedSys.
func (p *Process) UnixSocket() (core.FD, core.Errno) {
	return p.create(callUnixSocket, &newUnixEnd(p.machine).socket)
}

// UnixBind implements core.SharedSys.
func (p *Process) UnixBind(fd core.FD, name string) core.Errno {
	u, errno := p.beginUnix(callUnixBind, fd)
	switch names := p.machine.computer.names; {
	case errno != 0:
	case names[name] != nil:
		errno = core.EADDRINUSE
	default:
		u.name, names[name] = name, u
	}
	return p.leave(callUnixBind, fd, 0, errno)
}

// UnixListen implements core.SharedSys.
func (p *Process) UnixListen(fd core.FD, backlog int) core.Errno {
	u, errno := p.beginUnix(callUnixListen, fd)
	if errno == 0 {
		u.backlog = backlog + 1
	}
	return p.leave(callUnixListen, fd, 0, errno)
}

// UnixConnect implements core.SharedSys.
func (p *Process) UnixConnect(fd core.FD, name string) core.Errno {
	u, errno := p.beginUnix(callUnixConnect, fd)
	switch listener := p.machine.computer.names[name]; {
	case errno != 0:
	case listener == nil || listener.backlog == 0:
		errno = core.ECONNREFUSED
	case len(listener.queue) == listener.backlog:
		errno = core.EAGAIN
	default:
		u.peer = newUnixEnd(listener.socket.machine)
		u.peer.peer, listener.queue = u, append(listener.queue, u.peer)
		listener.socket.changed()
	}
	return p.leave(callUnixConnect, fd, 0, errno)
}

// UnixAccept implements core.SharedSys.
func (p *Process) UnixAccept(fd core.FD) (core.FD, core.Errno) {
	u, errno := p.beginUnix(callUnixAccept, fd)
	accepted := noFD
	switch {
	case errno != 0:
	case p.full():
		errno = core.EMFILE
	case len(u.queue) == 0:
		errno = core.EAGAIN
	default:
		accepted, u.queue = p.install(&u.queue[0].socket), u.queue[1:]
	}
	return accepted, p.leave(callUnixAccept, fd, int(accepted), errno)
}

func (u *unixEnd) send(data []byte) (int, core.Errno) {
	switch {
	case u.peer == nil:
		return 0, core.ENOTCONN
	case u.ended:
		return 0, core.EPIPE
	case len(u.peer.input)+len(data) > unixBuffer:
		return 0, core.EAGAIN
	}
	u.peer.input = append(u.peer.input, data...)
	u.peer.socket.changed()
	return len(data), 0
}

// receive makes p see all stores so far, as a call into a real kernel does.
func (p *Process) receive(u *unixEnd, data []byte) (n int, passed *memoryFile, _ core.Errno) {
	p.synced = p.machine.net.stores
	n, passed = copy(data, u.input), u.passed
	u.input, u.passed = u.input[n:], nil
	switch {
	case n > 0:
	case u.reset:
		u.reset = false
		return 0, nil, core.ECONNRESET
	case !u.ended:
		return 0, nil, core.EAGAIN
	}
	p.progress++
	return n, passed, 0
}

// UnixSend implements core.SharedSys.
func (p *Process) UnixSend(fd core.FD, data []byte) (n int, _ core.Errno) {
	u, errno := p.beginUnix(callUnixSend, fd)
	if errno == 0 {
		n, errno = u.send(data)
	}
	return n, p.leave(callUnixSend, fd, n, errno)
}

// UnixReceive implements core.SharedSys.
func (p *Process) UnixReceive(fd core.FD, data []byte) (n int, _ core.Errno) {
	u, errno := p.beginUnix(callUnixReceive, fd)
	if errno == 0 {
		n, _, errno = p.receive(u, data)
	}
	return n, p.leave(callUnixReceive, fd, n, errno)
}

// SendFD implements core.SharedSys, for a file of memory.
func (p *Process) SendFD(fd core.FD, data []byte, passed core.FD) (n int, _ core.Errno) {
	u, errno := p.beginUnix(callSendFD, fd)
	file := p.memory(callSendFD, passed)
	if errno == 0 {
		n, errno = u.send(data)
	}
	if errno == 0 {
		u.peer.passed = file
	}
	return n, p.leave(callSendFD, fd, n, errno)
}

// ReceiveFD implements core.SharedSys. A descriptor for which p has no room is dropped.
func (p *Process) ReceiveFD(fd core.FD, data []byte) (n int, passed core.FD, _ core.Errno) {
	u, errno := p.beginUnix(callReceiveFD, fd)
	var file *memoryFile
	if errno == 0 {
		n, file, errno = p.receive(u, data)
	}
	passed = core.NoFD
	if file != nil && !p.full() {
		passed = p.install(&socket{machine: p.machine, memory: file})
	}
	return n, passed, p.leave(callReceiveFD, fd, n, errno)
}
