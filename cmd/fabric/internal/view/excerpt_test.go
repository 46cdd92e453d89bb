package view

import (
	"os"

	"github.com/fabric/fabric/internal/trace"

	"bytes"
	"cmp"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

// The model sorts the whole trace, and then cuts the page out of it.
func TestExcerptAgainstASort(t *testing.T) {
	const limit = 50
	rewound := 0
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		var all []trace.Record
		for range 1 + random.IntN(4) { // files, each nearly in order
			now := random.IntN(200)
			for range random.IntN(150) {
				now += random.IntN(3)
				r := trace.Record{Time: time.Duration(now + random.IntN(3)), Kind: trace.Note, ID: uint64(len(all))}
				if random.IntN(200) == 0 {
					r.Kind = trace.Violation
				}
				all = append(all, r)
			}
		}
		x := &Excerpt{limit: limit}
		addAll := func() {
			for _, r := range all {
				x.Add(r)
			}
		}
		addAll()
		if x.Missed() {
			rewound++
			x.Rewind()
			addAll()
		}
		x.trim()

		slices.SortStableFunc(all, func(a, b trace.Record) int { return cmp.Compare(a.Time, b.Time) })
		end := len(all)
		if first := slices.IndexFunc(all, func(r trace.Record) bool { return r.Kind == trace.Violation }); first >= 0 {
			end = min(end, max(limit, first+1+limit/10))
		}
		want := all[max(end-limit, 0):end]
		if x.Added() != len(all) || !slices.EqualFunc(x.kept, want, func(a *numbered, b trace.Record) bool { return a.Record == b }) {
			t.Fatalf("seed %d: the %d records that were kept are not the %d of the model", seed, len(x.kept), len(want))
		}
	}
	if rewound == 0 {
		t.Error("no trace had to be read twice")
	}
}

func TestExcerptHoldsLittleWhateverTheLines(t *testing.T) {
	const limit = 1000
	for _, length := range []int{0, 100, 10_000} {
		x := &Excerpt{limit: limit}
		for i := range 10 * limit {
			x.Add(trace.Record{Time: time.Duration(i), Kind: trace.Note, Conn: uint64(i), Text: strings.Repeat("x", length)})
			if n := len(x.kept); n == 0 || n > 2*limit || n*length > 2*limit*textPerRecord {
				t.Fatalf("it holds %d records of %d bytes", n, length)
			}
		}
	}
}

func TestThePageHoldsItsRecordsAsJSON(t *testing.T) {
	golden, err := os.ReadFile("../../../../internal/trace/testdata/v1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	records, err := trace.Read(bytes.NewReader(golden))
	if err != nil || len(records) == 0 {
		t.Fatalf("%d records: %v", len(records), err)
	}
	x := NewExcerpt()
	for _, r := range records {
		x.Add(r)
	}
	var html bytes.Buffer
	if err := x.writeHTML(&html, "{{data}}"); err != nil {
		t.Fatal(err)
	}
	_, script, _ := strings.Cut(html.String(), `type="application/json">`)
	script, _, _ = strings.Cut(script, "</script>")
	var got struct {
		Strings []string
		Columns map[string][]int
	}
	if err := json.Unmarshal([]byte(script), &got); err != nil {
		t.Fatal(err)
	}
	for i, r := range records {
		if text := got.Strings[got.Columns["text"][i]]; text != r.Text {
			t.Errorf("record %d has the text %q, want %q", i, text, r.Text)
		}
	}
}
