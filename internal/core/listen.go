package core

import (
	"cmp"
	"net/netip"
)

// ListenConfig configures a Listener.
type ListenConfig struct {
	Transport  Transport
	Port       CallPort // with OnlyRDMA, in place of Addr; Listen consumes it
	Addr       netip.AddrPort
	MaxPending int
	UDP        bool // also take handshakes over UDP
	Events     Sink // gets Requested events; if nil, requests wait for Next
}

// A Home is where an endpoint's lanes can be reached.
type Home struct {
	Transport  Transport
	Port       CallPort // as in ListenConfig
	Bind       netip.AddrPort
	Advertise  netip.AddrPort // port 0 means the bound one
	From       netip.Addr     // what to dial from, if valid
	MaxPending int
}

// Name returns the address to advertise, once the bound one is known.
func (h Home) Name(bound netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(h.Advertise.Addr(), cmp.Or(h.Advertise.Port(), bound.Port()))
}

// A Listener takes connection requests.
type Listener interface {
	// Addr is safe for concurrent use.
	Addr() netip.AddrPort
	// Next completes op with a Request.
	Next(op *Op)
	Close()
}

// A Request is a connection that waits for an answer.
type Request interface {
	// Listener, Peer and Data are safe for concurrent use.
	Listener() netip.AddrPort
	Peer() netip.AddrPort
	Data() []byte
	// Accept completes op with a Handoff.
	Accept(data []byte, op *Op)
	Reject(data []byte) *Error
}

// An Identity is what all the lanes of an endpoint are known by.
type Identity struct {
	Transport Transport
	Name      netip.AddrPort
	From      netip.Addr
	Instance  uint64
}
