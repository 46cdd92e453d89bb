package view

import (
	"github.com/fabric/fabric/internal/trace"

	"bufio"
	"bytes"
	"cmp"
	_ "embed" // the page
	"encoding/json"
	"html"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	//go:embed page/page.html
	pageHTML string
	//go:embed page/page.css
	pageCSS string
	//go:embed page/page.js
	pageJS string
)

// writeHTML writes one page, which needs no other file, with a timeline for each host. It
// opens at the first violation.
func (x *Excerpt) writeHTML(w io.Writer, title string) error {
	out := bufio.NewWriter(w) // Flush repeats its first error
	fill := strings.NewReplacer("{{title}}", html.EscapeString(title), "{{css}}", pageCSS, "{{js}}", pageJS)
	head, tail, _ := strings.Cut(pageHTML, "{{data}}")
	_, _ = fill.WriteString(out, head)
	if err := newPage(x).write(out); err != nil {
		return err
	}
	_, _ = fill.WriteString(out, tail)
	return out.Flush()
}

// Save writes the page to a file.
func (x *Excerpt) Save(path, title string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	err = x.writeHTML(file, title)
	return cmp.Or(err, file.Close())
}

// A page is what the script is given: a column for each field, in which a number stands
// for a string. JavaScript would round a 64-bit integer, so those are strings too.
type page struct {
	Columns map[string][]int32 `json:"columns"`
	Times   []time.Duration    `json:"times"`
	Start   string             `json:"start"`    // of a real trace, the date of time 0
	Partner []int              `json:"partners"` // of a frame, an operation, a fault or a break of a link, its other end, or -1
	Omitted int                `json:"omitted"`

	strings []string
}

// write writes p as JSON, with what could end the script escaped. That can make a
// string six times as long, so the strings are encoded one at a time.
func (p *page) write(out *bufio.Writer) error {
	separator := `{"strings":[`
	for _, s := range p.strings {
		quoted, err := json.Marshal(s)
		if err != nil {
			return err
		}
		_, _ = out.WriteString(separator)
		_, _ = out.Write(quoted)
		separator = ","
	}
	rest, err := json.Marshal(p)
	if err != nil {
		return err
	}
	_, _ = out.WriteString("],")
	_, err = out.Write(bytes.TrimPrefix(rest, []byte("{")))
	return err
}

// simulated bounds virtual time. A later reading is a date.
const simulated = 20 * 365 * 24 * time.Hour

func newPage(x *Excerpt) *page {
	x.trim()
	records := x.kept
	p := &page{
		strings: []string{""}, Columns: map[string][]int32{}, Times: make([]time.Duration, 0, len(records)),
		Omitted: x.added - len(records), Partner: partners(records),
	}
	var start time.Duration
	if x.earliest > simulated {
		start = x.earliest
		p.Start = time.Unix(0, int64(start)).UTC().Format("2006-01-02 15:04:05.000000 UTC")
	}
	index := map[string]int32{"": 0}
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
				index[value] = int32(len(p.strings))
				p.strings = append(p.strings, value)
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

// partners pairs the beginning of each operation and fault with its end, each frame's sending with its
// arrival, and the loss of a link with the resumption that follows. Frames keep their numbers across that.
func partners(records []*numbered) []int {
	type key struct {
		host string // of an operation or a connection
		link uint32 // of a frame
		seq  uint64
		kind trace.Kind
	}
	partner, waiting := make([]int, len(records)), map[key][]int{}
	for i, r := range records {
		partner[i] = -1
		var own, other key
		switch r.Kind {
		case trace.Post:
			waiting[key{host: r.Host, seq: r.Seq, kind: trace.Post}] = []int{i} // a restart numbers anew
			continue
		case trace.Completion:
			other = key{host: r.Host, seq: r.Seq, kind: trace.Post}
		case trace.Fault, trace.Chaos:
			waiting[key{seq: r.Seq, kind: trace.Fault}] = []int{i}
			continue
		case trace.Heal:
			other = key{seq: r.Seq, kind: trace.Fault}
		case trace.Invoke:
			waiting[key{seq: r.Seq, kind: trace.Invoke}] = []int{i}
			continue
		case trace.Return:
			other = key{seq: r.Seq, kind: trace.Invoke}
		case trace.FrameSent:
			own, other = key{link: r.Link, seq: r.Seq, kind: trace.FrameSent}, key{link: r.Link, seq: r.Seq, kind: trace.FrameReceived}
		case trace.FrameReceived: // by another machine's clock, it may come first
			own, other = key{link: r.Link, seq: r.Seq, kind: trace.FrameReceived}, key{link: r.Link, seq: r.Seq, kind: trace.FrameSent}
		case trace.State:
			lost := key{host: r.Host, seq: r.Conn, kind: trace.State}
			switch {
			case r.Name == "link-lost":
				waiting[lost] = []int{i}
			case r.Name == "resumed" && len(waiting[lost]) > 0:
				j := waiting[lost][0]
				partner[i], partner[j] = j, i
				delete(waiting, lost)
			}
			continue
		default:
			continue
		}
		// Both directions of a link count from 1.
		found := slices.IndexFunc(waiting[other], func(j int) bool {
			return own.kind == "" || records[j].Host != r.Host || records[j].Conn != r.Conn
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
