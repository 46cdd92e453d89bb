package netio

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/usermem"
)

func (*linux) Read(fd core.FD, bufs [][]byte) (int, core.Errno) {
	n, errno := move(unix.SYS_RECVFROM, unix.SYS_RECVMSG, fd, bufs, 0)
	order()
	return n, errno
}

func (*linux) Write(fd core.FD, bufs [][]byte) (int, core.Errno) {
	order()
	return move(unix.SYS_SENDTO, unix.SYS_SENDMSG, fd, bufs, unix.MSG_NOSIGNAL)
}

// move uses the cheaper call when there is one buffer.
//
// The sockets never block, but the program's memory can, on a page that is not resident.
// The runtime must know of such a call, or its collector stops every goroutine until the
// page has come. Only one buffer on the Go heap, which is the usual short batch, is spared
// that bookkeeping.
func move(single, vectored uintptr, fd core.FD, bufs [][]byte, flags uintptr) (int, core.Errno) {
	b := bufs[0]
	if len(bufs) == 1 && usermem.OnHeap(b) {
		n, _, errno := syscall.RawSyscall6(single, uintptr(fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), flags, 0, 0)
		return count(n, errno)
	}
	var vectors [core.MaxVectors]unix.Iovec
	for i, b := range bufs {
		vectors[i] = vector(b)
	}
	msg := unix.Msghdr{Iov: &vectors[0]}
	msg.SetIovlen(len(bufs))
	n, _, errno := syscall.Syscall(vectored, uintptr(fd), uintptr(unsafe.Pointer(&msg)), flags)
	return count(n, errno)
}

func vector(b []byte) unix.Iovec {
	v := unix.Iovec{Base: unsafe.SliceData(b)}
	v.SetLen(len(b))
	return v
}
