// Package view makes a page of traces, for a browser.
package view

import (
	"github.com/fabric/fabric/internal/trace"

	"cmp"
	"slices"
	"time"
)

const (
	// maxShown bounds the records in one page, since browsers bound its height.
	maxShown = 500_000
	// A record counts once more for each textPerRecord bytes of its strings, so that
	// long lines cannot make a page take more memory than short ones.
	textPerRecord = 128
)

// A position orders records by time, and then as they were added.
type position struct {
	time   time.Duration
	number int
}

func (p position) compare(q position) int {
	return cmp.Or(cmp.Compare(p.time, q.time), cmp.Compare(p.number, q.number))
}

type numbered struct {
	trace.Record
	number int
}

func (r *numbered) position() position { return position{r.Time, r.number} }

func (r *numbered) weight() int {
	return 1 + (len(r.Host)+len(r.Kind)+len(r.Name)+len(r.Local)+len(r.Peer)+len(r.Error)+len(r.Text))/textPerRecord
}

// An Excerpt takes any number of records, in any order, and keeps those that fit one
// page: what leads up to the first violation and a little after it, or else the last.
type Excerpt struct {
	limit  int // on the weight of a page
	kept   []*numbered
	weight int
	added  int

	earliest, latest time.Duration
	violation        *position // the first, if there is one
	cut              bool      // old records have been let go
	missed           bool
}

// NewExcerpt returns an empty Excerpt.
func NewExcerpt() *Excerpt { return &Excerpt{limit: maxShown} }

// Add takes the next record.
func (x *Excerpt) Add(record trace.Record) {
	r := &numbered{record, x.added}
	if x.added == 0 || r.Time < x.earliest {
		x.earliest = r.Time
	}
	if r.Kind == trace.Violation && (x.violation == nil || r.position().compare(*x.violation) < 0) {
		x.violation = new(r.position())
		x.missed = x.missed || x.cut && r.Time < x.latest
	}
	x.latest = max(x.latest, r.Time)
	x.added++
	x.kept = append(x.kept, r)
	x.weight += r.weight()
	if x.weight > x.limit+x.limit/4 { // the slack spreads the cost of sorting
		x.trim()
	}
}

// Added returns the number of records, kept or not.
func (x *Excerpt) Added() int { return x.added }

// Missed reports whether the first violation came so late that records which lead up
// to it may have been let go. Rewind mends that.
func (x *Excerpt) Missed() bool { return x.missed }

// Rewind forgets all but where the first violation is. The same records must then be
// added again, in the same order.
func (x *Excerpt) Rewind() { *x = Excerpt{limit: x.limit, violation: x.violation} }

// trim sorts the records, and lets go of those that do not fit.
func (x *Excerpt) trim() {
	slices.SortFunc(x.kept, func(a, b *numbered) int { return a.position().compare(b.position()) })
	end := len(x.kept)
	if x.violation != nil {
		at, found := slices.BinarySearchFunc(x.kept, *x.violation, func(r *numbered, p position) int { return r.position().compare(p) })
		if found {
			at++
		}
		end = max(fitting(x.kept, x.limit), at+fitting(x.kept[at:], x.limit/10))
	}
	start := end
	x.weight = 0
	for start > 0 && x.weight+x.kept[start-1].weight() <= x.limit {
		start--
		x.weight += x.kept[start].weight()
	}
	x.cut = x.cut || start > 0
	x.kept = slices.Delete(x.kept, end, len(x.kept))
	x.kept = slices.Delete(x.kept, 0, start)
}

// fitting returns how many of the first records stay within a weight.
func fitting(records []*numbered, weight int) int {
	for i, r := range records {
		weight -= r.weight()
		if weight < 0 {
			return i
		}
	}
	return len(records)
}
