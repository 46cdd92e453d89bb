package campaign

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/workload"
)

func has(sc Scenario, match func(workload.Step) bool) bool {
	return slices.ContainsFunc(sc.Plan.Links, func(l workload.Link) bool {
		return slices.ContainsFunc(slices.Concat(slices.Concat(l.Sides[0].Actors, l.Sides[1].Actors)...), match)
	})
}

// needsALongSend fails with a long send and short reads, at one timing in three. A
// scenario with no send at all fails for another cause.
func needsALongSend(sc Scenario, _ Options) (Result, error) {
	_, short := sc.Rates[sim.ShortRead]
	switch {
	case !has(sc, func(s workload.Step) bool { return s.Kind == fabric.Send }):
		return Result{}, workload.Order
	case short && has(sc, func(s workload.Step) bool { return s.Kind == fabric.Send && s.Size >= 100 }) && (sc.Jitter+uint64(sc.Size().Operations))%3 == 0:
		return Result{}, fmt.Errorf("%w: with %v", workload.Intact, sc.Size())
	}
	return Result{}, nil
}

func firstFailure(run Runner) Failure {
	for seed := uint64(0); ; seed++ {
		sc := FromSeed(seed)
		if result, err := run(sc, quiet); errors.Is(err, workload.Intact) {
			return Failure{sc, result, err}
		}
	}
}

func TestShrinkKeepsOnlyWhatTheFailureNeeds(t *testing.T) {
	found := firstFailure(needsALongSend)
	before := fmt.Sprint(found.Scenario)
	small := Shrink(t.Context(), found, needsALongSend, quiet, func(Size) {})
	file := string(small.Encode(""))
	if small.Size() != (Size{Hosts: 2, Links: 1, Operations: 1, Faults: 1}) || !strings.Contains(file, "{kind: send, size: 100}") {
		t.Errorf("it ends with\n%s", file)
	}
	if _, err := needsALongSend(mustDecode(t, file), quiet); err == nil || err.Error() != small.Err.Error() {
		t.Errorf("it reports %q, and its file ends with: %v", small.Err, err)
	}
	if fmt.Sprint(found.Scenario) != before {
		t.Error("it has changed the original")
	}
}

func TestAnInterruptedShrinkReturnsWhatItHas(t *testing.T) {
	found := firstFailure(needsALongSend)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var reached Size
	small := Shrink(ctx, found, needsALongSend, quiet, func(size Size) {
		reached = size
		if size != found.Size() {
			cancel()
		}
	})
	if _, err := needsALongSend(small.Scenario, quiet); !errors.Is(err, workload.Intact) || small.Size() != reached || reached.Operations == 1 {
		t.Errorf("it was stopped at %v, and returns %v, which ends with: %v", reached, small.Size(), err)
	}
}

func TestShrinkEndsWithItsBudget(t *testing.T) {
	runs := 0
	dear := func(Scenario, Options) (Result, error) {
		runs++
		return Result{Stats: sim.Stats{Events: shrinkEvents / 10}}, nil
	}
	Shrink(t.Context(), firstFailure(needsALongSend), dear, quiet, func(Size) {})
	if runs != 10 {
		t.Errorf("it made %d runs", runs)
	}
}

func TestAnEndlessRunIsShrunkWithFewerEvents(t *testing.T) {
	full := 0
	endless := func(sc Scenario, opts Options) (Result, error) {
		if opts.MaxEvents == 0 {
			full++
		}
		if sc.Size().Links == 0 {
			return Result{}, sim.ErrHang // but not by being busy
		}
		return Result{Stats: sim.Stats{Events: opts.maxEvents()}}, sim.ErrHang
	}
	found := Failure{Scenario: FromSeed(1)}
	found.Result, found.Err = endless(found.Scenario, quiet)
	if small := Shrink(t.Context(), found, endless, quiet, func(Size) {}); small.Size().Links != 1 || small.Size().Operations != 0 || full != 2 {
		t.Errorf("it ends with %v, after %d runs at full length", small.Size(), full)
	}
}

// If the shrinker could make a scenario that fails on a sound library, it would trade a
// real bug for that. Here it takes a random walk, in which each scenario must pass.
func TestShrinkingMakesNoFailureOfItsOwn(t *testing.T) {
	for seed := range uint64(*walks) {
		ctx, cancel := context.WithCancel(t.Context())
		dice, events := workload.Seeded(seed), 0
		run := func(sc Scenario, _ Options) (Result, error) {
			if !dice.OneIn(2+sc.Size().Operations/4) || sc.Size().Operations < 4 {
				return Result{}, nil
			}
			result, err := sc.Run(quiet)
			events += result.Events
			if err != nil || events > 100_000 {
				cancel()
			}
			if err != nil {
				t.Errorf("seed %d: %v\n%s", seed, err, sc.Encode(""))
			}
			return Result{}, workload.Intact
		}
		Shrink(ctx, Failure{Scenario: FromSeed(seed), Err: workload.Intact}, run, quiet, func(Size) {})
		cancel()
	}
}

var walks = flag.Int("walks", 3, "how many seeds are shrunk at random")
