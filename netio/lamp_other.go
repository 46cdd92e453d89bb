//go:build !linux

package netio

import (
	"runtime"
	"syscall"

	"github.com/fabric/fabric/internal/core"
)

// NewLamp fails, as it needs an eventfd.
func NewLamp() (core.Lamp, syscall.RawConn, *core.Error) {
	return nil, nil, core.Errorf(core.Unsupported, "a queue has a descriptor on Linux, not on %s", runtime.GOOS)
}
