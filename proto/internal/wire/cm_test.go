package wire

import (
	"bytes"
	"net/netip"
	"reflect"
	"testing"

	"github.com/fabric/fabric/internal/core"
)

const zeros = " 0000000000000000 0000000000000000 "

func TestCMVectors(t *testing.T) {
	for bytesInHex, want := range map[string]CM{
		"0300000200000000" + zeros + "0100000000000000 6869":                        {Type: Request, Data: []byte("hi")},
		"0301000200000000" + zeros + "0100000000000000 6f6b":                        {Type: Accept, Data: []byte("ok")},
		"0306000200000000" + zeros + "0000000000000000 6e6f":                        {Type: Reject, Data: []byte("no"), BigEndian: true},
		"0300000202020000 474f464142524551 0000000000000000 0100000000000000 6869":  {Type: Request, Data: []byte("hi"), Native: true, Oldest: 2, Newest: 2, Extension: []byte{}},
		"0306000102020400 474f464142525350 0001000000000000 0000000000000000 21 ff": {Type: Reject, Data: []byte("!"), Native: true, Oldest: 2, Newest: 2, Reason: Crossed, Extension: []byte{0xff}, BigEndian: true},
		"030000000202000f 474f464142524551 0001010203040506 0100000000000000 ff":    {Type: Request, Data: []byte{}, Native: true, Oldest: 2, Newest: 2, Flags: WantsChallenge | Withheld | Resumable | MayOffer, Dial: 0x010203040506, Extension: []byte{0xff}},

		"0386000002020000 474f464142525350 0000000000000000 0100000000000000":    {Type: Confirm, Data: []byte{}, Native: true, Oldest: 2, Newest: 2, Extension: []byte{}},
		"0387000102020000 474f464142524551 0000000000000000 0100000000000000 21": {Type: Disclose, Data: []byte("!"), Native: true, Oldest: 2, Newest: 2, Extension: []byte{}},
		"0389000002020000 474f464142524551 0000000000000000 0100000000000000":    {Type: Withdraw, Data: []byte{}, Native: true, Oldest: 2, Newest: 2, Extension: []byte{}},
		"0388000002020000 474f464142525350 0000000000000000 0100000000000000":    {Type: Pending, Data: []byte{}, Native: true, Oldest: 2, Newest: 2, Extension: []byte{}},
		"0383000002020000 474f464142524551 0001000000000000 0100000000000000 ff": {Type: LinkOffer, Data: []byte{}, Native: true, Oldest: 2, Newest: 2, Extension: []byte{0xff}},
		"0384000002020000 474f464142525350 0001000000000000 0100000000000000 ff": {Type: LinkAnswer, Data: []byte{}, Native: true, Oldest: 2, Newest: 2, Extension: []byte{0xff}},
		"0385000002020000 474f464142525350 0000000000000000 0100000000000000":    {Type: Linked, Data: []byte{}, Native: true, Oldest: 2, Newest: 2, Extension: []byte{}},
		"0306000102020700 474f464142525350 0000000000000000 0000000000000000 21": {Type: Reject, Data: []byte("!"), Native: true, Oldest: 2, Newest: 2, Reason: Resolved, Extension: []byte{}, BigEndian: true},
	} {
		b := unhex(t, bytesInHex)
		if got, err := ParseCM(b); err != nil || !reflect.DeepEqual(*got, want) {
			t.Errorf("%s parses to %+v (%v), want %+v", bytesInHex, got, err, want)
		}
		if got := want.Append(nil); !bytes.Equal(got, b) {
			t.Errorf("%+v encodes to %x, want %s", want, got, bytesInHex)
		}
	}
}

func TestHelloVector(t *testing.T) {
	want := Hello{Nonce: [2]uint64{1, 2}, Credit: 0x8000, Token: [2]uint64{0, 3}, Name: netip.MustParseAddrPort("127.0.0.1:7471")}
	b := unhex(t, "0108 0100000000000000 0208 0200000000000000 0608 0080000000000000 0e08 0300000000000000 4006 7f000001 1d2f")
	if got := want.Append(nil); !bytes.Equal(got, b) {
		t.Errorf("encodes to %x", got)
	}
	var got Hello
	if err := got.Merge(append(unhex(t, "7f03 aabbcc"), b...)); err != nil || got != want {
		t.Errorf("after a later release's field: %+v (%v)", got, err)
	}
	if got.Merge(b[:len(b)-1]) == nil {
		t.Error("took a field that is cut short")
	}
}

func TestVerbsHelloVector(t *testing.T) {
	want, b := Hello{Links: LinkRC, Datagram: 1}, unhex(t, "0f08 0100000000000000 1008 0100000000000000")
	var got Hello
	if err := got.Merge(b); err != nil || got != want || !bytes.Equal(want.Append(nil), b) {
		t.Errorf("got %+v (%v) and %x", got, err, want.Append(nil))
	}
}

func TestPairVector(t *testing.T) {
	want := core.QueuePairAddr{QP: 0x010203, PSN: 0x040506, LID: 0x0708, GID: core.GID{0: 0xfe, 15: 9}, MTU: core.MTU1024, Reads: 16, InfiniBand: true}
	b := unhex(t, "03020100 06050400 0807 fe000000000000000000000000000009 03 10 01")
	if got := AppendPair(nil, want); !bytes.Equal(got, b) {
		t.Errorf("encodes to %x", got)
	}
	if got, err := ParsePair(append(b, 0xaa)); err != nil || got != want {
		t.Errorf("before a later release's byte: %+v (%v)", got, err)
	}
	for why, bad := range map[string]string{
		"cut short":        "03020100 06050400 0807 fe000000000000000000000000000009 03 10",
		"a 25-bit number":  "03020101 06050400 0807 fe000000000000000000000000000009 03 10 01",
		"a 25-bit PSN":     "03020100 06050401 0807 fe000000000000000000000000000009 03 10 01",
		"no MTU":           "03020100 06050400 0807 fe000000000000000000000000000009 00 10 01",
		"an MTU past 4096": "03020100 06050400 0807 fe000000000000000000000000000009 06 10 01",
	} {
		if _, err := ParsePair(unhex(t, bad)); err == nil {
			t.Errorf("took one with %s", why)
		}
	}
}

func TestRCVector(t *testing.T) {
	const pair = "03020100 06050400 0000 00000000000000000000000000000000 03 00 00 "
	addr, receives := core.QueuePairAddr{QP: 0x010203, PSN: 0x040506, MTU: core.MTU1024}, Receives{Slots: 16, Size: 8 << 10}
	b := unhex(t, pair+"1000 00200000 05")
	if got := AppendRC(nil, addr, receives, 5); !bytes.Equal(got, b) || RailOf(b) != 5 || RailOf(b[:len(b)-1]) != 0 {
		t.Errorf("encodes to %x", got)
	}
	if gotAddr, got, err := ParseRC(append(b, 0xaa)); err != nil || gotAddr != addr || got != receives {
		t.Errorf("before a later release's byte: %+v and %+v (%v)", gotAddr, got, err)
	}
	for why, bad := range map[string]string{"no receives": "", "three slots": "0300 00200000", "short slots": "1000 ff0f0000", "slots of 2 GiB": "1000 00000080"} {
		if _, _, err := ParseRC(unhex(t, pair+bad)); err == nil {
			t.Errorf("took one with %s", why)
		}
	}
}

func TestRDMVector(t *testing.T) {
	request, ok := ParseRDM(unhex(t, "01009c4a01020304"))
	if want := (RDM{Version: 1, Port: 40010, PID: 0x01020304}); !ok || request != want {
		t.Errorf("got %+v, want %+v", request, want)
	}
	if got := request.Answer(0x5e56).Append(nil); !bytes.Equal(got, unhex(t, "81009c4a00005e56")) {
		t.Errorf("the answer is %x", got)
	}
}

func TestDatagramVector(t *testing.T) {
	want := Datagram{Step: 2, Attempt: 3, Cookie: Cookie{Expires: 4, Tag: [16]byte{5}}, Message: []byte{6}}
	b := unhex(t, "474f464142554431 02 0300000000000000 0400000000000000 05000000000000000000000000000000 06")
	if got, ok := ParseDatagram(b); !ok || !reflect.DeepEqual(got, want) || !bytes.Equal(want.Append(nil), b) {
		t.Errorf("got %+v and %x", got, want.Append(nil))
	}
}
