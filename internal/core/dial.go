package core

import "net/netip"

// DialConfig configures a dial.
type DialConfig struct {
	Transport       Transport
	Addrs           []netip.AddrPort // tried in turn
	Data            []byte
	Deadline        Time
	WaitForListener bool
	UDP             bool // carry the handshake over UDP
}
