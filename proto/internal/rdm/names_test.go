package rdm

import (
	"net/netip"
	"testing"

	"github.com/fabric/fabric/proto/internal/wire"
)

func TestEvident(t *testing.T) {
	for name, c := range map[string]struct {
		claimed, self, source string
		bound                 uint64
		want                  bool
	}{
		"direct":                 {"10.0.0.1:7471", "10.0.0.1:40000", "10.0.0.1:40000", 1, true},
		"link-local":             {"[fe80::1]:7471", "[fe80::1]:40000", "[fe80::1%eth0]:40000", 1, true},
		"a forwarded port":       {"10.0.0.1:7471", "10.0.0.1:40000", "10.0.0.1:40000", 0, false},
		"NAT":                    {"172.17.0.2:7471", "172.17.0.2:40000", "10.0.0.1:40000", 1, false},
		"a proxy with that IP":   {"127.0.0.1:7471", "127.0.0.1:40000", "127.0.0.1:40001", 1, false},
		"another of its own IPs": {"10.0.0.1:7471", "10.1.0.1:40000", "10.1.0.1:40000", 1, false},
	} {
		hello := wire.Hello{Name: netip.MustParseAddrPort(c.claimed), Self: netip.MustParseAddrPort(c.self), Bound: c.bound}
		if got := Evident(&hello, netip.MustParseAddrPort(c.source)); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestWithinReach(t *testing.T) {
	for _, c := range []struct {
		source, claimed string
		want            bool
	}{
		{"203.0.113.1", "203.0.113.1:7471", true},
		{"203.0.113.1", "203.0.113.1:25", false},
		{"203.0.113.1", "203.0.113.2:7471", false},
		{"203.0.113.1", "10.0.0.1:7471", false},
		{"203.0.113.1", "127.0.0.1:7471", false},
		{"10.0.0.1", "10.9.0.1:7471", true},
		{"fd00::1", "10.0.0.1:7471", true},
		{"10.0.0.1", "172.17.0.2:7471", false},
		{"10.0.0.1", "203.0.113.1:7471", false},
		{"10.0.0.1", "127.0.0.1:7471", false},
		{"fe80::1%eth0", "[fe80::2%eth0]:7471", true},
		{"fd00::1", "[fe80::2]:7471", false},
		{"169.254.1.2", "169.254.1.1:7471", false},
		{"127.0.0.1", "127.0.0.2:7471", true},
		{"127.0.0.1", "10.0.0.1:7471", true},
		{"127.0.0.1", "169.254.1.1:7471", false},
	} {
		if got := WithinReach(netip.MustParseAddr(c.source), netip.MustParseAddrPort(c.claimed)); got != c.want {
			t.Errorf("%s from %s: got %t", c.claimed, c.source, got)
		}
	}
}
