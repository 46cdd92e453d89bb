package fuzz

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fabric/fabric/internal/campaign"
	"github.com/fabric/fabric/internal/workload"
	"github.com/fabric/fabric/sim"
)

var (
	firstSeed = flag.Uint64("seed", 0, "the campaign's first seed")
	seeds     = flag.Uint64("seeds", defaultSeeds, "how many seeds the campaign runs")
	failures  = flag.Int64("failures", 3, "how many failing seeds end the campaign")
	onlyNICs  = flag.Bool("nics", false, "run only the seeds whose hosts have NICs")
	trace     = flag.Bool("events", false, "print each seed's scenario and every event")
)

const (
	defaultSeeds = 1000
	rerunEvery   = 20 // seeds, to prove that runs are deterministic
)

// A tally adds up the results of many runs.
type tally struct {
	mu       sync.Mutex
	seeds    int
	events   int
	hash     uint64 // the same on any machine
	faults   map[sim.Fault]int
	outcomes workload.Outcomes
	verbs    workload.Verbs
}

func (t *tally) add(r campaign.Result) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.seeds++
	t.events += r.Events
	t.hash += r.Hash
	t.verbs.Add(r.Verbs)
	for f, n := range r.Faults {
		t.faults[f] += n
	}
	for o, n := range r.Outcomes {
		t.outcomes[o] += n
	}
}

func runSeed(seed uint64) (campaign.Result, error) {
	scenario := campaign.FromSeed(seed)
	opts := campaign.Options{HTML: filepath.Join(os.TempDir(), fmt.Sprintf("fabric-seed-%d.html", seed))}
	if *trace {
		opts.Trace = os.Stdout
		fmt.Printf("%+v\n", scenario)
	}
	result, err := scenario.Run(opts)
	if err == nil && seed%rerunEvery == 0 && !*trace {
		var again campaign.Result
		if again, err = scenario.Run(opts); err == nil && again.Hash != result.Hash {
			err = fmt.Errorf("a second run differs: %d events, and then %d", result.Events, again.Events)
		}
	}
	return result, err
}

func TestCampaign(t *testing.T) {
	var (
		next    atomic.Uint64
		failed  atomic.Int64
		workers sync.WaitGroup
	)
	total := tally{faults: map[sim.Fault]int{}, outcomes: workload.Outcomes{}}
	start := time.Now()
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < *seeds && failed.Load() < *failures; i = next.Add(1) - 1 {
				seed := *firstSeed + i
				if *onlyNICs && !campaign.DrawMix(workload.Seeded(seed)).NICs {
					continue
				}
				result, err := runSeed(seed)
				if total.add(result); err != nil {
					failed.Add(1)
					t.Errorf("seed %d: %v\nreplay: go test ./fuzz -run TestCampaign -seed %d -seeds 1 -events", seed, err, seed)
				}
			}
		})
	}
	workers.Wait()
	took := time.Since(start).Seconds()
	t.Logf("%d seeds, %d events a seed, %.0f seeds and %.0f events a second, hash %016x",
		total.seeds, total.events/max(total.seeds, 1), float64(total.seeds)/took, float64(total.events)/took, total.hash)
	t.Logf("faults: %v", total.faults)
	t.Logf("on NICs: %+v", total.verbs)
	if !t.Failed() && *seeds >= defaultSeeds && !*onlyNICs {
		total.checkReach(t)
	}
}
