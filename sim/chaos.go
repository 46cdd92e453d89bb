package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim/internal/clock"
	"github.com/fabric/fabric/sim/internal/faultlist"
	"github.com/fabric/fabric/sim/internal/sched"
)

// chaos begins and ends the faults of a list. The list is either given, or grows as a planner
// chooses faults during the run.
//
// Both ways must make the same run, or a failure's list would not replay. So the planner draws
// only on its own dice and wakes no task, and every fault begins by the one timer.
type chaos struct {
	world   *World
	planner *planner          // nil if the list was given
	list    []faultlist.Fault // in order of time
	next    int               // the first of list that has not begun
	active  []outage          // in order of their ends
	load    load

	timer    clock.Timer
	due      bool // the timer has fired, and the director has not yet set it again
	wake     sched.Cond
	director *sched.Task        // nil until chaos first starts
	cancel   context.CancelFunc // nil while it is calm
}

// An outage is a fault that is in force.
type outage struct {
	fault    faultlist.Fault
	heals    []func()
	replaced bool // World.SetFaults has been called since it began
}

func (o outage) end() time.Duration { return o.fault.At + o.fault.For }

// newChaos returns chaos that has not started. It has the faults in text, unless that is empty.
func (w *World) newChaos(text string) *chaos {
	c := &chaos{world: w, wake: w.sched.NewCond()}
	c.timer.Fire = c.handleTimer
	if text == "" {
		c.planner = newPlanner(w)
		return c
	}
	list, err := faultlist.Parse(text)
	if err != nil {
		w.sched.Fail(fmt.Errorf("sim: Config.FaultList: %w", err))
	}
	c.list = list.Faults
	return c
}

// startChaos begins a run's chaos, if its Config asks for that.
func (w *World) startChaos() {
	if w.chaotic {
		w.StartChaos()
	}
}

// StartChaos begins what [Config.Chaos] would have begun at the start of the run. Call it
// once a service is ready for faults, or to resume chaos after [World.Calm]. While chaos is
// under way it does nothing.
func (w *World) StartChaos() {
	defer w.enter()()
	if w.chaos == nil {
		w.chaos = w.newChaos("")
	}
	c := w.chaos
	for c.cancel == nil && c.director != nil && !c.director.Done() {
		_ = c.director.Join(context.Background()) // a Calm is under way; the context never ends
	}
	if c.cancel != nil || w.ending {
		return
	}
	now := c.now()
	for c.next < len(c.list) && c.list[c.next].At < now {
		c.next++
	}
	if c.planner != nil {
		c.add(c.planner.start(now)...)
	}
	ctx, cancel := w.sched.WithCancel(context.Background())
	c.cancel, c.due = cancel, true
	c.director = w.sched.Go(nil, sched.Internal, func() { c.direct(ctx) })
}

// Calm ends chaos, and returns once its faults have healed and the hosts that
// it crashed are up. Their mains may not have started yet. Call it before checks that
// need a working network.
func (w *World) Calm() {
	leave := w.enter()
	c := w.chaos
	if c == nil || c.director == nil {
		leave()
		return
	}
	director, cancel := c.director, c.cancel
	c.cancel = nil
	leave()
	if cancel != nil {
		cancel()
	}
	_ = director.Join(context.Background()) // the context never ends
}

// endChaos is Calm at the end of a run, after which chaos cannot start again.
func (w *World) endChaos() {
	leave := w.enter()
	w.ending = true
	if c := w.chaos; c != nil && c.director == nil && len(c.list) > 0 {
		w.sched.Fail(errors.New("there is a list of faults, but chaos never began: set Config.Chaos, or call World.StartChaos"))
	}
	leave()
	w.Calm()
}

func (c *chaos) now() time.Duration { return time.Duration(c.world.clock.Now()) }

// step counts a step of some program.
func (c *chaos) step() {
	if c.director == nil {
		return
	}
	now := c.now()
	c.load.age(c.world.hosts, now)
	if c.planner == nil || c.cancel == nil || !c.planner.ready(now) {
		return
	}
	c.add(c.planner.choose(now)...)
	if !c.due {
		c.setTimer()
	}
}

func (c *chaos) add(faults ...faultlist.Fault) {
	c.list = append(c.list, faults...)
	slices.SortStableFunc(c.list[c.next:], faultlist.ByTime)
	if j := c.world.journal; j != nil {
		j.addChosen(faults)
	}
}

// handleTimer wakes the director. If no step has come to choose the next fault, it chooses one that begins at once,
// since a replay's timer fires only when a fault begins or ends.
func (c *chaos) handleTimer() {
	if now := c.now(); c.planner != nil && core.Time(now) >= c.planner.overdue() {
		c.add(c.planner.choose(now - time.Microsecond)...)
	}
	c.due = true
	c.wake.Broadcast()
}

func (c *chaos) setTimer() {
	at := core.Never
	if c.planner != nil {
		at = c.planner.overdue()
	}
	if c.next < len(c.list) {
		at = min(at, core.Time(c.list[c.next].At))
	}
	if len(c.active) > 0 {
		at = min(at, core.Time(c.active[0].end()))
	}
	c.world.clock.SetUnseen(&c.timer, at)
}

// direct begins and ends faults as they fall due. When ctx ends, it ends them all.
func (c *chaos) direct(ctx context.Context) {
	w := c.world
	defer w.enter()()
	for c.wake.Wait(ctx, func() bool { return c.due }) == nil && ctx.Err() == nil {
		switch now := c.now(); {
		case len(c.active) > 0 && c.active[0].end() <= now:
			c.healFirst()
		case c.next < len(c.list) && c.list[c.next].At <= now:
			c.next++
			c.strike(c.list[c.next-1])
		default:
			c.due = false
			c.setTimer()
		}
	}
	w.clock.Stop(&c.timer)
	for len(c.active) > 0 {
		c.healFirst()
	}
}

func (c *chaos) healFirst() {
	o := c.active[0]
	c.active = slices.Delete(c.active, 0, 1)
	for _, heal := range o.heals {
		c.world.sched.Requeue() // the one before may have woken goroutines
		heal()
	}
}
