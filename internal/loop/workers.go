package loop

import (
	"context"

	"github.com/fabric/fabric/internal/core"
)

// maxWorkers bounds the slow calls that one loop has running. One can take a second,
// so a single worker would let one peer hold up the others.
const maxWorkers = 8

// workers run a loop's slow calls, such as the registration of memory, without its lock.
type workers struct {
	jobs     []job
	running  int
	starting bool
	idle     core.Signal
}

type job struct{ slow, then func() }

// offload is a core.Background.
func (l *Loop) offload(slow, then func()) { l.workers.jobs = append(l.workers.jobs, job{slow, then}) }

// wanted reports whether the caller is to start a worker.
func (w *workers) wanted() bool {
	if len(w.jobs) == 0 || w.starting || w.running == maxWorkers {
		return false
	}
	w.starting = true
	w.running++
	return true
}

func (l *Loop) work() {
	w := &l.workers
	l.Lock()
	for w.starting = false; len(w.jobs) > 0; {
		j := w.jobs[0]
		w.jobs[0], w.jobs = job{}, w.jobs[1:]
		l.Unlock()
		if gate := l.group.host.SlowGate; gate != nil {
			gate()
		}
		release := l.group.Hold()
		j.slow()
		release()
		l.Lock()
		j.then()
	}
	w.running--
	l.Unlock()
	w.idle.Notify()
}

// drain waits until no slow call is left.
func (l *Loop) drain() {
	for {
		l.Lock()
		busy := l.workers.running+len(l.workers.jobs) > 0
		l.Unlock()
		if !busy {
			return
		}
		l.workers.idle.Wait(context.Background())
	}
}
