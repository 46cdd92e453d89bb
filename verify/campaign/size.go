package campaign

import (
	"fmt"
	"slices"
)

// A Size counts the parts of a scenario.
type Size struct{ Hosts, Links, Operations, Faults int }

// Size counts a stream or a visit as a link, and each kind of random fault as one.
func (sc Scenario) Size() Size {
	s := Size{Hosts: len(sc.Plan.Hosts), Links: len(sc.Plan.Links), Faults: len(sc.Faults) + len(sc.Rates)}
	for _, h := range sc.Plan.Hosts {
		s.Operations += len(slices.Concat(h.Endpoint.Writers...))
	}
	for _, l := range sc.Plan.Links {
		for _, side := range l.Sides {
			s.Operations += len(slices.Concat(side.Actors...))
		}
	}
	for _, visit := range sc.Plan.Visits {
		s.Links++
		s.Operations += len(visit.Transfers)
	}
	for _, stream := range sc.Plan.Streams {
		s.Links++
		s.Operations += len(stream.Flows[0].Writes) + len(stream.Flows[1].Writes)
	}
	return s
}

func (s Size) String() string {
	count := func(n int, noun string) string {
		if n != 1 {
			noun += "s"
		}
		return fmt.Sprint(n, " ", noun)
	}
	return fmt.Sprintf("%s, %s, %s and %s", count(s.Hosts, "host"), count(s.Links, "link"), count(s.Operations, "operation"), count(s.Faults, "fault"))
}
