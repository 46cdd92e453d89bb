//go:build !linux

package drills

// readable is nil, since only Linux gives a queue a descriptor.
var readable func(fd uintptr) bool
