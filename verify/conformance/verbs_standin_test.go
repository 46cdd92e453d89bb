//go:build linux && cgo && !fabric_portable

package conformance

import (
	"slices"
	"testing"

	"github.com/fabric/fabric/verify/cmdtest"
	"github.com/fabric/fabric/verify/standin"
)

// The stand-in's NICs reach only their own process, so the tests that start another are left out.
var needAnotherProcess = []string{"KeyOutlivesItsServer", "TargetIsKilledWithAFullQueue", "IdlePeerPausesAndThenFallsSilent", "NoOperationVanishes"}

// Each driver runs the tests of remote memory, and the one that shares the most runs the others too.
func TestConformanceOnTheStandIn(t *testing.T) {
	for _, profile := range []standin.Profile{standin.MLX5, standin.BnxtRe, standin.IRDMA, standin.ERDMA} {
		t.Run(string(profile), func(t *testing.T) {
			if !standin.Inside(t, standin.Config{Profile: profile}) {
				return
			}
			play := func(name string, registered bool, tests suite) {
				t.Run(name, func(t *testing.T) {
					use(t, path{host: standin.Addr, transport: "verbs", registered: registered})
					tests.run(t, needAnotherProcess...)
					if registered {
						wantSomeDirect(t)
					}
				})
			}
			play("registered", true, memorySuite)
			if profile == standin.MLX5 && !testing.Short() && cmdtest.Long() {
				play("suite", false, slices.Concat(connectionSuite, memorySuite, endpointSuite))
			}
		})
	}
}
