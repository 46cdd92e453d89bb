package sim

import (
	"cmp"
	"fmt"
	"net/netip"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim/internal/kernel"
	"github.com/fabric/fabric/sim/internal/nic"
)

// HostConfig configures a [Host]. The zero value of each field means its default.
type HostConfig struct {
	// Procs stands for GOMAXPROCS. The default is 2.
	Procs int

	// Descriptors bounds the sockets and event loops that the host's program holds.
	// The default is 65,536.
	Descriptors int

	// Backlog caps the backlog of a listener, as net.core.somaxconn does. The
	// default is 4,096.
	Backlog int

	// NoIPv6 leaves the host with IPv4 alone.
	NoIPv6 bool

	// NIC gives the host an RDMA device. The default is none.
	NIC NICConfig
}

const (
	defaultProcs       = 2
	defaultDescriptors = 1 << 16
	defaultBacklog     = 4096
)

// A Host is a machine that runs one program. To open a Fabric on it, put it in
// fabric.Config.Host. Its name resolves to its addresses on every host.
type Host struct {
	world   *World
	name    string
	config  HostConfig
	machine *kernel.Machine
	adapter *nic.Adapter // nil if it has none
	program *program
	boots   uint64
}

// AddHost adds a host, before or during the run. It panics if the name is taken.
func (w *World) AddHost(name string, cfg HostConfig) *Host {
	if w.names[name] != nil {
		panic(fmt.Sprintf("sim: there is already a host %q", name))
	}
	cfg.Procs = cmp.Or(cfg.Procs, defaultProcs)
	cfg.Descriptors = cmp.Or(cfg.Descriptors, defaultDescriptors)
	h := &Host{world: w, name: name, config: cfg}
	h.machine = w.net.AddMachine(name, cmp.Or(cfg.Backlog, defaultBacklog), !cfg.NoIPv6)
	h.addNIC()
	h.boot()
	w.names[name] = h
	return h
}

// String returns the host's name.
func (h *Host) String() string { return h.name }

// IPv4 returns the host's IPv4 address.
func (h *Host) IPv4() netip.Addr { return h.machine.Addr(core.IPv4) }

// IPv6 returns the host's IPv6 address, which is invalid with [HostConfig.NoIPv6].
func (h *Host) IPv6() netip.Addr { return h.machine.Addr(core.IPv6) }

// Seams implements fabric.Host. A Fabric belongs to the program that opened it, and
// must not be used after that has crashed.
func (h *Host) Seams() core.Host {
	return core.Host{
		Sys: h.program.process, Runtime: h.program, Device: h.program.device, Gate: h.program.gate,
		Observer: h.observer(), Marks: &h.world.marks,
	}
}

// Go starts a task of the host's program. On a host that is down it never runs. The
// name appears in the report of a hang.
func (h *Host) Go(name string, run func()) *Task {
	return &Task{h.world.sched.Go(h.program.tasks, name, run)}
}

// Pause stops the host's program, as SIGSTOP does. Its kernel goes on.
func (h *Host) Pause() (resume func()) {
	h.machine.Note(kernel.Pause)
	return h.program.tasks.Pause()
}

// Crash kills the host's program, as kill -9 does: the kernel closes its sockets, so
// peers get a FIN or an RST. Its tasks unwind without another call taking effect.
// After restart the host has a new program, with no tasks yet.
func (h *Host) Crash() (restart func()) {
	h.machine.Crash()
	return h.down()
}

// PowerOff is [Host.Crash] with no word to any peer. The host answers nothing until
// restart, and then resets what arrives for its old connections.
func (h *Host) PowerOff() (restart func()) {
	h.machine.PowerOff()
	return h.down()
}

func (h *Host) down() (restart func()) {
	dead := h.program
	dead.tasks.Kill()
	return func() {
		if h.program == dead {
			h.boot()
		}
	}
}

// Descriptors returns how many the host's program holds.
func (h *Host) Descriptors() int { return h.program.process.Descriptors() }

// SetDescriptors changes [HostConfig.Descriptors]. Those already open stay open.
func (h *Host) SetDescriptors(limit int) {
	h.config.Descriptors = limit
	h.program.process.SetLimit(limit)
}
