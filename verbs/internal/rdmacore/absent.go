//go:build !linux || !cgo

package rdmacore

import (
	"runtime"

	"github.com/fabric/fabric/internal/core"
)

// Load says why this build has no RDMA.
func Load() (core.Device, *core.Error) {
	if runtime.GOOS != "linux" {
		return nil, core.Errorf(core.Unsupported, "RDMA needs Linux, not %s", runtime.GOOS)
	}
	return nil, core.Errorf(core.Unsupported, "RDMA needs cgo, and this program was built without it")
}
