package workload

import (
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/fabric/fabric"
)

// drawCrowd returns a plan with many connections between a few hosts, whose operations
// time out, whose loans are revoked, and whose ends quit in mid-traffic.
func drawCrowd(s Source) Plan {
	const (
		links = 40
		hasty = Messages | Tags | Transfers | Atomics | Loans | Posts | Timeouts | Quits | SharedReceives
		// The endpoints' addresses do not outlast a Stop, and the others wait for PeerTimeouts.
		left = Endpoints | Streams | Idling | LateLinks | Refusals
	)
	d := &drawer{Source: s, on: (DrawFeatures(s) | hasty) &^ left, largest: 32 << 10}
	d.plan = Draw(s, d.on, d.largest)
	for d.plan.PeerTimeout = 20 * time.Second; len(d.plan.Links) < links; {
		d.plan.Links = append(d.plan.Links, d.link())
	}
	return d.plan
}

// This is for the race detector: hundreds of goroutines cancel and close at once, and
// a Fabric is closed under those of one host.
func TestACrowdCancelsAndCloses(t *testing.T) {
	const victim = 0
	var canceled, closed int
	for seed, transports := range []string{"tcp", "tcp", "tcp,shm"} {
		t.Setenv("FABRIC_TRANSPORTS", transports)
		r := onLoopback(t, drawCrowd(Seeded(uint64(seed))), func(r *Run) {
			await(r.changed, func() bool { return !slices.ContainsFunc(r.links, (*link).busy) })
			r.Stop(victim)
			r.Boot(victim)
		})
		faultLevel := func(a, b int, since time.Duration) FaultLevel {
			if (a == victim || b == victim) && since <= r.nodes[victim].stopped.at {
				return Breaking
			}
			return Delaying
		}
		if err := r.Check(Conditions{FaultLevel: faultLevel}, os.DevNull); err != nil {
			t.Errorf("plan %d: %v", seed, err)
		}
		for _, o := range r.ops {
			canceled += count(o.canceled.came() && isAny(o.result.Err, fabric.ErrCanceled, fabric.ErrTimeout))
			closed += count(errors.Is(o.result.Err, fabric.ErrClosed))
		}
		t.Logf("plan %d: %d operations", seed, len(r.ops))
	}
	t.Logf("%d were cancelled, and %d met a Close", canceled, closed)
	if canceled == 0 || closed == 0 {
		t.Error("nothing was disturbed")
	}
}
