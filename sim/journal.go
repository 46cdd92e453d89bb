package sim

import (
	"fmt"
	"strings"
	"sync"
	"time"
)

// The bounds of a journal, and of what is shown of it.
const (
	maxEntries  = 1 << 18
	shownBefore = 4
	shownFaults = 8
)

// A journal is the events of one run, for comparison with another.
type journal struct {
	mu      sync.Mutex // a run that the watchdog has given up may still write
	entries []entry    // the first maxEntries
	last    entry
	count   int
	major   []Event // the last shownFaults that a script or chaos caused
}

type entry struct {
	Event
	hash uint64 // of the run so far
}

// newWorld returns a World whose events go into j.
func (j *journal) newWorld(cfg Config) *World {
	var w *World
	also := cfg.OnEvent
	cfg.OnEvent = func(e Event) {
		_, hash := w.net.Progress()
		j.add(entry{e, hash})
		if also != nil {
			also(e)
		}
	}
	w = New(cfg)
	return w
}

func (j *journal) add(e entry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.last, j.count = e, j.count+1
	if len(j.entries) < maxEntries {
		j.entries = append(j.entries, e)
	}
	switch e.Fault {
	case Reset, ConnectTimeout, FailedCall, Partition, Delay, Reject, Pause, Crash, PowerLoss, NICRemoval:
		j.major = append(j.major[max(len(j.major)+1-shownFaults, 0):], e.Event)
	default:
	}
}

// end returns the time of the last event.
func (j *journal) end() time.Duration {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.last.Time
}

// faults lists the last faults that a program is likely to have felt.
func (j *journal) faults() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.major) == 0 {
		return ""
	}
	var text strings.Builder
	text.WriteString("\nthe last faults:")
	for _, e := range j.major {
		fmt.Fprintf(&text, "\n%s", strings.TrimRight(e.String(), " "))
	}
	return text.String()
}

// compare describes the first difference between two runs, if there is one.
func (j *journal) compare(second *journal) string {
	second.mu.Lock()
	defer second.mu.Unlock()
	if j.last == second.last && j.count == second.count {
		return ""
	}
	i := 0
	for i < min(len(j.entries), len(second.entries)) && j.entries[i] == second.entries[i] {
		i++
	}
	if i == maxEntries {
		return fmt.Sprintf("two runs part after their first %d events", maxEntries)
	}
	var text strings.Builder
	fmt.Fprintf(&text, "two runs part at event %d", i+1)
	one, other := j.line(i), second.line(i)
	if one == other {
		text.WriteString(", where they send different bytes")
	}
	for before := max(i-shownBefore, 0); before < i; before++ {
		fmt.Fprintf(&text, "\n  both:   %s", j.line(before))
	}
	fmt.Fprintf(&text, "\n  first:  %s\n  second: %s", one, other)
	return text.String()
}

func (j *journal) line(i int) string {
	if i == len(j.entries) {
		return "(the end)"
	}
	return j.entries[i].String()
}
