package drills

import (
	"context"
	"slices"
	"time"

	"github.com/fabric/fabric"
)

// spinLengths requires that each kind of call polls for as long as Config.Spin says. Each spin in vain doubles
// the waits until the next, up to 128, and one that is answered restores them all.
func (d *drill) spinLengths(tick time.Duration) {
	m := d.meter(meterRig{tick: tick})
	q, idle, region := m.queue(fabric.QueueOptions{}), newQueue(m.f), must(m.f.Register(make([]byte, 8), fabric.RegionOptions{Access: readWrite}))
	receive := func(ctx context.Context) error { return errOf(m.ours.Recv(ctx, nil)) }
	skip := func(waits int) {
		for range waits {
			requireSpan("a spin that should be skipped", m.spinOf(waitOn(q)), 0, 5*micro)
		}
	}
	spins := func(length time.Duration, call func(context.Context) error) {
		requireSpan("a spin", m.spinOf(call), length, length+8*micro)
		require(m.readings < 100*len(m.turns), "%d turns have read the clock %d times", len(m.turns), m.readings)
	}
	for misses, call := range []func(context.Context) error{
		receive, waitOn(q),
		func(ctx context.Context) error { return errOf(fabric.WaitAny(ctx, idle, q, idle)) },
		func(ctx context.Context) error { return region.WaitWrites(ctx, 1) },
		func(ctx context.Context) error {
			return errOf(m.ours.SendRecv(ctx, fabric.Op{Kind: fabric.Send}, fabric.Op{Kind: fabric.Recv}))
		},
	} {
		spins(usualSpin, call)
		skip(1<<misses - 1)
	}
	for _, waits := range []int{32, 64, 128, 128}[:4*(1-tick/windowsTick)] { // once is enough
		spins(usualSpin, receive)
		skip(waits - 1)
	}
	m.answered()
	spins(4*usualSpin, func(ctx context.Context) error { return errOf(m.listener.Next(ctx)) })
	defer d.Delay(d.hosts[1], d.hosts[0], loopStandby)()
	succeeds(m.ours.Send(d.ctx, nil))
	requireSpan("the spin of a Close", m.spinOf(func(context.Context) error { return m.f.Close() }), 4*usualSpin, 5*usualSpin)
}

// spinners requires that half of the processors may spin, and always one, unless spinning is off.
func (d *drill) spinners() {
	const callers = 3
	for _, c := range []struct {
		procs, spinners int
		spin            time.Duration
	}{{1, 1, 2 * usualSpin}, {5, 2, 2 * usualSpin}, {5, 0, -1}} {
		m := d.meter(meterRig{Config: fabric.Config{Spin: c.spin}, procs: c.procs})
		q := m.queue(fabric.QueueOptions{})
		for range 2 {
			m.clear()
			for range callers {
				d.beside(func() { fails(waitOn(q)(d.within(usualSpin/2)), fabric.ErrTimeout) })
			}
			d.sleep(usualSpin)
			require(m.parks == callers-c.spinners, "with %d processors, %d of %d callers have not spun", c.procs, m.parks, callers)
		}
	}
}

// crowdedSpins requires that a spinner makes way for a caller that it has woken, and that no spin begins until that has run.
// A queue that polls only yields.
func (d *drill) crowdedSpins() {
	m := d.meter(meterRig{Config: fabric.Config{Spin: 2 * usualSpin}})
	for _, busy := range []bool{false, true} {
		q := m.queue(fabric.QueueOptions{BusyPoll: busy})
		m.rest()
		stop := m.sleeper(func(ctx context.Context) error { return errOf(m.ours.Recv(ctx, nil)) })
		m.drowsy = 2 * usualSpin
		d.beside(func() { d.sleep(10 * micro); succeeds(m.theirs.Send(d.ctx, nil)) })
		if busy {
			m.clear()
			fails(waitOn(q)(d.within(usualSpin)), fabric.ErrTimeout)
			require(m.parks == 0 && len(m.yields) > 1, "a queue that polls has parked %d times, and yielded %d times", m.parks, len(m.yields))
		} else {
			requireSpan("a spin that wakes another caller", m.spinOf(waitOn(q)), 10*micro, idealTrip)
			requireSpan("a spin before that caller has run", m.spinOf(waitOn(q)), 0, 5*micro)
			require(len(m.polls) == 0, "a call has polled while another was about to run")
		}
		stop()
		m.drowsy = 0
	}
}

// bulkSpins requires that a spin counts from the last turn that has moved bulk data, but only for 2 ms.
func (d *drill) bulkSpins() {
	const turn, mostTurns = 200 * micro, 13
	m := d.meter(meterRig{plain: true})
	q, memory := m.queue(fabric.QueueOptions{}), make([]byte, mostTurns*loopBulk)
	key := must(m.f.Register(memory, fabric.RegionOptions{Access: readWrite})).Key()
	for _, c := range []struct {
		rations []int
		length  time.Duration
	}{
		{[]int{0, loopBulk - 1}, 2 * turn}, // a turn's time passes before it reads
		{[]int{loopBulk, 0}, 2*turn + usualSpin},
		{slices.Repeat([]int{loopBulk}, mostTurns), 2*time.Millisecond + 2*turn}, // with the turn in which it parks
	} {
		m.withhold(q, fabric.Op{Kind: fabric.Write, Conn: m.theirs, Key: key, Buf: memory[:len(c.rations)*loopBulk]})
		m.feed(c.rations, turn, func() {})
		requireSpan("a spin", m.spinOf(waitOn(q)), c.length, c.length+turn/5)
		m.atTurn = nil
		m.rest()
		m.answered()
	}
}

// busyPolls requires that a wait on a queue that polls never parks, not even when another caller has taken its completion.
func (d *drill) busyPolls() {
	m := d.meter(meterRig{Config: fabric.Config{Spin: -1}, tick: windowsTick})
	q, other := m.queue(fabric.QueueOptions{BusyPoll: true}), newQueue(m.f)
	fails(errOf(fabric.WaitAny(d.within(8*usualSpin), other, q, other)), fabric.ErrTimeout)
	must(q.Post(fabric.Op{Kind: fabric.Recv, Conn: m.ours}, unmatched(m.ours)))
	d.beside(func() { d.sleep(10 * micro); succeeds(m.theirs.Send(d.ctx, nil)) })
	taken := 0
	m.atTurn = func() { // under a coarse clock a spin ends with one more turn, before the caller takes its completion
		steal := m.atTurn
		m.atTurn, m.rationed = nil, true
		taken = must(q.Wait(d.ctx, make([]fabric.Completion, 1), 0))
		m.rationed = false
		if taken == 0 {
			m.atTurn = steal
		}
	}
	d.beside(func() {
		d.sleep(4 * usualSpin)
		q.Cancel(0)
		d.sleep(usualSpin)
		succeeds(q.Close())
	})
	succeeds(waitOn(q)(d.ctx))
	d.takes(0, func() { fails(waitOn(q)(d.ctx), fabric.ErrClosed) })
	require(taken == 1 && m.parks == 0, "a queue that polls has parked %d times, and has had %d completions taken", m.parks, taken)
}
