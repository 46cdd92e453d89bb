package group

import (
	"encoding/binary"
	"fmt"
	"reflect"
)

// A signature is all that the ranks must agree on in a call. It is the tag of the call's messages.
// From the top, it has 2 bits for the collective, 1 for the byte order, 5 for the type of the
// elements, 16 for the root or the operation, and 40 for the number of elements.
type signature uint64

const (
	countBits       = 40
	argumentShift   = countBits
	elementShift    = argumentShift + 16
	bigEndianShift  = elementShift + 5
	collectiveShift = bigEndianShift + 1

	maxCount = 1<<countBits - 1
)

type collective uint8

const (
	barrier collective = iota
	broadcast
	allGather
	allReduce
)

// bigEndian is 1 on such a machine. Elements travel as they lie in memory.
var bigEndian = signature(binary.NativeEndian.Uint16([]byte{1, 0}) >> 8)

func sign(c collective, element reflect.Kind, argument, count int) signature {
	s := signature(c)<<collectiveShift | signature(element)<<elementShift | signature(uint16(argument))<<argumentShift | signature(count)&maxCount
	if c != barrier && element != reflect.Uint8 {
		s |= bigEndian << bigEndianShift
	}
	return s
}

// String describes the call, as in "AllReduce (sum) of 3 float64".
func (s signature) String() string {
	data := fmt.Sprintf("%d %v", uint64(s&maxCount), reflect.Kind(s>>elementShift&31))
	if s>>bigEndianShift&1 != 0 {
		data += " (big-endian)"
	}
	argument := uint16(s >> argumentShift)
	switch collective(s >> collectiveShift) {
	case broadcast:
		return fmt.Sprintf("Broadcast of %s from rank %d", data, argument)
	case allGather:
		return "AllGather of " + data
	case allReduce:
		return fmt.Sprintf("AllReduce (%v) of %s", Op(argument), data)
	default:
		return "Barrier"
	}
}
