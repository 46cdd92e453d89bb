package portable

import (
	"context"
	"maps"
	"net"
	"net/netip"

	"github.com/fabric/fabric/internal/core"
)

// A listener holds one result of accept at a time. Other connections wait in the kernel.
type listener struct {
	inner    *net.TCPListener
	accepted *net.TCPConn
	err      error
	stopped  bool // it has been exported
}

func (l *listener) ready() bool { return l.accepted != nil || l.err != nil }

func (k *socket) bindListener(network string, addr netip.AddrPort) error {
	inner, err := (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), network, addr.String())
	if err == nil {
		k.listener, k.local = &listener{inner: inner.(*net.TCPListener)}, inner.Addr().(*net.TCPAddr).AddrPort()
	}
	return err
}

func (s *sys) Listen(fd core.FD, _ int) core.Errno {
	k := s.lock(fd)
	defer k.mu.Unlock()
	go k.accept()
	return 0
}

func (k *socket) accept() {
	for l, closed := k.listener, false; !closed; {
		if k.unblock != nil {
			k.unblock()
		}
		conn, err := l.inner.AcceptTCP()
		k.mu.Lock()
		l.accepted, l.err = conn, err
		for k.stir(); (l.ready() || l.stopped) && !k.closed; {
			k.changed.Wait()
		}
		closed = k.closed
		if closed {
			l.close()
		}
		k.mu.Unlock()
	}
}

func (l *listener) close() {
	l.inner.Close()
	if l.accepted != nil {
		_ = l.accepted.SetLinger(0) // as the kernel resets those in its backlog
		l.accepted.Close()
		l.accepted = nil
	}
}

func (s *sys) Accept(fd core.FD) (core.FD, netip.AddrPort, core.Errno) {
	k := s.lock(fd)
	defer k.mu.Unlock()
	l := k.listener
	if !l.ready() {
		return 0, netip.AddrPort{}, core.EAGAIN
	}
	conn, err := l.accepted, l.err
	l.accepted, l.err = nil, nil
	k.stir()
	if err != nil {
		return 0, netip.AddrPort{}, errnoOf(err)
	}
	fd, child := s.add(core.TCP, maps.Clone(k.options))
	child.stream = new(stream)
	child.connected(conn)
	return fd, conn.RemoteAddr().(*net.TCPAddr).AddrPort(), 0
}
