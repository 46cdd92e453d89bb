package sim

import (
	"sync"
	"time"

	"github.com/fabric/fabric/internal/core"
)

// maxUngatedLead is how far a program's clock may run ahead in an ungated run before the
// program sleeps to let the world catch up. Sleeping after every call would be far too slow,
// as a real timer takes much longer than a simulated call.
const maxUngatedLead = 200 * time.Microsecond

// A kernelLock implements core.Host.Kernel. In a gated run only one goroutine is in the
// simulator at a time, so the lock merely shows that to the race detector. In an ungated run
// it also provides the exclusion.
type kernelLock struct{ program *program }

func (k kernelLock) Lock() {
	p, w := k.program, k.program.host.world
	if w.bubble != nil {
		return
	}
	w.sched.Enter()
	if w.chaos != nil {
		w.chaos.step()
	}
	if lead := p.process.Lead(); lead > maxUngatedLead && !p.stopped {
		w.sched.Switch(lead)
	}
	p.tasks.Enter()
}

func (k kernelLock) Unlock() { k.program.host.world.sched.Leave() }

// A lockingSys makes pollers that take the kernel's lock by themselves, since a loop sleeps,
// yields and closes without holding it.
type lockingSys struct {
	core.Sys
	kernel sync.Locker
}

func (s lockingSys) NewPoller() (core.Poller, core.Errno) {
	poller, errno := s.Sys.NewPoller()
	return lockingPoller{poller, s.kernel}, errno
}

type lockingPoller struct {
	core.Poller
	kernel sync.Locker
}

func (p lockingPoller) Sleep() { p.locked(p.Poller.Sleep) }
func (p lockingPoller) Yield() { p.locked(p.Poller.Yield) }
func (p lockingPoller) Close() { p.locked(p.Poller.Close) }

func (p lockingPoller) locked(call func()) {
	p.kernel.Lock()
	defer p.kernel.Unlock()
	call()
}
