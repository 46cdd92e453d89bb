package campaign

import (
	"context"
	"slices"
	"syscall"
	"time"

	"github.com/fabric/fabric"
)

var _ = addDrills(drillTable{
	"spins":   {oneMachine, eachOf(underBothClocks((*drill).spinLengths), (*drill).spinners, (*drill).crowdedSpins, (*drill).bulkSpins, (*drill).busyPolls)},
	"pacing":  {oneMachine, eachOf((*drill).probePace, (*drill).floodPace, (*drill).backlogPace, (*drill).yieldPace, (*drill).coarseYieldPace)},
	"standby": {oneMachine, eachOf(underBothClocks((*drill).takeOvers), (*drill).standbyTimers, (*drill).pollBackoffs, (*drill).sharedWrites, (*drill).severalLoops)},
})

// eachOf makes one drill of several scripts.
func eachOf(scripts ...func(*drill)) func(*drill) {
	return inTurn(len(scripts), func(d *drill, i int) { scripts[i](d) })
}

func underBothClocks(script func(*drill, time.Duration)) func(*drill) {
	return inTurn(2, func(d *drill, coarse int) { script(d, time.Duration(coarse)*windowsTick) })
}

const (
	usualSpin   = 50 * micro
	plainHeader = 16 // all that an empty message of libfabric's has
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

// feed lets each of the next turns read so many bytes, and has it take some time. Later turns read nothing.
func (m *meter) feed(rations []int, each time.Duration, then func()) {
	m.atTurn = func() {
		if len(rations) == 0 {
			m.ration, m.atTurn = 0, nil
			then()
			return
		}
		m.ration, rations = rations[0], rations[1:]
		m.Spend(each)
	}
}

// withhold has the peer post operations, whose bytes then wait in the socket until they are fed.
func (m *meter) withhold(q *fabric.Queue, ops ...fabric.Op) {
	m.poll(q)
	m.rationed, m.ration = true, 0
	must(newQueue(m.peer).Post(ops...))
	m.d.sleep(loopStandby / 2)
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
	d.beside(func() { d.sleep(4 * usualSpin); succeeds(q.Close()) })
	succeeds(waitOn(q)(d.ctx)) // Close ends the other receive
	d.takes(0, func() { fails(waitOn(q)(d.ctx), fabric.ErrClosed) })
	require(taken == 1 && m.parks == 0, "a queue that polls has parked %d times, and has had %d completions taken", m.parks, taken)
}

// probePace requires that a spinning caller probes every microsecond, and asks the poller every 8 µs, or every 32 while it gets input.
// A socket that probing alone has served is watched again once another is active. Shared memory is watched in place of the pauses.
func (d *drill) probePace() {
	m := d.meter(meterRig{Config: fabric.Config{Spin: 2 * usualSpin}, offTCP: true})
	q := m.queue(fabric.QueueOptions{})
	m.answered()
	m.spinOf(waitOn(q))
	requireSpacing("polls beside shared memory", m.polls, 6*micro, 12*micro)
	require(m.readings < 2*len(m.turns), "a caller has paused beside shared memory")

	m = d.meter(meterRig{Config: fabric.Config{Spin: 3 * usualSpin}})
	q = m.queue(fabric.QueueOptions{})
	theirs, ours := m.connect()
	m.answered()
	m.spinOf(waitOn(q))
	requireSpacing("turns", m.turns[:len(m.turns)-1], micro*9/10, 2*micro)
	requireSpacing("polls", m.polls, 7*micro, 10*micro)

	const trickle = 100
	m.withhold(q, fabric.Op{Kind: fabric.Send, Conn: m.theirs, Buf: make([]byte, trickle)})
	must(q.Post(fabric.Op{Kind: fabric.Recv, Conn: m.ours, Buf: make([]byte, trickle)}))
	m.feed(slices.Repeat([]int{1}, trickle), 0, func() { m.rationed = false })
	m.clear()
	succeeds(waitOn(q)(d.ctx))
	requireSpacing("polls between inputs", m.polls, 31*micro, 35*micro)
	succeeds(m.ours.Send(d.ctx, nil))
	require(m.removals == 1, "%d sockets have left the poller", m.removals)
	for _, ends := range [][2]*fabric.Conn{{theirs, ours}, {m.theirs, m.ours}, {theirs, ours}} {
		requireSpan("an exchange", m.elapsed(func() { d.exchange(ends[0], ends[1]) }), 0, idealTrip)
	}
}

// floodPace requires that a caller probes every 20 µs once 256 messages have come in batches of 16, until
// a smaller batch, 50 µs of silence or a send.
func (d *drill) floodPace() {
	const slow, fast = true, false
	reads := []struct {
		messages int
		slow     bool
	}{
		{240, fast}, {15, fast}, {240, fast}, {16, slow}, {0, slow}, {0, slow}, {0, fast}, {16, fast}, {240, slow}, {1, fast}, {255, slow},
	}
	m := d.meter(meterRig{plain: true})
	q, rations, total := m.queue(fabric.QueueOptions{BusyPoll: true}), []int{}, 0
	for _, r := range reads {
		rations, total = append(rations, r.messages*plainHeader), total+r.messages
	}
	m.answered()
	m.withhold(q, slices.Repeat([]fabric.Op{{Kind: fabric.Send, Conn: m.theirs}}, total)...)
	play := func(rations ...int) {
		ctx, cancel := d.WithCancel(d.ctx)
		m.clear()
		m.feed(rations, 0, cancel)
		fails(waitOn(q)(ctx), fabric.ErrCanceled)
	}
	play(rations...)
	for i, r := range reads {
		pause := m.turns[i+1] - m.turns[i]
		require(pause < 22*micro && pause > 19*micro == r.slow, "read %d, of %d messages, has been followed by a pause of %v", i, r.messages, pause)
	}
	succeeds(m.ours.Send(d.ctx, nil))
	play(0)
	requireSpacing("turns after a send", m.turns[:2], 0, 2*micro)
	m.rationed = false
}

// backlogPace requires that a caller whose receives end at once polls from its posts, unless the backlog is shallow or somebody is parked.
func (d *drill) backlogPace() {
	const deep, shallow, work = 50, 30, 3 * micro
	m := d.meter(meterRig{plain: true})
	stop := m.sleeper(waitOn(m.queue(fabric.QueueOptions{})))
	must(newQueue(m.peer).Post(slices.Repeat([]fabric.Op{{Kind: fabric.Send, Conn: m.theirs}}, 2*deep+shallow)...))
	take := func(messages int) []time.Duration {
		m.clear()
		for range messages {
			m.Spend(work)
			must(m.ours.Recv(d.ctx, nil))
		}
		return m.polls
	}
	m.rest()
	require(len(take(deep)) == 0, "a caller has polled from its posts while the background task was watching")
	stop()
	requireSpacing("polls from posts", take(deep), 31*micro, 32*micro+10*work)
	require(len(take(shallow)) == 0, "a caller has polled from its posts with a shallow backlog")
}

// yieldPace requires that a caller which keeps a loop busy yields every 400 µs, counted from the last pause or sleep.
func (d *drill) yieldPace() {
	const work = 20 * micro
	m := d.meter(meterRig{Config: fabric.Config{Spin: -1}, plain: true})
	q, long := m.queue(fabric.QueueOptions{}), make([]byte, loopBulk)
	for _, c := range []struct {
		turn func()
		late time.Duration
	}{
		{func() { m.poll(q) }, work},
		{func() { must(q.Post(fabric.Op{Kind: fabric.Send, Conn: m.ours})) }, 9 * work}, // most short posts do not read the clock
		{func() { m.Spend(4 * work); must(q.Post(fabric.Op{Kind: fabric.Send, Conn: m.ours, Buf: long})) }, 5 * work},
	} {
		m.rest()
		d.sleep(loopStandby)
		began := m.Worked()
		for m.poll(q); len(m.yields) < 2 && m.Worked() < began+4*loopTimeSlice; c.turn() {
			m.Spend(work)
		}
		requireSpacing("yields", append([]time.Duration{began}, m.yields...), loopTimeSlice-micro, loopTimeSlice+c.late+work)
		require(len(m.yields) == 2, "a busy caller has yielded %d times", len(m.yields))
		must(q.Wait(d.ctx, make([]fabric.Completion, 100), 0))
	}
	d.sleep(4 * loopStandby)
	m.clear()
	for range 4 {
		d.beside(func() { d.sleep(loopTimeSlice / 2); succeeds(m.theirs.Send(d.ctx, nil)) })
		must(m.ours.Recv(d.ctx, nil))
	}
	require(len(m.yields) == 0, "a loop has yielded though its caller sleeps")
}

// coarseYieldPace requires the same while the clock stands still. A turn then counts as a microsecond, and so do 4 KB.
func (d *drill) coarseYieldPace() {
	m := d.meter(meterRig{tick: windowsTick, plain: true})
	q := m.queue(fabric.QueueOptions{})
	slice := func() (turns time.Duration) {
		for m.clear(); len(m.yields) == 0 && turns < 2*loopTimeSlice; turns += micro {
			m.poll(q)
		}
		return turns
	}
	slice()
	requireSpan("a slice of short turns", slice(), loopTimeSlice-2*micro, loopTimeSlice)
	must(q.Post(slices.Repeat([]fabric.Op{{Kind: fabric.Send, Conn: m.ours, Buf: make([]byte, 8000)}}, 10)...))
	must(q.Wait(d.ctx, make([]fabric.Completion, 10), 10))
	requireSpan("the rest of a slice after 80 KB", slice(), loopTimeSlice-25*micro, loopTimeSlice-20*micro)
}

// takeOvers requires that the background task leaves a loop for about a millisecond to a caller that has polled it.
// It takes over at once if the clock is coarse or another caller is parked.
func (d *drill) takeOvers(tick time.Duration) {
	m := d.meter(meterRig{tick: tick})
	q, key := m.queue(fabric.QueueOptions{}), must(m.f.Register(make([]byte, 8), fabric.RegionOptions{Access: fabric.RemoteAtomic})).Key()
	for _, parked := range []bool{false, true} {
		if parked {
			defer m.sleeper(waitOn(m.queue(fabric.QueueOptions{})))()
		}
		for _, last := range []struct {
			call  func()
			parks bool
		}{
			{m.answered, false}, {func() { fails(waitOn(q)(d.within(10*micro)), fabric.ErrTimeout) }, true},
			{func() { m.poll(q) }, false}, {func() { m.poll(q); succeeds(m.ours.Send(d.ctx, nil)) }, false},
		} {
			m.rest()
			last.call()
			took := m.elapsed(func() { must(m.theirs.Load(d.ctx, key, 0)) })
			if parked || last.parks || tick > 0 {
				requireSpan("a remote load", took, 0, idealTrip)
			} else {
				requireSpan("a remote load during a standby", took, loopStandby-idealTrip, 2*loopStandby+idealTrip)
			}
		}
	}
}

// standbyTimers requires that the background task fires timers while it stands by, and does not poll.
func (d *drill) standbyTimers() {
	const polls, heartbeats = 30, 2
	m := d.meter(meterRig{Config: fabric.Config{PeerTimeout: 100 * time.Millisecond}})
	q := m.queue(fabric.QueueOptions{})
	m.poll(q)
	for range polls {
		m.poll(q)
		m.clear()
		d.sleep(loopStandby * 9 / 10)
		require(m.wakes <= heartbeats+1 && len(m.polls) == 0, "in a standby the background task has woken %d times, and polled %d times", m.wakes, len(m.polls))
	}
}

// pollBackoffs requires that a poll which fails is tried again every 5 ms, under a fine clock or one with that tick.
func (d *drill) pollBackoffs() {
	const backoff = 5 * time.Millisecond
	for _, tick := range []time.Duration{0, backoff} {
		m := d.meter(meterRig{Config: fabric.Config{Spin: -1}, tick: tick})
		trap := d.hosts[1].FailCall("epoll_wait", 1, syscall.ENOMEM).Repeat()
		d.beside(func() { d.sleep(5 * backoff / 2); trap.Disarm() })
		d.exchange(m.theirs, m.ours)
		requireSpacing("polls that fail", m.polls, backoff-tick/8, backoff+loopStandby+idealTrip)
		require(m.f.Stats().PollErrors == 3 && m.wakes < 30, "%d polls have failed, in %d turns", m.f.Stats().PollErrors, m.wakes)
	}
}

// sharedWrites requires that callers which are woken together leave their messages to the last of them, up to 64 at a time.
func (d *drill) sharedWrites() {
	m := d.meter(meterRig{Config: fabric.Config{Spin: -1}, plain: true})
	polled, sent := m.queue(fabric.QueueOptions{BusyPoll: true}), newQueue(m.peer)
	m.hasty = true
	for _, c := range []struct {
		callers, first int // the messages in the first write
		busy           bool
	}{{1, 1, false}, {4, 3, false}, {4, 3, true}, {67, 65, false}} {
		for range c.callers {
			d.beside(func() {
				must(m.ours.Recv(d.ctx, nil))
				succeeds(m.ours.Send(d.ctx, nil))
			})
		}
		m.rest()
		d.beside(func() {
			d.sleep(10 * micro)
			must(sent.Post(slices.Repeat([]fabric.Op{{Kind: fabric.Send, Conn: m.theirs}}, c.callers)...))
		})
		if c.busy {
			fails(waitOn(polled)(d.within(idealTrip)), fabric.ErrTimeout)
		}
		d.sleep(4 * idealTrip)
		require(len(m.writes) > 0 && len(m.writes) <= 2 && m.writes[0] == c.first*plainHeader, "%d callers have made writes of %v bytes", c.callers, m.writes)
		for range c.callers {
			must(m.theirs.Recv(d.within(idealTrip), nil))
		}
	}
}

// severalLoops requires that a wait drives each loop from which its news can come, and that a poll takes one turn at each.
func (d *drill) severalLoops() {
	m := d.meter(meterRig{Config: fabric.Config{Loops: 2}})
	_, second := m.connect()
	both, other := newQueue(m.f), newQueue(m.f)
	must(both.Post(unmatched(m.ours), unmatched(second), unmatched(m.ours)))
	must(other.Post(unmatched(second)))
	first, region := m.queue(fabric.QueueOptions{}), must(m.f.Register(make([]byte, 8), fabric.RegionOptions{}))
	for _, call := range []func(context.Context) error{
		waitOn(both),
		func(ctx context.Context) error { return errOf(fabric.WaitAny(ctx, first, other)) },
		func(ctx context.Context) error { return region.WaitWrites(ctx, 1) },
	} {
		m.rest()
		fails(call(d.within(usualSpin/2)), fabric.ErrTimeout)
		require(len(m.polled) == 2 && m.parks == 0, "a wait has driven %d of two loops", len(m.polled))
	}
	m.rest()
	m.poll(both)
	require(len(m.polled) == 2 && len(m.turns) == 2, "a poll has taken %d turns at %d loops", len(m.turns), len(m.polled))
	m.spinOf(waitOn(both))
	require(len(m.polled) == 2, "a wait has driven %d of two loops", len(m.polled))
}
