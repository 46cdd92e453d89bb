//go:build linux && cgo

package rdmacore

import (
	"encoding/binary"
	"net"
	"net/netip"
	"strconv"
	"syscall"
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
	binary.NativeEndian.PutUint32(sa[24:], zoneIndex(ip.Zone()))
	return sa
}

// zoneIndex returns 0 for an unknown zone, which the kernel then refuses.
func zoneIndex(zone string) uint32 {
	if index, err := strconv.ParseUint(zone, 10, 32); err == nil || zone == "" {
		return uint32(index)
	}
	if device, err := net.InterfaceByName(zone); err == nil {
		return uint32(device.Index)
	}
	return 0
}

// addrOf is the inverse of sockaddrOf. Another family gives an invalid address.
func addrOf(sa []byte) netip.AddrPort {
	port := binary.BigEndian.Uint16(sa[2:])
	switch binary.NativeEndian.Uint16(sa) {
	case syscall.AF_INET:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(sa[4:])), port)
	case syscall.AF_INET6:
		ip := netip.AddrFrom16([16]byte(sa[8:]))
		if zone := binary.NativeEndian.Uint32(sa[24:]); zone != 0 && ip.IsLinkLocalUnicast() {
			ip = ip.WithZone(strconv.FormatUint(uint64(zone), 10))
		}
		return netip.AddrPortFrom(ip, port)
	}
	return netip.AddrPort{}
}
