package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
)

// A result is how the hunt for one bug went.
type result struct {
	bug
	catches []catch
	err     error
}

// report prints the table, in Markdown. It returns the most seeds that a hunt ran.
func report(w io.Writer, results []result, opts options) (most uint64, _ error) {
	var stories, table strings.Builder
	var failures []error
	table.WriteString("| Bug | Kind | Package | Seeds | Caught by |\n|---|---|---|--:|---|\n")
	for _, r := range results {
		ran, seeds, check := opts.seeds, "", "**nothing**"
		if len(r.catches) == opts.catches {
			ran = r.catches[len(r.catches)-1].Seed - opts.first + 1
		}
		switch {
		case r.err != nil:
			ran, failures = 0, append(failures, fmt.Errorf("%s: %w", r.name, r.err))
		case len(r.catches) == 0:
			failures = append(failures, fmt.Errorf("%s survived %d seeds", r.name, ran))
		default:
			seeds, check = fmt.Sprint(r.catches[0].Seed-opts.first+1), r.catches[0].Check
			if opts.catches > 1 {
				seeds += fmt.Sprintf(" (mean %.0f)", float64(ran)/float64(len(r.catches)))
			}
		}
		most = max(most, ran)
		fmt.Fprintf(&table, "| `%s` | %s | %s | %s | %s |\n", r.name, r.kind, strings.Join(r.packages(), ", "), seeds, check)
		if opts.verbose {
			fmt.Fprintf(&stories, "== %s\n%s\n\n", r.name, r.story)
			for _, c := range r.catches {
				fmt.Fprintf(&stories, "seed %d: %s\n\n", c.Seed, c.Report)
			}
		}
	}
	_, err := io.WriteString(w, stories.String()+table.String())
	return most, errors.Join(append(failures, err)...)
}
