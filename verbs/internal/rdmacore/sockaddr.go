//go:build linux && cgo

package rdmacore

import (
	"encoding/binary"
	"net/netip"
	"syscall"

	"github.com/fabric/fabric/internal/zone"
)

// sockaddrOf returns a sockaddr_in or a sockaddr_in6.
func sockaddrOf(addr netip.AddrPort) []byte {
	sa, ip := make([]byte, syscall.SizeofSockaddrInet6), addr.Addr()
	binary.BigEndian.PutUint16(sa[2:], addr.Port())
	if ip.Is4() {
		binary.NativeEndian.PutUint16(sa, syscall.AF_INET)
		copy(sa[4:], ip.AsSlice())
		return sa
	}
	binary.NativeEndian.PutUint16(sa, syscall.AF_INET6)
	copy(sa[8:], ip.AsSlice())
	scope, _ := zone.Index(ip.Zone()) // the kernel refuses the 0 of an unknown one
	binary.NativeEndian.PutUint32(sa[24:], scope)
	return sa
}

// addrOf is the inverse of sockaddrOf. Another family gives an invalid address.
func addrOf(sa []byte) netip.AddrPort {
	port := binary.BigEndian.Uint16(sa[2:])
	switch binary.NativeEndian.Uint16(sa) {
	case syscall.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(sa[4:])), port)
	case syscall.AF_INET6:
		ip := zone.With(netip.AddrFrom16([16]byte(sa[8:])), binary.NativeEndian.Uint32(sa[24:]))
		return netip.AddrPortFrom(ip, port)
	}
	return netip.AddrPort{}
}
