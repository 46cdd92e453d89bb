package sim

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim/internal/dice"
	"github.com/fabric/fabric/sim/internal/kernel"
	"github.com/fabric/fabric/sim/internal/sched"
)

const (
	lookupTime = 100 * time.Microsecond
	mtu        = 1500
	localMTU   = 65536
)

// A program is what runs on a host between a start and a crash. It implements
// core.Runtime.
type program struct {
	host    *Host
	process *kernel.Process
	bare    *kernel.Process // holds the host's Sockets
	rdma    core.Device     // nil until it is first asked for
	tasks   *sched.Group
	secrets dice.Dice
}

func (h *Host) boot() {
	h.boots++
	h.machine.PowerOn()
	h.program = &program{
		host:    h,
		process: h.machine.Start(h.config.Descriptors),
		bare:    h.machine.StartBare(),
		tasks:   h.world.sched.NewGroup(h.name),
		secrets: h.world.seed.Derive("secrets").Derive(h.name).Split(h.boots),
	}
}

// gate is where tasks take turns, and where they wait out the time that their
// program has spent.
func (p *program) gate() {
	s := p.host.world.sched
	s.Switch(p.process.Lead())
	if !p.tasks.Enter() {
		s.Abort(fmt.Errorf("%w: a Fabric was used after its host %s crashed", ErrMisuse, p.host))
	}
}

func (p *program) Now() core.Time { return p.process.Now() }

func (p *program) Seed() (seed [32]byte) {
	for i := range seed {
		seed[i] = byte(p.secrets.Uint64())
	}
	return seed
}

func (p *program) Procs() int { return p.host.config.Procs }

func (p *program) Lookup(ctx context.Context, name string, deadline core.Time) ([]netip.Addr, error) {
	w := p.host.world
	left := deadline.Sub(p.Now())
	if err := w.Sleep(ctx, min(lookupTime, left)); err != nil {
		return nil, err
	}
	switch h := w.names[name]; {
	case left < lookupTime:
		return nil, &net.DNSError{Err: "i/o timeout", Name: name, IsTimeout: true}
	case h != nil:
		return h.machine.Addrs(), nil
	case name == "localhost":
		return p.host.machine.Loopbacks(), nil
	default:
		return nil, &net.DNSError{Err: "no such host", Name: name, IsNotFound: true}
	}
}

func (p *program) Interfaces() ([]core.Interface, error) {
	m := p.host.machine
	return []core.Interface{{Name: "lo", MTU: localMTU, Addrs: m.Loopbacks()}, {Name: "eth0", MTU: mtu, Addrs: m.Addrs()}}, nil
}

func (p *program) Go(task func()) { p.host.world.sched.Go(p.tasks, "fabric", task) }

func (p *program) NewSignal() core.Signal { return p.host.world.sched.NewSignal() }
