package core

import "net/netip"

// DialConfig configures a dial.
type DialConfig struct {
	Transport       Transport
	Addrs           []netip.AddrPort // in order of preference; empty if Resolve is set
	From            netip.Addr       // if valid, the source for addresses of its family
	Data            []byte
	TLS             TLS // may be nil
	Deadline        Time
	WaitForListener bool
	UDP             bool // carry the handshake over UDP
	Stays           bool // the dial's own engine will adopt the connection

	// Resolve, if set, asks for a look-up of the name that a waiting dial follows. It is
	// called under the engine's lock, and must not block. It is not called again until
	// it has been answered.
	Resolve func(answer Resolved)
}

// Resolved takes the result of a look-up, under the engine's lock. If the look-up has
// failed there are no addresses. The dial may have ended meanwhile.
type Resolved func(addrs []netip.AddrPort)

// ErrNoName is why a dial waits while its name has never resolved.
var ErrNoName = &Error{Code: Unreachable, Detail: "the name does not resolve"}
