package netio

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric/internal/core"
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
func move(single, vectored uintptr, fd core.FD, bufs [][]byte, flags uintptr) (int, core.Errno) {
	if b := bufs[0]; len(bufs) == 1 {
		n, _, errno := syscall.RawSyscall6(single, uintptr(fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), flags, 0, 0)
		return count(n, errno)
	}
	var vectors [core.MaxVectors]unix.Iovec
	for i, b := range bufs {
		vectors[i] = vector(b)
	}
	msg := unix.Msghdr{Iov: &vectors[0]}
	msg.SetIovlen(len(bufs))
	n, _, errno := syscall.RawSyscall(vectored, uintptr(fd), uintptr(unsafe.Pointer(&msg)), flags)
	return count(n, errno)
}

func vector(b []byte) unix.Iovec {
	v := unix.Iovec{Base: unsafe.SliceData(b)}
	v.SetLen(len(b))
	return v
}
