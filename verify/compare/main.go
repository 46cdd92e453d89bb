//go:build linux

// Command compare races fabric against libfabric, UCX, MPICH, package net, a bare socket loop
// and its own first release, over loopback and through shared memory.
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
	"strings"
	"time"
)

type options struct {
	rounds                 int
	runFor                 time.Duration
	ucx, plot              string
	only, entrants         *regexp.Regexp
	serverCore, clientCore int
}

func main() {
	log.SetFlags(0)
	err := run()
	if err != nil {
		log.Fatal("compare: ", err)
	}
}

func run() error {
	if len(os.Args) > 1 && os.Args[1] == playCommand {
		return play(os.Args[2:])
	}
	if len(os.Args) > 1 && os.Args[1] == rankCommand {
		return playRank(os.Args[2:])
	}
	o, err := parseFlags()
	if err != nil {
		return err
	}
	if isolated() {
		return compare(o)
	}
	if o.enters(releaseName) {
		err = offerRelease(context.Background())
		if err != nil {
			return err
		}
	}
	return isolate()
}

// enters reports whether the user wants the named entrant.
func (o options) enters(name string) bool { return o.entrants.MatchString(name) }

func parseFlags() (options, error) {
	o := options{only: new(regexp.Regexp), entrants: new(regexp.Regexp)}
	all := regexp.MustCompile("")
	flag.StringVar(&o.ucx, "ucx", "", "the `prefix` that UCX is installed in")
	flag.IntVar(&o.rounds, "rounds", 31, "runs of each entrant")
	flag.DurationVar(&o.runFor, "time", 250*time.Millisecond, "about how long each run is")
	flag.TextVar(o.only, "only", all, "run only the races whose names match this `regexp`")
	flag.TextVar(o.entrants, "entrants", all, "race only against those that match this `regexp`: "+strings.Join(otherNames, ", "))
	flag.StringVar(&o.plot, "plot", "", "write a plot to this SVG `file`")
	flag.IntVar(&o.serverCore, "server-core", 0, "the core of each server")
	flag.IntVar(&o.clientCore, "client-core", 1, "the core of each client")
	flag.Parse()
	switch {
	case o.rounds < 1 || o.runFor <= 0:
		return o, errors.New("-rounds and -time must be above zero")
	case !slices.ContainsFunc(otherNames, o.enters):
		return o, fmt.Errorf("-entrants %q matches none of %s", o.entrants, strings.Join(otherNames, ", "))
	case o.ucx == "" && o.enters(ucxName):
		return o, errors.New("-ucx is needed, unless -entrants leaves UCX out; conda-forge has the package")
	}
	return o, nil
}

func compare(o options) error {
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
	races := t.choose(slices.Concat(t.races(), t.sharedRaces(), t.collectiveRaces()))
	if len(races) == 0 {
		return fmt.Errorf("no race matches -only %q and has one of -entrants %q", o.only, o.entrants)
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
