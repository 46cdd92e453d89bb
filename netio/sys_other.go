//go:build !linux

package netio

import (
	"runtime"

	"github.com/fabric/fabric/internal/core"
)

// System returns the kernel that the process runs on.
func System() (core.Sys, *core.Error) {
	return nil, core.Errorf(core.Unsupported, "real sockets need Linux, not %s; the simulator runs anywhere", runtime.GOOS)
}
