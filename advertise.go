package fabric

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/fabric/fabric/internal/core"
)

// home works out where an endpoint is bound, and what it calls itself.
func (f *Fabric) home(ctx context.Context, op, addr, advertise string) (core.Home, error) {
	deadline := f.group.Deadline(f.config.PeerTimeout)
	bind, err := f.resolve(ctx, op, addr, deadline, netip.IPv6Unspecified())
	if err != nil {
		return core.Home{}, err
	}
	home, bound := core.Home{Bind: bind[0]}, bind[0].Addr()
	var own []netip.Addr
	if !bound.IsUnspecified() {
		own = []netip.Addr{bound}
	} else if own, err = f.ownAddrs(bound); err != nil {
		return home, &Error{Op: op, Peer: addr, Kind: ErrSystem, Err: err, detail: "list the interfaces"}
	}
	if advertise == "" {
		outside := outsideAddrs(own)
		if len(outside) != 1 {
			return home, invalid(op, addr, "cannot tell which of %v peers should use; set EndpointOptions.Advertise, or bind to one", outside)
		}
		home.Advertise = netip.AddrPortFrom(outside[0], 0)
	} else {
		if _, _, err := net.SplitHostPort(advertise); err != nil {
			advertise = net.JoinHostPort(strings.Trim(advertise, "[]"), "0")
		}
		names, err := f.resolve(ctx, op, advertise, deadline, netip.IPv6Unspecified())
		if err != nil {
			return home, err
		}
		if home.Advertise = names[0]; names[0].Addr().IsUnspecified() {
			return home, invalid(op, addr, "EndpointOptions.Advertise is a wildcard, which no peer can dial")
		}
	}
	// libfabric knows a peer by the source of its connections.
	if home.From = home.Advertise.Addr(); !slices.Contains(own, home.From) {
		if home.From = bound; bound.IsUnspecified() {
			home.From = netip.Addr{}
		}
	}
	return home, nil
}

// ownAddrs returns the addresses that a wildcard stands for.
func (f *Fabric) ownAddrs(wildcard netip.Addr) ([]netip.Addr, error) {
	interfaces, err := f.runtime.Interfaces()
	var own []netip.Addr
	for _, device := range interfaces {
		for _, ip := range device.Addrs {
			if ip = ip.Unmap(); ip.Is4() || wildcard.Is6() {
				own = append(own, ip)
			}
		}
	}
	return own, err
}

// outsideAddrs returns those of the best kind that there is. The host's name is
// never asked, since it often stands for loopback.
func outsideAddrs(own []netip.Addr) []netip.Addr {
	for _, good := range []func(netip.Addr) bool{
		func(ip netip.Addr) bool { return ip.IsGlobalUnicast() && ip.Is4() },
		netip.Addr.IsGlobalUnicast,
		netip.Addr.Is4,
	} {
		if best := slices.DeleteFunc(slices.Clone(own), func(ip netip.Addr) bool { return !good(ip) }); len(best) > 0 {
			return best
		}
	}
	return own
}
