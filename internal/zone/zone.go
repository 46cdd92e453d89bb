// Package zone turns the zones of IPv6 addresses into the kernel's numbers.
package zone

import (
	"cmp"
	"net"
	"strconv"
)

// Index returns the number of an IPv6 zone, which is 0 for none.
func Index(zone string) (uint32, bool) {
	if index, err := strconv.ParseUint(cmp.Or(zone, "0"), 10, 32); err == nil {
		return uint32(index), true
	}
	device, err := net.InterfaceByName(zone)
	if err != nil {
		return 0, false
	}
	return uint32(device.Index), true
}
