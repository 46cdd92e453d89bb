//go:build linux

package processes

import (
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// memorySize is more than any plan uses. What is not touched costs nothing.
const memorySize = 512 << 20

// memory is what all the processes of a run share. No part of it is used twice.
type memory struct {
	file  *os.File
	bytes []byte
	used  atomic.Int64
}

func newMemory() *memory {
	file := os.NewFile(uintptr(must(unix.MemfdCreate("workload", unix.MFD_CLOEXEC))), "memory")
	check(file.Truncate(memorySize))
	return mapMemory(file)
}

func mapMemory(file *os.File) *memory {
	return &memory{file: file, bytes: must(unix.Mmap(int(file.Fd()), 0, memorySize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))}
}

func (m *memory) free() {
	check(unix.Munmap(m.bytes))
	m.file.Close()
}

func (m *memory) take(n int) []byte {
	const word = 8
	size := int64(n+word) / word * word
	return m.bytes[m.used.Add(size)-size:][:n:n]
}

func (m *memory) offsetOf(b []byte) (offset uintptr, shared bool) {
	offset = uintptr(unsafe.Pointer(unsafe.SliceData(b))) - uintptr(unsafe.Pointer(&m.bytes[0]))
	return offset, offset < memorySize
}
