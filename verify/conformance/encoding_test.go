package conformance

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/fabric/fabric"
)

// unhex reads stored forms. Programs keep these on disk, so they may never change.
func unhex(s string) []byte { return must(hex.DecodeString(strings.ReplaceAll(s, " ", ""))) }

const goldenKey = "01 efcdab8967452301 8877665544332211 0010000000000000 0000100000000000"

func TestKeyStoredForm(t *testing.T) {
	var key fabric.Key
	check(t, key.UnmarshalBinary(unhex(goldenKey)))
	addr, raw := key.Raw()
	n, known := key.Len()
	wantEqual(t, "address, key and length", [3]uint64{addr, raw, n}, [3]uint64{0x1000, 0x1122334455667788, 1 << 20})
	wantEqual(t, "the length is known", known, true)
	wantSame(t, "appended", must(key.AppendBinary([]byte{0xff})), unhex("ff"+goldenKey))
	wantEqual(t, "size", len(must(key.MarshalBinary())), fabric.KeySize)
}

func TestKeyInJSON(t *testing.T) {
	var published struct{ Key fabric.Key }
	text := `{"Key":"` + strings.ReplaceAll(goldenKey, " ", "") + `"}`
	check(t, json.Unmarshal([]byte(text), &published))
	wantSame(t, "stored form", must(published.Key.MarshalBinary()), unhex(goldenKey))
	wantEqual(t, "written again", string(must(json.Marshal(published))), text)
	wantEqual(t, "printed", fmt.Sprint(published.Key), "key to 1048576 bytes")
	for _, damaged := range []string{"", "01", "0", "key"} {
		wantErr(t, published.Key.UnmarshalText([]byte(damaged)), fabric.ErrInvalid)
	}
}

func TestErrorMadeByAProgramMatchesTheStandardOnes(t *testing.T) {
	wantErr(t, &fabric.Error{Kind: fabric.ErrTimeout}, context.DeadlineExceeded)
	wantErr(t, &fabric.Error{Kind: fabric.ErrShutdown}, io.EOF)
}

func TestRawKeyStoredForm(t *testing.T) {
	stored := unhex("01 0000000000000000 7700000000000000 1000000000000000 ffffffffffffffff")
	wantSame(t, "stored form", must(fabric.RawKey(0x10, 0x77).MarshalBinary()), stored)
	var key fabric.Key
	check(t, key.UnmarshalBinary(stored))
	wantEqual(t, "key", key, fabric.RawKey(0x10, 0x77))
	if _, known := key.Len(); known || fabric.RawKey(0, 0) == (fabric.Key{}) {
		t.Error("a raw key has no length, and is never the zero Key")
	}
}

func TestDamagedKeyIsRefused(t *testing.T) {
	stored, key := unhex(goldenKey), fabric.RawKey(1, 2)
	for n := range stored {
		wantErr(t, key.UnmarshalBinary(stored[:n]), fabric.ErrInvalid)
	}
	wantErr(t, key.UnmarshalBinary(append(stored, 0)), fabric.ErrInvalid)
	for _, format := range []byte{0, 2, 0xff} {
		wantErr(t, key.UnmarshalBinary(slices.Concat([]byte{format}, stored[1:])), fabric.ErrVersion)
	}
	wantEqual(t, "the key that was decoded into", key, fabric.RawKey(1, 2))
}

func addrOf(s string) fabric.Addr { return fabric.AddrFrom(netip.MustParseAddrPort(s)) }

func TestAddrStoredForm(t *testing.T) {
	for _, c := range []struct {
		addr         fabric.Addr
		text, stored string
	}{
		{fabric.Addr{}, "", "01 0000 02 0000"},
		{addrOf("127.0.0.1:7471"), "127.0.0.1:7471", "01 0000 06 7f000001 2f1d"},
		{addrOf("[::ffff:127.0.0.1]:7471"), "127.0.0.1:7471", "01 0000 06 7f000001 2f1d"},
		{addrOf("[::1]:7471").WithLane(258), "[::1]:7471#258", "01 0201 12 00000000000000000000000000000001 2f1d"},
		{addrOf("[fe80::1%lo]:1"), "[fe80::1%lo]:1", "01 0000 14 fe800000000000000000000000000001 6c6f 0100"},
	} {
		wantEqual(t, "text", c.addr.String(), c.text)
		wantSame(t, c.text+" appended", must(c.addr.AppendBinary([]byte{0xff})), unhex("ff"+c.stored))
		wantSame(t, c.text+" marshalled", must(c.addr.MarshalBinary()), unhex(c.stored))
		var got fabric.Addr
		check(t, got.UnmarshalBinary(unhex(c.stored)))
		wantEqual(t, "decoded", got, c.addr)
	}
}

func TestAddrWithAnOverlongZoneCannotBeStored(t *testing.T) {
	wantNamed(t, errOf(addrOf("[fe80::1%"+strings.Repeat("z", 250)+"]:1").MarshalBinary()), fabric.ErrInvalid, "zone")
}

func TestDamagedAddrIsRefused(t *testing.T) {
	addr := addrOf("127.0.0.1:1")
	for _, whole := range []string{"127.0.0.1:7471", "[::1]:7471"} {
		stored := must(addrOf(whole).MarshalBinary())
		for n := range stored {
			wantErr(t, addr.UnmarshalBinary(stored[:n]), fabric.ErrInvalid)
		}
		wantErr(t, addr.UnmarshalBinary(append(stored, 0)), fabric.ErrInvalid)
		wantErr(t, addr.UnmarshalBinary(slices.Concat([]byte{2}, stored[1:])), fabric.ErrVersion)
	}
	wantEqual(t, "the address that was decoded into", addr, addrOf("127.0.0.1:1"))
}

// The bytes are those of libfabric's fi_getname on x86-64 Linux.
func TestSockaddr(t *testing.T) {
	for text, name := range map[string]string{
		"127.0.0.1:20000": "02004e207f000001 0000000000000000",
		"[::1]:30002":     "0a00753200000000 0000000000000000 0000000000000001 00000000",
		"[fe80::1%3]:1":   "0a00000100000000 fe80000000000000 0000000000000001 03000000",
	} {
		wantSame(t, text, addrOf(text).Sockaddr(), unhex(name))
		wantEqual(t, "decoded", must(fabric.AddrFromSockaddr(unhex(name))), addrOf(text))
		for n := range unhex(name) {
			wantErr(t, errOf(fabric.AddrFromSockaddr(unhex(name)[:n])), fabric.ErrInvalid)
		}
	}
	wantErr(t, errOf(fabric.AddrFromSockaddr(make([]byte, 28))), fabric.ErrInvalid)
}
