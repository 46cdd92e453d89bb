//go:build linux

package conformance

import (
	"encoding/binary"
	"encoding/json"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/fabric/fabric"
)

func TestAddrInJSON(t *testing.T) {
	for text, addr := range map[string]fabric.Addr{
		`"127.0.0.1:7471"`:   fabric.AddrFrom(netip.MustParseAddrPort("127.0.0.1:7471")),
		`"[::1]:7471#3"`:     fabric.AddrFrom(netip.MustParseAddrPort("[::1]:7471")).WithLane(3),
		`"[fe80::1%lo]:747"`: fabric.AddrFrom(netip.MustParseAddrPort("[fe80::1%lo]:747")),
		`""`:                 {},
	} {
		wantEqual(t, "encoded", string(must(json.Marshal(addr))), text)
		var got fabric.Addr
		check(t, json.Unmarshal([]byte(text), &got))
		wantEqual(t, "decoded", got, addr)
	}
	for _, text := range []string{`"localhost:1"`, `"127.0.0.1"`, `"127.0.0.1:1#65536"`} {
		wantErr(t, json.Unmarshal([]byte(text), new(fabric.Addr)), fabric.ErrInvalid)
	}
}

func TestSockaddrKeepsANamedZoneOrIsNil(t *testing.T) {
	zoned := func(zone string) []byte {
		return fabric.AddrFrom(netip.MustParseAddrPort("[fe80::1%" + zone + "]:5")).Sockaddr()
	}
	wantEqual(t, "scope", int(binary.NativeEndian.Uint32(zoned("lo")[24:])), must(net.InterfaceByName("lo")).Index)
	wantEqual(t, "nil for an unknown zone", zoned("nope") == nil, true)
	wantEqual(t, "nil for the zero Addr", fabric.Addr{}.Sockaddr() == nil, true)
}

func TestAddressesAsPeopleTypeThem(t *testing.T) {
	f := open(t, fabric.Config{})
	for typed, clean := range map[string]string{
		":7471": "127.0.0.1:7471", "\t 127.0.0.1:7471\r\n": "127.0.0.1:7471", "127.0.0.1:07471": "127.0.0.1:7471",
		"TCP://127.0.0.1:7471": "127.0.0.1:7471", "[::ffff:127.0.0.1]:7471": "127.0.0.1:7471",
		"[0:0::1]:7471": "[::1]:7471", "[FE80::1%lo]:7471": "[fe80::1%lo]:7471",
		"fi_sockaddr_in://127.0.0.1:7471": "127.0.0.1:7471", "FI_SOCKADDR_IN6://[::1]:7471": "[::1]:7471",
	} {
		wantEqual(t, typed, must(f.Resolve(testContext(t), typed)).String(), clean)
	}
	for typed, cause := range map[string]string{
		"localhost": "missing port", "[::1]": "missing port", "::1:7471": "too many colons", "[::1:7471": "missing ']'",
		"127.0.0.1:http": "not a number", "udp://127.0.0.1:1": "scheme", "fi_sockaddr_ib://[::1]:1": "scheme",
	} {
		_, err := f.Resolve(testContext(t), typed)
		wantErr(t, err, fabric.ErrInvalid)
		if !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: want %q in: %v", typed, cause, err)
		}
	}
	var printed fabric.Addr
	check(t, printed.UnmarshalText([]byte("fi_sockaddr_in://127.0.0.1:7471\n")))
	wantEqual(t, "as libfabric prints it", printed.String(), "127.0.0.1:7471")
}
