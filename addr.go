package fabric

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/loop"
)

// An Addr is a resolved address. It is comparable, and implements [net.Addr].
type Addr struct {
	addr core.Addr
}

// AddrFrom returns the address of an IP and port.
func AddrFrom(ip netip.AddrPort) Addr {
	return Addr{core.Addr{IP: netip.AddrPortFrom(ip.Addr().Unmap(), ip.Port())}}
}

// AddrPort returns the IP and port.
func (a Addr) AddrPort() netip.AddrPort { return a.addr.IP }

// Network returns "fabric".
func (Addr) Network() string { return "fabric" }

// Lane returns the lane of an endpoint that a names.
func (a Addr) Lane() uint16 { return a.addr.Lane }

// WithLane returns the address of another lane of the same endpoint.
func (a Addr) WithLane(lane uint16) Addr {
	a.addr.Lane = lane
	return a
}

// String returns ip:port, followed by #lane unless the lane is 0.
func (a Addr) String() string {
	switch {
	case !a.addr.IP.IsValid():
		return ""
	case a.addr.Lane != 0:
		return a.addr.IP.String() + "#" + strconv.Itoa(int(a.addr.Lane))
	}
	return a.addr.IP.String()
}

// Resolve returns the address of the endpoint at host:port, or at host:port#lane. Of
// a host's addresses it takes the first, IPv4 before IPv6.
func (f *Fabric) Resolve(ctx context.Context, addr string) (Addr, error) {
	const op = "resolve"
	place, lane, err := cutLane(op, addr)
	if err != nil {
		return Addr{}, err
	}
	addrs, err := f.resolve(ctx, op, place, f.group.Deadline(f.config.PeerTimeout), loopbacks...)
	if err != nil {
		return Addr{}, err
	}
	return AddrFrom(addrs[0]).WithLane(lane), nil
}

func cutLane(op, addr string) (place string, lane uint16, _ error) {
	host := strings.LastIndexByte(addr, ']') + 1 // a zone may have a # in it
	place, suffix, hasLane := strings.Cut(addr[host:], "#")
	n, err := strconv.ParseUint(strings.TrimSpace(suffix), 10, 16)
	if hasLane && err != nil {
		return "", 0, invalid(op, addr, "the lane %q is not a number from 0 to 65535", suffix)
	}
	return addr[:host] + place, uint16(n), nil
}

// MarshalText returns [Addr.String], so that an Addr can be published in JSON.
func (a Addr) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText reads what [Addr.MarshalText] wrote, or libfabric's fi_av_straddr. Host names need [Fabric.Resolve].
func (a *Addr) UnmarshalText(text []byte) error {
	const op = "decode address"
	place, lane, err := cutLane(op, string(text))
	if err != nil {
		return err
	}
	if scheme, rest := cutScheme(place); strings.HasPrefix(scheme, "fi_sockaddr_in") && rest != "" {
		place = rest
	}
	var ip netip.AddrPort
	if ip.UnmarshalText([]byte(strings.TrimSpace(place))) != nil || !ip.IsValid() && lane != 0 {
		return invalid(op, string(text), "want ip:port, or ip:port#lane")
	}
	*a = AddrFrom(ip).WithLane(lane)
	return nil
}

// loopbacks is what an empty host means to one who dials.
var loopbacks = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}

const (
	addrFormat = 1
	addrHeader = 4 // the format, the lane, and the length of the rest
)

// AppendBinary appends a's stored form, which every later release can read.
func (a Addr) AppendBinary(b []byte) ([]byte, error) {
	start := len(b)
	b, err := a.addr.IP.AppendBinary(append(binary.LittleEndian.AppendUint16(append(b, addrFormat), a.addr.Lane), 0))
	size := len(b) - start - addrHeader
	if err != nil || size > math.MaxUint8 {
		return b[:start], invalid("encode address", a.String(), "its zone is too long")
	}
	b[start+addrHeader-1] = byte(size)
	return b, nil
}

// MarshalBinary returns what [Addr.AppendBinary] appends.
func (a Addr) MarshalBinary() ([]byte, error) { return a.AppendBinary(nil) }

// UnmarshalBinary reads what [Addr.AppendBinary] wrote.
func (a *Addr) UnmarshalBinary(b []byte) error {
	const op = "decode address"
	if len(b) > 0 && b[0] != addrFormat {
		return newError(op, "", core.Errorf(core.Version, "format %d is unknown to this release", b[0]))
	}
	var ip netip.AddrPort
	if len(b) < addrHeader || len(b) != addrHeader+int(b[addrHeader-1]) || ip.UnmarshalBinary(b[addrHeader:]) != nil {
		return invalid(op, "", "%d bytes are not an address", len(b))
	}
	*a = AddrFrom(ip)
	a.addr.Lane = binary.LittleEndian.Uint16(b[1:])
	return nil
}

// The last two are how libfabric prints an address.
var schemes = map[string]core.Transport{
	"tcp": core.OnlyTCP, "rdma": core.OnlyRDMA, "fi_sockaddr_in": core.AnyTransport, "fi_sockaddr_in6": core.AnyTransport,
}

// cutScheme returns addr's scheme in lower case, if it has one, and the rest.
func cutScheme(addr string) (scheme, rest string) {
	addr = strings.TrimSpace(addr)
	if scheme, rest, ok := strings.Cut(addr, "://"); ok && scheme != "" && !strings.Contains(scheme, "[") {
		return strings.ToLower(scheme), rest
	}
	return "", addr
}

// transportOf returns what the scheme of a valid address asks for.
func transportOf(addr string) core.Transport {
	scheme, _ := cutScheme(addr)
	return schemes[scheme]
}

var errRDMAOff = &core.Error{Code: core.Unsupported, Detail: "Config.RDMA.Off is set"}

// checkTransport finds what f, or a handshake over UDP, rules out.
func (f *Fabric) checkTransport(addr string, udp bool) *core.Error {
	switch rdma := transportOf(addr) == core.OnlyRDMA; {
	case rdma && f.rdma == nil:
		return errRDMAOff
	case udp && (rdma || f.config.Plain):
		return core.Errorf(core.Invalid, "the handshake over UDP cannot be had with rdma:// or Config.Plain")
	}
	return nil
}

// callPort starts a listener of rdma_cm, if the transport needs one.
func (f *Fabric) callPort(transport core.Transport, addr netip.AddrPort) (core.CallPort, *core.Error) {
	if transport != core.OnlyRDMA {
		return nil, nil
	}
	defer f.group.Hold()()
	return f.rdma.Listen(addr)
}

// splitAddr takes apart [scheme://]host:port.
func splitAddr(op, addr string) (host string, port uint16, _ error) {
	scheme, rest := cutScheme(addr)
	if _, known := schemes[scheme]; !known && scheme != "" {
		return "", 0, invalid(op, addr, "the scheme %q is not known; use tcp://, rdma:// or none", scheme)
	}
	host, service, err := net.SplitHostPort(rest)
	if bad, ok := errors.AsType[*net.AddrError](err); ok {
		return "", 0, invalid(op, addr, "%s; want host:port, such as 127.0.0.1:7471 or [::1]:7471", bad.Err)
	}
	n, err := strconv.ParseUint(service, 10, 16)
	if err != nil {
		return "", 0, invalid(op, addr, "the port %q is not a number from 0 to 65535", service)
	}
	return host, uint16(n), nil
}

// resolve returns the addresses that addr stands for, IPv4 first. An empty host
// stands for the given ones.
func (f *Fabric) resolve(ctx context.Context, op, addr string, deadline core.Time, empty ...netip.Addr) ([]netip.AddrPort, error) {
	host, port, err := splitAddr(op, addr)
	if err != nil {
		return nil, err
	}
	ips := empty
	if ip, err := netip.ParseAddr(host); err == nil {
		ips = []netip.Addr{ip}
	} else if host != "" {
		ips, err = f.runtime.Lookup(ctx, host, deadline)
		if ctx.Err() != nil {
			return nil, newError(op, addr, loop.ContextError(ctx))
		}
		if err != nil || len(ips) == 0 {
			return nil, &Error{Op: op, Peer: addr, Kind: ErrUnreachable, Err: err, detail: "the name does not resolve"}
		}
	}
	var v4, v6 []netip.AddrPort
	for _, ip := range ips {
		if ip = ip.Unmap(); ip.Is4() {
			v4 = append(v4, netip.AddrPortFrom(ip, port))
		} else {
			v6 = append(v6, netip.AddrPortFrom(ip, port))
		}
	}
	return append(v4, v6...), nil
}
