package workload

import (
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/netio"
	"github.com/fabric/fabric/verify/cmdtest"
)

// loopback runs a plan on real sockets, in this process.
type loopback struct{ *Goroutines }

func (loopback) Machine(_, _ int) (fabric.Host, string) { return nil, "127.0.0.1:0" }

// onLoopback returns a finished run, in which it has called disturb.
func onLoopback(t *testing.T, plan Plan, disturb func(*Run)) *Run {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("real sockets need Linux")
	}
	env := loopback{NewGoroutines()}
	var r *Run
	finished := env.Run(cmdtest.Context(t), func() {
		r = Start(env, plan)
		disturb(r)
		r.Finish()
	})
	if !finished {
		t.Fatalf("the run hangs: %v\n%v", r.Unfinished(), r.Violations())
	}
	return r
}

func TestPlansOnRealSockets(t *testing.T) {
	t.Setenv("FABRIC_TRANSPORTS", "tcp")
	runPlans(t, false)
}

func TestPlansInRealSharedMemory(t *testing.T) {
	if netio.SharedSystem() == nil {
		t.Skip("this back end has no shared memory")
	}
	t.Setenv("FABRIC_TRANSPORTS", "")
	runPlans(t, true)
}

func runPlans(t *testing.T, shared bool) {
	// These features wait for whole PeerTimeouts, or dial where nobody listens.
	const slow = Idling | LateLinks | Refusals
	for seed := range uint64(40) {
		source := Seeded(seed)
		plan := Draw(source, DrawFeatures(source)&^slow, 300<<10)
		plan.PeerTimeout = 20 * time.Second
		for i := range plan.Hosts {
			plan.Hosts[i].MaxSharedMemory = Pick(source, 0, 0, 128<<10)
		}
		r := onLoopback(t, plan, func(*Run) {})
		conditions := Conditions{FaultLevel: func(int, int, time.Duration) FaultLevel { return Delaying }} // a real machine can be late
		conditions.OneMachine = shared
		if err := r.Check(conditions, filepath.Join(t.ArtifactDir(), "history.html")); err != nil {
			t.Errorf("plan %d: %v", seed, err)
		}
	}
}
