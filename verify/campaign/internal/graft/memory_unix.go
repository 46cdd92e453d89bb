//go:build unix

package graft

import "golang.org/x/sys/unix"

// MapMemory returns n bytes outside Go's heap.
func MapMemory(n int) (memory []byte, unmap func()) {
	memory, err := unix.Mmap(-1, 0, n, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		panic(err) // the process is out of address space
	}
	return memory, func() { _ = unix.Munmap(memory) } // it is a whole mapping
}
