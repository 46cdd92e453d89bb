//go:build linux && !race

package fabric_test

func init() {
	connectionSuite = append(connectionSuite, TestOtherSteadyWorkAllocatesNothing, TestStreamDoesNotAllocate)
	endpointSuite = append(endpointSuite, TestEndpointOperationsDoNotAllocate)
}
