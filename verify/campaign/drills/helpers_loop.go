package drills

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
)

const (
	micro = time.Microsecond

	// idealTrip is more than a round trip takes between ideal hosts.
	idealTrip = 40 * micro

	// These are from docs/architecture.md.
	loopStandby, loopTimeSlice, loopBulk = time.Millisecond, 400 * micro, 16 << 10

	usualSpin   = 50 * micro
	plainHeader = 16 // all that an empty message of libfabric's has
	windowsTick = 15625 * micro
)

// An idealProcess is a process of the simulated kernel, whose timing a drill can make exact enough to measure microseconds.
type idealProcess interface {
	Idealize()
	SetTick(tick time.Duration)
	Spend(d time.Duration)
	Worked() time.Duration
}

// A meter stands between a Fabric on host 1 and its runtime and kernel. It notes when the loops and their callers do what, and can
// steer them. A turn is one run of a loop, by its background task or by a caller that waits. A caller spins while it takes turns
// without sleeping, and parks when it goes to sleep.
type meter struct {
	core.Runtime
	core.Sys
	idealProcess
	loopNotes
	d            *drill
	f, peer      *fabric.Fabric
	listener     *fabric.Listener
	ours, theirs *fabric.Conn
	rig          meterRig

	unarmed, tasks int  // pollers, and tasks of the library's
	woken          bool // the next turn is the background task's
	resumed        bool // it is that of a caller that has been woken

	hasty          bool          // a caller that has been woken takes its next turn before any other task runs
	drowsy         time.Duration // before a caller that has been woken runs
	rationed       bool          // reads take no more than the ration
	ration         int
	atTurn, atPark func() // of a caller
}

// loopNotes are what has happened since they were last cleared.
type loopNotes struct {
	turns, polls, yields             []time.Duration // the background task's turns are left out
	readings, wakes, parks, removals int
	writes                           []int         // their lengths
	polled                           []core.Poller // each once
}

// A meterRig says what a meter's Fabric and its peer are like.
type meterRig struct {
	fabric.Config
	tick   time.Duration
	procs  int
	plain  bool // the peer needs no credit, and sends no heartbeats
	offTCP bool
	tap    func(*meter, *core.Host)
}

// meter makes the hosts ideal, and connects a new peer to a Fabric on a meter. Unless the rig says
// otherwise, that has one loop, and no heartbeat is due for a minute.
func (d *drill) meter(rig meterRig) *meter {
	d.closeAll()
	seams, cfg := d.hosts[1].Seams(), rig.Config
	m := &meter{Runtime: seams.Runtime, Sys: seams.Sys, idealProcess: seams.Sys.(idealProcess), d: d, rig: rig}
	d.hosts[0].Seams().Sys.(idealProcess).Idealize()
	m.Idealize()
	m.SetTick(rig.tick)
	cfg.Host, cfg.Loops, cfg.PeerTimeout = tappedHost{d.hosts[1], m.tap}, cmp.Or(cfg.Loops, 1), cmp.Or(cfg.PeerTimeout, 10*time.Minute)
	m.f = must(d.Audits.OpenAudited(cfg))
	m.peer = must(d.Audits.OpenAudited(fabric.Config{Host: d.hosts[0], Loops: 1, Spin: -1, PeerTimeout: cfg.PeerTimeout, Plain: rig.plain}))
	d.fabrics = append(d.fabrics, m.f, m.peer)
	m.listener = d.listen(m.f, fabric.ListenOptions{})
	m.rest() // a tick would cut a spin of the accept short, and so make later ones rarer
	m.theirs, m.ours = m.connect()
	m.rest()
	return m
}

// connect makes one more connection from the peer.
func (m *meter) connect() (theirs, ours *fabric.Conn) {
	return m.d.connect(m.peer, map[bool]string{false: "tcp://"}[m.rig.offTCP], m.listener, fabric.AcceptOptions{})
}

// clear forgets the notes.
func (m *meter) clear() { m.loopNotes = loopNotes{turns: m.turns[:0]} }

// rest waits until the loops are idle, and a coarse clock has just moved.
func (m *meter) rest() {
	m.d.sleep(3 * loopStandby)
	for last := m.Now(); m.Now() == last; {
		m.d.sleep(m.rig.tick / 16)
	}
	m.clear()
}

// tap puts the meter in its place.
func (m *meter) tap(seams *core.Host) {
	gate := seams.Gate
	seams.Runtime, seams.Sys = m, m
	seams.Gate = func() {
		if m.woken {
			m.woken = false
			gate()
			return
		}
		hurried := m.hasty && m.resumed
		m.resumed = false
		if !hurried {
			gate()
		}
		m.turns = append(m.turns, m.Worked())
		if m.atTurn != nil {
			m.atTurn()
		}
	}
	if m.rig.tap != nil {
		m.rig.tap(m, seams)
	}
}

func (m *meter) Procs() int { return cmp.Or(m.rig.procs, m.Runtime.Procs()) }

func (m *meter) Now() core.Time {
	m.readings++
	return m.Runtime.Now()
}

func (m *meter) Go(task func()) {
	m.tasks++
	m.Runtime.Go(func() {
		task()
		m.tasks--
	})
}

func (m *meter) NewSignal() core.Signal { return meteredSignal{m.Runtime.NewSignal(), m} }

func (m *meter) Read(fd core.FD, bufs [][]byte) (int, core.Errno) {
	if !m.rationed {
		return m.Sys.Read(fd, bufs)
	}
	if m.ration == 0 {
		return 0, core.EAGAIN
	}
	var cut [][]byte
	for left := m.ration; left > 0 && len(cut) < len(bufs); left -= len(cut[len(cut)-1]) {
		cut = append(cut, bufs[len(cut)][:min(left, len(bufs[len(cut)]))])
	}
	n, errno := m.Sys.Read(fd, cut)
	m.ration -= n
	return n, errno
}

func (m *meter) Write(fd core.FD, bufs [][]byte) (int, core.Errno) {
	n, errno := m.Sys.Write(fd, bufs)
	m.writes = append(m.writes, n)
	return n, errno
}

func (m *meter) NewPoller() (core.Poller, core.Errno) {
	poller, errno := m.Sys.NewPoller()
	m.unarmed++
	return meteredPoller{poller, m}, errno
}

// A meteredSignal tells the meter when a caller parks, and when it is woken.
type meteredSignal struct {
	core.Signal
	m *meter
}

func (s meteredSignal) Wait(ctx context.Context) bool {
	if ctx.Err() != nil {
		return s.Signal.Wait(ctx)
	}
	s.m.parks++
	if s.m.atPark != nil {
		s.m.atPark()
	}
	woken := s.Signal.Wait(ctx)
	if woken && s.m.drowsy > 0 {
		s.m.d.sleep(s.m.drowsy)
	}
	s.m.resumed = woken
	return woken
}

// A meteredPoller tells the meter of each call.
type meteredPoller struct {
	core.Poller
	m *meter
}

func (p meteredPoller) Poll(events []core.Event) (int, core.Errno) {
	p.m.polls = append(p.m.polls, p.m.Worked())
	if !slices.Contains(p.m.polled, p.Poller) {
		p.m.polled = append(p.m.polled, p.Poller)
	}
	return p.Poller.Poll(events)
}

func (p meteredPoller) Remove(fd core.FD) core.Errno {
	p.m.removals++
	return p.Poller.Remove(fd)
}

func (p meteredPoller) Sleep() {
	p.Poller.Sleep()
	p.m.wakes++
	p.m.woken = true
}

// Arm is called only for a change.
func (p meteredPoller) Arm(on bool) {
	p.m.unarmed += map[bool]int{false: 1, true: -1}[on]
	p.Poller.Arm(on)
}

func (p meteredPoller) Yield() {
	p.m.yields = append(p.m.yields, p.m.Worked())
	p.Poller.Yield()
}

// queue returns an empty queue that has been posted on, so that its waiters drive the connection's loop.
func (m *meter) queue(opts fabric.QueueOptions) *fabric.Queue {
	q := must(m.f.NewQueue(opts))
	must(q.Post(fabric.Op{Kind: fabric.Recv, Conn: m.ours, Flags: fabric.NoWait}))
	fails(m.d.next(q).Err, fabric.ErrNoMessage)
	return q
}

// unmatched returns a receive that no message of these drills matches.
func unmatched(c *fabric.Conn) fabric.Op {
	return fabric.Op{Kind: fabric.Recv, Conn: c, Flags: fabric.Tagged, Tag: 1 << 63}
}

// waitOn returns a call that waits for one completion.
func waitOn(q *fabric.Queue) func(context.Context) error {
	return func(ctx context.Context) error { return errOf(q.Wait(ctx, make([]fabric.Completion, 1), 1)) }
}

// poll takes one turn at each of a queue's loops.
func (m *meter) poll(q *fabric.Queue) { must(q.Wait(m.d.ctx, nil, 0)) }

// spinOf returns how long a call polls before it parks, and cancels it then. Under a coarse clock a turn counts as a microsecond.
func (m *meter) spinOf(call func(context.Context) error) (length time.Duration) {
	ctx, cancel := m.d.WithCancel(m.d.ctx)
	m.clear()
	began := m.Worked()
	m.atPark = func() {
		require(m.unarmed == 0, "a caller has parked while nobody watches the sockets")
		m.atPark, m.rationed, length = nil, false, m.Worked()-began
		if m.rig.tick > 0 {
			length = time.Duration(len(m.turns)) * micro
		}
		cancel()
	}
	if err := call(ctx); err != nil {
		fails(err, fabric.ErrCanceled)
	}
	require(m.atPark == nil, "a call has not parked")
	return length
}

// answered makes a receive whose message comes within a spin.
func (m *meter) answered() {
	m.clear()
	wait := m.d.beside(func() {
		m.d.sleep(10 * micro)
		require(m.unarmed > 0, "the background task watches a loop that a caller drives")
		succeeds(m.theirs.Send(m.d.ctx, nil))
	})
	must(m.ours.Recv(m.d.ctx, nil))
	require(m.parks == 0, "a receive has parked whose message came within its spin")
	wait()
}

// sleeper starts a call, and returns once that has parked. The call lasts until stop.
func (m *meter) sleeper(call func(context.Context) error) (stop func()) {
	ctx, cancel := m.d.WithCancel(m.d.ctx)
	wait := m.d.beside(func() { _ = call(ctx) }) // it may be cancelled
	for parks := m.parks; m.parks == parks; {
		m.d.sleep(10 * micro)
	}
	return func() { cancel(); wait() }
}

// elapsed returns how long run takes.
func (m *meter) elapsed(run func()) time.Duration {
	began := m.d.Now()
	run()
	return m.d.Now() - began
}

// requireSpan requires a length of time within some bounds.
func requireSpan(what string, got, least, most time.Duration) {
	require(least <= got && got <= most, "%s is %v, and should be from %v to %v", what, got, least, most)
}

// requireSpacing requires at least two times, each within some bounds of the last.
func requireSpacing(what string, times []time.Duration, least, most time.Duration) {
	require(len(times) > 1, "there have been %d %s", len(times), what)
	for i := range times[1:] {
		requireSpan("the gap between two "+what, times[i+1]-times[i], least, most)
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

// underBothClocks runs a script under a fine clock, and then under one that ticks as that of Windows does.
func underBothClocks(script func(*drill, time.Duration)) func(*drill) {
	return inTurn(2, func(d *drill, coarse int) { script(d, time.Duration(coarse)*windowsTick) })
}
