// Mutate measures the campaign against mistakes that nobody has chosen.
//
//	go run ./verify/mutate [flags]
//
// It draws a sample of small mechanical changes to proto, the loop and the drivers, builds itself once with all of them
// behind a switch, and prints for each whether the campaign fails. docs/testing.md has the method.
package main

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/fabric/fabric/verify/campaign"
	"github.com/fabric/fabric/verify/mutate/mutant"
	"github.com/fabric/fabric/verify/rebuild"
)

// A mutant's run counts as hung long before the campaign would say so: after this many
// times the events that it has without the mutant, or after this much real time.
const (
	eventFactor, spareEvents = 50, 500_000
	stuckAfter               = time.Minute
)

var (
	sample  = flag.Uint64("sample", 1, "which sample to draw")
	mutants = flag.Int("mutants", 200, "how many it has")
	seeds   = flag.Int("seeds", 5000, "how many seeds the campaign has")
	most    = flag.Int("most", 1000, "how many of those that reach a mutant it has to survive")
	study   = flag.Bool("study", false, "judge no sample, but the half of the mutants that is in none")
	only    = flag.String("only", "", "judge only the mutants whose lines match this expression")
)

// A run is one seed's.
type run struct {
	Seed, Hash uint64
	Events     int
	Reached    []int
	Marks      []string
	Failure    string
}

func main() {
	flag.Parse()
	work := measure
	if os.Getenv(mutant.Choice) != "" {
		work = runHere
	}
	if err := work(); err != nil {
		fmt.Fprintln(os.Stderr, "mutate:", err)
		os.Exit(1)
	}
}

// runHere is the work of a child. It makes the runs that it reads, up to the first that fails.
func runHere() error {
	var runs []run
	if err := json.NewDecoder(os.Stdin).Decode(&runs); err != nil {
		return err
	}
	go rebuild.WatchHeap()
	stuck := time.AfterFunc(stuckAfter, func() { panic(campaign.ErrStuck) })
	for _, r := range runs {
		stuck.Reset(stuckAfter)
		opts := campaign.Options{HTML: os.DevNull}
		if r.Events > 0 {
			opts.MaxEvents = eventFactor*r.Events + spareEvents
		}
		result, failure := campaign.FromSeed(r.Seed).Run(opts)
		r = run{Seed: r.Seed, Hash: result.Hash, Events: result.Events, Marks: slices.Sorted(maps.Keys(result.Marks))}
		for id, reached := range &mutant.Reached {
			if reached {
				r.Reached, mutant.Reached[id] = append(r.Reached, id), false
			}
		}
		if failure != nil {
			r.Failure = failure.Error()
		}
		if err := json.NewEncoder(os.Stdout).Encode(r); err != nil || failure != nil {
			return err
		}
	}
	return nil
}

// repeat makes runs in a child, with one mutant on, or with 0 none. A crash is the failure of the last.
func repeat(program string, id int, runs []run) (made []run) {
	cmd := exec.Command(program)
	input, _ := json.Marshal(runs) // they are plain data
	cmd.Env, cmd.Stdin = rebuild.ChildEnv(fmt.Sprint(mutant.Choice, "=", id)), bytes.NewReader(input)
	out, err := rebuild.Output(cmd)
	for lines := json.NewDecoder(bytes.NewReader(out)); ; {
		var r run
		if lines.Decode(&r) != nil {
			break
		}
		made = append(made, r)
	}
	if err != nil {
		_, complaint, _ := strings.Cut(err.Error(), "\n")
		made = append(made, run{Seed: runs[min(len(made), len(runs)-1)].Seed, Failure: "crash: " + complaint})
	}
	return made
}

func measure() error {
	root, err := rebuild.Root()
	if err != nil {
		return err
	}
	wanted, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	all, err := findSites(root, subjects...)
	if err != nil {
		return err
	}
	sites := half(all, *study)
	if !*study {
		sites = draw(sites, *sample, max(*mutants, 1))
	}
	sites = slices.DeleteFunc(sites, func(s site) bool { return !wanted.MatchString(s.String()) })
	dir, err := os.MkdirTemp("", "fabric-mutate")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }() // it is only scratch
	files, err := schemata(root, sites)
	if err != nil {
		return err
	}
	program := filepath.Join(dir, "mutate.exe")
	if err := rebuild.Build(root, dir, files, "-ldflags=-s -w", "-o", program, "./verify/mutate"); err != nil {
		return err
	}
	control := runControl(program)
	var kills atomic.Int64
	rebuild.InParallel(len(sites), func(i int) {
		runs := reaching(control, i+1)
		mutated := repeat(program, i+1, runs)
		verdict, detail := judge(runs, mutated)
		if mark := lostMark(control, i+1, mutated); verdict != killed && mark != "" {
			verdict, detail = killed, "no run hits the mark "+mark
		}
		if verdict == killed {
			kills.Add(1)
		}
		fmt.Printf("%s\t%v\t%s\n", verdict, sites[i], detail)
	})
	fmt.Printf("%d of %d killed, in sample %d of %d possible mutants\n", kills.Load(), len(sites), *sample, len(all))
	return nil
}

// runControl runs the campaign with every mutant off, which tells the seeds that reach each. It leaves out
// any that fails, since that would kill them all.
func runControl(program string) []run {
	shares := make([][]run, runtime.GOMAXPROCS(0))
	for seed := range *seeds {
		share := &shares[seed*len(shares) / *seeds]
		*share = append(*share, run{Seed: uint64(seed)})
	}
	passed := make([][]run, len(shares))
	rebuild.InParallel(len(shares), func(i int) {
		for left := shares[i]; len(left) > 0; {
			made := repeat(program, 0, left)
			for _, r := range made {
				if r.Failure == "" {
					passed[i] = append(passed[i], r)
				} else {
					fmt.Fprintf(os.Stderr, "mutate: seed %d fails with no mutant, and is left out: %s\n", r.Seed, r.Failure)
				}
			}
			left = left[min(len(made), len(left)):]
		}
	})
	return slices.Concat(passed...)
}

// reaching returns the runs that a mutant can change.
func reaching(control []run, id int) (runs []run) {
	for _, r := range control {
		if len(runs) < *most && slices.Contains(r.Reached, id) {
			runs = append(runs, run{Seed: r.Seed, Hash: r.Hash, Events: r.Events})
		}
	}
	return runs
}

const killed = "killed"

// judge compares a mutant's runs with the same ones of the control.
func judge(control, mutated []run) (verdict, detail string) {
	differ := 0
	for i, r := range mutated {
		if r.Failure != "" {
			first, _, _ := strings.Cut(r.Failure, "\n")
			return killed, fmt.Sprintf("run %d, seed %d: %.100s", i+1, r.Seed, first)
		}
		if r.Hash != control[i].Hash {
			differ++
		}
	}
	if len(control) == 0 {
		return "unreached", "no seed"
	}
	return "survived", fmt.Sprintf("%d of %d traces differ", differ, len(control))
}

// leastHits is in how many runs a mark must have gone missing for that not to be chance.
const leastHits = 20

// lostMark returns a mark that a mutant has put out of the campaign's reach, for which the campaign fails too. That is one which
// only runs that reach the mutant have hit, many of which have been made again, and none of those has hit it.
func lostMark(control []run, id int, mutated []run) string {
	repeated, kept, missing := map[uint64]bool{}, map[string]bool{}, map[string]int{}
	for _, r := range mutated {
		repeated[r.Seed] = true
		for _, mark := range r.Marks {
			kept[mark] = true
		}
	}
	for _, r := range control {
		untouched := !slices.Contains(r.Reached, id)
		for _, mark := range r.Marks {
			if untouched {
				kept[mark] = true
			} else if repeated[r.Seed] {
				missing[mark]++
			}
		}
	}
	for _, mark := range slices.Sorted(maps.Keys(missing)) {
		if missing[mark] >= leastHits && !kept[mark] {
			return mark
		}
	}
	return ""
}
