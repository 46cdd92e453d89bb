package netio

import (
	"testing"

	"github.com/fabric/fabric/internal/core"
)

func TestKindDependsOnTheCall(t *testing.T) {
	routed := []call{callConnect, callSend, callRead, callWrite}
	for _, c := range []struct {
		calls  []call
		errnos []core.Errno
		want   core.Code
	}{
		{routed, []core.Errno{core.EHOSTDOWN, core.ENETDOWN, core.ENONET, core.EACCES, core.EINVAL, core.EPERM}, core.Unreachable},
		{routed, []core.Errno{core.ENETRESET}, core.Reset},
		{routed, []core.Errno{core.EIO, core.EIO}, core.System},
		{[]call{callConnect}, []core.Errno{core.EADDRNOTAVAIL, core.EADDRINUSE, core.EAGAIN}, core.Limit},
		{[]call{callSend}, []core.Errno{core.EADDRNOTAVAIL}, core.Unreachable},
		{[]call{callSocket, callBind, callListen, callAccept, callConnect}, []core.Errno{core.ENOMEM, core.ENOBUFS, core.EMFILE}, core.Limit},
		{[]call{callBind}, []core.Errno{core.EADDRNOTAVAIL, core.EINVAL, core.ENODEV}, core.Invalid},
		{[]call{callBind, callAccept}, []core.Errno{core.EADDRINUSE, core.EACCES, core.EPERM}, core.System},
		{[]call{callSocket}, []core.Errno{core.EAFNOSUPPORT}, core.Unsupported},
	} {
		for _, call := range c.calls {
			for _, errno := range c.errnos {
				if got := failure(call, errno); got.Code != c.want || got.Errno != errno {
					t.Errorf("%s from %s is %v, with %s; want %v", errno.Name(), call, got.Code, got.Errno.Name(), c.want)
				}
			}
		}
	}
}
