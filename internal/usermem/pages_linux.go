package usermem

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

var pageSize = uintptr(os.Getpagesize())

// pageIn waits until the pages of b are in memory, with the runtime knowing of the wait.
// Its failures do not matter: the access that follows meets the same fault. Before Linux
// 5.14 it does nothing.
func pageIn(b []byte, write bool) {
	advice := uintptr(unix.MADV_POPULATE_READ)
	if write {
		advice = unix.MADV_POPULATE_WRITE
	}
	start := uintptr(address(b))
	skew := start % pageSize
	_, _, _ = unix.Syscall(unix.SYS_MADVISE, start-skew, skew+uintptr(len(b)), advice)
}

// readyForStore has the kernel add 0 to a word, atomically, and reports whether it could.
// That waits for the page as pageIn does. It also finds a read-only page before sync/atomic
// can, whose faults cannot be recovered from under the race detector.
func readyForStore(word []byte) bool {
	const (
		wakeOp  = 5 | 128 // FUTEX_WAKE_OP_PRIVATE
		addZero = 1 << 28 // FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)
	)
	p := unsafe.Pointer(&word[0])
	_, _, errno := unix.Syscall6(unix.SYS_FUTEX, uintptr(p), wakeOp, 0, 0, uintptr(p), addZero)
	return errno != unix.EFAULT
}
