//go:build linux

package processes

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/netns"
	"github.com/fabric/fabric/verify/workload"
)

var (
	firstSeed = flag.Uint64("seed", 0, "the first seed")
	seeds     = flag.Uint64("seeds", 1, "how many plans each fault strikes")
)

// peerTimeouts are tried in turn, until one is long enough for a loaded machine.
var peerTimeouts = []time.Duration{2 * time.Second, 6 * time.Second, 20 * time.Second}

func TestFaults(t *testing.T) {
	for i, f := range faults {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			for seed := *firstSeed; seed-*firstSeed < *seeds && !t.Failed(); seed++ {
				t.Run(fmt.Sprint(seed), func(t *testing.T) {
					p := drawPlot(workload.Seeded(seed*uint64(len(faults))+uint64(i)), f)
					conclusive := slices.ContainsFunc(peerTimeouts, func(timeout time.Duration) bool {
						p.PeerTimeout = timeout
						return play(t, netns.Bridge(t, len(p.Hosts)), p, f)
					})
					if !conclusive {
						t.Error("the machine has stalled in every attempt")
					}
					if t.Failed() {
						t.Logf("the same plan again: go test ./verify/processes -run TestFaults/%s -seed %d", f.name, seed)
					}
				})
			}
		})
	}
}

// witnessTag is that of no other step.
const witnessTag = 0x5ee_face

// A plot is a plan with a witness: a send from the near host to the far one, in the
// midst of other traffic, that waits for its delivery. The fault begins just before it.
// So the fault always meets a live connection, at any speed of the machine.
type plot struct {
	workload.Plan
	near, far int
}

func drawPlot(s workload.Source, f fault) plot {
	// These features wait for whole PeerTimeouts, or lean on a dial's timing.
	const slow = workload.Idling | workload.LateLinks | workload.Refusals
	for {
		plan := workload.Draw(s, workload.DrawFeatures(s)&^slow, 300<<10)
		l, side := &plan.Links[0], s.Below(2)
		from, to := plan.Hosts[l.From], plan.Hosts[l.To]
		steps := &l.Sides[side].Actors[0]
		if l.From == l.To || from.Plain || to.Plain || from.Secret != to.Secret || len(*steps) < 8 {
			continue
		}
		if f.passes() && (from.NoResume || to.NoResume) {
			continue
		}
		l.Sides[0].Quit, l.Sides[1].Quit = workload.Stay, workload.Stay
		*steps = slices.Insert(*steps, s.Below(len(*steps)), workload.Step{Kind: fabric.Send, Flags: fabric.Tagged | fabric.Delivered, Tag: witnessTag})
		hosts := [2]int{l.From, l.To}
		return plot{plan, hosts[side], hosts[1-side]}
	}
}
