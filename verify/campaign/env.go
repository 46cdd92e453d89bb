package campaign

import (
	"fmt"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/workload"
)

const port = 7471

// env is a World as a [workload.Env].
type env struct {
	*sim.World
	hosts []*sim.Host

	unreturned [maxHosts]int // by each host's last Fabric to close
}

// An auditedHost notes what its Fabrics have not given back to their budgets.
type auditedHost struct {
	*sim.Host
	unreturned *int
}

func (h auditedHost) Seams() core.Host {
	seams := h.Host.Seams()
	seams.Audit = func(unreturned int) { *h.unreturned = unreturned }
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
	return auditedHost{e.hosts[host], &e.unreturned[host]}, fmt.Sprint(e.hosts[host], ":", port+service)
}

func (*env) Simulated() bool { return true }

// NICReaches implements [workload.Inspector].
func (e *env) NICReaches(host int, memory []byte) bool { return e.hosts[host].NICReaches(memory) }

// Unreturned implements [workload.Inspector].
func (e *env) Unreturned(host int) int { return e.unreturned[host] }
