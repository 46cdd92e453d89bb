package main

import (
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/fabric/fabric/linearizability"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/workload"
)

func allBugs(t *testing.T) []bug {
	t.Helper()
	bugs, err := loadBugs()
	if err != nil {
		t.Fatal(err)
	}
	return bugs
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("want an error with %q, and got: %v", text, err)
	}
}

func TestEveryBugStillFits(t *testing.T) {
	bugs := allBugs(t)
	args := []string{"-gcflags=-N -l"} // nothing runs
	for _, b := range bugs {
		for _, e := range b.edits {
			args = append(args, "./"+path.Dir(e.file))
		}
	}
	if err := build(t.TempDir(), bugs, args...); err != nil {
		t.Fatalf("%v\nMake the bug's file in verify/planted/bugs follow the source.", err)
	}
}

func TestEveryKindAndPackageHasABug(t *testing.T) {
	bugs := allBugs(t)
	for _, want := range slices.Concat(kinds, []string{"proto", "netio", "verbs", "loop"}) {
		if !slices.ContainsFunc(bugs, func(b bug) bool { return b.kind == want || slices.Contains(b.packages(), want) }) {
			t.Errorf("there is no bug for %q", want)
		}
	}
}

func TestABugThatDoesNotFitIsNamed(t *testing.T) {
	const file = "netio/socket.go"
	for want, e := range map[string]edit{
		"0 times":          {file, "no such text", ""},
		"times":            {file, "return", ""},
		"the edit breaks":  {file, "s.closed = true", "var {"},
		"nowhere.go":       {"nowhere.go", "return", ""},
		"undefined: stray": {file, "s.closed = true", "stray()"},
	} {
		err := build(t.TempDir(), []bug{{name: "sample", edits: []edit{e}}}, "./netio")
		wantError(t, err, want)
		wantError(t, err, "sample.txt")
	}
}

func TestADamagedBugIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"Story.\n\nkind: typo\nfile: a.go\n- a\n": `the kind "typo"`,
		"Story.\n\nkind: stale key\n":             "no edit",
		"Story.\n\nkind: stale key\n- a\n":        "out of place",
	} {
		_, err := parseBug("sample", text)
		wantError(t, err, want)
	}
	_, err := loadBugs("unheard-of")
	wantError(t, err, "no bug is called")
}

func TestOnlyAViolationIsACatch(t *testing.T) {
	for _, c := range []struct {
		err  error
		want bool
	}{
		{fmt.Errorf("%w: a byte", workload.Intact), true},
		{fmt.Errorf("%w: a task", sim.ErrHang), true},
		{fmt.Errorf("%w: %w", workload.Linearizable, linearizability.ErrViolation), true},
		{errors.New("the history of an area could not be checked"), false},
		{errors.New("a full disk"), false},
	} {
		if _, got := checkOf(c.err); got != c.want {
			t.Errorf("%v is a catch: %t", c.err, got)
		}
	}
}

func TestASurvivorFailsTheProof(t *testing.T) {
	opts := options{first: 100, seeds: 50, catches: 1}
	caught := result{bug: bug{name: "caught"}, catches: []catch{{Seed: 106}}}
	if ran, err := report(io.Discard, []result{caught}, opts); ran != 7 || err != nil {
		t.Errorf("the seventh seed was a catch, and the report has %d seeds and: %v", ran, err)
	}
	_, err := report(io.Discard, []result{caught, {bug: bug{name: "sly"}}, {bug: bug{name: "wild"}, err: io.EOF}}, opts)
	wantError(t, err, "sly survived 50 seeds")
	wantError(t, err, "wild: EOF")
}
