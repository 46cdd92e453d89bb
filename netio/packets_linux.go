package netio

import (
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric/internal/core"
)

// A packetBatch is the argument of recvmmsg and sendmmsg.
type packetBatch struct {
	headers [core.MaxPackets]struct {
		unix.Msghdr
		len uint32
	}
	vectors [core.MaxPackets]unix.Iovec
	addrs   [core.MaxPackets]sockaddr
}

// A batch points into itself, so it cannot live on the stack.
var packetBatches = sync.Pool{New: func() any { return new(packetBatch) }}

func (*linux) ReadPackets(fd core.FD, packets []core.Packet) (int, core.Errno) {
	b := packetBatches.Get().(*packetBatch)
	defer packetBatches.Put(b)
	for i := range packets {
		b.describe(i, packets[i].Buf, uint32(unsafe.Sizeof(sockaddr{})))
	}
	n, errno := b.call(unix.SYS_RECVMMSG, fd, len(packets), unix.MSG_TRUNC)
	order()
	for i := range n {
		packets[i].Addr, packets[i].Len = b.addrs[i].get(), int(b.headers[i].len)
	}
	return n, errno
}

func (*linux) WritePackets(fd core.FD, packets []core.Packet) (int, core.Errno) {
	b := packetBatches.Get().(*packetBatch)
	defer packetBatches.Put(b)
	for i := range packets {
		b.describe(i, packets[i].Buf, b.addrs[i].set(packets[i].Addr))
	}
	order()
	return b.call(unix.SYS_SENDMMSG, fd, len(packets), unix.MSG_NOSIGNAL)
}

func (b *packetBatch) describe(i int, buf []byte, addrSize uint32) {
	b.vectors[i] = vector(buf)
	b.headers[i].Msghdr = unix.Msghdr{Name: &b.addrs[i][0], Namelen: addrSize, Iov: &b.vectors[i], Iovlen: 1}
}

func (b *packetBatch) call(trap uintptr, fd core.FD, n int, flags uintptr) (int, core.Errno) {
	done, _, errno := unix.RawSyscall6(trap, uintptr(fd), uintptr(unsafe.Pointer(&b.headers)), uintptr(n), flags, 0, 0)
	clear(b.vectors[:n]) // keep no caller's buffer alive
	return count(done, errno)
}
