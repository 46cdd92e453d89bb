//go:build linux && race

package fabric_test

const raceSlowdown = 20
