package fabric

import (
	"encoding/binary"
	"math"
	"net/netip"
	"strconv"
	"strings"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/zone"
)

// An Addr is a resolved address. It is comparable, and implements [net.Addr].
//
// An address has one form, however it was learnt. IPv4 is never mapped into IPv6. Only a
// link-local address has a zone, and that is the interface's name, not its number.
type Addr struct {
	addr core.Addr
}

// AddrFrom returns the address of an IP and port.
func AddrFrom(ip netip.AddrPort) Addr {
	return Addr{core.Addr{IP: netip.AddrPortFrom(zone.Canonical(ip.Addr()), ip.Port())}}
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

// isZero is a == Addr{}, with no call.
func (a *Addr) isZero() bool { return !a.addr.IP.IsValid() && a.addr.IP.Port()|a.addr.Lane == 0 }
