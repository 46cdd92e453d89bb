//go:build linux

package main

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
)

const tableHeading = "| Work | fabric | Others | To the best peer | To the bare loop | To the first release |\n|---|---|---|---|---|---|\n"

// row returns r's line of a Markdown table.
func (r *race) row() string {
	var others []string
	for _, e := range r.entrants[1:] {
		others = append(others, e.name+" "+r.figure(e))
	}
	return fmt.Sprintf("| %s, %s | %s | %s | %s | %s | %s |\n", r.name, r.unit.name, r.figure(r.entrants[0]),
		strings.Join(others, "<br>"), r.verdict(peer), r.verdict(bareLoop), r.verdict(firstRelease))
}

// verdict returns our ratio to the fastest of a role, with its target if it has one.
func (r *race) verdict(against role) string {
	best := r.best(against)
	if best == nil {
		return ""
	}
	target, hasTarget := r.targets[against]
	if !hasTarget {
		return fmt.Sprintf("%.2f", r.ratio(best))
	}
	bound, outcome := "≥", "met"
	if r.unit.falling {
		bound = "≤"
	}
	if !r.meets(best) {
		outcome = "**missed**"
	}
	return fmt.Sprintf("%.2f (%s %g, %s)", r.ratio(best), bound, target, outcome)
}

// figure returns e's median, and its quartiles in brackets.
func (r *race) figure(e *entrant) string {
	low, high := r.unit.of(e.quantile(0.25)), r.unit.of(e.quantile(0.75))
	return fmt.Sprintf("%s (%s–%s)", digits(r.unit.of(e.median())), digits(min(low, high)), digits(max(low, high)))
}

// digits keeps three of them, and never uses an exponent.
func digits(x float64) string {
	return fmt.Sprintf("%.*f", max(2-int(math.Floor(math.Log10(x))), 0), x)
}

// plot draws how many times as fast as the best peer we are in each race, on a
// logarithmic axis, with our quartiles and the target.
func plot(races []*race) []byte {
	const (
		width, left, top, line = 760, 330, 50, 26
		perDoubling            = 80
		slowest, fastest       = 0.5, 16.0
	)
	x := func(times float64) float64 { return left + perDoubling*math.Log2(min(max(times, slowest), fastest)) }
	races = slices.DeleteFunc(slices.Clone(races), func(r *race) bool { return r.best(peer) == nil })
	bottom := top + line*len(races)
	var b bytes.Buffer
	add := func(format string, args ...any) { fmt.Fprintf(&b, format+"\n", args...) }
	add(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`, width, bottom+30)
	add(`<rect width="100%%" height="100%%" fill="#fff"/>`)
	add(`<text x="10" y="24">Times the speed of the best peer. Bars are medians, lines our quartiles, and rings the targets.</text>`)
	for times := slowest; times <= fastest; times *= 2 {
		add(`<path d="M%.0f %dV%d" stroke="#ccc"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle">%[5]g</text>`, x(times), top-5, bottom, bottom+18, times)
	}
	for i, r := range races {
		y, us, best, target, colour := top+line*i+line/2, r.entrants[0], r.best(peer).median(), r.targets[peer], "#d08a3c"
		if r.unit.falling {
			target = 1 / target
		}
		if r.meets(r.best(peer)) {
			colour = "#3c7fb1"
		}
		end := x(us.median() / best)
		add(`<text x="%.0f" y="%d" text-anchor="end">%s</text>`, x(slowest)-10, y+4, r.name)
		add(`<rect x="%.1f" y="%d" width="%.1f" height="14" fill="%s"/>`, min(end, left), y-7, math.Abs(end-left), colour)
		add(`<path d="M%.1f %dH%.1f" stroke="#000"/>`, x(us.quantile(0.25)/best), y, x(us.quantile(0.75)/best))
		add(`<circle cx="%.1f" cy="%d" r="4" fill="none" stroke="#000"/>`, x(target), y)
		add(`<text x="%d" y="%d" text-anchor="end">%.2f</text>`, width-40, y+4, us.median()/best)
	}
	add(`</svg>`)
	return b.Bytes()
}
