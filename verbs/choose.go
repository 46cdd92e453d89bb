package verbs

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/fabric/fabric/internal/core"
)

// An attachment is one way onto an RDMA network: a GID of a port of a NIC.
type attachment struct {
	nic       string
	transport core.NICTransport
	port      core.PortInfo
	gid       core.GIDEntry
}

func (a attachment) String() string {
	return fmt.Sprintf("%s port %d GID %d (%s)", a.nic, a.gid.Port, a.gid.Index, a.protocol())
}

func (a attachment) place() core.Place {
	return core.Place{Device: a.nic, Protocol: a.protocol(), Port: int(a.gid.Port), GID: a.gid.Index}
}

func (a attachment) protocol() string {
	switch {
	case a.transport == core.TransportIWARP:
		return "iWARP"
	case !a.isRoCE():
		return "InfiniBand"
	case a.gid.Type == core.GIDRoCEv2:
		return "RoCE v2"
	default:
		return "RoCE v1"
	}
}

func (a attachment) isRoCE() bool {
	return a.transport == core.TransportIB && a.port.Link == core.LinkEthernet
}

// attachmentsOf lists the attachments of one NIC. It is slow.
func attachmentsOf(name string, nic core.NIC) ([]attachment, core.Errno) {
	info, errno := nic.Query()
	if errno != 0 {
		return nil, errno
	}
	gids, errno := nic.GIDs()
	if errno != 0 {
		return nil, errno
	}
	all := make([]attachment, len(gids))
	for i, gid := range gids {
		all[i] = attachment{nic: name, transport: info.Transport, gid: gid}
		if all[i].port, errno = nic.Port(gid.Port); errno != 0 {
			return nil, errno
		}
	}
	return all, 0
}

func (a attachment) suits(want core.RDMAChoice) bool {
	return cmp.Or(want.Device, a.nic) == a.nic && cmp.Or(want.Port, a.gid.Port) == a.gid.Port && (!want.HasGID || want.GID == a.gid.Index)
}

func describe(want core.RDMAChoice) string {
	text := strings.TrimSpace("device " + want.Device)
	if want.Port != 0 {
		text += fmt.Sprintf(" with port %d", want.Port)
	}
	if want.HasGID {
		text += fmt.Sprintf(" with GID %d", want.GID)
	}
	return text
}

// A fit is how well an attachment suits a local address. More is better.
type fit int

const (
	unrelated fit = iota
	// An InfiniBand port needs no IP address, so it can serve a handshake that ran
	// over any other network.
	ownNetwork
	sameInterface
	sameAddress
)

func (a attachment) fit(local netip.Addr, netdev string) fit {
	onInterface := netdev != "" && a.gid.Netdev == netdev
	switch {
	case a.isRoCE():
		// A link-local address can repeat on several interfaces.
		if a.gid.GID == local.As16() && (onInterface || netdev == "" || !local.IsLinkLocalUnicast()) {
			return sameAddress
		}
		return unrelated
	case onInterface:
		return sameInterface
	case a.transport == core.TransportIB:
		return ownNetwork
	default:
		return unrelated
	}
}

// choose picks the attachment for a connection whose local IP address is given. Of
// those that want allows, it takes the best by rank, and the first of equals. One that is
// unrelated to the address is taken only if want names it.
func choose(all []attachment, interfaces []core.Interface, local netip.Addr, want core.RDMAChoice) (attachment, *core.Error) {
	if !slices.ContainsFunc(all, func(a attachment) bool { return a.suits(want) }) {
		return attachment{}, core.Errorf(core.Unsupported, "there is no RDMA %s", describe(want))
	}
	local = local.Unmap()
	netdev := interfaceOf(interfaces, local)
	var best attachment
	var bestRank []int
	for _, a := range all {
		if !a.suits(want) || want == (core.RDMAChoice{}) && a.fit(local, netdev) == unrelated {
			continue
		}
		if r := a.rank(local, netdev); slices.Compare(r, bestRank) > 0 {
			best, bestRank = a, r
		}
	}
	switch {
	case bestRank == nil:
		return attachment{}, core.Errorf(core.Unsupported, "no RDMA device has the address %v", local)
	case best.port.State != core.PortActive:
		return attachment{}, core.Errorf(core.Unreachable, "%v is not active", best)
	}
	return best, nil
}

// rank orders attachments, by its first element and then by the next. It ignores a GID's
// index, because in a container the table can start anywhere, with both versions mixed.
func (a attachment) rank(local netip.Addr, netdev string) []int {
	ip := netip.AddrFrom16(a.gid.GID).Unmap()
	return []int{
		oneIf(a.port.State == core.PortActive),
		int(a.fit(local, netdev)),
		oneIf(a.gid.Type == core.GIDRoCEv2), // v1 cannot cross a router
		oneIf(a.isRoCE() && !ip.IsLinkLocalUnicast()),
		oneIf(a.isRoCE() && ip.Is4() == local.Is4()),
	}
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

// interfaceOf returns the name of the interface that has an address, or "".
func interfaceOf(interfaces []core.Interface, local netip.Addr) string {
	found := ""
	for _, candidate := range interfaces {
		if slices.Contains(candidate.Addrs, local.WithZone("")) && (found == "" || candidate.Name == local.Zone()) {
			found = candidate.Name
		}
	}
	return found
}
