//go:build race

package core

import "sync/atomic"

var traffic atomic.Uint32

// order gives the race detector a happens-before edge from a store in a Mapping to the load
// that sees it. The detector ignores memory that is not Go's.
func order() { traffic.Add(1) }
