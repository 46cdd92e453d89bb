package graft

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// MapMemory returns n bytes outside Go's heap.
func MapMemory(n int) (memory []byte, unmap func()) {
	address, err := windows.VirtualAlloc(0, uintptr(n), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	if err != nil {
		panic(err) // the process is out of address space
	}
	return unsafe.Slice((*byte)(unsafe.Add(nil, address)), n), func() { _ = windows.VirtualFree(address, 0, windows.MEM_RELEASE) } // it is a whole mapping
}
