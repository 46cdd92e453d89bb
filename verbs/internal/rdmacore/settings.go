//go:build linux && cgo

package rdmacore

import (
	"fmt"
	"io/fs"
	"math"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// This file reads what the administrator has set.

var sysfs = os.DirFS("/sys")

// number returns what a file holds, in decimal or with 0x, or else 0.
func number(files fs.FS, name string, bits int) uint64 {
	text, _ := fs.ReadFile(files, name)
	n, err := strconv.ParseUint(strings.TrimSpace(string(text)), 0, bits)
	if err != nil {
		return 0
	}
	return n
}

// defaultTrafficClass is what cma_roce_tos sets. The file exists only once somebody has done that.
func defaultTrafficClass(sys fs.FS, device string, port uint8) uint8 {
	return uint8(number(sys, fmt.Sprintf("kernel/config/rdma_cm/%s/ports/%d/default_roce_tos", device, port), 8))
}

// partitionOf returns 0 unless the interface is one of IPoIB.
func partitionOf(sys fs.FS, netdev string) uint16 {
	return uint16(number(sys, "class/net/"+netdev+"/pkey", 16))
}

func (device) LockLimit() int64 {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil || limit.Cur > math.MaxInt64 || mayLockAll() {
		return -1
	}
	return int64(limit.Cur)
}

// mayLockAll reports whether we have CAP_IPC_LOCK, which counts only in the first user namespace.
func mayLockAll() bool {
	var sets [2]unix.CapUserData
	if unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) != nil {
		return false
	}
	users, err := os.ReadFile("/proc/self/uid_map")
	first := err != nil || strings.Join(strings.Fields(string(users)), " ") == "0 0 4294967295"
	return first && sets[0].Effective&(1<<unix.CAP_IPC_LOCK) != 0
}
