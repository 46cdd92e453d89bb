package trace

import (
	"cmp"
	_ "embed" // the page
	"encoding/json"
	"html"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
)

// maxShown bounds the records in one page, since browsers bound its height.
const maxShown = 500_000

var (
	//go:embed page/page.html
	pageHTML string
	//go:embed page/page.css
	pageCSS string
	//go:embed page/page.js
	pageJS string
)

// HTML writes one page, which needs no other file, with a timeline for each host. It
// opens at the first violation.
func HTML(w io.Writer, title string, records []Record) error {
	data, err := json.Marshal(newPage(records, maxShown)) // it escapes what could end the script
	if err != nil {
		return err
	}
	_, err = strings.NewReplacer(
		"{{title}}", html.EscapeString(title), "{{css}}", pageCSS, "{{js}}", pageJS, "{{data}}", string(data),
	).WriteString(w, pageHTML)
	return err
}

// A page is what the script is given: a column for each field, in which a number stands
// for a string. JavaScript would round a 64-bit integer, so those are strings too.
type page struct {
	Strings []string         `json:"strings"`
	Columns map[string][]int `json:"columns"`
	Times   []time.Duration  `json:"times"`
	Start   string           `json:"start"`    // of a real trace, the date of time 0
	Partner []int            `json:"partners"` // of a frame or an operation, its other end, or -1
	Omitted int              `json:"omitted"`
}

// simulated bounds virtual time. A later reading is a date.
const simulated = 20 * 365 * 24 * time.Hour

func newPage(all []Record, limit int) *page {
	all = slices.Clone(all)
	slices.SortStableFunc(all, func(a, b Record) int { return cmp.Compare(a.Time, b.Time) })
	p := &page{Strings: []string{""}, Columns: map[string][]int{}, Times: []time.Duration{}}
	var start time.Duration
	if len(all) > 0 && all[0].Time > simulated {
		start = all[0].Time
		p.Start = time.Unix(0, int64(start)).UTC().Format("2006-01-02 15:04:05.000000 UTC")
	}
	records := excerpt(all, limit)
	p.Omitted, p.Partner = len(all)-len(records), partners(records)
	index := map[string]int{"": 0}
	for _, r := range records {
		p.Times = append(p.Times, r.Time-start)
		for _, field := range [...][2]string{
			{"host", r.Host}, {"kind", string(r.Kind)}, {"name", r.Name}, {"local", r.Local}, {"peer", r.Peer},
			{"conn", decimal(r.Conn)}, {"link", decimal(uint64(r.Link))}, {"seq", decimal(r.Seq)}, {"id", decimal(r.ID)},
			{"tag", decimal(r.Tag)}, {"fd", strconv.FormatInt(r.FD, 10)}, {"n", strconv.FormatInt(r.N, 10)},
			{"error", r.Error}, {"text", r.Text},
		} {
			name, value := field[0], field[1]
			if _, known := index[value]; !known {
				index[value] = len(p.Strings)
				p.Strings = append(p.Strings, value)
			}
			p.Columns[name] = append(p.Columns[name], index[value])
		}
	}
	return p
}

func decimal(n uint64) string {
	if n == 0 {
		return ""
	}
	return strconv.FormatUint(n, 10)
}

// excerpt keeps what leads up to the first violation, or else to the end.
func excerpt(records []Record, limit int) []Record {
	end := len(records)
	if first := slices.IndexFunc(records, func(r Record) bool { return r.Kind == Violation }); first >= 0 {
		end = min(end, max(limit, first+1+limit/10))
	}
	return records[max(end-limit, 0):end]
}

// partners pairs each post with its completion, and each frame's sending with its arrival.
func partners(records []Record) []int {
	type key struct {
		host string // of an operation
		link uint32 // of a frame
		seq  uint64
		kind Kind
	}
	partner, waiting := make([]int, len(records)), map[key][]int{}
	for i, r := range records {
		partner[i] = -1
		var own, other key
		switch r.Kind {
		case Post:
			waiting[key{host: r.Host, seq: r.Seq, kind: Post}] = []int{i} // a restart numbers anew
			continue
		case Completion:
			other = key{host: r.Host, seq: r.Seq, kind: Post}
		case FrameSent:
			own, other = key{link: r.Link, seq: r.Seq, kind: FrameSent}, key{link: r.Link, seq: r.Seq, kind: FrameReceived}
		case FrameReceived: // by another machine's clock, it may come first
			own, other = key{link: r.Link, seq: r.Seq, kind: FrameReceived}, key{link: r.Link, seq: r.Seq, kind: FrameSent}
		default:
			continue
		}
		// Both directions of a link count from 1.
		found := slices.IndexFunc(waiting[other], func(j int) bool {
			return r.Kind == Completion || records[j].Host != r.Host || records[j].Conn != r.Conn
		})
		if found >= 0 {
			j := waiting[other][found]
			partner[i], partner[j] = j, i
			waiting[other] = slices.Delete(waiting[other], found, found+1)
		} else if own.link != 0 && len(waiting[own]) < 2 {
			waiting[own] = append(waiting[own], i)
		}
	}
	return partner
}
