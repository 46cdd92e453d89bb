//go:build linux && race

package fabric_test

// slowdown divides the counts of the tests that the race detector would make too slow.
const slowdown = 20
