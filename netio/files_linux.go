package netio

import (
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

func (*linux) Export(fd core.FD) (*os.File, core.Errno) {
	copied, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, errnoOf(err)
	}
	return os.NewFile(uintptr(copied), "fabric listener"), 0
}
