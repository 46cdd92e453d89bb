package loop

import (
	"context"

	"github.com/fabric/fabric/internal/core"
)

// These bound the slow calls that one loop has running. One can take seconds, so a single
// worker would let one peer hold up the others. Files have their own workers, so that a
// stalled disk does not keep queue pairs from being made.
const (
	maxDeviceWorkers = 8
	maxFileWorkers   = 64
)

// workers run a loop's slow calls without its lock.
type workers struct {
	device, files pool
	idle          core.Signal
}

type pool struct {
	jobs     []job
	running  int
	starting bool
}

type job struct{ slow, then func() }

// offload is a core.Background for calls of the host's Device, such as a registration.
func (l *Loop) offload(slow, then func()) {
	holding := func() {
		defer l.group.Hold()()
		slow()
	}
	l.workers.device.jobs = append(l.workers.device.jobs, job{holding, then})
}

// offloadFileIO is a core.Background for calls of the program's files.
func (l *Loop) offloadFileIO(slow, then func()) {
	l.workers.files.jobs = append(l.workers.files.jobs, job{slow, then})
}

// wanted returns the pool for which the caller is to start a worker, or nil. That worker
// asks again, so one at a time is enough.
func (w *workers) wanted() *pool {
	switch {
	case w.device.hire(maxDeviceWorkers):
		return &w.device
	case w.files.hire(maxFileWorkers):
		return &w.files
	}
	return nil
}

func (p *pool) hire(most int) bool {
	if len(p.jobs) == 0 || p.starting || p.running == most {
		return false
	}
	p.starting = true
	p.running++
	return true
}

func (p *pool) busy() bool { return p.running+len(p.jobs) > 0 }

func (l *Loop) startWorker(p *pool) { l.group.host.Runtime.Go(func() { l.work(p) }) }

func (l *Loop) work(p *pool) {
	l.Lock()
	p.starting = false
	for len(p.jobs) > 0 {
		j := p.jobs[0]
		p.jobs[0], p.jobs = job{}, p.jobs[1:]
		l.Unlock()
		if gate := l.group.host.SlowGate; gate != nil {
			gate()
		}
		j.slow()
		l.Lock()
		j.then()
	}
	p.running--
	l.Unlock()
	l.workers.idle.Notify()
}

// drain waits until no slow call is left.
func (l *Loop) drain() {
	for {
		l.Lock()
		busy := l.workers.device.busy() || l.workers.files.busy()
		l.Unlock()
		if !busy {
			return
		}
		l.workers.idle.Wait(context.Background())
	}
}
