package netio

import (
	"net/netip"
	"os"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric/internal/core"
)

func (l *linux) HasAddr(ip netip.Addr) core.Errno {
	family := core.IPv4
	if ip.Is6() {
		family = core.IPv6
	}
	fd, errno := l.Socket(family, core.UDP)
	if errno != 0 {
		return errno
	}
	defer l.Close(fd)
	return l.Bind(fd, netip.AddrPortFrom(ip, 0))
}

func (*linux) User() uint32 { return uint32(unix.Geteuid()) }

var strictOvercommit = sync.OnceValue(func() bool {
	mode, _ := os.ReadFile("/proc/sys/vm/overcommit_memory") // without /proc, the default is the best guess
	return strings.TrimSpace(string(mode)) == "2"
})

func (*linux) StrictOvercommit() bool { return strictOvercommit() }

func (*linux) RefuseFDs(fd core.FD) { setOption(fd, unix.SOL_SOCKET, unix.SO_PASSRIGHTS, int32(0)) }

func (*linux) UnixSocket() (core.FD, core.Errno) {
	fd, _, errno := unix.RawSyscall(unix.SYS_SOCKET, unix.AF_UNIX, unix.SOCK_STREAM|newSocket, 0)
	return core.FD(fd), core.Errno(errno)
}

func abstract(name string) *unix.SockaddrUnix { return &unix.SockaddrUnix{Name: "@" + name} }

func (*linux) UnixBind(fd core.FD, name string) core.Errno {
	return errnoOf(unix.Bind(int(fd), abstract(name)))
}

func (l *linux) UnixListen(fd core.FD, backlog int) core.Errno { return l.Listen(fd, backlog) }

func (*linux) UnixConnect(fd core.FD, name string) core.Errno {
	return errnoOf(unix.Connect(int(fd), abstract(name)))
}

func (*linux) UnixAccept(fd core.FD) (core.FD, core.Errno) {
	accepted, _, errno := unix.RawSyscall6(unix.SYS_ACCEPT4, uintptr(fd), 0, 0, newSocket, 0, 0)
	return core.FD(accepted), core.Errno(errno)
}

func (*linux) PeerUser(fd core.FD) (uint32, core.Errno) {
	cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return 0, errnoOf(err)
	}
	return cred.Uid, 0
}

func (*linux) SendFD(fd core.FD, data []byte, passed core.FD) (int, core.Errno) {
	n, err := unix.SendmsgN(int(fd), data, unix.UnixRights(int(passed)), nil, unix.MSG_NOSIGNAL)
	return n, errnoOf(err)
}

func (*linux) ReceiveFD(fd core.FD, data []byte) (int, core.FD, core.Errno) {
	var control struct {
		unix.Cmsghdr
		passed core.FD
	}
	control.passed = core.NoFD
	v := vector(data)
	msg := unix.Msghdr{Iov: &v, Control: (*byte)(unsafe.Pointer(&control))}
	msg.SetIovlen(1)
	msg.SetControllen(unix.CmsgLen(int(unsafe.Sizeof(control.passed)))) // with padding there would be room for two
	n, _, errno := unix.Syscall(unix.SYS_RECVMSG, uintptr(fd), uintptr(unsafe.Pointer(&msg)), unix.MSG_CMSG_CLOEXEC)
	return int(n), control.passed, core.Errno(errno)
}

func (*linux) UnixSend(fd core.FD, data []byte) (int, core.Errno) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), unix.MSG_NOSIGNAL, 0, 0)
	return count(n, errno)
}

// UnixReceive tells the runtime of the call, which blocks if it has to drop a socket that lingers.
func (*linux) UnixReceive(fd core.FD, data []byte) (int, core.Errno) {
	n, _, errno := unix.Syscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), 0, 0, 0)
	return count(n, errno)
}

func (*linux) NewMemory() (core.FD, core.Errno) {
	fd, err := unix.MemfdCreate("fabric", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	return core.FD(fd), errnoOf(err)
}

func (*linux) Resize(fd core.FD, size int) core.Errno {
	return errnoOf(unix.Ftruncate(int(fd), int64(size)))
}

func (*linux) Seal(fd core.FD) core.Errno {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	return errnoOf(err)
}

func (*linux) Sealed(fd core.FD) (bool, core.Errno) {
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	return seals&unix.F_SEAL_SHRINK != 0, errnoOf(err)
}

func (*linux) OrdinaryPages(fd core.FD) (bool, core.Errno) {
	var fs unix.Statfs_t
	err := unix.Fstatfs(int(fd), &fs)
	return fs.Type == unix.TMPFS_MAGIC, errnoOf(err)
}

func (*linux) Size(fd core.FD) (int64, core.Errno) {
	var file unix.Stat_t
	err := unix.Fstat(int(fd), &file)
	return file.Size, errnoOf(err)
}

func (*linux) Map(fd core.FD, size int) (core.Mapping, core.Errno) {
	bytes, err := unix.Mmap(int(fd), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return core.Mapping{Bytes: bytes}, errnoOf(err)
}

// Unmap cannot fail for the whole of a mapping.
func (*linux) Unmap(m core.Mapping) { _ = unix.Munmap(m.Bytes) }
