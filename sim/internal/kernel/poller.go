package kernel

import (
	"context"
	"fmt"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/sim/internal/clock"
	"github.com/fabric/fabric/sim/internal/dice"
)

const (
	// A loop spins if maxIdleWakes sleeps in a row are shorter than realSleep, and its
	// process achieves nothing between them.
	maxIdleWakes = 1000
	realSleep    = 50 * time.Microsecond

	maxYield     = 2 * time.Millisecond
	maxEarlyWake = time.Millisecond
)

// A poller is a level-triggered epoll instance. Like Linux's, it keeps a list of the
// watches that may be ready, so a poll costs nothing for an idle socket.
type poller struct {
	process *Process
	fd      core.FD
	closed  bool
	watches []*watch
	ready   list.List[watch]

	armed    bool
	alarm    core.Time // by the world's clock
	timer    clock.Timer
	bell     core.Signal
	sleeping bool
	summoned bool // another task moved the alarm during this sleep

	idleWakes int
	seen      int // the process's progress at the last sleep or yield
	idleSince core.Time
}

// NewPoller implements core.Sys.
func (p *Process) NewPoller() (core.Poller, core.Errno) {
	errno := p.enter(callNewPoller)
	if errno == 0 && p.full() {
		errno = core.EMFILE
	}
	if errno != 0 {
		return nil, p.leave(callNewPoller, noFD, 0, errno)
	}
	e := &poller{process: p, alarm: core.Never, bell: p.machine.net.Tasks.NewSignal(), idleSince: p.busy}
	e.timer.Fire = e.wake
	e.fd = p.install(e)
	return e, p.leave(callNewPoller, noFD, int(e.fd), 0)
}

func (e *poller) String() string { return "a poller" }

// find begins a call about a socket, and returns its watch if it has one.
func (e *poller) find(c Call, fd core.FD) (*socket, *watch, core.Errno) {
	s, errno := e.process.begin(c, fd)
	if e.closed {
		e.process.misuse("EBADF: %v on a closed poller", c)
		return nil, nil, core.EBADF
	}
	if errno == 0 {
		for _, w := range s.watches {
			if w.poller == e {
				return s, w, 0
			}
		}
	}
	return s, nil, errno
}

func (e *poller) Add(fd core.FD, events core.Events, token uint64) core.Errno {
	s, w, errno := e.find(callAdd, fd)
	switch {
	case w != nil:
		errno = core.EEXIST
	case errno == 0:
		w = &watch{socket: s, events: events, token: token, poller: e, index: len(e.watches)}
		s.watches, e.watches = append(s.watches, w), append(e.watches, w)
		w.check()
	}
	return e.process.leave(callAdd, fd, int(events), errno)
}

func (e *poller) Modify(fd core.FD, events core.Events, token uint64) core.Errno {
	_, w, errno := e.find(callModify, fd)
	switch {
	case w != nil:
		w.events, w.token = events, token
		w.check()
	case errno == 0:
		errno = core.ENOENT
	}
	return e.process.leave(callModify, fd, int(events), errno)
}

func (e *poller) Remove(fd core.FD) core.Errno {
	_, w, errno := e.find(callRemove, fd)
	switch {
	case w != nil:
		w.end()
	case errno == 0:
		errno = core.ENOENT
	}
	return e.process.leave(callRemove, fd, 0, errno)
}

// list notes that w is ready.
func (e *poller) list(w *watch) {
	if !w.inReady.Linked() {
		e.ready.Push(&w.inReady, w)
	}
	if e.armed {
		e.wake()
	}
}

func (e *poller) forget(w *watch) {
	w.inReady.Remove()
	last := e.watches[len(e.watches)-1]
	e.watches[w.index], last.index = last, w.index
	e.watches = e.watches[:len(e.watches)-1]
}

func (e *poller) anyReady() bool {
	for e.ready.Len() > 0 && e.ready.Front().ready() == 0 {
		e.ready.Pop()
	}
	return e.ready.Len() > 0
}

func (e *poller) Poll(events []core.Event) (n int, _ core.Errno) {
	p := e.process
	errno := p.enter(callPoll)
	if e.closed {
		p.misuse("EBADF: a poll of a closed poller")
		errno = core.EBADF
	}
	if errno == 0 {
		n = e.collect(events)
	}
	if n == 0 {
		p.idle(idleCost)
	}
	return n, p.leave(callPoll, e.fd, n, errno)
}

// collect moves each watch that it reports to the back, so that none starves.
func (e *poller) collect(events []core.Event) (n int) {
	for left := e.ready.Len(); left > 0 && n < len(events); left-- {
		w := e.ready.Pop()
		if ready := w.ready(); ready != 0 {
			events[n] = core.Event{Token: w.token, Events: ready}
			e.ready.Push(&w.inReady, w)
			n++
		}
	}
	if n < len(events) && len(e.watches) > 0 && e.process.suffers(Spurious) {
		w := dice.Pick(&e.process.machine.luck[Spurious], e.watches...)
		if claim := w.events & (core.Readable | core.Writable); claim != 0 && !w.inReady.Linked() {
			events[n] = core.Event{Token: w.token, Events: claim}
			n++
		}
	}
	return n
}

func (e *poller) wake() {
	if e.sleeping {
		e.sleeping = false
		e.bell.Notify()
	}
}

func (e *poller) Sleep() {
	p, net := e.process, e.process.machine.net
	start := max(p.busy, net.Clock.Now())
	e.summoned = false
	if e.closed && !p.dead || e.alarm <= start || e.armed && e.anyReady() {
		e.yield(0)
	} else {
		until := e.alarm
		if p.suffers(Spurious) {
			until = min(until, start.Add(p.machine.luck[Spurious].Within(maxEarlyWake)))
		}
		net.Clock.Set(&e.timer, until)
		e.sleeping = true
		e.bell.Wait(context.Background())
		net.Clock.Stop(&e.timer)
	}
	if e.advanced() || e.summoned || net.Clock.Now().Sub(start) >= realSleep {
		e.idleWakes = 0
		return
	}
	e.idleWakes++
	if e.idleWakes == maxIdleWakes {
		net.Fail(fmt.Errorf("%w: %s woke %d times without progress, %s", ErrSpin, p.machine.name, maxIdleWakes, e.whyAwake()))
	}
}

// advanced reports whether the process has achieved anything since it was last asked.
func (e *poller) advanced() bool {
	p := e.process
	if e.seen == p.progress {
		return false
	}
	e.seen, e.idleSince = p.progress, p.busy
	return true
}

func (e *poller) whyAwake() string {
	if e.armed && e.anyReady() {
		return fmt.Sprintf("because %v stays ready", e.ready.Front().socket)
	}
	return "because its alarm stays due"
}

func (e *poller) Arm(on bool) {
	e.armed = on
	if on && e.anyReady() {
		e.wake()
	}
}

func (e *poller) SetAlarm(at core.Time) {
	e.alarm = e.process.reaches(at)
	if e.sleeping {
		e.summoned = true
		e.process.machine.net.Clock.Set(&e.timer, e.alarm)
	}
}

// Yield takes longer the longer the process has been idle, so that seconds of busy
// polling are cheap to simulate.
func (e *poller) Yield() {
	if e.advanced() || e.anyReady() || e.process.machine.ideal {
		e.yield(0)
	} else {
		e.yield(min(e.process.busy.Sub(e.idleSince)/4, maxYield))
	}
}

// yield lets other tasks run, and always takes some virtual time. The clock moves only when no
// task is ready, so a yield that took none would let a spin stop it for good.
func (e *poller) yield(extra time.Duration) {
	p := e.process
	p.spend(callCost)
	p.machine.net.Tasks.Switch(p.busy.Sub(p.machine.net.Clock.Now()) + extra)
}

func (e *poller) Close() {
	p := e.process
	if e.closed {
		p.misuse("EBADF: a second close of a poller")
		return
	}
	p.uninstall(e.fd)
	p.leave(callClose, e.fd, 0, 0)
}

func (e *poller) release() {
	for len(e.watches) > 0 {
		e.watches[0].end()
	}
	e.closed = true
	e.process.machine.net.Clock.Stop(&e.timer)
	e.wake()
}
