//go:build !linux

package core

// ENONET is Linux's alone. Here it has a number that no call returns.
const ENONET = Errno(1 << 30)
