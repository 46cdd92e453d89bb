//go:build linux && !race

package conformance

func init() {
	connectionSuite = append(connectionSuite, TestOtherSteadyWorkAllocatesNothing, TestStreamDoesNotAllocate)
	endpointSuite = append(endpointSuite, TestEndpointOperationsDoNotAllocate)
}
