package bench

import (
	"testing"
	"time"
)

func TestPercentiles(t *testing.T) {
	for _, tc := range []struct{ n, p50, p99, slack time.Duration }{
		{n: 1, p50: 1, p99: 1},
		{n: 100, p50: 50, p99: 99},
		// Only a part is kept. The slack is ten standard deviations of its median.
		{n: 1_000_000, p50: 500_000, p99: 990_000, slack: 20_000},
	} {
		s := newSample()
		for d := tc.n; d > 0; d-- {
			s.add(d)
		}
		p50, p99 := s.percentile(50), s.percentile(99)
		if (p50-tc.p50).Abs() > tc.slack || (p99-tc.p99).Abs() > tc.slack || len(s.kept) > maxSample {
			t.Errorf("1 to %d: p50 is %d and p99 is %d, from %d kept; want %d and %d", tc.n, p50, p99, len(s.kept), tc.p50, tc.p99)
		}
	}
}
