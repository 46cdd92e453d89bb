package campaign

import (
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/workload"
)

// A Tally adds up the results of many runs. The zero value is empty.
type Tally struct {
	Runs     uint64
	Events   uint64
	Hash     uint64 // the same on any machine, and in any order of the runs
	Faults   map[sim.Fault]int
	Marks    map[string]int
	Outcomes workload.Outcomes
	Verbs    workload.Verbs
}

// Add counts one run.
func (t *Tally) Add(r Result) {
	t.Runs++
	t.Events += uint64(r.Events)
	t.Hash += r.Hash
	t.Verbs.Add(r.Verbs)
	addCounts(&t.Faults, r.Faults)
	addCounts(&t.Marks, r.Marks)
	addCounts(&t.Outcomes, r.Outcomes)
}

func addCounts[M ~map[K]int, K comparable](sums *M, counts M) {
	if *sums == nil {
		*sums = M{}
	}
	for key, n := range counts {
		(*sums)[key] += n
	}
}
