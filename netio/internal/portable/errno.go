package portable

import (
	"errors"
	"runtime"
	"syscall"

	"github.com/fabric/fabric/internal/core"
)

// winsock has the errors of Windows that the driver tells apart. Those below 10000 are
// Win32's, with which overlapped calls complete.
var winsock = map[syscall.Errno]core.Errno{
	8: core.ENOMEM, 52: core.EADDRINUSE, 64: core.ECONNRESET, 121: core.ETIMEDOUT, 1225: core.ECONNREFUSED,
	1231: core.ENETUNREACH, 1232: core.EHOSTUNREACH, 1234: core.ECONNREFUSED, 1236: core.ECONNABORTED,
	1256: core.EHOSTDOWN, 1450: core.ENOBUFS,

	10013: core.EACCES, 10014: core.EFAULT, 10022: core.EINVAL, 10024: core.EMFILE, 10040: core.EMSGSIZE,
	10047: core.EAFNOSUPPORT, 10048: core.EADDRINUSE, 10049: core.EADDRNOTAVAIL, 10050: core.ENETDOWN,
	10051: core.ENETUNREACH, 10052: core.ENETRESET, 10053: core.ECONNABORTED, 10054: core.ECONNRESET,
	10055: core.ENOBUFS, 10057: core.ENOTCONN, 10058: core.EPIPE, 10060: core.ETIMEDOUT, 10061: core.ECONNREFUSED,
	10064: core.EHOSTDOWN, 10065: core.EHOSTUNREACH,
}

func errnoOf(err error) core.Errno { return errnoOn(runtime.GOOS, err) }

func errnoOn(system string, err error) core.Errno {
	errno, ok := errors.AsType[syscall.Errno](err)
	switch {
	case err == nil:
		return 0
	case !ok:
		return core.EIO
	case system == "windows" && winsock[errno] != 0:
		return winsock[errno]
	}
	return core.Errno(errno)
}
