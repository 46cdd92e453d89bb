package drills

import (
	"slices"
	"time"

	"github.com/fabric/fabric"
)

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
