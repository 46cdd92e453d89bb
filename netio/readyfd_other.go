//go:build !linux

package netio

import (
	"runtime"
	"syscall"

	"github.com/fabric/fabric/internal/core"
)

// NewReadyFD fails, as it needs an eventfd.
func NewReadyFD() (core.ReadyFD, syscall.RawConn, *core.Error) {
	return nil, nil, core.Errorf(core.Unsupported, "a queue has a descriptor on Linux, not on %s", runtime.GOOS)
}
