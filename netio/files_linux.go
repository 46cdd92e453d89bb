package netio

import (
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric/internal/core"
)

func (*linux) Import(file *os.File, _ core.SocketKind) (core.FD, core.Errno) {
	var copied int
	err := withDescriptor(file, func(fd int) (err error) {
		copied, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		return err
	})
	if err != nil {
		return 0, errnoOf(err)
	}
	if err := unix.SetNonblock(copied, true); err != nil {
		_ = unix.Close(copied)
		return 0, errnoOf(err)
	}
	return core.FD(copied), 0
}

// AcceptShared implements sharingSys. accept4 has no MSG_DONTWAIT, so it takes two steps:
// the poll avoids the call when nobody waits, and the flag covers a connection that
// another process takes first.
func (l *linux) AcceptShared(fd core.FD) (core.FD, netip.AddrPort, core.Errno) {
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
	if err == nil && ready == 0 {
		return 0, netip.AddrPort{}, core.EAGAIN
	}
	err = unix.SetNonblock(int(fd), true)
	if err != nil {
		return 0, netip.AddrPort{}, errnoOf(err)
	}
	return l.Accept(fd)
}

func (*linux) Export(fd core.FD) (*os.File, core.Errno) {
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, errnoOf(err)
	}
	return os.NewFile(uintptr(copied), "fabric listener"), 0
}
