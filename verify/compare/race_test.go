//go:build linux

package main

import (
	"context"
	"encoding/xml"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestRowJudgesAgainstTheFastestPeer(t *testing.T) {
	entrants := []*entrant{
		{name: "fabric", rates: []float64{4e5, 1e5, 2e5}},
		{name: "slow", rates: []float64{5e4}},
		{name: "quick", rates: []float64{1e5}},
	}
	for _, c := range []struct {
		race
		want string
	}{
		{race{"wait", micros, 0.5, entrants}, "| wait, µs | 5.00 (3.33–6.67) | slow 20.0 (20.0–20.0)<br>quick 10.0 (10.0–10.0) | 0.50 | ≤ 0.5, met |\n"},
		{race{"wait", micros, 0.4, entrants}, "| 0.50 | ≤ 0.4, **missed** |\n"},
		{race{"rate", thousands, 1.5, entrants}, "| 2.00 | ≥ 1.5, met |\n"},
		{race{"rate", thousands, 3, entrants}, "| 2.00 | ≥ 3, **missed** |\n"},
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
