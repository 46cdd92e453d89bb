//go:build linux

package conformance

import (
	"slices"
	"testing"

	"github.com/fabric/fabric/verify/cmdtest"
)

func useTLS(t *testing.T) {
	over.tls = true
	t.Cleanup(func() { over.tls = false })
}

// TestConformanceOnTLS runs the suite with certificates on both sides.
func TestConformanceOnTLS(t *testing.T) {
	useTLS(t)
	slices.Concat(memorySuite, tlsSuite, ifLong(connectionSuite, hangUpSuite, endpointSuite)).run(t, notOnTLS...)
}

// tlsSuite has tests from outside the suite, whose faults would otherwise be the kernel's to catch.
var tlsSuite = suite{TestProtectedHeapPageFailsOneReceive, TestMappingShrinksUnderReads}

var notOnTLS = []string{
	// crypto/tls allocates once for each record that it reads.
	"OtherSteadyWorkAllocatesNothing", "StreamDoesNotAllocate", "EndpointOperationsDoNotAllocate",
	// It opens a datagram endpoint.
	"SharedContextOfADialer",
}

// ifLong returns the tests of some suites in a long run, and otherwise none.
func ifLong(suites ...suite) suite {
	if !cmdtest.Long() {
		return nil
	}
	return slices.Concat(suites...)
}
