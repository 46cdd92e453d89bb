package simulate

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/fabric/fabric/cmd/fabric/internal/progress"
	"github.com/fabric/fabric/internal/trace"
	"github.com/fabric/fabric/verify/campaign"
	"github.com/fabric/fabric/verify/workload"
)

// buggy stands for a library that fails whenever there are three links.
func buggy(sc campaign.Scenario, opts campaign.Options) (campaign.Result, error) {
	if opts.TraceJSON != nil {
		return sc.Run(opts)
	}
	if sc.Size().Links >= 3 {
		return campaign.Result{}, fmt.Errorf("%w: three links", workload.Intact)
	}
	return campaign.Result{}, nil
}

// failing returns the first n seeds that buggy fails.
func failing(n int) (seeds []uint64) {
	for seed := uint64(0); len(seeds) < n; seed++ {
		if _, err := buggy(campaign.FromSeed(seed), quiet); err != nil {
			seeds = append(seeds, seed)
		}
	}
	return seeds
}

func wantIn(t *testing.T, output string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(output) {
			t.Errorf("want %q in:\n%s", pattern, output)
		}
	}
}

func TestAFailureIsShrunkSavedAndReplayed(t *testing.T) {
	var out, terminal strings.Builder
	dir, seeds := filepath.Join(t.TempDir(), "bob's bugs"), failing(2)
	opts := Options{Seeds: 1000, Failures: 2, Save: dir, Trace: filepath.Join(t.TempDir(), "trace"), Out: &out, Progress: &terminal}
	wantIn(t, fmt.Sprint(runWith(t.Context(), opts, buggy)), fmt.Sprintf("^2 of %d seeds failed$", seeds[1]+1))
	wantIn(t, out.String(),
		fmt.Sprintf(`seed %d: intact delivery: three links\nreplay: fabric sim --seed %[1]d\n`, seeds[1]),
		`to [12] hosts?, 3 links, 0 operations and 0 faults: intact delivery: three links\nreplay: fabric sim --replay '.*bob'\\''s bugs.*yaml'\n`,
		fmt.Sprintf(`failed  %d, %d\ntrace .*, of seed %[1]d\n$`, seeds[0], seeds[1]))
	wantIn(t, terminal.String(), "shrinking seed", regexp.QuoteMeta(progress.Erase)+"$")

	saved, err := filepath.Glob(filepath.Join(dir, "*"))
	if err != nil || len(saved) != 2 {
		t.Fatalf("it saved %q: %v", saved, err)
	}
	out.Reset()
	wantIn(t, fmt.Sprint(runWith(t.Context(), Options{Replay: saved[0], Out: &out}, buggy)), "the scenario failed")
	wantIn(t, out.String(), "three links\nreplay: fabric sim --replay", "failed  [12] hosts?, 3 links")
	if err := runWith(t.Context(), Options{Replay: saved[0], Out: &out}, campaign.Scenario.Run); err != nil {
		t.Errorf("with the bug fixed: %v", err)
	}
}

func TestAnInterruptedShrinkIsSaved(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	seed := failing(1)[0]
	interrupted := func(sc campaign.Scenario, opts campaign.Options) (campaign.Result, error) {
		if opts.MaxEvents != 0 { // only the shrinker sets it
			cancel()
		}
		return buggy(sc, opts)
	}
	var out strings.Builder
	if err := runWith(ctx, Options{Seed: seed, Seeds: 1, Save: t.TempDir(), Out: &out}, interrupted); !errors.Is(err, context.Canceled) {
		t.Errorf("it ends with: %v", err)
	}
	wantIn(t, out.String(), `is saved\nreplay: fabric sim --replay`, "seeds   1 from")
}

func TestAScenarioThatCannotBeSavedIsStillReported(t *testing.T) {
	var out strings.Builder
	dir := filepath.Join(t.TempDir(), "dir")
	takeName := sync.OnceFunc(func() { // after the check at the start
		if err := os.WriteFile(dir, nil, 0o666); err != nil {
			t.Error(err)
		}
	})
	err := runWith(t.Context(), Options{Seeds: 1000, Save: dir, Out: &out}, func(s campaign.Scenario, opts campaign.Options) (campaign.Result, error) {
		takeName()
		return buggy(s, opts)
	})
	wantIn(t, fmt.Sprint(err), "^1 of .* failed\nsaving the scenario")
	wantIn(t, out.String(), "replay: fabric sim --seed", "events  ")
}

func TestAnImpossibleDirectoryIsRefusedAtOnce(t *testing.T) {
	var out strings.Builder
	err := runWith(t.Context(), Options{Seeds: 1000, Save: filepath.Join(os.DevNull, "dir"), Out: &out}, buggy)
	wantIn(t, fmt.Sprint(err), "^--save: .* is not a directory")
	if out.Len() > 0 {
		t.Errorf("seeds ran: %s", &out)
	}
}

func TestALongTraceKeepsItsEnd(t *testing.T) {
	const lines = 1000
	r := &recorder{file: bufio.NewWriter(io.Discard), limit: 1000}
	w := trace.NewWriter(r)
	w.Header()
	for n := range int64(lines) {
		w.Record(trace.Record{Kind: trace.Note, N: n})
	}
	var records []trace.Record
	err := r.scan(func(record trace.Record) { records = append(records, record) })
	if err != nil || len(r.tail) > 2*r.limit {
		t.Fatalf("it holds %d bytes: %v", len(r.tail), err)
	}
	if gap, kept := records[0], records[1:]; gap.Kind != trace.Dropped || gap.N != kept[0].N || kept[len(kept)-1].N != lines-1 {
		t.Errorf("it has %+v", records)
	}
}
