//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"slices"
	"time"
)

const (
	// trialCount is the length of the first run, which only shows how long the others must be.
	trialCount = 2 * crowdSize
	runTimeout = 2 * time.Minute
)

// A race is one kind of work. Its first entrant is ours.
type race struct {
	name     string
	unit     unit
	targets  targets
	entrants []*entrant
}

// A role is what an entrant stands for. Ours is compared with the fastest of each other role.
type role string

const (
	ours         role = "fabric"
	peer         role = "best peer"
	bareLoop     role = bareName
	firstRelease role = releaseName
)

// targets are what our ratio to a role must reach.
type targets map[role]float64

// An entrant runs a count of operations, and returns how many that made a second.
type entrant struct {
	name  string
	role  role
	run   func(ctx context.Context, count int) (float64, error)
	count int
	least int // of count
	rates []float64
}

// A unit shows a rate.
type unit struct {
	name    string
	of      func(perSecond float64) float64
	falling bool // less is better
}

var (
	micros    = unit{"µs", func(rate float64) float64 { return 1e6 / rate }, true}
	millions  = unit{name: "M/s", of: func(rate float64) float64 { return rate / 1e6 }}
	thousands = unit{name: "k/s", of: func(rate float64) float64 { return rate / 1e3 }}
)

func gigabytes(size int) unit {
	return unit{name: "GB/s", of: func(rate float64) float64 { return rate * float64(size) / 1e9 }}
}

// run gives each entrant its turns. The first two rounds find the counts, and are not kept.
func (r *race) run(ctx context.Context, rounds int, runFor time.Duration) error {
	const trials = 2
	log.Printf("%s: %d rounds", r.name, rounds)
	for round := range trials + rounds {
		for i := range r.entrants {
			e := r.entrants[(round+i)%len(r.entrants)]
			least := max(e.least, trialCount)
			if round == trials-1 && e.count <= least {
				continue // the first trial was long enough, and this one would repeat it
			}
			ctx, cancel := context.WithTimeout(ctx, runTimeout)
			rate, err := e.run(ctx, max(e.count, least))
			cancel()
			switch {
			case err != nil:
				return fmt.Errorf("%s: %w", e.name, err)
			case round < trials:
				e.count = int(rate*runFor.Seconds()) / trialCount * trialCount
			default:
				e.rates = append(e.rates, rate)
			}
		}
	}
	return nil
}

// quantile interpolates between the two nearest runs.
func (e *entrant) quantile(q float64) float64 {
	sorted := slices.Sorted(slices.Values(e.rates))
	at := q * float64(len(sorted)-1)
	below := int(at)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + (at-float64(below))*(sorted[above]-sorted[below])
}

func (e *entrant) median() float64 { return e.quantile(0.5) }

// best returns the fastest entrant of a role, or nil if the race has none.
func (r *race) best(of role) *entrant {
	var best *entrant
	for _, e := range r.entrants {
		if e.role == of && (best == nil || e.median() > best.median()) {
			best = e
		}
	}
	return best
}

// ratio compares our median to another entrant's, in the race's unit.
func (r *race) ratio(to *entrant) float64 {
	return r.unit.of(r.entrants[0].median()) / r.unit.of(to.median())
}

// meets reports whether our ratio to another entrant reaches the target for its role.
func (r *race) meets(to *entrant) bool {
	if r.unit.falling {
		return r.ratio(to) <= r.targets[to.role]
	}
	return r.ratio(to) >= r.targets[to.role]
}
