package core

import (
	"cmp"
	"net/netip"
)

// ListenConfig configures a Listener.
type ListenConfig struct {
	Transport  Transport
	Port       CallPort // with OnlyRDMA, in place of Addr; Listen consumes it
	Files      Files    // inherited, in place of Addr; Listen copies them
	Addr       netip.AddrPort
	MaxPending int
	UDP        bool // also take handshakes over UDP
	Events     Sink // gets Requested events; if nil, requests wait for Next
}

// A Binding is where a socket is bound.
type Binding struct {
	Addr   netip.AddrPort
	V6Only bool // IPv6's wildcard does not also stand for IPv4
}

// Covers reports whether the socket is reached at ip, which is one of this machine's addresses.
func (b Binding) Covers(ip netip.Addr) bool {
	bound := b.Addr.Addr()
	return ip == bound || bound.IsUnspecified() && (ip.Is4() == bound.Is4() || ip.Is4() && !b.V6Only)
}

// A Sourcer is Datagrams over UDP, which can be told what address to send from.
type Sourcer interface {
	SetSource(ip netip.Addr)
}

// A Home is where an endpoint's lanes can be reached.
type Home struct {
	Transport  Transport
	Port       CallPort // as in ListenConfig
	Files      Files    // as in ListenConfig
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
	// HandOver gives up the sockets. The listener closes when its last handshake has ended.
	HandOver() (Files, *Error)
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
