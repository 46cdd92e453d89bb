package drills

import (
	"context"
	"slices"
	"syscall"
	"time"

	"github.com/fabric/fabric"
)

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
	sent := 0
	for range polls {
		m.poll(q)
		m.clear()
		d.sleep(loopStandby * 9 / 10)
		require(m.wakes <= heartbeats+1 && len(m.polls) == 0, "in a standby the background task has woken %d times, and polled %d times", m.wakes, len(m.polls))
		sent += len(m.writes)
	}
	require(sent > 0, "in a standby the background task has sent no heartbeat")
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
		requireSpan("an exchange after a back-off", m.elapsed(func() { d.exchange(m.theirs, m.ours) }), 0, idealTrip)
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
		require(len(m.writes) > 0 && len(m.writes) <= 3 && m.writes[0] == c.first*plainHeader, "%d callers have made writes of %v bytes", c.callers, m.writes)
		for range c.callers {
			must(m.theirs.Recv(d.within(idealTrip), nil))
		}
	}
}

// severalLoops requires that a wait drives each loop from which its news can come, and that a poll takes one turn at each.
// No work for another loop is left waiting.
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

	// Several dials that come in one turn are all passed on to the loop of their lane.
	const dials = 3
	lanes, sent := d.endpoint(m.f, "tcp://"+d.at(1, 0), fabric.EndpointOptions{Lanes: 2}), newQueue(m.peer)
	resume := d.hosts[1].Pause()
	for range dials {
		must(sent.Post(fabric.Op{Kind: fabric.Send, Endpoint: d.endpoint(m.peer, "tcp://"+d.at(0, 0), fabric.EndpointOptions{}), Addr: lanes.Addr().WithLane(1)}))
	}
	m.rest()
	resume()
	must(sent.Wait(d.within(moment), make([]fabric.Completion, dials), dials))
}
