package campaign

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/workload"
)

// listening is a host's newest listener, and what its successor needs.
type listening struct {
	fabric   *fabric.Fabric
	listener *fabric.Listener
	opts     fabric.ListenOptions
}

func drawHandOver(s workload.Source, sc *Scenario) {
	l := workload.Pick(s, sc.Plan.Links...)
	f := Fault{Kind: HandOver, At: l.Start + workload.Scale(s, 8*sc.Latency), For: workload.Scale(s, 4*time.Millisecond), Host: l.To}
	sc.Plan.Hosts[l.To].RequestEvents = true
	if sc.mayHandOver(l.To) {
		sc.Faults = append(sc.Faults, f)
	}
}

// mayHandOver requires requests to come by the queue, so that the workload need not know which listener they are from.
// A successor that is full would not let sessions resume, since it has accepted none.
func (sc *Scenario) mayHandOver(host int) bool {
	h := sc.Plan.Hosts[host]
	return h.RequestEvents && h.MaxPending == 0 && !sc.Plan.RDMACM
}

// handOver takes the sockets from a host's listener. What it returns gives them to a successor in the same Fabric, and
// has the old listener waited for.
func (t *trial) handOver(host int) (succeed func()) {
	ctx, old := context.Background(), t.listeners[host]
	if old.listener == nil || !t.run.Listens(host) {
		return nil
	}
	require := func(err error) {
		if err != nil {
			t.Fail(fmt.Errorf("%w: the hand-over of host %d: %w", workload.Cause, host, err))
		}
	}
	onHost := func(task func()) { _ = t.hosts[host].Go("hand-over", task).Wait(ctx) } // the context never ends
	opts := old.opts
	onHost(func() {
		var err error
		opts.File, opts.UDPFile, err = old.listener.HandOver()
		require(err)
	})
	t.draining = append(t.draining, t.hosts[host].Go("old listener", func() {
		if _, err := old.listener.Next(ctx); !errors.Is(err, fabric.ErrClosed) {
			require(fmt.Errorf("the old listener has ended with: %w", err))
		}
	}))
	return func() {
		onHost(func() {
			successor, err := old.fabric.Listen(ctx, "", opts)
			for ; err != nil; successor, err = old.fabric.Listen(ctx, "", opts) { // another fault may be failing calls
				t.sleep(10 * time.Millisecond)
			}
			t.listeners[host].listener = successor
			t.exported.Close(opts.File)
			t.exported.Close(opts.UDPFile)
		})
	}
}
