//go:build linux && !race

package conformance

func init() {
	connectionSuite = append(connectionSuite, TestOtherSteadyWorkAllocatesNothing, TestStreamDoesNotAllocate)
	unpinnedSuite = append(unpinnedSuite, TestOperationsAllocateNothing) // on verbs it has a twin
	endpointSuite = append(endpointSuite, TestEndpointOperationsDoNotAllocate)
}
