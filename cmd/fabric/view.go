package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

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
			records, err := wait.For(ctx, func() (int, error) { return view(page, args) })
			if err == nil {
				fmt.Printf("wrote %s, with %d records\n", page, records)
			}
			return err
		}),
	}
	cmd.Flags().StringVar(&page, "html", "", "the `file` to write (default: the first TRACE, with .html added)")
	return cmd
}

func view(page string, paths []string) (int, error) {
	var (
		records []trace.Record
		names   []string
	)
	for _, path := range paths {
		if sameFile(path, page) {
			return 0, fmt.Errorf("the page would overwrite the trace %s", path)
		}
		more, err := readTrace(path)
		if errors.Is(err, trace.ErrCut) { // what a killed process leaves is still worth seeing
			fmt.Fprintln(os.Stderr, "fabric view: warning:", err)
		} else if err != nil {
			return 0, err
		}
		records, names = append(records, more...), append(names, filepath.Base(path))
	}
	var html bytes.Buffer
	if err := trace.HTML(&html, strings.Join(names, ", "), records); err != nil {
		return 0, err
	}
	return len(records), os.WriteFile(page, html.Bytes(), 0o666)
}

func readTrace(path string) ([]trace.Record, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	records, err := trace.Read(file)
	if err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return records, err
}

func sameFile(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}
