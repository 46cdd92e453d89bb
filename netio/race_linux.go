//go:build race

package netio

import "sync/atomic"

var traffic atomic.Uint32

// order shows the race detector that what precedes a write precedes the read of
// those bytes, as package syscall does. It cannot see through the kernel.
func order() { traffic.Add(1) }
