package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// A breakdown prints where the instructions of a trace are, for each of its messages.
type breakdown func(w io.Writer, t trace, messages int)

var breakdowns = map[string]breakdown{
	"":         func(io.Writer, trace, int) {},
	"function": totals(compiledFunction),
	"inlined":  totals(func(pc uintptr) string { return shortName(frames(pc)[0]) }),
	"line":     totals(sourceLine),
	"step":     inOrder,
}

// totals adds up the instructions that have the same label, and prints the largest sum first.
func totals(label func(pc uintptr) string) breakdown {
	return func(w io.Writer, t trace, messages int) {
		byAddress, sums := map[uintptr]int{}, map[string]int{}
		for _, pc := range t {
			byAddress[pc]++
		}
		for pc, n := range byAddress {
			sums[label(pc)] += n
		}
		largestFirst := func(a, b string) int { return cmp.Or(sums[b]-sums[a], strings.Compare(a, b)) }
		for _, name := range slices.SortedFunc(maps.Keys(sums), largestFirst) {
			_, _ = fmt.Fprintf(w, "%10.1f  %s\n", float64(sums[name])/float64(messages), name)
		}
	}
}

// inOrder prints each visit to a line as it happened, with the number of its instructions.
func inOrder(w io.Writer, t trace, _ int) {
	for start := 0; start < len(t); {
		line, end := sourceLine(t[start]), start+1
		for end < len(t) && sourceLine(t[end]) == line {
			end++
		}
		_, _ = fmt.Fprintf(w, "%6d %3d  %s\n", start, end-start, line)
		start = end
	}
}

// compiledFunction names the function that holds pc, with all that was inlined into it.
func compiledFunction(pc uintptr) string {
	all := frames(pc)
	return shortName(all[len(all)-1])
}

// sourceLine names the line that pc came from, and then each call that it was inlined at.
func sourceLine(pc uintptr) string {
	var places []string
	for _, f := range frames(pc) {
		places = append(places, fmt.Sprintf("%s:%d %s", filepath.Base(f.File), f.Line, shortName(f)))
	}
	return strings.Join(places, " < ")
}

// frames returns the functions that pc is in, from the innermost inlined one outwards.
func frames(pc uintptr) []runtime.Frame {
	// CallersFrames takes return addresses, and expands inlined calls only if an address follows.
	iterator := runtime.CallersFrames([]uintptr{pc + 1, 0})
	var all []runtime.Frame
	for more := true; more; {
		var f runtime.Frame
		f, more = iterator.Next()
		if f.Function != "" || len(all) == 0 {
			all = append(all, f)
		}
	}
	return all
}

func shortName(f runtime.Frame) string { return filepath.Base(cmp.Or(f.Function, "unknown")) }
