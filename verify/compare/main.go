//go:build linux

// Command compare races fabric against libfabric, UCX and package net over loopback.
//
// It runs in a network namespace of its own. Each entrant plays against itself, with its
// server and its client pinned to a core each. The entrants of a race take turns, so
// that a change in the machine's mood hits all of them.
//
//	FABRIC_LIBFABRIC_2_6=PREFIX/lib go run ./verify/compare -ucx PREFIX
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"time"
)

type options struct {
	rounds                 int
	runFor                 time.Duration
	ucx, only, plot        string
	serverCore, clientCore int
}

func main() {
	log.SetFlags(0)
	var err error
	switch {
	case len(os.Args) > 1 && os.Args[1] == playCommand:
		err = play(os.Args[2:])
	case !isolated():
		err = isolate()
	default:
		err = compare(parseFlags())
	}
	if err != nil {
		log.Fatal("compare: ", err)
	}
}

func parseFlags() (o options) {
	flag.StringVar(&o.ucx, "ucx", "", "the `prefix` that UCX is installed in")
	flag.IntVar(&o.rounds, "rounds", 31, "runs of each entrant")
	flag.DurationVar(&o.runFor, "time", 250*time.Millisecond, "about how long each run is")
	flag.StringVar(&o.only, "only", "", "run only the races whose names match this `regexp`")
	flag.StringVar(&o.plot, "plot", "", "write a plot to this SVG `file`")
	flag.IntVar(&o.serverCore, "server-core", 0, "the core of each server")
	flag.IntVar(&o.clientCore, "client-core", 1, "the core of each client")
	flag.Parse()
	return o
}

func compare(o options) error {
	only, err := regexp.Compile(o.only)
	switch {
	case err != nil:
		return fmt.Errorf("-only: %w", err)
	case o.rounds < 1 || o.runFor <= 0:
		return errors.New("-rounds and -time must be above zero")
	case o.ucx == "":
		return errors.New("-ucx is needed; conda-forge has the package")
	}
	if err := prepareNamespace(); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	dir, err := os.MkdirTemp("", "fabric-compare-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	t, err := newTrack(ctx, o, dir)
	if err != nil {
		return err
	}
	races := slices.DeleteFunc(t.races(), func(r *race) bool { return !only.MatchString(r.name) })
	if len(races) == 0 {
		return fmt.Errorf("no race matches %q", o.only)
	}
	fmt.Print(tableHeading)
	for _, r := range races {
		if err := r.run(ctx, o.rounds, o.runFor); err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
		fmt.Print(r.row())
	}
	if o.plot == "" {
		return nil
	}
	return os.WriteFile(o.plot, plot(races), 0o666)
}
