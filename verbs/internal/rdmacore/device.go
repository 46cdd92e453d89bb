//go:build linux && cgo

package rdmacore

// #cgo LDFLAGS: -ldl
// #include "calls.h"
import "C"

import (
	"sync"
	"syscall"
	"unsafe"

	"github.com/fabric/fabric/internal/core"
)

var (
	verbsLoaded = sync.OnceValue(func() *core.Error { return loadVerbs("libibverbs.so.1") })
	cmLoaded    = sync.OnceValue(func() *core.Error { return loadCM("librdmacm.so.1") })
)

// Load returns this machine's RDMA stack if it has a NIC, or says what is missing.
func Load() (core.Device, *core.Error) {
	if err := verbsLoaded(); err != nil {
		return nil, err
	}
	switch names, errno := (device{}).List(); {
	case errno == core.ENOSYS:
		return nil, core.Errorf(core.Unsupported, "there is no RDMA device: the kernel has not loaded ib_uverbs")
	case errno != 0:
		return nil, &core.Error{Code: core.Unsupported, Errno: errno, Detail: "the RDMA devices cannot be listed"}
	case len(names) == 0:
		return nil, core.Errorf(core.Unsupported, "there is no RDMA device, or none whose provider library is installed")
	}
	return device{}, nil
}

func loadVerbs(file string) *core.Error {
	name := C.CString(file)
	defer C.free(unsafe.Pointer(name))
	return loadError("libibverbs", C.load_verbs(name))
}

func loadCM(file string) *core.Error {
	name := C.CString(file)
	defer C.free(unsafe.Pointer(name))
	return loadError("librdmacm", C.load_cm(name))
}

func loadError(library string, why *C.char) *core.Error {
	if why == nil {
		return nil
	}
	defer C.free(unsafe.Pointer(why))
	return core.Errorf(core.Unsupported, "RDMA needs %s, of rdma-core 32 or later: %s", library, C.GoString(why))
}

// failure returns the errno of a call that has failed, which some providers forget to set.
func failure(err error) core.Errno {
	if errno, ok := err.(syscall.Errno); ok { //nolint:errorlint // cgo does not wrap
		return core.Errno(errno)
	}
	return core.EIO
}

// status reads each of rdma-core's ways to fail: with the error, with its negative,
// or with -1 and errno.
func status(result C.int, err error) core.Errno {
	if result == -1 {
		return failure(err)
	}
	return core.Errno(max(result, -result))
}

func setNonblock(fd C.int) core.Errno {
	if err := syscall.SetNonblock(int(fd), true); err != nil {
		return failure(err)
	}
	return 0
}

type device struct{}

// eachDevice calls visit with pointers that are valid only until it returns.
func eachDevice(visit func(name string, d *C.struct_our_ibv_device)) core.Errno {
	var n C.int
	list, err := C.call_ibv_get_device_list(&n)
	if list == nil {
		return failure(err)
	}
	defer C.call_ibv_free_device_list(list)
	for _, d := range unsafe.Slice(list, n) {
		visit(C.GoString(&d.name[0]), d)
	}
	return 0
}

func (device) List() (names []string, _ core.Errno) {
	errno := eachDevice(func(name string, _ *C.struct_our_ibv_device) { names = append(names, name) })
	return names, errno
}

func (device) Open(name string) (opened core.NIC, errno core.Errno) {
	errno = core.ENODEV
	listErrno := eachDevice(func(listed string, d *C.struct_our_ibv_device) {
		if listed == name {
			opened, errno = openNIC(d)
		}
	})
	if listErrno != 0 {
		return nil, listErrno
	}
	return opened, errno
}
