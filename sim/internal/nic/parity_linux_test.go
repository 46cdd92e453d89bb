package nic_test

import (
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/netio"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verbs"
	"github.com/fabric/fabric/verify/vmtest"
)

func TestParityLinux(t *testing.T) {
	onLinux(t, vmtest.RXE, sim.RoCE)
	onLinux(t, vmtest.SIW, sim.IWARP)
}

func onLinux(t *testing.T, driver vmtest.Driver, kind sim.NICKind) {
	vmtest.Run(t, driver, func(t *testing.T, ends [2]vmtest.End) {
		eachScript(kind, func(name string, run func(*bench)) {
			t.Run(name, func(t *testing.T) {
				b := newLinuxBench(t, kind, ends)
				defer b.finish()
				run(b)
			})
		})
	})
}

func newLinuxBench(t *testing.T, kind sim.NICKind, ends [2]vmtest.End) *bench {
	sys := netio.System()
	b := &bench{T: t, kind: kind, sleep: time.Sleep}
	for i, end := range ends {
		b.hosts[i] = core.Host{Sys: sys, Runtime: netio.Runtime(), Device: verbs.System}
		b.nics[i], b.addrs[i] = end.NIC, end.Addr
	}
	b.unplug = func() func() {
		vmtest.Exec(t, "ip", "link", "set", ends[1].Netdev, "down")
		return sync.OnceFunc(func() { vmtest.Exec(t, "ip", "link", "set", ends[1].Netdev, "up") })
	}
	b.cut = func(from int) func() {
		vmtest.Exec(t, "tc", "qdisc", "add", "dev", ends[from].Netdev, "root", "netem", "loss", "100%")
		return func() { vmtest.Exec(t, "tc", "qdisc", "del", "dev", ends[from].Netdev, "root") }
	}
	b.limitMemory = func(bytes int) func() { return limitMemory(t, bytes) }
	return b
}

// limitMemory also gives up root, who has no limit.
func limitMemory(t *testing.T, bytes int) (restore func()) {
	const nobody = 65534
	var before unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_MEMLOCK, &before))
	must(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: uint64(bytes), Max: before.Max}))
	must(t, syscall.Seteuid(nobody))
	return func() {
		must(t, syscall.Seteuid(0))
		must(t, unix.Setrlimit(unix.RLIMIT_MEMLOCK, &before))
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
