package wire

import (
	"bytes"
	"fmt"
	"net/netip"
	"testing"

	"github.com/fabric/fabric/internal/core"
)

// These numbers come from the order of lists, and must never change.
func TestNumbersOnTheWire(t *testing.T) {
	var atomics []int
	for _, kind := range []core.Kind{
		core.FetchAdd, core.CompareSwap, core.Swap, core.Load, core.FetchAnd, core.FetchOr, core.FetchXor, core.FetchMin, core.FetchMax,
	} {
		var header [MaxHeader]byte
		(&Codec{Dialect: Native}).Encode(header[:], &Frame{Type: Atomic, Atomic: kind}, 0)
		atomics = append(atomics, int(header[4]))
	}
	for name, c := range map[string][2]string{
		"atomics":  {fmt.Sprint(atomics), "[0 1 2 3 4 5 6 7 8]"},
		"statuses": {fmt.Sprint(OK, BadKey, OutOfRange, Denied, Misaligned, NotExpected, Abandoned, NoQueue, UseNIC), "0 1 2 3 4 5 6 7 8"},
		"reasons":  {fmt.Sprint(ByProgram, NoVersion, NoSecret, AtLimit, Crossed, WrongKind, NoLane, Resolved, Busy, NoSession), "0 1 2 3 4 5 6 7 8 9"},
		"rights":   {fmt.Sprint(core.MayRead, core.MayWrite, core.NICAtomic), "1 2 16"},
	} {
		if c[0] != c[1] {
			t.Errorf("the %s are %s, want %s", name, c[0], c[1])
		}
	}
}

func TestEveryFieldOfAHello(t *testing.T) {
	hello := Hello{
		Nonce: [2]uint64{1, 2}, HasSecret: 3, Incarnation: 4, Timeout: 5, Credit: 6, Eager: 7, Requests: 8,
		Instance: 9, Lane: 10, ToLane: 11, Port: 12, Token: [2]uint64{13, 14}, Links: 15, Datagram: 16,
		Features: 17, Session: core.Token{18, 19}, Epoch: 20, Offered: 21, Receives: Receives{22, 23}, Self: netip.MustParseAddrPort("10.0.0.3:3"), Description: "qp",
		Bound: 24, Claim: 25, Verify: 26, Name: netip.MustParseAddrPort("10.0.0.1:1"), Seen: netip.MustParseAddrPort("[::2]:2"),
	}
	var want []byte
	for number := byte(1); number <= 26; number++ { // each has its number as its value
		want = append(want, number, 8, number, 0, 0, 0, 0, 0, 0, 0)
	}
	want = append(want, unhex(t, "4006 0a000001 0001 4112 00000000000000000000000000000002 0002 4206 0a000003 0003 8002 7170")...)
	if got := hello.Append(nil); !bytes.Equal(got, want) {
		t.Errorf("encodes to %x, want %x", got, want)
	}
}
