// Package pktinfo reads and writes the control messages that hold a datagram's local
// address: IP_PKTINFO and IPV6_PKTINFO. It knows only Linux's. Elsewhere no datagram has
// a local address, and the kernel picks each source.
package pktinfo

import "unsafe"

// A Buffer has room for the messages of both families, aligned as the kernel wants them.
type Buffer [16]uint64

// Bytes returns all of b.
func (b *Buffer) Bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(b)), unsafe.Sizeof(*b)) }
