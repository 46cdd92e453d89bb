//go:build linux

package processes

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/cmdtest"
	"github.com/fabric/fabric/verify/netns"
	"github.com/fabric/fabric/verify/workload"
)

const (
	port      = 7471
	pingEvery = 20 * time.Millisecond
)

// A round is one plan under one fault, and the [workload.Env] for it.
type round struct {
	*workload.Goroutines
	plot
	fault fault

	t      *testing.T
	ctx    context.Context
	abort  context.CancelCauseFunc
	hosts  []*netns.Host
	memory *memory

	run      *workload.Run
	current  []*process // by host
	launched []*process
	over     bool

	cue, inForce chan struct{} // the witness is about to be sent, and then may be
	felt         chan error    // how it ended

	healed time.Duration
	awake  map[int]time.Duration // when each host last had no lag
	lag    time.Duration         // the longest that a running host has taken to answer
	doubts []string              // what the fault and its witness should have done, and have not
}

// play runs a round and checks it. It reports false if the machine was too slow for
// the round to show that the fault was felt.
func play(t *testing.T, hosts []*netns.Host, p plot, f fault) (conclusive bool) {
	r := &round{
		Goroutines: workload.NewGoroutines(), plot: p, fault: f, t: t, hosts: hosts, memory: newMemory(), awake: map[int]time.Duration{},
		current: make([]*process, len(hosts)), cue: make(chan struct{}), inForce: make(chan struct{}), felt: make(chan error, 1),
	}
	r.ctx, r.abort = context.WithCancelCause(t.Context())
	defer r.abort(nil)
	hang := time.AfterFunc(cmdtest.HangTimeout+10*p.PeerTimeout, func() { r.abort(errors.New("the run hangs")) })
	defer hang.Stop()

	finished := r.Run(r.ctx, r.main)
	for _, p := range r.launched {
		p.end(syscall.SIGKILL)
	}
	if !finished {
		err := context.Cause(r.ctx)
		if r.run != nil {
			err = errors.Join(err, r.run.Violations(), r.run.Unfinished())
		}
		t.Error(err)
		return true
	}
	defer r.memory.free()
	if err := r.run.Check(workload.Conditions{FaultLevel: r.faultLevel}, filepath.Join(t.ArtifactDir(), "history.html")); err != nil {
		t.Error(err)
	}
	t.Logf("%s; the longest lag was %v", r.tally(), r.lag.Round(time.Millisecond))
	if r.stalled() {
		t.Log("the machine has stalled, so any connection was allowed to break")
		return len(r.doubts) == 0
	}
	for _, doubt := range r.doubts {
		t.Error(doubt)
	}
	return true
}

func (r *round) main() {
	r.run = workload.Start(r, r.Plan)
	idle := make(chan struct{})
	r.Go(workload.Nowhere, "idle", func() {
		r.run.AwaitIdle()
		close(idle)
	})
	enter, cued := r.Leave(), false
	select {
	case <-r.cue:
		cued = true
	case <-idle:
	}
	enter()
	switch {
	case !cued:
		r.unfelt("the witness was never sent")
	case r.fault.passes():
		r.inflictBriefly()
	default:
		r.inflict()
	}
	r.run.AwaitIdle()
	r.healed = r.Now()
	r.run.Finish()
	r.over = true
}

// inflict keeps the fault up until the witness has ended, however long that takes.
func (r *round) inflict() {
	r.noteLag(r.far) // the fault may keep it from ever answering
	heal := r.fault.start(r)
	began := r.Now()
	close(r.inForce)
	enter := r.Leave()
	err := <-r.felt
	enter()
	// The witness may be sent just after a heartbeat has come, and the machine may lag.
	if took := r.Now() - began; took > 2*r.PeerTimeout {
		r.unfelt(fmt.Sprintf("the witness took %v, with a PeerTimeout of %v", took, r.PeerTimeout))
	}
	if !slices.ContainsFunc(r.fault.feelsAs, func(kind error) bool { return errors.Is(err, kind) }) {
		r.unfelt(fmt.Sprintf("the witness ended with %v; want one of %q", err, r.fault.feelsAs))
	}
	heal()
}

// inflictBriefly heals the fault after half a PeerTimeout. The witness must then succeed.
func (r *round) inflictBriefly() {
	r.noteLag(r.far)
	began, length := r.Now(), r.PeerTimeout/2
	heal := r.fault.start(r)
	close(r.inForce)
	_ = r.Sleep(context.Background(), length) // the context never ends
	heal()
	r.lag = max(r.lag, r.Now()-began-length)
	enter := r.Leave()
	err := <-r.felt
	enter()
	if err != nil {
		r.unfelt(fmt.Sprintf("the witness ended with %v", err))
	}
}

func (r *round) unfelt(doubt string) { r.doubts = append(r.doubts, doubt) }

// Machine implements [workload.Env].
func (r *round) Machine(host, service int) (fabric.Host, string) {
	return nil, netip.AddrPortFrom(r.hosts[host].IP, uint16(port+service)).String()
}

// Launch implements [workload.Launcher].
func (r *round) Launch(host int) *workload.Library {
	p := launch(r.ctx, r.hosts[host], r.memory, r.abort)
	r.current[host], r.awake[host], r.launched = p, r.Now(), append(r.launched, p)
	r.Go(host, "watch", func() { r.watch(host, p) })
	lib := p.library()
	do := lib.Do
	lib.Do = func(conn *fabric.Conn, ctx context.Context, op fabric.Op) (c fabric.Completion, err error) {
		if op.Tag == witnessTag {
			close(r.cue)
			<-r.inForce
			defer func() { r.felt <- err }()
		}
		return do(conn, ctx, op)
	}
	return lib
}

// watch measures how long the machine keeps a host, or the workload, from running.
func (r *round) watch(host int, p *process) {
	ping := func() {
		defer r.Leave()()
		p.ping()
	}
	ping() // nobody waits for a process that is still starting
	for r.awake[host] = r.Now(); !r.over; r.noteLag(host) {
		ping()
		_ = r.Sleep(context.Background(), pingEvery) // the context never ends
	}
}

func (r *round) noteLag(host int) {
	now := r.Now()
	r.lag, r.awake[host] = max(r.lag, now-r.awake[host]-pingEvery), now
}

// stalled reports whether the machine itself kept a host from running for so long that its
// peers may rightly take it for dead.
func (r *round) stalled() bool { return r.lag > r.PeerTimeout/4 }

// faultLevel is never Faultless, as a real machine can be late. Only the pairs that the fault
// has touched may lose connections, and only until it has healed. If it passes they lose only links.
func (r *round) faultLevel(a, b int, since time.Duration) workload.FaultLevel {
	touched := (a == r.far || b == r.far) && (!r.fault.onLink || a == r.near || b == r.near)
	switch {
	case r.stalled() || r.Datagrams: // the end of a run does not wait for a datagram that is late
		return workload.Breaking
	case !touched || since >= r.healed:
		return workload.Delaying
	case r.fault.passes():
		return workload.Interrupting
	}
	return workload.Breaking
}

func (r *round) tally() string {
	var all, broken int
	for outcome, n := range r.run.Outcomes() {
		all += n
		if errors.Is(outcome.Err, fabric.ErrReset) || errors.Is(outcome.Err, fabric.ErrUnreachable) {
			broken += n
		}
	}
	return fmt.Sprintf("%d processes, %d operations, %d of them reset or unreachable", len(r.launched), all, broken)
}
