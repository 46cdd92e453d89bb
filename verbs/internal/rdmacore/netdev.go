//go:build linux && cgo

package rdmacore

import (
	"bytes"
	"net"

	"github.com/fabric/fabric/internal/core"
)

// The lengths of hardware addresses, and of the GUID that ends an IPoIB one.
const (
	ethernetBytes = 6
	ipoibBytes    = 20
	guidBytes     = 8
)

// netdevsOf names a GID's interfaces. The kernel always gives the index for RoCE.
// Otherwise the hardware address tells: iWARP's GID is that address padded with
// zeros, and on InfiniBand both end in the port's GUID. There each partition can have one.
func netdevsOf(gid core.GID, index int, interfaces []net.Interface) (names []string) {
	for _, candidate := range interfaces {
		var match bool
		switch hardware := candidate.HardwareAddr; {
		case index != 0:
			match = candidate.Index == index
		case len(hardware) == ethernetBytes:
			var padded core.GID
			copy(padded[:], hardware)
			match = gid == padded
		case len(hardware) == ipoibBytes:
			match = bytes.HasSuffix(hardware, gid[len(gid)-guidBytes:])
		}
		if match {
			names = append(names, candidate.Name)
		}
	}
	return names
}
