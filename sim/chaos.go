package sim

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/fabric/fabric/sim/internal/dice"
	"github.com/fabric/fabric/sim/internal/sched"
)

// The bounds of chaos. It ends by itself, so a program that retries gets through.
const (
	calmChance  = 0.05 // that a seed has no fault at all
	maxEpisodes = 8
	maxPace     = 4096 // steps of the programs between two episodes
	minEpisode  = 100 * time.Microsecond
	maxEpisode  = 30 * time.Second // longer than the default PeerTimeout
	maxDelay    = 2 * time.Second
	ratesLast   = 30 * time.Second
)

// chaosRates has the highest rate of each random fault. It leaves out those that fail
// an Open or a Listen, from which few programs try to recover.
var chaosRates = Rates{
	ShortRead: 0.5, ShortWrite: 0.5, Fragment: 0.5, Interrupt: 0.1, NoBuffers: 0.05, Spurious: 0.1, PollError: 0.02,
	AcceptError: 0.1, Stall: 0.1, Loss: 0.05, Duplicate: 0.2, Reorder: 0.2, Reset: 0.01, ConnectTimeout: 0.05,
}

// A mishap starts a fault on host a, or between a and b, and returns the function that ends
// it. That is nil if the fault does not last, or does not apply. The hosts differ, unless the
// world has only one.
type mishap func(c *chaos, a, b *Host) (heal func())

var mishaps = []mishap{
	func(c *chaos, a, b *Host) func() { return c.world.Partition(a, b) },
	func(c *chaos, a, b *Host) func() { return c.world.Block(a, b) },
	func(c *chaos, a, b *Host) func() { return c.world.Delay(a, b, c.duration(maxDelay)) },
	func(c *chaos, a, b *Host) func() { c.world.Reset(a, b); return nil },
	func(_ *chaos, a, _ *Host) func() { return a.RejectConnects() },
	func(_ *chaos, a, _ *Host) func() { return a.Pause() },
	func(c *chaos, a, _ *Host) func() { return c.kill(a, (*Host).Crash) },
	func(c *chaos, a, _ *Host) func() { return c.kill(a, (*Host).PowerOff) },
	func(c *chaos, a, b *Host) func() {
		if a.adapter == nil || b.adapter == nil {
			return nil
		}
		return c.world.BlockRDMA(a, b)
	},
}

// chaos is the faults that a seed chooses. Episodes are spaced by how much the programs
// do, not by time, so that they strike in the midst of the work, however brief that is.
type chaos struct {
	world    *World
	dice     *dice.Dice
	base     Rates
	steps    int // until the next episode
	due      sched.Cond
	ctx      context.Context //nolint:containedctx // it ends the episodes
	cancel   context.CancelFunc
	episodes []*sched.Task
	director *sched.Task
}

func (w *World) startChaos() {
	defer w.enter()()
	c := w.chaos
	if c == nil {
		return
	}
	if c.dice.Chance(calmChance) {
		w.chaos = nil
		return
	}
	rates := Rates{}
	for _, f := range slices.Sorted(maps.Keys(chaosRates)) {
		if c.dice.Chance(1.0 / 3) {
			rates[f] = chaosRates[f] / float64(c.dice.Scale(1, 16))
		}
	}
	maps.Copy(rates, c.base)
	w.setFaults(rates)
	c.due = w.sched.NewCond()
	c.ctx, c.cancel = w.sched.WithCancel(context.Background())
	c.director = w.sched.Go(nil, sched.Internal, c.direct)
	c.later(ratesLast, func() {
		defer w.enter()()
		w.setFaults(c.base)
	})
}

// step counts a step of some program.
func (c *chaos) step() {
	c.steps--
	if c.steps == 0 {
		c.due.Broadcast()
	}
}

func (c *chaos) direct() {
	defer c.world.enter()()
	// Each seed has only some kinds, so that a kind that hides a bug is sometimes absent.
	kinds := slices.DeleteFunc(slices.Clone(mishaps), func(mishap) bool { return c.dice.Chance(0.5) })
	pace := c.dice.Scale(16, maxPace)
	for range 1 + c.dice.Below(maxEpisodes) {
		c.world.sched.Requeue()
		c.steps = 1 + c.dice.Below(pace)
		if len(kinds) == 0 || c.due.Wait(c.ctx, func() bool { return c.steps <= 0 }) != nil || c.ctx.Err() != nil {
			return
		}
		hosts := c.world.hosts
		i := c.dice.Below(len(hosts))
		a, b := hosts[i], hosts[(i+1+c.dice.Below(max(len(hosts)-1, 1)))%len(hosts)]
		if heal := dice.Pick(c.dice, kinds...)(c, a, b); heal != nil {
			c.later(c.duration(maxEpisode), heal)
		}
	}
}

func (c *chaos) duration(most time.Duration) time.Duration {
	return time.Duration(c.dice.Scale(int(minEpisode/time.Microsecond), int(most/time.Microsecond))) * time.Microsecond
}

// later calls heal after d, or sooner if [World.Calm] is called.
func (c *chaos) later(d time.Duration, heal func()) {
	s := c.world.sched
	c.episodes = append(c.episodes, s.Go(nil, sched.Internal, func() {
		_ = s.Sleep(c.ctx, d) // either way it is time
		heal()
	}))
}

// kill ends h's program by calling how. It spares a host with no main to run again, and one
// whose program has stopped.
func (c *chaos) kill(h *Host, how func(*Host) func()) (restart func()) {
	if h.main == nil || h.program.stopped {
		return nil
	}
	return how(h)
}

// Calm ends [Config.Chaos], and returns once its faults have healed and the hosts that
// it crashed are up. Their mains may not have started yet. Call it before checks that
// need a working network.
func (w *World) Calm() {
	leave := w.enter()
	c := w.chaos
	leave()
	if c == nil || c.director == nil {
		return
	}
	c.cancel()
	_ = c.director.Join(context.Background()) // the context never ends
	for _, episode := range c.episodes {
		_ = episode.Join(context.Background())
	}
}
