package fuzz

import (
	"errors"
	"slices"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/campaign"
	"github.com/fabric/fabric/verify/workload"
)

// minEvents keeps scenarios from growing fast by growing trivial.
const minEvents = 2000

// checkReach fails a campaign that never met some fault or outcome, as its checks
// then say nothing about it.
func checkReach(t *testing.T, total *campaign.Tally) {
	t.Helper()
	if mean := total.Events / total.Runs; mean < minEvents {
		t.Errorf("a seed has only %d events, and should have %d", mean, minEvents)
	}
	scripted := []sim.Fault{sim.FailedCall, sim.Partition, sim.Pause, sim.Crash, sim.PowerLoss, sim.NICRemoval}
	for _, f := range append(sim.RandomFaults(), scripted...) {
		if total.Faults[f] == 0 {
			t.Errorf("the fault %q never happened", f)
		}
	}
	if v := total.Verbs; min(v.Conns, v.Fallbacks, v.Datagrams, v.Atomics) == 0 || min(v.DirectBytes, v.FailedRegistrations) == 0 {
		t.Errorf("something never happened on a NIC: %+v", v)
	}
	broken := []error{fabric.ErrClosed, fabric.ErrShutdown, fabric.ErrReset, fabric.ErrUnreachable, fabric.ErrCanceled, fabric.ErrTimeout, fabric.ErrChain}
	refused := []error{fabric.ErrBadKey, fabric.ErrStaleKey, fabric.ErrRange, fabric.ErrAccess}
	for kind, outcomes := range map[fabric.Kind][][]error{
		fabric.Requested: {{fabric.ErrRefused, fabric.ErrRejected, fabric.ErrTimeout, fabric.ErrAuth}},
		fabric.Send:      {broken, {fabric.ErrUnexpected, fabric.ErrTruncated, fabric.ErrLimit, fabric.ErrRestarted, fabric.ErrRefused, errors.ErrUnsupported}},
		fabric.Recv:      {broken, {fabric.ErrTruncated, fabric.ErrNoMessage, fabric.ErrAbandoned}},
		fabric.Peek:      {{fabric.ErrNoMessage, fabric.ErrCanceled}},
		fabric.Read:      {broken, refused},
		fabric.Write:     {broken, refused},
		fabric.FetchAdd:  {{fabric.ErrAlignment}},
	} {
		for _, err := range slices.Concat(outcomes...) {
			if total.Outcomes[workload.Outcome{Kind: kind, Err: err}] == 0 {
				t.Errorf("no %v ended with %q", kind, err)
			}
		}
	}
	kinds := []fabric.Kind{fabric.Requested}
	for kind := fabric.Send; kind <= fabric.FetchMax; kind++ {
		kinds = append(kinds, kind)
	}
	for _, kind := range kinds {
		if total.Outcomes[workload.Outcome{Kind: kind}] == 0 {
			t.Errorf("no %v succeeded", kind)
		}
	}
}

// checkMarks fails a campaign that has missed one of the library's rare branches.
func checkMarks(t *testing.T, total *campaign.Tally) {
	t.Helper()
	for _, name := range mark.Names() {
		if total.Marks[name] == 0 {
			t.Errorf("no seed hit the mark %s", name)
		}
	}
}
