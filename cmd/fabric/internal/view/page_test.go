package view

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fabric/fabric/internal/trace"
	"github.com/fabric/fabric/linearizability"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/cmdtest"
)

// markup is text that a page must not take for its own.
const markup = `</script><u>x</u>`

// staleRead returns the trace of eight hosts, in which a read at 3 s is stale and the run goes on.
func staleRead(t *testing.T) []trace.Record {
	var lines bytes.Buffer
	sim.Run(t, sim.Config{Trace: &lines, Unrepeatable: true}, func(_ context.Context, w *sim.World) {
		var hosts []*sim.Host
		for i := range 7 {
			hosts = append(hosts, w.AddHost(fmt.Sprint("node", i), sim.HostConfig{}))
			hosts[i].Pause()()
		}
		last := w.AddHost("z"+markup, sim.HostConfig{})
		var h linearizability.History[string, string]
		h.Begin(0, markup).End("", nil)
		time.AfterFunc(1500*time.Millisecond, hosts[0].Crash())
		time.Sleep(2 * time.Second)
		time.AfterFunc(4*time.Second, w.Block(last, hosts[1]))
		h.Begin(1, "new").End("", nil)
		read := h.Begin(2, "")
		time.Sleep(time.Second)
		read.End(markup, nil)
		for range 200 {
			time.Sleep(20 * time.Millisecond)
			h.Begin(1, "").End("new", nil)
		}
		cell := linearizability.Spec[string, string, string]{Apply: func(held, in string) (string, string) {
			if in == "" {
				return held, held
			}
			return in, ""
		}}
		if err := h.Check(cell, linearizability.Options{HTML: os.DevNull}); !errors.Is(err, linearizability.ErrViolation) || !strings.Contains(err.Error(), "of client 2 at 3s") {
			t.Errorf("the check gave %v", err)
		}
	})
	records, err := trace.Read(&lines)
	if err != nil {
		t.Fatal(err)
	}
	return records
}

func excerptOf(records []trace.Record) *Excerpt {
	x := NewExcerpt()
	for _, r := range records {
		x.Add(r)
	}
	return x
}

func TestFaultsAndOperationsArePairedWithTheirEnds(t *testing.T) {
	x := excerptOf(staleRead(t))
	page := newPage(x)
	var got []string
	for i, r := range x.kept {
		if end := page.Partner[i]; end > i && x.kept[end].Time-r.Time > 0 {
			got = append(got, fmt.Sprint(r.Name, " ", x.kept[end].Time-r.Time))
		} else if r.Kind == trace.Violation {
			got = append(got, fmt.Sprint("violation ", r.Time))
		}
	}
	if want := []string{"crash 1.5s", "partition 4s", "client 2 1s", "violation 3s"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// probe reports what a reader sees once the page has opened.
const probe = `<script>
const box = scroller.getBoundingClientRect();
const inSight = e => { const r = e.getBoundingClientRect(); return r.top >= box.top && r.bottom <= box.bottom && r.right <= box.right; };
const texts = query => [...document.querySelectorAll(query)].filter(inSight).map(e => e.textContent);
document.title = JSON.stringify({
  Columns: texts('#hosts b'), Accused: texts('.accused span'), Faults: $('faults').textContent,
  Overflow: scroller.scrollWidth - scroller.clientWidth, Injected: document.querySelectorAll('u').length,
  Bars: document.querySelectorAll('#lines .cut, #lines .down').length,
});
</script></body>`

func TestPageInABrowser(t *testing.T) {
	cmdtest.SkipUnlessLong(t)
	browser, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("this needs chromium")
	}
	var page strings.Builder
	if err := excerptOf(staleRead(t)).writeHTML(&page, markup); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(t.ArtifactDir(), "page.html")
	if err := os.WriteFile(path, []byte(strings.Replace(page.String(), "</body>", probe, 1)), 0o600); err != nil {
		t.Fatal(err)
	}
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND", "--user-data-dir=" + t.TempDir(), "--window-size=1366,900", "--dump-dom",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it does not start as root otherwise
	}
	dom, err := exec.CommandContext(t.Context(), browser, append(args, "file://"+path)...).Output()
	title := regexp.MustCompile(`<title>(.*)</title>`).FindSubmatch(dom)
	if err != nil || title == nil {
		t.Fatalf("the browser gave no page: %v", err)
	}
	var seen struct {
		Columns, Accused         []string
		Faults                   string
		Overflow, Injected, Bars int
	}
	if err := json.Unmarshal([]byte(html.UnescapeString(string(title[1]))), &seen); err != nil {
		t.Fatalf("the page's script failed: %v", err)
	}
	if len(seen.Columns) != 10 || seen.Overflow > 0 {
		t.Errorf("the time, eight hosts and the history do not fit: %+v", seen)
	}
	if len(seen.Accused) != 2 || !strings.Contains(seen.Accused[1], markup) || seen.Injected > 0 {
		t.Errorf("the stale read is not in sight, as text: %+v", seen)
	}
	if !strings.Contains(seen.Faults, "for 4 s, still in force") || !strings.Contains(seen.Faults, "crash for 1.5 s") || seen.Bars < 2 {
		t.Errorf("the faults do not show how long they lasted: %+v", seen)
	}
}
