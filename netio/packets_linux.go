package netio

import (
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/netio/internal/pktinfo"
)

// A packetBatch is the argument of recvmmsg and sendmmsg.
type packetBatch struct {
	headers [core.MaxPackets]struct {
		unix.Msghdr
		len uint32
	}
	vectors [core.MaxPackets]unix.Iovec
	addrs   [core.MaxPackets]sockaddr
	locals  [core.MaxPackets]pktinfo.Buffer
}

// A batch points into itself, so it cannot live on the stack.
var packetBatches = sync.Pool{New: func() any { return new(packetBatch) }}

// ReadPackets and WritePackets do not rely on O_NONBLOCK, which any holder of an inherited
// or exported socket can clear.
func (*linux) ReadPackets(fd core.FD, packets []core.Packet) (int, core.Errno) {
	b := packetBatches.Get().(*packetBatch)
	defer packetBatches.Put(b)
	for i := range packets {
		b.describe(i, packets[i].Buf, uint32(unsafe.Sizeof(sockaddr{})), len(b.locals[i].Bytes()))
	}
	n, errno := b.call(unix.SYS_RECVMMSG, fd, len(packets), unix.MSG_TRUNC|unix.MSG_DONTWAIT)
	order()
	for i := range n {
		packets[i].Addr, packets[i].Len = b.addrs[i].get(), int(b.headers[i].len)
		packets[i].Local = b.locals[i].Destination(int(b.headers[i].Controllen))
	}
	return n, errno
}

func (*linux) WritePackets(fd core.FD, packets []core.Packet) (int, core.Errno) {
	b := packetBatches.Get().(*packetBatch)
	defer packetBatches.Put(b)
	for i := range packets {
		b.describe(i, packets[i].Buf, b.addrs[i].set(packets[i].Addr), b.locals[i].SetSource(packets[i].Local))
	}
	order()
	return b.call(unix.SYS_SENDMMSG, fd, len(packets), unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
}

func (b *packetBatch) describe(i int, buf []byte, addrSize uint32, controlSize int) {
	b.vectors[i] = vector(buf)
	b.headers[i].Msghdr = unix.Msghdr{Name: &b.addrs[i][0], Namelen: addrSize, Iov: &b.vectors[i], Iovlen: 1, Control: &b.locals[i].Bytes()[0]}
	b.headers[i].SetControllen(controlSize)
}

// call uses Syscall6, which tells Go's scheduler, since the program's buffers can block on a page fault.
func (b *packetBatch) call(trap uintptr, fd core.FD, n int, flags uintptr) (int, core.Errno) {
	done, _, errno := unix.Syscall6(trap, uintptr(fd), uintptr(unsafe.Pointer(&b.headers)), uintptr(n), flags, 0, 0)
	clear(b.vectors[:n]) // keep no caller's buffer alive
	return count(done, errno)
}
