package campaign

import (
	"context"
	"fmt"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/campaign/internal/graft"
	"github.com/fabric/fabric/verify/workload"
)

// The ports of each host's listener and endpoint.
const port, endpointPort = 7471, 7472

// maxServices bounds those, and the ports that follow them for streams and visits.
const maxServices = 128

// env is a World as a [workload.Env].
type env struct {
	*sim.World
	hosts []*sim.Host

	unreturned [maxHosts]int // by each host's last Fabric to close
	slow       [maxHosts]int // how many SlowNIC faults each host has now
	dice       workload.Source
	spy        *spy // nil without a Replay
	scenario   *Scenario
	garbling   [maxHosts]int // the odds of each host's Garble, or zero
	exported   graft.Files
	logs       []*log
}

// unaudited stands for the budgets of a Fabric that has closed without saying what came back to them.
const unaudited = -1

// maxSlowCall is the most that a SlowNIC adds to a call.
const maxSlowCall = 3 * time.Millisecond

// A watchedHost notes what its Fabrics have not given back to their budgets, and can hold up their workers.
type watchedHost struct {
	*sim.Host
	env   *env
	index int
}

func (h watchedHost) Seams() core.Host {
	seams, e := h.Host.Seams(), h.env
	seams.Audit = func(unreturned int) { e.unreturned[h.index] = unreturned }
	log := e.newLog(h.index)
	seams.Life, seams.Sys = log.observe, loggingSys{seams.Sys, log}
	e.inspectSettings(&seams, h.index)
	if e.spy != nil {
		seams.Sys = &tappedSys{Sys: seams.Sys, spy: e.spy, calls: map[core.FD]*recording{}}
	}
	if e.scenario.has(BehindNAT, h.index) {
		seams.Sys = graft.NAT(seams.Sys, endpointPort)
	}
	if e.scenario.scripts(Garble) {
		garbler{&e.garbling[h.index], e.dice}.intercept(&seams)
	}
	if e.scenario.scripts(HandOver) { // last, since the others would hide its methods
		seams.Sys = e.exported.Sys(seams.Sys)
	}
	if e.scenario.Observed {
		b := &books{world: e.World, host: h.Host, open: map[uint64]core.Observation{}}
		seams.Observer = seams.Observer.And(b.observe)
		audit := seams.Audit
		seams.Audit = func(unreturned int) {
			audit(unreturned)
			b.close()
		}
	}
	gate := seams.SlowGate
	seams.SlowGate = func() {
		if e.slow[h.index] > 0 {
			_ = e.Sleep(context.Background(), time.Duration(e.dice.Below(int(maxSlowCall)))) // the context never ends
		}
		gate()
	}
	return seams
}

func (e *env) Go(host int, name string, task func()) {
	if host == workload.Nowhere {
		e.World.Go(name, task)
	} else {
		e.hosts[host].Go(name, task)
	}
}

// The scheduler already runs one task at a time.
func (*env) Leave() (enter func()) { return func() {} }

func (e *env) NewCond() workload.Cond { return e.World.NewCond() }

func (e *env) Machine(host, service int) (fabric.Host, string) {
	return watchedHost{e.hosts[host], e, host}, fmt.Sprint(e.hosts[host], ":", port+service)
}

func (*env) Simulated() bool { return true }

// NICReaches implements [workload.Inspector].
func (e *env) NICReaches(host int, memory []byte) bool { return e.hosts[host].NICReaches(memory) }

// Unreturned implements [workload.Inspector].
func (e *env) Unreturned(host int) int { return e.unreturned[host] }
