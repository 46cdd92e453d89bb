package wire

import (
	"math/bits"

	"github.com/fabric/fabric/internal/core"
)

// The bounds of a ring in shared memory, whose size is a power of two.
const (
	MinRing = 2 << 10
	MaxRing = 1 << 30
)

// ringLayout is the version of what lies in shared memory.
const ringLayout = 1

// SHM describes one end of a link in shared memory. The listener's has only a Ring.
type SHM struct {
	Ring        int // the bytes in each direction: the most that the dialer takes, or what the listener has made
	Name, Token [16]byte
}

const shmSize = 2 + 16 + 16

// AppendSHM appends a description to b.
func AppendSHM(b []byte, d SHM) []byte {
	b = append(b, ringLayout, byte(bits.TrailingZeros(uint(d.Ring))))
	return append(append(b, d.Name[:]...), d.Token[:]...)
}

// ParseSHM decodes what AppendSHM wrote, and ignores what a later release adds.
func ParseSHM(b []byte) (SHM, *core.Error) {
	switch {
	case len(b) > 0 && b[0] != ringLayout:
		return SHM{}, core.Errorf(core.Unsupported, "shared memory of layout %d was offered, and only %d is known", b[0], ringLayout)
	case len(b) < shmSize || uint64(1)<<b[1] < MinRing || uint64(1)<<b[1] > MaxRing:
		return SHM{}, errHello
	}
	return SHM{Ring: 1 << b[1], Name: [16]byte(b[2:]), Token: [16]byte(b[18:])}, nil
}
