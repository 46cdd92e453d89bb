//go:build !linux

package pktinfo

import (
	"errors"
	"net/netip"
)

// Enable fails.
func Enable(uintptr, bool) error { return errors.ErrUnsupported }

// Destination returns the invalid address.
func (*Buffer) Destination(int) netip.Addr { return netip.Addr{} }

// SetSource writes no message.
func (*Buffer) SetSource(netip.Addr) int { return 0 }
