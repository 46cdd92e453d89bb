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
	device    *device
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
	case a.transport != core.TransportIB:
		return "vendor's own"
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
	all, ports := make([]attachment, len(gids)), map[uint8]core.PortInfo{}
	for i, gid := range gids {
		port, known := ports[gid.Port]
		if !known {
			if port, errno = nic.Port(gid.Port); errno != 0 {
				return nil, errno
			}
			ports[gid.Port] = port
		}
		all[i] = attachment{nic: name, transport: info.Transport, port: port, gid: gid}
	}
	return all, 0
}

// unfit says why a cannot carry a connection, or returns nil.
func (a attachment) unfit() *core.Error {
	why := "its link is down"
	switch {
	case a.transport != core.TransportIB && a.transport != core.TransportIWARP:
		return core.Errorf(core.Unsupported, "%s has no reliable connections: it speaks its vendor's own protocol, as EFA and usNIC do", a.nic)
	case a.port.State == core.PortActive:
		return nil
	case a.port.State != core.PortDown && !a.isRoCE():
		why = "its link is up, but no subnet manager has set it up"
	}
	return core.Errorf(core.Unreachable, "%s port %d is not active: %s", a.nic, a.gid.Port, why)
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

// choose picks the attachment for a local IP address: the first of the best.
func choose(all []attachment, interfaces []core.Interface, local netip.Addr, want core.RDMAChoice) (attachment, *core.Error) {
	want.AllDevices = false
	best, err := bestOf(all, interfaces, local, want, ownNetwork)
	if err != nil {
		return attachment{}, err
	}
	return best[0], nil
}

// railsFor returns the ports that an offered connection may take. Its program has asked for an IP
// address, which may be that of a VPN. So its data leaves the host by another way only if that has been allowed.
func railsFor(all []attachment, interfaces []core.Interface, request core.PairRequest, want core.RDMAChoice) ([]attachment, *core.Error) {
	least := sameInterface
	if request.Local.Unmap() == request.Peer.Unmap() {
		least = ownNetwork
	}
	return bestOf(all, interfaces, request.Local, want, least)
}

// bestOf returns the best attachments by rank, of those that want allows, and one for each port. They
// must fit the address at least so well, unless want names them or allows all.
func bestOf(all []attachment, interfaces []core.Interface, local netip.Addr, want core.RDMAChoice, least fit) ([]attachment, *core.Error) {
	if !slices.ContainsFunc(all, func(a attachment) bool { return a.suits(want) }) {
		return nil, core.Errorf(core.Unsupported, "there is no RDMA %s", describe(want))
	}
	local = local.Unmap()
	netdev := interfaceOf(interfaces, local)
	var best []attachment
	var bestRank []int
	hint := ""
	for _, a := range all {
		fit := a.fit(local, netdev)
		if !a.suits(want) {
			continue
		}
		if fit < least && !want.Names() && !want.AllDevices {
			if fit == ownNetwork {
				hint = "; RDMA.AllDevices would let " + a.nic + " carry its traffic, unencrypted"
			}
			continue
		}
		if want.AllDevices { // so that the ports of one kind are equal
			fit = min(fit, ownNetwork)
			if a.transport != core.TransportIB || a.isRoCE() {
				fit = unrelated
			}
		}
		switch r := a.rank(local, fit); slices.Compare(r, bestRank) {
		case 1:
			best, bestRank = []attachment{a}, r
		case 0:
			if last := best[len(best)-1]; last.nic != a.nic || last.gid.Port != a.gid.Port {
				best = append(best, a)
			} else if a.fit(local, netdev) > last.fit(local, netdev) {
				best[len(best)-1] = a
			}
		}
	}
	if best == nil {
		return nil, core.Errorf(core.Unsupported, "no RDMA device has the address %v%s", local, hint)
	}
	return best, best[0].unfit()
}

// rank orders attachments, by its first element and then by the next. It ignores a GID's
// index, because in a container the table can start anywhere, with both versions mixed.
func (a attachment) rank(local netip.Addr, fit fit) []int {
	ip := netip.AddrFrom16(a.gid.GID).Unmap()
	return []int{
		oneIf(a.unfit() == nil),
		int(fit),
		oneIf(a.transport == core.TransportIB),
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
