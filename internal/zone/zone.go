// Package zone gives an IP address its one form. IPv4 is never mapped into IPv6. Only an
// address that means something else on each link has a zone. That zone is the name of
// the interface, as in package net; if this machine has no such interface, it stays a
// name or a plain number.
package zone

import (
	"net/netip"
	"strconv"
)

// Needed reports whether ip is ambiguous without a zone.
func Needed(ip netip.Addr) bool {
	return ip.Is6() && !ip.Is4In6() && (ip.IsLinkLocalUnicast() || ip.IsLinkLocalMulticast() || ip.IsInterfaceLocalMulticast())
}

// Canonical returns the one form of ip.
func Canonical(ip netip.Addr) netip.Addr {
	name := ip.Zone()
	if name == "" || !Needed(ip) {
		return ip.Unmap().WithZone("")
	}
	if index, ok := Index(name); ok {
		return With(ip, index)
	}
	return ip
}

// With returns ip as it is on the interface with the kernel's number, which is 0 for none.
func With(ip netip.Addr, index uint32) netip.Addr {
	if index == 0 || !Needed(ip) {
		return ip.WithZone("")
	}
	return ip.WithZone(system.name(index))
}

// Index returns the kernel's number for a zone, which is 0 for none.
func Index(zone string) (uint32, bool) {
	if zone == "" {
		return 0, true
	}
	return system.index(zone)
}

// Forget makes the next use of a zone read the interfaces anew.
func Forget() { system.forget() }

// parse reads a zone that is a number.
func parse(zone string) (uint32, bool) {
	index, err := strconv.ParseUint(zone, 10, 32)
	if err != nil {
		return 0, false
	}
	return uint32(index), true
}
