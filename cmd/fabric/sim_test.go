package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fabric/fabric/verify/campaign"
	"github.com/fabric/fabric/verify/workload"
)

// overdue sleeps for longer than a run may last, so it fails with any library.
const overdue = `fabric-scenario: 1
plan:
  peer-timeout: 1s
  hosts: [{}]
  links: [{start: 1h}]
...
`

func fileWith(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func contents(t *testing.T, path string) []byte {
	t.Helper()
	b, err := os.ReadFile(path)
	must(t, err)
	return b
}

var eventsAndHash = regexp.MustCompile(`events  (\d+),.*hash (\w+)`)

func TestALeadingZeroIsNotOctal(t *testing.T) {
	if out := run(t, command(t, "sim --seed 010 --seeds 02"), 0).Stdout; !strings.Contains(out, "2 from 10,") {
		t.Errorf("it printed\n%s", out)
	}
}

func TestSimIsTheSameInAnyProcess(t *testing.T) {
	seed := uint64(0)
	for mix := (campaign.Mix{}); !mix.NICs || len(mix.Scripted) == 0 || len(mix.Random) == 0 || campaign.FromSeed(seed).Drill != ""; {
		seed++
		mix = campaign.DrawMix(workload.Seeded(seed))
	}
	var first [3]string
	for i, procs := range []string{"1", "2", "7"} {
		dir := t.TempDir()
		trace, page := filepath.Join(dir, "run.jsonl"), filepath.Join(dir, "run.html")
		c := command(t, fmt.Sprint("sim --seeds 10 --seed ", seed)).With("--trace", trace, "--html", page).WithEnv("GOMAXPROCS=" + procs)
		r := run(t, c, 0, "seeds   10 from", "faults  ", "marks   ", "trace   ", "page    ")
		got := [3]string{fmt.Sprint(eventsAndHash.FindStringSubmatch(r.Stdout)[1:]), string(contents(t, trace)), string(contents(t, page))}
		if i == 0 {
			first = got
			run(t, command(t, "view").With(trace), 0, "wrote")
		}
		if got != first || !strings.Contains(got[1], `"kind":"fault"`) || r.Stderr != "" {
			t.Errorf("want the files and the hash %s of one core, and no progress, from %v", first[0], r)
		}
	}

	file := fileWith(t, "seed.yaml", string(campaign.FromSeed(seed).Encode("")))
	trace := file + ".jsonl"
	run(t, command(t, "sim --replay").With(file, "--trace", trace), 0, "passed")
	// The second line is the title.
	if got, want := strings.SplitN(string(contents(t, trace)), "\n", 3), strings.SplitN(first[1], "\n", 3); got[2] != want[2] {
		t.Error("a seed and its file have different traces")
	}
}

func TestSimReplaysAFailure(t *testing.T) {
	file := fileWith(t, "overdue.yaml", overdue)
	r := run(t, command(t, "sim --replay").With(file, "--html", file+".html"), exitFailure, "the scenario failed")
	if !strings.Contains(r.Stdout, "replay: fabric sim --replay") || !bytes.Contains(contents(t, file+".html"), []byte(`"violation"`)) {
		t.Errorf("want a command, and a violation on the page, from %v", r)
	}
}

func TestSimLosesNoFile(t *testing.T) {
	file, old := fileWith(t, "a.yaml", overdue), fileWith(t, "old.jsonl", "old")
	damaged, fresh := fileWith(t, "b.yaml", strings.Replace(overdue, "1h", "soon", 1)), file+".new"
	run(t, command(t, "sim --replay").With(damaged, "--trace", old, "--html", fresh), exitFailure, `b.yaml: line 5: start is "soon"`)
	run(t, command(t, "sim --replay").With(fresh), exitFailure, "no such file")
	run(t, command(t, "sim --replay").With(file, "--html", file), exitFailure, "overwritten")
	run(t, command(t, "sim --duration 1h").With("--trace", fresh, "--html", fresh), exitFailure, "overwritten")
	run(t, command(t, "sim --duration 1h").With("--trace", filepath.Join(fresh, "x")), exitFailure, "no such file")
	if _, err := os.Stat(fresh); err == nil || string(contents(t, file)) != overdue || string(contents(t, old)) != "old" {
		t.Error("a refused command has changed a file")
	}
}

func TestSimStopsAtItsDuration(t *testing.T) {
	run(t, command(t, "sim --seed 3 --duration 1ns"), 0, "seeds   1 from 3")
}

func TestSimBadUsage(t *testing.T) {
	for args, cause := range map[string]string{
		"--seeds 0": "at least 1", "--seed -1": "--seed", "--failures -1": "0 or more", "--duration 5": "such as",
		"--seed 18446744073709551615 --seeds 2": "last seed", "--replay x --seed 1": "cannot have --seed",
		"--trace=": "name of a file", "--save=": "name of a directory",
	} {
		run(t, command(t, "sim "+args), exitUsage, cause)
	}
}
