// Package simulate runs the campaign for `fabric sim`, and reports on it.
package simulate

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/fabric/fabric/internal/campaign"
)

// Options says what to run.
type Options struct {
	Seed, Seeds uint64
	Duration    time.Duration // zero for no limit
	Failures    int           // how many end the search; zero for no limit
}

// Run runs the seeds, and writes each failure and then a summary to out.
func Run(ctx context.Context, opts Options, out io.Writer) error {
	tuneCollector()
	s := summary{first: opts.Seed, start: time.Now()}
	run := func(seed uint64) (campaign.Result, error) {
		return campaign.RunSeed(seed, campaign.Options{HTML: os.DevNull})
	}
	for v := range campaign.Search(ctx, campaign.Seeds(opts.Seed, opts.Seeds), run) {
		if s.Add(v.Result); v.Err != nil {
			s.failed = append(s.failed, v.Seed)
			_, _ = fmt.Fprintf(out, "seed %d: %v\nreplay: fabric sim --seed %d\n\n", v.Seed, v.Err, v.Seed)
		}
		if v.Err != nil && len(s.failed) == opts.Failures || opts.Duration > 0 && time.Since(s.start) >= opts.Duration {
			break
		}
	}
	s.write(out)
	if len(s.failed) > 0 {
		return fmt.Errorf("%d of %d seeds failed", len(s.failed), s.Runs)
	}
	return ctx.Err()
}
