package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/fabric/fabric/cmd/fabric/internal/view"
	"github.com/fabric/fabric/cmd/fabric/internal/wait"
	"github.com/fabric/fabric/internal/trace"
)

func viewCommand() *cobra.Command {
	var page string
	cmd := &cobra.Command{
		Use:   "view TRACE...",
		Short: "Show traces as a page",
		Long: `Make one HTML page, with a timeline for each host, from the --trace file of sim,
serve or check, or from a program's own. Given the traces of both ends of a link, it
joins each frame's sending to its arrival.`,
		Example: `  fabric view run.jsonl                                 # writes run.jsonl.html
  fabric view server.jsonl client.jsonl --html both.html`,
		Args: cobra.MinimumNArgs(1),
		RunE: action(func(ctx context.Context, args []string) error {
			if page == "" {
				page = args[0] + ".html"
			}
			records, err := wait.For(ctx, func() (int, error) { return writePage(page, args) })
			if err == nil {
				fmt.Printf("wrote %s, with %d records\n", page, records)
			}
			return err
		}),
	}
	cmd.Flags().StringVar(&page, "html", "", "the `file` to write (default: the first TRACE, with .html added)")
	return cmd
}

func writePage(page string, paths []string) (int, error) {
	var names []string
	for _, path := range paths {
		if sameFile(path, page) {
			return 0, fmt.Errorf("the page would overwrite the trace %s", path)
		}
		names = append(names, filepath.Base(path))
	}
	excerpt := view.NewExcerpt()
	if err := scanTraces(paths, excerpt, os.Stderr); err != nil {
		return 0, err
	}
	if excerpt.Missed() && slices.ContainsFunc(paths, readableOnce) {
		fmt.Fprintln(os.Stderr, "fabric view: warning: the page lacks some records from before the violation, since a pipe cannot be read twice")
	} else if excerpt.Missed() {
		excerpt.Rewind()
		if err := scanTraces(paths, excerpt, io.Discard); err != nil {
			return 0, err
		}
	}
	return excerpt.Added(), excerpt.Save(page, strings.Join(names, ", "))
}

func scanTraces(paths []string, into *view.Excerpt, warnings io.Writer) error {
	for _, path := range paths {
		err := scanTrace(path, into)
		if errors.Is(err, trace.ErrCut) { // what a killed process leaves is still worth seeing
			_, _ = fmt.Fprintln(warnings, "fabric view: warning:", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func scanTrace(path string, into *view.Excerpt) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := trace.Scan(file, into.Add); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func readableOnce(path string) bool {
	info, err := os.Stat(path)
	return err != nil || !info.Mode().IsRegular()
}

func sameFile(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}
