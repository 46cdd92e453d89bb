package mesh

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// maxRows is the most links that the table lists in full, which 16 ranks have. With more, it lists
// only those that have a remark.
const maxRows = 120

// A tally counts the links that deserve a look.
type tally struct {
	Pass     bool `json:"pass"`
	Ranks    int  `json:"ranks"`
	Links    int  `json:"links"`
	Broken   int  `json:"broken"`
	Untested int  `json:"untested"`
	Slow     int  `json:"slow"`
	FellBack int  `json:"fell_back"`
}

func (r *Report) tally() tally {
	t := tally{Pass: r.passes(), Ranks: len(r.Ranks), Links: len(r.Links)}
	for _, l := range r.Links {
		switch l.Status {
		case Broken:
			t.Broken++
		case Untested:
			t.Untested++
		case Slow:
			t.Slow++
		}
		if l.Fallback != "" {
			t.FellBack++
		}
	}
	return t
}

func (t tally) String() string {
	verdict := "FAIL"
	if t.Pass {
		verdict = "PASS"
	}
	text := fmt.Sprintf("%s: %d of %d links between %d ranks work", verdict, t.Links-t.Broken-t.Untested, t.Links, t.Ranks)
	for _, part := range []struct {
		n    int
		what string
	}{{t.Broken, "broken"}, {t.Untested, "untested"}, {t.Slow, "slow"}, {t.FellBack, "fell back to TCP"}} {
		if part.n > 0 {
			text += fmt.Sprintf("; %d %s", part.n, part.what)
		}
	}
	return text
}

func (l *Link) remark() string {
	var remarks []string
	switch l.Status {
	case Broken, Untested:
		remarks = append(remarks, strings.ToUpper(string(l.Status))+": "+l.Error)
	case Slow:
		remarks = append(remarks, "SLOW: "+l.slowness)
	}
	if l.Fallback != "" {
		remarks = append(remarks, l.Fallback)
	}
	if l.Resumptions > 0 {
		remarks = append(remarks, fmt.Sprintf("resumptions after resets or outages: %d", l.Resumptions))
	}
	return strings.Join(remarks, "; ")
}

// WriteTable writes the links, a summary of each kind, and the verdict.
func (r *Report) WriteTable(w io.Writer) error {
	var text strings.Builder
	add := func(format string, args ...any) { fmt.Fprintf(&text, format+"\n", args...) }
	host := func(rank int) string { return cmp.Or(r.Ranks[rank].Host, r.Ranks[rank].ip()) }
	add("ranks\thosts\ttransport\tlatency µs\tMB/s out\tMB/s back\tremarks")
	for _, l := range r.Links {
		figures := "-\t-\t-\t-"
		if l.works() {
			figures = fmt.Sprintf("%s\t%.1f\t%.0f\t%.0f", l.Transport, l.Latency, l.Out, l.Back)
		}
		if remark := l.remark(); remark != "" || len(r.Links) <= maxRows {
			add("%d %d\t%s %s\t%s\t%s", l.A, l.B, host(l.A), host(l.B), figures, remark)
		}
	}
	add("")
	for _, k := range r.kinds() {
		latencies, bandwidths := k.figures()
		n := len(k.links)
		add("%s (%d): median %.1f µs and %.0f MB/s, worst %.1f µs and %.0f MB/s", k.name, n, latencies[n/2], bandwidths[n/2], latencies[n-1], bandwidths[n-1])
	}
	add("%v", r.tally())
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, err := io.WriteString(table, text.String())
	return cmp.Or(err, table.Flush())
}

// WriteJSON writes one object a line: the ranks, the links and the verdict.
func (r *Report) WriteJSON(w io.Writer) error {
	buffered := bufio.NewWriter(w)
	lines := json.NewEncoder(buffered)
	var err error
	for _, m := range r.Ranks {
		err = cmp.Or(err, lines.Encode(struct {
			Type string `json:"type"`
			Member
		}{"rank", m}))
	}
	for _, l := range r.Links {
		err = cmp.Or(err, lines.Encode(struct {
			Type string `json:"type"`
			Link
		}{"link", l}))
	}
	return cmp.Or(err, lines.Encode(struct {
		Type string `json:"type"`
		tally
	}{"verdict", r.tally()}), buffered.Flush())
}
