package portable

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
)

// A poller is told of each change by its sockets, under their locks.
type poller struct {
	sys   *sys
	bell  chan struct{}
	alarm *time.Timer

	fineClock atomic.Bool // the clock has moved by less than a fineStep

	mu            sync.Mutex
	ready         list.List[watch]
	due           time.Time // zero for never
	armed, closed bool
}

// A watch is a socket's place in a poller.
type watch struct {
	poller *poller // nil while it has none
	node   list.Node[watch]
	wanted core.Events
	event  core.Event
}

func (s *sys) NewPoller() (core.Poller, core.Errno) {
	p := &poller{sys: s, bell: make(chan struct{}, 1)}
	p.alarm = time.AfterFunc(0, p.ring)
	return p, 0
}

func (p *poller) ring() {
	select {
	case p.bell <- struct{}{}:
	default:
	}
}

func (w *watch) update(events core.Events) {
	p := w.poller
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	w.event.Events = events & (w.wanted | core.Broken)
	switch {
	case w.event.Events == 0:
		w.node.Remove()
	case !w.node.Linked():
		p.ready.Push(&w.node, w)
		if p.armed {
			p.ring()
		}
	}
}

// set changes what w watches for. It then counts as not ready until the next update.
func (w *watch) set(p *poller, wanted core.Events, token uint64) {
	w.update(0)
	w.poller, w.wanted, w.event.Token = p, wanted, token
}

func (p *poller) Add(fd core.FD, events core.Events, token uint64) core.Errno {
	k := p.sys.lock(fd)
	defer k.mu.Unlock()
	k.watch.set(p, events, token)
	k.watch.update(k.events())
	return 0
}

func (p *poller) Modify(fd core.FD, events core.Events, token uint64) core.Errno {
	return p.Add(fd, events, token)
}

func (p *poller) Remove(fd core.FD) core.Errno {
	k := p.sys.lock(fd)
	defer k.mu.Unlock()
	k.watch.set(nil, 0, 0)
	return 0
}

// Poll moves the watches that it reports to the back of the list, so that none starves.
func (p *poller) Poll(events []core.Event) (int, core.Errno) {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := min(len(events), p.ready.Len())
	for i := range n {
		w := p.ready.Pop()
		events[i] = w.event
		p.ready.Push(&w.node, w)
	}
	return n, 0
}

func (p *poller) Sleep() {
	p.mu.Lock()
	awake := p.closed || p.armed && p.ready.Len() > 0 || !p.due.IsZero() && time.Until(p.due) <= 0
	p.mu.Unlock()
	if !awake {
		<-p.bell
	}
}

func (p *poller) Arm(on bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.armed = on
	if on && p.ready.Len() > 0 {
		p.ring()
	}
}

func (p *poller) SetAlarm(at core.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.due = p.sys.date(at); p.due.IsZero() {
		p.alarm.Stop()
	} else {
		p.alarm.Reset(time.Until(p.due))
	}
}

// fineStep is less than any tick of a clock that moves with the timer interrupt.
const fineStep = 250 * time.Microsecond

// Yield sleeps, because only an idle processor is sure to run Go's own poller. With a coarse
// clock a sleep would last a whole tick, so it uses Gosched until it has seen a fine step.
func (p *poller) Yield() {
	if p.fineClock.Load() {
		time.Sleep(time.Microsecond)
		return
	}
	start := time.Now()
	runtime.Gosched()
	if step := time.Since(start); step > 0 && step < fineStep {
		p.fineClock.Store(true)
	}
}

// Close waits for the output of closed streams, which would be lost if the program ended.
func (p *poller) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.alarm.Stop()
	p.ring()
	p.sys.awaitFlushed()
}
