//go:build !linux || fabric_portable

package netio

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/netio/internal/portable"
)

// System returns the kernel that the process runs on, as package net shows it.
func System() core.Sys { return portable.New(wallTime) }
