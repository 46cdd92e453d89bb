//go:build !linux

package netio

import (
	"runtime"
	"syscall"

	"github.com/fabric/fabric/internal/core"
)

var errNotLinux = core.Errorf(core.Unsupported, "real descriptors need Linux, not %s; the simulator runs anywhere", runtime.GOOS)

// System returns the kernel that the process runs on.
func System() (core.Sys, *core.Error) { return nil, errNotLinux }

// NewLamp returns a lamp that is not lit, and its descriptor.
func NewLamp() (core.Lamp, syscall.RawConn, *core.Error) { return nil, nil, errNotLinux }
