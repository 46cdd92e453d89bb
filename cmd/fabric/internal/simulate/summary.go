package simulate

import (
	"fmt"
	"io"
	"time"

	"github.com/fabric/fabric/internal/campaign"
)

type summary struct {
	campaign.Tally
	first  uint64
	start  time.Time
	failed []uint64
}

func (s *summary) write(out io.Writer) {
	took := time.Since(s.start).Seconds()
	_, _ = fmt.Fprintf(out, "seeds   %d from %d, %.0f a second\n", s.Runs, s.first, float64(s.Runs)/took)
	_, _ = fmt.Fprintf(out, "events  %d, %.0f a second, hash %016x\n", s.Events, float64(s.Events)/took, s.Hash)
	_, _ = fmt.Fprintf(out, "faults  %v\n", s.Faults)
	if len(s.failed) > 0 {
		_, _ = fmt.Fprintf(out, "failed  %v\n", s.failed)
	}
}
