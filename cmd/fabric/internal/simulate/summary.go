package simulate

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/verify/campaign"
)

const (
	lineWidth = 100
	// maxListed bounds a list of seeds or marks. One seed misses most marks.
	maxListed = 20
)

type summary struct {
	campaign.Tally
	start     time.Time
	shrinking time.Duration // does not count against the rates
	failed    []uint64
}

func (s *summary) rate(n uint64) float64 {
	return float64(n) / max(time.Since(s.start)-s.shrinking, time.Microsecond).Seconds()
}

// status says how far a search of so many seeds, or so much time, has come.
func (s *summary) status(seeds uint64, limit time.Duration) string {
	done := float64(s.Runs) / float64(seeds)
	if limit > 0 {
		done = max(done, time.Since(s.start).Seconds()/limit.Seconds())
	}
	return fmt.Sprintf("%3.0f%%  %d seeds, %.0f a second, %d failed, %d of %d marks",
		100*done, s.Runs, s.rate(s.Runs), len(s.failed), len(s.Marks), len(mark.Names()))
}

func (s *summary) writeSeeds(out io.Writer, first uint64) {
	say(out, "seeds   %d from %d, %.0f a second\n", s.Runs, first, s.rate(s.Runs))
}

func (s *summary) write(out io.Writer) {
	say(out, "events  %d, %.0f a second, hash %016x\n", s.Events, s.rate(s.Events), s.Hash)
	var faults []string
	for _, f := range slices.Sorted(maps.Keys(s.Faults)) {
		faults = append(faults, fmt.Sprint(f, " ", s.Faults[f]))
	}
	if len(faults) == 0 {
		faults = []string{"none"}
	}
	writeList(out, "faults", faults)

	say(out, "marks   %d of %d hit\n", len(s.Marks), len(mark.Names()))
	hit := slices.Sorted(maps.Keys(s.Marks))
	if missed := slices.DeleteFunc(mark.Names(), func(name string) bool { return s.Marks[name] > 0 }); len(missed) <= len(hit) {
		writeList(out, "missed", abridged(missed))
	} else {
		writeList(out, "hit", abridged(hit))
	}
	writeList(out, "failed", abridged(s.failed))
}

func abridged[T string | uint64](all []T) (items []string) {
	for _, item := range all[:min(len(all), maxListed)] {
		items = append(items, fmt.Sprint(item))
	}
	if more := len(all) - maxListed; more > 0 {
		items = append(items, fmt.Sprintf("and %d more", more))
	}
	return items
}

func writeList(out io.Writer, label string, items []string) {
	if len(items) == 0 {
		return
	}
	line := fmt.Sprintf("%-8s%s", label, items[0])
	for _, item := range items[1:] {
		if len(line)+len(", ,")+len(item) > lineWidth {
			say(out, "%s,\n", line)
			line = fmt.Sprintf("%8s%s", "", item)
		} else {
			line += ", " + item
		}
	}
	say(out, "%s\n", line)
}

func say(out io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintf(out, format, args...) // the exit status still tells the result
}
