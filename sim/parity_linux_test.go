package sim_test

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/netio"
)

func newLinuxRig(t *testing.T) *rig {
	sys := netio.System()
	r := newRig(t, core.Host{Sys: sys, Runtime: netio.Runtime()})
	r.linger = func(fd core.FD) {
		check(unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
	}
	r.exhaust = func() func() {
		var limit unix.Rlimit
		check(unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
		check(unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}))
		return func() { check(unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }
	}
	return r
}

// It must not be parallel: the scripts depend on the process's descriptor table.
func TestParityLinux(t *testing.T) {
	for name, script := range scripts {
		t.Run(name, func(t *testing.T) {
			r := newLinuxRig(t)
			defer r.finish()
			script(r)
		})
	}
}
