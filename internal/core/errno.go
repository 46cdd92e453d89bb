package core

import "syscall"

// An Errno is the result of a system call. Zero is success. Its number differs
// between systems, so anything stored or compared across them uses Name.
type Errno syscall.Errno

// The errors that the driver tells apart or the simulator produces.
const (
	EACCES        = Errno(syscall.EACCES)
	EADDRINUSE    = Errno(syscall.EADDRINUSE)
	EADDRNOTAVAIL = Errno(syscall.EADDRNOTAVAIL)
	EAFNOSUPPORT  = Errno(syscall.EAFNOSUPPORT)
	EAGAIN        = Errno(syscall.EAGAIN)
	EBADF         = Errno(syscall.EBADF)
	EBUSY         = Errno(syscall.EBUSY)
	ECONNABORTED  = Errno(syscall.ECONNABORTED)
	ECONNREFUSED  = Errno(syscall.ECONNREFUSED)
	ECONNRESET    = Errno(syscall.ECONNRESET)
	EEXIST        = Errno(syscall.EEXIST)
	EFAULT        = Errno(syscall.EFAULT)
	EHOSTDOWN     = Errno(syscall.EHOSTDOWN)
	EHOSTUNREACH  = Errno(syscall.EHOSTUNREACH)
	EINPROGRESS   = Errno(syscall.EINPROGRESS)
	EINTR         = Errno(syscall.EINTR)
	EINVAL        = Errno(syscall.EINVAL)
	EIO           = Errno(syscall.EIO)
	EMFILE        = Errno(syscall.EMFILE)
	EMSGSIZE      = Errno(syscall.EMSGSIZE)
	ENETDOWN      = Errno(syscall.ENETDOWN)
	ENETRESET     = Errno(syscall.ENETRESET)
	ENETUNREACH   = Errno(syscall.ENETUNREACH)
	ENFILE        = Errno(syscall.ENFILE)
	ENOBUFS       = Errno(syscall.ENOBUFS)
	ENODEV        = Errno(syscall.ENODEV)
	ENOENT        = Errno(syscall.ENOENT)
	ENOMEM        = Errno(syscall.ENOMEM)
	ENOPROTOOPT   = Errno(syscall.ENOPROTOOPT)
	ENOSPC        = Errno(syscall.ENOSPC)
	ENOSYS        = Errno(syscall.ENOSYS)
	ENOTCONN      = Errno(syscall.ENOTCONN)
	EOPNOTSUPP    = Errno(syscall.EOPNOTSUPP)
	EPERM         = Errno(syscall.EPERM)
	EPIPE         = Errno(syscall.EPIPE)
	EPROTO        = Errno(syscall.EPROTO)
	ETIMEDOUT     = Errno(syscall.ETIMEDOUT)
)

var errnoNames = map[Errno]string{
	0: "ok", EACCES: "EACCES", EADDRINUSE: "EADDRINUSE", EADDRNOTAVAIL: "EADDRNOTAVAIL",
	EAFNOSUPPORT: "EAFNOSUPPORT", EAGAIN: "EAGAIN", EBADF: "EBADF", ECONNABORTED: "ECONNABORTED",
	ECONNREFUSED: "ECONNREFUSED", ECONNRESET: "ECONNRESET", EEXIST: "EEXIST", EHOSTUNREACH: "EHOSTUNREACH",
	EINPROGRESS: "EINPROGRESS", EINTR: "EINTR", EINVAL: "EINVAL", EIO: "EIO", EMFILE: "EMFILE",
	EMSGSIZE: "EMSGSIZE", ENETUNREACH: "ENETUNREACH", ENFILE: "ENFILE", ENOBUFS: "ENOBUFS",
	ENOENT: "ENOENT", ENOMEM: "ENOMEM", ENOSPC: "ENOSPC", ENOTCONN: "ENOTCONN", EPERM: "EPERM",
	EPIPE: "EPIPE", EPROTO: "EPROTO", ETIMEDOUT: "ETIMEDOUT",
	EBUSY: "EBUSY", EFAULT: "EFAULT", ENODEV: "ENODEV", ENOSYS: "ENOSYS", EOPNOTSUPP: "EOPNOTSUPP",
	EHOSTDOWN: "EHOSTDOWN", ENETDOWN: "ENETDOWN", ENETRESET: "ENETRESET", ENONET: "ENONET", ENOPROTOOPT: "ENOPROTOOPT",
}

// Name returns the symbolic name, such as "EPIPE".
func (e Errno) Name() string {
	if name, ok := errnoNames[e]; ok {
		return name
	}
	return e.System().Error()
}

// System returns e as the standard library reports it.
func (e Errno) System() error { return syscall.Errno(e) }
