//go:build !linux

package netio

import "net/netip"

// DefaultSources knows of no routes here, since package net does not show them.
func (process) DefaultSources() []netip.Addr { return nil }
