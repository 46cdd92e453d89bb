package campaign

import (
	"context"
	"slices"
	"time"

	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/campaign/drills"
	"github.com/fabric/fabric/verify/workload"
)

// seedsPerDrill says which seeds are drills. They take turns, so that a few hundred seeds have them all.
const seedsPerDrill = 3

// asDrill returns the nth drill, in the world of sc. Of the plan it keeps only how the hosts' loops wait.
func (sc Scenario) asDrill(n uint64) Scenario {
	names, hosts := drills.Names(), make([]workload.Host, 2)
	for i, like := range sc.Plan.Hosts[:len(hosts)] {
		hosts[i] = workload.Host{Loops: like.Loops, Spin: like.Spin, Depth: like.Depth, Threshold: like.Threshold, Memory: like.Memory}
	}
	const cases = 6 // a drill that runs only one of its two or three cases picks that by the jitter
	round := n / uint64(len(names))
	return Scenario{
		Jitter: sc.Jitter/cases*cases + round%cases, Latency: sc.Latency, Buffer: sc.Buffer, Procs: sc.Procs, OneMachine: sc.OneMachine, NICs: sc.NICs[:min(len(sc.NICs), 1)],
		Rates: sim.Rates{}, Plan: workload.Plan{PeerTimeout: 10 * time.Second, Hosts: hosts}, Drill: names[n%uint64(len(names))],
	}
}

// onlyDrills reports whether the plan's hosts would have nothing to do.
func (sc *Scenario) onlyDrills() bool {
	p := &sc.Plan
	return sc.Drill != "" && len(sc.Faults)+len(p.Links)+len(p.Streams)+len(p.Visits) == 0 &&
		!slices.ContainsFunc(p.Hosts, func(h workload.Host) bool { return h.Endpoint.Lanes > 0 })
}

func (t *trial) drill(ctx context.Context) {
	drills.Run(ctx, t.Drill, drills.Stage{
		World: t.World, Audits: t.run, Like: t.Plan.Hosts, NIC: t.nic(0), Machine: t.machine(),
		Jitter: t.Jitter, Latency: t.Latency, Buffer: t.Buffer, Procs: t.Procs,
	})
}
