//go:build linux && !race

package fabric_test

const slowdown = 1
