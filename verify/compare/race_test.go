//go:build linux

package main

import (
	"context"
	"encoding/xml"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestRowJudgesAgainstTheFastestOfEachRole(t *testing.T) {
	entrants := []*entrant{
		{name: "fabric", role: ours, rates: []float64{4e5, 1e5, 2e5}},
		{name: "slow", role: peer, rates: []float64{5e4}},
		{name: "quick", role: peer, rates: []float64{1e5}},
		{name: bareName, role: bareLoop, rates: []float64{2.5e5}},
		{name: releaseName, role: firstRelease, rates: []float64{1.25e5}},
	}
	for _, c := range []struct {
		race
		want string
	}{
		{race{"wait", micros, targets{peer: 0.5}, entrants[:3]}, "| wait, µs | 5.00 (3.33–6.67) | slow 20.0 (20.0–20.0)<br>quick 10.0 (10.0–10.0) | 0.50 (≤ 0.5, met) |  |  |\n"},
		{race{"wait", micros, targets{peer: 0.4}, entrants[:4]}, "| 0.50 (≤ 0.4, **missed**) | 1.25 |  |\n"},
		{race{"rate", thousands, targets{peer: 1.5, bareLoop: 0.9}, entrants}, "| 2.00 (≥ 1.5, met) | 0.80 (≥ 0.9, **missed**) | 1.60 |\n"},
		{race{"rate", thousands, targets{peer: 3, firstRelease: 1.5}, entrants}, "| 2.00 (≥ 3, **missed**) | 0.80 | 1.60 (≥ 1.5, met) |\n"},
		{race{"rate", thousands, targets{peer: 3}, []*entrant{entrants[0], entrants[3]}}, "|  | 0.80 |  |\n"},
	} {
		if got := c.row(); !strings.HasSuffix(got, c.want) {
			t.Errorf("got %q, want it to end with %q", got, c.want)
		}
		svg := plot([]*race{&c.race})
		if err := xml.Unmarshal(svg, new(struct{})); err != nil || strings.Contains(string(svg), "%!") {
			t.Errorf("the plot is malformed: %v\n%s", err, svg)
		}
	}
}

func TestEntrantsTakeTurnsAtGoingFirst(t *testing.T) {
	var turns []string
	r := race{name: "turns"}
	for _, name := range []string{"a", "b"} {
		r.entrants = append(r.entrants, &entrant{name: name, run: func(_ context.Context, count int) (float64, error) {
			turns = append(turns, name)
			return float64(2 * count), nil
		}})
	}
	if err := r.run(t.Context(), 2, time.Second); err != nil {
		t.Fatal(err)
	}
	if got := strings.Join(turns, ""); got != "abbaabba" {
		t.Errorf("the order is %s", got)
	}
	// The two trials have each doubled the count, and are not among the results.
	if got := r.entrants[0].rates; !slices.Equal(got, []float64{8 * trialCount, 8 * trialCount}) {
		t.Errorf("the rates are %v", got)
	}
}

func TestChoosingRacesAndEntrants(t *testing.T) {
	for _, c := range []struct{ only, entrants, releaseProgram, want string }{
		{"RMA", "bare|release", "built", "1 MiB RMA write: fabric, bare loop, first release;"},
		{"RMA", "bare|release", "", "1 MiB RMA write: fabric, bare loop;"},
		{"RMA", "UCX", "built", "1 MiB RMA write: fabric, UCX;4 KiB RMA read: fabric, UCX;"},
		{"Connect", "bare", "built", ""},
	} {
		track := &track{options: options{only: regexp.MustCompile(c.only), entrants: regexp.MustCompile(c.entrants)}, releaseProgram: c.releaseProgram}
		got := ""
		for _, r := range track.choose(track.races()) {
			var names []string
			for _, e := range r.entrants {
				names = append(names, e.name)
			}
			got += r.name + ": " + strings.Join(names, ", ") + ";"
		}
		if got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestReleaseIsLeftOutWithoutItsCommit(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv(releaseVariable, "stale")
	err := offerRelease(t.Context())
	if err != nil || os.Getenv(releaseVariable) != "" {
		t.Errorf("outside a checkout, the error is %v and the program %q", err, os.Getenv(releaseVariable))
	}
}
