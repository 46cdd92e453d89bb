package sim_test

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/netio"
)

// It must not be parallel: the scripts depend on the process's descriptor table.
func TestParityLinux(t *testing.T) {
	sys, err := netio.System()
	if err != nil {
		t.Fatal(err)
	}
	for name, script := range scripts {
		t.Run(name, func(t *testing.T) {
			must := func(err error) {
				if err != nil {
					t.Fatal(err)
				}
			}
			r := newRig(t, core.Host{Sys: sys, Runtime: netio.Runtime()})
			defer r.finish()
			r.linger = func(fd core.FD) {
				must(unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}))
			}
			r.exhaust = func() func() {
				var limit unix.Rlimit
				must(unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
				must(unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}))
				return func() { must(unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }
			}
			script(r)
		})
	}
}
