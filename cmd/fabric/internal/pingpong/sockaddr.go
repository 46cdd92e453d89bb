package pingpong

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/fabric/fabric"
)

// Linux's numbers for the address families, and the lengths of their sockaddrs.
const (
	familyIPv4, lenIPv4 = 2, 16
	familyIPv6, lenIPv6 = 10, 28
)

func encodeSockaddr(addr fabric.Addr) []byte {
	ip := addr.AddrPort().Addr()
	family, name, at := uint16(familyIPv6), make([]byte, lenIPv6), 8
	if ip.Is4() {
		family, name, at = familyIPv4, name[:lenIPv4], 4
	}
	binary.NativeEndian.PutUint16(name, family)
	binary.BigEndian.PutUint16(name[2:], addr.AddrPort().Port())
	copy(name[at:], ip.AsSlice())
	return name
}

func decodeSockaddr(name []byte) (fabric.Addr, error) {
	var ip netip.Addr
	switch {
	case len(name) == lenIPv4 && binary.NativeEndian.Uint16(name) == familyIPv4:
		ip = netip.AddrFrom4([4]byte(name[4:]))
	case len(name) == lenIPv6 && binary.NativeEndian.Uint16(name) == familyIPv6:
		ip = netip.AddrFrom16([16]byte(name[8:]))
	default:
		return fabric.Addr{}, fmt.Errorf("%x", name)
	}
	return fabric.AddrFrom(netip.AddrPortFrom(ip, binary.BigEndian.Uint16(name[2:]))), nil
}
