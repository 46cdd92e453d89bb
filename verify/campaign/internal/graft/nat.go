package graft

import (
	"net/netip"

	"github.com/fabric/fabric/internal/core"
)

// NAT returns a kernel on which those who dial one port seem to come from other ports than their own.
func NAT(sys core.Sys, port uint16) core.Sys { return natSys{sys, port, map[core.FD]uint16{}} }

type natSys struct {
	core.Sys
	port  uint16
	ports map[core.FD]uint16
}

func (s natSys) Bind(fd core.FD, addr netip.AddrPort) core.Errno {
	s.ports[fd] = addr.Port()
	return s.Sys.Bind(fd, addr)
}

func (s natSys) Accept(fd core.FD) (core.FD, netip.AddrPort, core.Errno) {
	accepted, from, errno := s.Sys.Accept(fd)
	if errno == 0 && s.ports[fd] == s.port {
		from = netip.AddrPortFrom(from.Addr(), from.Port()/2)
	}
	return accepted, from, errno
}
