package fabric

import (
	"encoding/binary"
	"net/netip"

	"github.com/fabric/fabric/internal/zone"
)

// Linux's sockaddr_in and sockaddr_in6.
const (
	familyIPv4, sockaddrIPv4Size = 2, 16
	familyIPv6, sockaddrIPv6Size = 10, 28
)

// Sockaddr returns a as a C program on Linux passes it to fi_av_insert. It has no
// room for a lane. It is nil for the zero Addr, for a guest, and for a zone that this machine lacks.
func (a Addr) Sockaddr() []byte {
	scope, ok := zone.Index(a.addr.IP.Addr().Zone())
	if !ok || !a.addr.IP.IsValid() || a.Guest() {
		return nil
	}
	ip, family, size, at := a.addr.IP.Addr(), uint16(familyIPv6), sockaddrIPv6Size, 8
	if ip.Is4() {
		family, size, at = familyIPv4, sockaddrIPv4Size, 4
	}
	name := make([]byte, size)
	binary.NativeEndian.PutUint16(name, family)
	binary.BigEndian.PutUint16(name[2:], a.addr.IP.Port())
	copy(name[at:], ip.AsSlice())
	if scope != 0 {
		binary.NativeEndian.PutUint32(name[24:], scope)
	}
	return name
}

// AddrFromSockaddr reads what fi_getname gave a C program on Linux.
func AddrFromSockaddr(name []byte) (Addr, error) {
	var ip netip.Addr
	switch {
	case len(name) >= sockaddrIPv4Size && binary.NativeEndian.Uint16(name) == familyIPv4:
		ip = netip.AddrFrom4([4]byte(name[4:]))
	case len(name) >= sockaddrIPv6Size && binary.NativeEndian.Uint16(name) == familyIPv6:
		ip = zone.With(netip.AddrFrom16([16]byte(name[8:])), binary.NativeEndian.Uint32(name[24:]))
	default:
		return Addr{}, invalid("decode address", "", "%d bytes are neither a sockaddr_in nor a sockaddr_in6", len(name))
	}
	return AddrFrom(netip.AddrPortFrom(ip, binary.BigEndian.Uint16(name[2:]))), nil
}
