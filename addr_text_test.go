//go:build linux

package fabric_test

import (
	"encoding/binary"
	"encoding/json"
	"net"
	"net/netip"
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
