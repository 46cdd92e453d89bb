//go:build !amd64

package usermem

import "unsafe"

// storeBlocks copies n bytes, which are one or more whole blocks, and stores each once.
//
//go:norace
func storeBlocks(dst, src *byte, n int) {
	to, from := unsafe.Slice(dst, n), unsafe.Slice(src, n)
	for ; len(from) > 0; to, from = to[block:], from[block:] {
		part := *(*[block]byte)(from)
		*(*[block]byte)(to) = part
	}
}
