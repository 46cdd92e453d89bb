//go:build !linux || fabric_portable

package netio

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/netio/internal/portable"
)

// System returns the kernel that the process runs on, as package net shows it.
func System() core.Sys { return portable.New(wallTime) }

// SharedSystem returns nil, since package net has no way to share memory.
func SharedSystem() core.SharedSys { return nil }
