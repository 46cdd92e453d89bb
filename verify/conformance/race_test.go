//go:build linux && race

package conformance

const raceSlowdown = 20
