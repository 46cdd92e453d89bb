package workload

import (
	"slices"
	"time"

	"github.com/fabric/fabric"
)

// cuePatience bounds the wait for a cue, which other faults can keep from coming.
const cuePatience = 100 * time.Millisecond

// A Cue names the start of an operation between two hosts. A fault that waits for a cue finds
// work in flight, which a fault at a set time seldom does. Nothing waits for the zero Cue.
type Cue struct {
	Kind       fabric.Kind
	Nth        int  // of that kind, from 1
	OnEndpoint bool `scenario:"letter"` // the operation is on an endpoint, not on a link
}

// A cueWaiter is a task that waits for a cue.
type cueWaiter struct {
	Cue
	from, to int
	came     Cond
}

// AwaitCue waits until one host begins such an operation with another.
func (r *Run) AwaitCue(cue Cue, from, to int) {
	p := &cueWaiter{cue, from, to, r.env.NewCond()}
	r.cueWaiters = append(r.cueWaiters, p)
	r.awaitFor(cuePatience, p.came, func() bool { return p.Nth <= 0 })
	r.cueWaiters = slices.DeleteFunc(r.cueWaiters, func(other *cueWaiter) bool { return other == p })
}

func (r *Run) giveCue(kind fabric.Kind, onEndpoint bool, from, to int) {
	for _, p := range r.cueWaiters {
		if p.Kind == kind && p.OnEndpoint == onEndpoint && p.from == from && p.to == to {
			p.Nth--
			p.came.Broadcast()
		}
	}
}

// DrawCue picks one of the plan's operations that sends something, if it has any. Reads,
// writes and atomics leave most to go wrong, so it favours those.
func (p *Plan) DrawCue(s Source) (cue Cue, from, to int) {
	type choice struct {
		Cue
		from, to int
	}
	var choices [2][2][]choice // by OnEndpoint, and by whether it touches remote memory
	counts := map[choice]int{}
	add := func(kind fabric.Kind, onEndpoint bool, from, to int) {
		c := (choice{Cue{Kind: kind, OnEndpoint: onEndpoint}, from, to})
		if !isReceive(kind) {
			counts[c]++
			c.Nth = counts[c]
			group := &choices[count(onEndpoint)][count(isRemote(kind))]
			*group = append(*group, c)
		}
	}
	for _, l := range p.Links {
		hosts := [2]int{l.From, l.To}
		for side := range l.Sides {
			for _, step := range slices.Concat(l.Sides[side].Actors...) {
				add(step.Kind, false, hosts[side], hosts[1-side])
			}
		}
	}
	for host := range p.Hosts {
		for _, l := range slices.Concat(p.Hosts[host].Endpoint.Writers...) {
			add(l.Kind, true, host, l.To)
		}
	}
	groups := [][]choice{choices[0][0], choices[0][1], choices[0][1], choices[1][0], choices[1][1], choices[1][1]}
	if groups = slices.DeleteFunc(groups, func(g []choice) bool { return len(g) == 0 }); len(groups) == 0 {
		return Cue{}, 0, 0
	}
	c := Pick(s, Pick(s, groups...)...)
	return c.Cue, c.from, c.to
}
