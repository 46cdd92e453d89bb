package sim

import (
	"sync"
	"time"

	"github.com/fabric/fabric/internal/core"
)

// maxUngatedLead is how far a program's clock may be ahead before it waits. A real timer
// takes far longer than the calls that it would make up for.
const maxUngatedLead = 200 * time.Microsecond

// A kernelLock is core.Host.Kernel. Behind the gate its holder is alone already, and it
// only shows that to the race detector. Without the gate it does the gate's work too.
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

// A lockingSys makes pollers for a loop that sleeps, yields and closes without that lock.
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
