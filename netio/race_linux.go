//go:build race

package netio

import "sync/atomic"

var traffic atomic.Uint32

// order gives the race detector a happens-before edge from a write to the read of those
// bytes, as package syscall does, since the detector cannot see through the kernel.
func order() { traffic.Add(1) }
