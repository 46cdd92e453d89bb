package kernel

import (
	"fmt"
	"time"

	"github.com/fabric/fabric/internal/core"
)

const (
	firstFD = 3 // so that a zero FD is never valid
	noFD    = core.FD(-1)
)

// The virtual time that a process spends on each call. A poll that finds nothing costs far
// more than it really does, so that a spin is over in a few passes.
const (
	clockCost = 50 * time.Nanosecond
	callCost  = 500 * time.Nanosecond
	idleCost  = 12 * time.Microsecond

	maxLead  = 3 * time.Microsecond // how far a process runs ahead of the world unchecked
	maxStall = 2 * time.Millisecond
	maxBoot  = 24 * time.Hour

	staleChance = 0.25 // that the network moves between two calls
)

// A file is what a descriptor names.
type file interface {
	fmt.Stringer
	release()
}

// A Process is a descriptor table and a clock. It implements core.Sys.
//
// The time that it spends is its own: its clock runs ahead of the world's, and Lead
// says how long to wait for that to catch up. So machines work in parallel.
type Process struct {
	machine *Machine
	bare    bool // no fault strikes its calls
	dead    bool

	files  []file // by descriptor, less firstFD
	lowest int    // no place before it is free
	open   int
	limit  int

	boot core.Time // what its clock read when the world's read zero
	tick core.Time // the step in which its clock moves; 0 if that is fine
	busy core.Time // by the world's clock, when its work so far is done

	mappings int
	synced   uint64 // it sees the stores in shared memory up to this one

	progress int // counts the calls that achieved something
}

// Start starts a process that may hold limit descriptors.
func (m *Machine) Start(limit int) *Process {
	p := &Process{machine: m, limit: limit, boot: core.Time(m.dice.Within(maxBoot))}
	m.processes = append(m.processes, p)
	return p
}

// StartBare starts a process that is spared the faults of calls.
func (m *Machine) StartBare() *Process {
	p := m.Start(numEphemeral)
	p.bare = true
	return p
}

// Descriptors returns how many p holds.
func (p *Process) Descriptors() int { return p.open }

// SetLimit changes how many descriptors p may hold.
func (p *Process) SetLimit(limit int) { p.limit = limit }

func (p *Process) spend(d time.Duration) { p.busy = max(p.busy, p.machine.net.Clock.Now()).Add(d) }

// idle spends the extra time of a call that has found nothing.
func (p *Process) idle(d time.Duration) {
	if !p.machine.ideal {
		p.spend(d)
	}
}

// Idealize lets a test time p to the microsecond. A call, a load or a yield that finds nothing then costs no more
// than it really does, stores are seen at once, and the new sockets of its machine have large buffers and the latency of loopback.
func (p *Process) Idealize() { p.machine.ideal = true }

// Worked returns when, by the world's clock, p's work so far is done. Unlike Now it takes no time, and has no tick.
func (p *Process) Worked() time.Duration {
	return time.Duration(max(p.busy, p.machine.net.Clock.Now()))
}

// SetTick makes p's clock move only in steps of tick. Its alarms then ring at those steps.
func (p *Process) SetTick(tick time.Duration) { p.tick = core.Time(tick) }

// Now reads p's clock. Unless that has a tick, it always advances.
func (p *Process) Now() core.Time {
	p.spend(clockCost)
	return p.Reading(p.busy)
}

// Reading returns what p's clock shows at the network time t.
func (p *Process) Reading(t core.Time) core.Time {
	exact := p.At(t)
	if p.tick == 0 {
		return exact
	}
	return exact - exact%p.tick
}

// reaches returns the earliest network time at which p's clock shows at, or later.
func (p *Process) reaches(at core.Time) core.Time {
	if p.tick > 0 && at%p.tick > 0 {
		at = at.Add(time.Duration(p.tick - at%p.tick))
	}
	if at == core.Never {
		return at
	}
	return max(at, p.boot) - p.boot
}

// At converts a network time to p's time, without rounding it to p's tick.
func (p *Process) At(t core.Time) core.Time { return p.boot.Add(time.Duration(t)) }

// Lead returns how long a task of p should wait before it goes on.
func (p *Process) Lead() time.Duration {
	p.spend(clockCost)
	lead := p.busy.Sub(p.machine.net.Clock.Now())
	switch {
	case p.suffers(Stall):
		return lead + time.Duration(p.machine.luck[Stall].Scale(1, int(maxStall)))
	case lead > maxLead:
		return lead
	default:
		return 0
	}
}

// enter begins a call, and returns the error that it is to fail with, if any.
func (p *Process) enter(c Call) core.Errno {
	if p.dead {
		return core.EBADF
	}
	if !p.bare {
		p.spend(callCost)
		if clock := p.machine.net.Clock; clock.Foresees(p.busy) && p.machine.dice.Chance(staleChance) {
			clock.Step(p.busy)
		}
	}
	return p.inject(c)
}

// leave ends a call, and returns its error.
func (p *Process) leave(c Call, fd core.FD, n int, errno core.Errno) core.Errno {
	if p.dead {
		return errno
	}
	switch c {
	case callAccept, callConnect, callRead, callWrite, callReadPackets, callWritePackets, callClose:
		if errno == 0 && (n > 0 || c == callClose) || errno == core.EINPROGRESS {
			p.progress++
		}
	default:
	}
	p.machine.noteCall(c, fd, n, errno)
	return errno
}

func (p *Process) misuse(format string, args ...any) {
	if !p.dead {
		p.machine.net.Fail(fmt.Errorf("%w: %s: %s", ErrMisuse, p.machine.name, fmt.Sprintf(format, args...)))
	}
}

func (p *Process) full() bool { return p.open >= p.limit }

// install gives f the lowest free descriptor.
func (p *Process) install(f file) core.FD {
	for p.lowest < len(p.files) && p.files[p.lowest] != nil {
		p.lowest++
	}
	if p.lowest == len(p.files) {
		p.files = append(p.files, nil)
	}
	p.files[p.lowest] = f
	p.open++
	return core.FD(p.lowest + firstFD)
}

func (p *Process) uninstall(fd core.FD) {
	i := int(fd - firstFD)
	f := p.files[i]
	p.files[i], p.lowest = nil, min(p.lowest, i)
	p.open--
	f.release()
}

// socket returns the socket that fd names. If there is none, the run fails.
func (p *Process) socket(c Call, fd core.FD) *socket {
	if i := int(fd - firstFD); i >= 0 && i < len(p.files) {
		if s, ok := p.files[i].(*socket); ok && (s.notifier == nil || c == callAdd || c == callModify || c == callRemove) {
			return s
		}
	}
	p.misuse("EBADF: %v on descriptor %d, which is not an open socket", c, fd)
	return nil
}

func (p *Process) kill() {
	p.dead = true
	for i, f := range p.files {
		if f != nil {
			p.uninstall(core.FD(i + firstFD))
		}
	}
}
