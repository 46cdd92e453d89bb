//go:build !linux

package usermem

// Other systems have no call that waits for pages, so there the access itself waits.

func pageIn([]byte, bool) {}

func readyForStore([]byte) bool { return true }
