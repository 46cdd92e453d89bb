package campaign

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"strings"
	"time"

	"github.com/fabric/fabric/internal/trace"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/campaign/internal/graft"
	"github.com/fabric/fabric/verify/workload"
)

// How many PeerTimeouts, and how many events, a run may take before it counts as hung.
const (
	patience         = 100
	defaultMaxEvents = 20_000_000
)

// Options configures [Scenario.Run].
type Options struct {
	Trace io.Writer // gets a line for each call, packet, fault and operation
	HTML  string    // gets the view of a history that is not linearizable

	TraceJSON io.Writer // gets the trace of package trace, with the violations
	Title     string    // if set, is a note at the start of that

	MaxEvents int // zero for defaultMaxEvents
}

func (o Options) maxEvents() int { return cmp.Or(o.MaxEvents, defaultMaxEvents) }

// A Result is what a run did.
type Result struct {
	sim.Stats
	Outcomes workload.Outcomes
	Verbs    workload.Verbs
}

// A trial is one run of a scenario.
type trial struct {
	Scenario
	env
	run      *workload.Run
	trace    io.Writer
	stranger *sim.Host
	occupied []bool // by a fault that stops the host's program
	past     []episode

	ratesHarm workload.FaultLevel // the worst of the random faults

	listeners [maxHosts]listening
	draining  []*sim.Task // wait for the listeners that have been handed over
	mapping   mapping
}

// Run runs the scenario. The error has the promises that were broken, and what the
// simulator found: a hang, a panic, a leak or a misuse of the kernel.
func (sc Scenario) Run(opts Options) (result Result, err error) {
	t := &trial{Scenario: sc, trace: opts.Trace, occupied: make([]bool, len(sc.Plan.Hosts))}
	t.dice, t.scenario, t.exported = workload.Seeded(sc.Jitter), &t.Scenario, graft.Files{}
	for f := range sc.Rates {
		t.ratesHarm = max(t.ratesHarm, harmOf(f))
	}
	t.World = sim.New(sim.Config{
		Seed: sc.Jitter, Faults: sc.Rates, MaxLatency: sc.Latency, MinBuffer: sc.Buffer, MaxBuffer: 4 * sc.Buffer,
		TimeLimit: patience * sc.Plan.PeerTimeout, EventLimit: opts.maxEvents(),
		OnEvent: t.onEvent(), Trace: opts.TraceJSON,
	})
	if opts.Title != "" {
		t.Note("", opts.Title)
	}
	// The scheduler catches a task's panic, but not one of the kernel or of a check.
	defer func() {
		if r := recover(); r != nil {
			result, err = Result{Stats: t.Stats()}, fmt.Errorf("%w outside any task: %v\n\t%s", sim.ErrPanic, r, bytes.ReplaceAll(debug.Stack(), []byte("\n"), []byte("\n\t")))
		}
	}()
	for i := range sc.Plan.Hosts {
		cfg := sim.HostConfig{Procs: sc.Procs, Backlog: sc.Backlog, ClockTick: sc.ClockTick, NIC: sc.nic(i), Machine: sc.machine(), NoIPv6: sc.has(NoIPv6, i)}
		t.hosts = append(t.hosts, t.AddHost(fmt.Sprint("host", i), cfg))
	}
	t.stranger = t.AddHost("stranger", sim.HostConfig{})
	t.choke()
	t.prepareReplays()
	err = t.World.Run(t.main)
	if t.run == nil {
		return Result{}, err
	}
	result = Result{Stats: t.Stats(), Outcomes: t.run.Outcomes(), Verbs: t.run.Verbs()}
	switch {
	case err != nil:
		err = errors.Join(t.run.Violations(), err, t.run.Unfinished())
	case sc.scripts(Garble):
		err = t.run.CheckSafety(t.conditions())
	default:
		err = errors.Join(t.run.Check(t.conditions(), opts.HTML), t.checkLogs())
	}
	if t.mapping.unmap != nil {
		defer t.mapping.unmap()
	}
	if err != nil && opts.TraceJSON != nil {
		t.traceViolations(opts, errors.Is(err, sim.ErrHang))
	}
	return result, err
}

// traceViolations adds each violation to the trace, at the time when it happened. The
// simulator has already traced the failures that it found itself.
func (t *trial) traceViolations(opts Options, hung bool) {
	w := trace.NewWriter(opts.TraceJSON)
	for _, v := range t.run.Findings(hung) {
		// A file's name would make the trace depend on more than the scenario.
		r := trace.Record{Kind: trace.Violation, Time: v.At, ID: v.ID, Text: strings.TrimSuffix(v.Error(), "; see "+opts.HTML)}
		if v.Host != workload.Nowhere {
			r.Host = t.hosts[v.Host].String()
		}
		w.Record(r)
	}
}

// onEvent returns nil if nobody needs the events, since making them takes time.
func (t *trial) onEvent() func(sim.Event) {
	calm := t.harmless()
	if t.trace == nil && !calm {
		return nil
	}
	return func(e sim.Event) {
		if calm && t.run != nil {
			t.run.Stir()
		}
		if t.trace != nil {
			_, _ = fmt.Fprintln(t.trace, e) // only a trace
		}
	}
}

func (t *trial) main(ctx context.Context) {
	if t.onlyDrills() {
		t.run = workload.Start(t, workload.Plan{})
		t.drill(ctx)
		return
	}
	t.run = workload.Start(t, t.Plan)
	t.run.Narrate(t.trace)
	tasks := make([]*sim.Task, len(t.Faults))
	for i, f := range t.Faults {
		tasks[i] = t.World.Go(string(f.Kind), func() { t.inflict(f) })
	}
	t.sleep(t.RatesFor)
	t.SetFaults(nil)
	for _, task := range tasks {
		_ = task.Wait(ctx) // the context never ends
	}
	for _, task := range t.draining {
		_ = task.Wait(ctx) // the context never ends
	}
	// A fault's last effects, such as a back-off, outlast it a little.
	t.sleep(aftermath)
	t.run.Finish()
	if t.Drill != "" {
		t.drill(ctx)
	}
}

func (t *trial) sleep(d time.Duration) {
	_ = t.Sleep(context.Background(), d) // the context never ends
}
