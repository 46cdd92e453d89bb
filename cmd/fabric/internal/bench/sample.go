package bench

import (
	"math/rand/v2"
	"slices"
	"time"
)

// maxSample bounds the times that are kept, however long a run is.
const maxSample = 1 << 16

// A sample is a uniform choice among all the times that were added.
type sample struct {
	kept  []time.Duration
	added uint64
}

func newSample() *sample { return &sample{kept: make([]time.Duration, 0, maxSample)} }

func (s *sample) reset() { s.kept, s.added = s.kept[:0], 0 }

func (s *sample) add(d time.Duration) {
	s.added++
	if len(s.kept) < maxSample {
		s.kept = append(s.kept, d)
	} else if i := rand.Uint64N(s.added); i < maxSample {
		s.kept[i] = d
	}
}

// percentile returns the least time that p in 100 do not exceed. The sample must
// not be empty.
func (s *sample) percentile(p int) time.Duration {
	slices.Sort(s.kept)
	return s.kept[(len(s.kept)*p-1)/100]
}
