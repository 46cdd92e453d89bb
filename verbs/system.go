// Package verbs moves data over RDMA devices: InfiniBand, RoCE and iWARP. It exports
// only what package fabric needs to wire it in.
package verbs

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/verbs/internal/rdmacore"
)

// System returns this machine's RDMA stack, or says which of Linux, cgo, the
// libraries and a device is missing. It fits core.Host.Device.
func System() (core.Device, *core.Error) { return rdmacore.Load() }
