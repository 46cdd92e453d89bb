package netio

import (
	"net/netip"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
)

// A socket is a descriptor and its watch.
type socket struct {
	driver  *driver
	fd      core.FD
	closed  bool
	events  core.Events
	token   uint64
	handler core.Handler
	local   netip.AddrPort
}

func (s *socket) Watch(events core.Events, h core.Handler) *core.Error {
	d := s.driver
	s.handler = h
	var errno core.Errno
	switch {
	case events == s.events || s.closed:
		return nil
	case events == 0:
		d.poller.Remove(s.fd) // it fails only for a descriptor that is not watched
		delete(d.watched, s.token)
	case s.events == 0:
		d.tokens++
		s.token = d.tokens
		if errno = d.poller.Add(s.fd, events, s.token); errno == 0 {
			d.watched[s.token] = s
		}
	default:
		if errno = d.poller.Modify(s.fd, events, s.token); errno != 0 {
			s.Watch(0, nil) // events that nobody wants any more would spin the loop
		}
	}
	if errno != 0 {
		return failure("watch", errno)
	}
	s.events = events
	return nil
}

func (s *socket) LocalAddr() netip.AddrPort {
	if !s.local.IsValid() && !s.closed {
		s.learnAddr() // on failure the address stays unknown, which harms nothing
	}
	return s.local
}

func (s *socket) learnAddr() core.Errno {
	addr, errno := s.driver.sys.LocalAddr(s.fd)
	if errno == 0 {
		s.local = unmap(addr)
	}
	return errno
}

// tune sets an option that the socket works without, and reports whether it could.
func (s *socket) tune(option core.Option, value int) bool {
	return s.driver.sys.SetOption(s.fd, option, value) == 0
}

func (s *socket) Close() {
	if s.closed {
		return
	}
	// Closing alone would leave the watch if a child between fork and exec holds a copy.
	s.Watch(0, nil)
	s.closed = true
	s.driver.sys.Close(s.fd)
}

type acceptor struct{ socket }

func (a *acceptor) Accept() (core.Stream, *core.Error) {
	fd, addr, errno := a.driver.sys.Accept(a.fd)
	switch errno {
	case 0:
		return &stream{socket: socket{driver: a.driver, fd: fd}, remote: unmap(addr)}, nil
	case core.EAGAIN, core.EINTR, core.ECONNABORTED: // if another is waiting, the next poll says so
		a.driver.marks.HitIf(errno == core.ECONNABORTED, mark.AcceptAborted)
		return nil, nil
	default:
		return nil, failure(callAccept, errno)
	}
}
