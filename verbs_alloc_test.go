//go:build linux && cgo && !race

package fabric_test

func init() { messageSuite = append(messageSuite, TestOtherSteadyWorkAllocatesNothing) }
