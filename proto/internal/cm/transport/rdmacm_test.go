package transport

import "testing"

func TestPrivateDataOfVersion1(t *testing.T) {
	for marked, want := range map[bool]string{false: "\x02hi", true: "\x02hiGOFB"} {
		if got := packData([]byte("hi"), marked); string(got) != want {
			t.Errorf("packed as %q, want %q", got, want)
		}
		if data, isMarked := unpackData([]byte(want + "\x00\x00\x00\x00")); string(data) != "hi" || isMarked != marked {
			t.Errorf("%q, padded, is unpacked as %q, %t", want, data, isMarked)
		}
	}
}
