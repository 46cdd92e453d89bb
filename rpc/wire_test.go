package rpc

import (
	"bytes"
	"encoding/hex"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/fabric/fabric"
)

// A key of 16 bytes, in its stored form.
const keyText = "01" + "0100000000000000" + "0200000000000000" + "0000000000000000" + "1000000000000000"

func vectors(t testing.TB) map[string]message {
	var key fabric.Key
	if err := key.UnmarshalText([]byte(keyText)); err != nil {
		t.Fatal(err)
	}
	return map[string]message{
		"00 01 00 03676574 00 6869": {id: 1, method: []byte("get"), body: []byte("hi")},
		"01 ac02 00 00 00":          {cancel: true, id: 300, method: []byte{}, body: []byte{}},
		"06 02 e807 0170 02 0161 00 0162 0163" + keyText + keyText: {
			id: 2, timeout: time.Microsecond, method: []byte("p"), metadata: Metadata{"b": "c", "a": ""}, bulk: key, lentBody: key, body: []byte{},
		},
	}
}

func TestVersion1(t *testing.T) {
	for text, want := range vectors(t) {
		raw := append(want.appendTo(nil), want.body...)
		var got message
		if err := got.decode(raw); err != nil || hex.EncodeToString(raw) != strings.ReplaceAll(text, " ", "") || !reflect.DeepEqual(got, want) {
			t.Errorf("%s is written as %x, and read as %+v: %v", text, raw, got, err)
		}
	}
}

// Whatever decodes is written again as the same message.
func FuzzMessage(f *testing.F) {
	for _, m := range vectors(f) {
		f.Add(append(m.appendTo(nil), m.body...))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		var first, second message
		if first.decode(raw) != nil {
			return
		}
		again := append(first.appendTo(nil), first.body...)
		if err := second.decode(again); err != nil || !bytes.Equal(second.appendTo(nil), first.appendTo(nil)) || !bytes.Equal(second.body, first.body) {
			t.Fatalf("%+v has become %+v: %v", first, second, err)
		}
	})
}
