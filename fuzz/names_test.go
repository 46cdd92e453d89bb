package fuzz

import (
	"bytes"
	"context"
	"encoding"
	"errors"
	"net/netip"
	"slices"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// FuzzNames gives each input to every decoder of keys and addresses.
func FuzzNames(f *testing.F) {
	for _, text := range []string{"10.0.0.1:7471", "0.0.0.0:0", "[::1]:65535", "[::ffff:10.0.0.1]:1", "[fe80::1%3]:1", "[fe80::1%a#b]:1"} {
		for _, lane := range []uint16{0, 65535} {
			addr := fabric.AddrFrom(netip.MustParseAddrPort(text)).WithLane(lane)
			f.Add(must(addr.MarshalText()))
			f.Add(must(addr.MarshalBinary()))
			f.Add(addr.Sockaddr())
		}
	}
	for _, text := range []string{"", "#5", ":1", " host:1 # 2 ", "TCP://host:1", "rdma://[::1]:1#1", "udp://host:1", "nowhere:1", "host:65536"} {
		f.Add([]byte(text))
	}
	for _, text := range []string{"10.0.0.1:7471@0123456789ab", "[fe80::1%a@b]:1#2@0123456789AB"} {
		var guest fabric.Addr
		check(guest.UnmarshalText([]byte(text)))
		f.Add([]byte(text))
		f.Add(must(guest.MarshalBinary()))
	}
	f.Add(must(fabric.Addr{}.MarshalBinary()))
	f.Add(must(fabric.Key{}.MarshalBinary()))
	f.Add(must(fabric.RawKey(1<<63, 0x77).MarshalBinary()))
	f.Fuzz(func(t *testing.T, input []byte) {
		w := sim.New(sim.Config{})
		host := w.AddHost("host", sim.HostConfig{})
		err := w.Run(func(ctx context.Context) {
			b := slices.Clip(bytes.Clone(input)) // so that a slice past its end panics
			checkKey(b)
			checkAddrs(b)
			ensure(bytes.Equal(b, input), "a decoder changed its input to %q", b)
			if bytes.ContainsRune(b, ':') { // the others fail at once, and a Fabric costs more than all the rest
				resolver := open(host, fabric.Config{Loops: 1})
				checkResolve(ctx, resolver, string(b))
				check(resolver.Close())
			}
		})
		if err != nil {
			t.Fatal(err)
		}
	})
}

// decoded runs a decoder on a value that is in use. A refusal must say why, and leave
// that value as it was.
func decoded[T comparable](before T, decode func(*T, []byte) error, b []byte) (T, bool) {
	v := before
	err := decode(&v, b)
	if err != nil {
		ensure(errors.As(err, new(*fabric.Error)) && isOneOf(err, fabric.ErrInvalid, fabric.ErrVersion), "refused with %#v", err)
		ensure(v == before, "a refusal changed %v to %v", before, v)
	}
	return v, err == nil
}

// stored returns a stored form, and checks that appending it gives the same.
func stored(v interface {
	encoding.BinaryMarshaler
	encoding.BinaryAppender
}) []byte {
	b := must(v.MarshalBinary())
	ensure(bytes.Equal(must(v.AppendBinary([]byte{0xff})), append([]byte{0xff}, b...)), "%v is appended differently", v)
	return b
}

func checkKey(b []byte) {
	if key, ok := decoded(fabric.RawKey(1, 2), (*fabric.Key).UnmarshalBinary, b); ok {
		ensure(len(b) == fabric.KeySize && bytes.Equal(stored(key), b), "a key became %x", stored(key))
	}
}

var addrInUse = fabric.AddrFrom(netip.MustParseAddrPort("192.0.2.1:9")).WithLane(9)

func checkAddrs(b []byte) {
	if addr, ok := decoded(addrInUse, (*fabric.Addr).UnmarshalBinary, b); ok {
		ensure(len(stored(addr)) <= len(b), "%v grew to %x", addr, stored(addr))
		checkAddr(addr)
	}
	if addr, ok := decoded(addrInUse, (*fabric.Addr).UnmarshalText, b); ok {
		ensure(addr.AddrPort().IsValid() || addr == fabric.Addr{}, "the text gave half an address, %#v", addr)
		checkAddr(addr)
	}
	if addr, err := fabric.AddrFromSockaddr(b); err == nil {
		again, err := fabric.AddrFromSockaddr(addr.Sockaddr())
		ensure(err == nil && again == addr && bytes.Equal(addr.Sockaddr()[2:4], b[2:4]), "the sockaddr of %v became %v (%v)", addr, again, err)
		checkAddr(addr)
	} else {
		ensure(errors.Is(err, fabric.ErrInvalid) && addr == fabric.Addr{}, "a sockaddr gave %v and %v", addr, err)
	}
}

// checkAddr sends an address through its other forms. Addresses are map keys, so each
// must come back equal.
func checkAddr(addr fabric.Addr) {
	ip := addr.AddrPort().Addr()
	ensure(!ip.Is4In6(), "%v is a second spelling of an IPv4 address", addr)
	if _, err := addr.MarshalBinary(); err != nil {
		ensure(errors.Is(err, fabric.ErrInvalid) && len(ip.Zone()) > 200, "%v cannot be stored: %v", addr, err)
	} else {
		again, ok := decoded(addrInUse, (*fabric.Addr).UnmarshalBinary, stored(addr))
		ensure(ok && again == addr, "stored, %v became %v", addr, again)
	}
	if ip.IsValid() {
		again, ok := decoded(addrInUse, (*fabric.Addr).UnmarshalText, must(addr.MarshalText()))
		ensure(ok && again == addr, "as text, %q became %q", addr, again)
	}
}

// checkResolve covers the spelling that Dial, Listen and Endpoint share.
func checkResolve(ctx context.Context, f *fabric.Fabric, text string) {
	addr, err := f.Resolve(ctx, text)
	if err != nil {
		ensure(isOneOf(err, fabric.ErrInvalid, fabric.ErrUnreachable) && addr == fabric.Addr{}, "resolving gave %v and %v", addr, err)
		return
	}
	ensure(addr.AddrPort().IsValid(), "resolving gave no address")
	checkAddr(addr)
	if literal := new(fabric.Addr); literal.UnmarshalText([]byte(text)) == nil {
		ensure(*literal == addr, "the text is %v, and resolves to %v", literal, addr)
	}
}
