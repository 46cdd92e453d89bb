package session

import (
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/link"
	"github.com/fabric/fabric/proto/internal/timer"
	"github.com/fabric/fabric/proto/internal/wire"
)

const (
	// A session ticks ten times in a PeerTimeout, and sends a heartbeat each time. In a crowd it ticks
	// as rarely as still lets the peer survive an outage of 0.8 PeerTimeouts.
	ticks        = 10
	crowdedTicks = 7
	// A Pulse is seen up to a tick late, so with a Pulse two ticks must fit into the remaining 0.2 PeerTimeouts.
	pulseTicks = 12
	// After so many tenths of a PeerTimeout of silence, a dialer makes a new link beside the old
	// one, because TCP's own back-off would overshoot the deadline.
	doubtTenths = 3
	// unconfirmedTimeouts bounds, in PeerTimeouts, how long a peer that is heard may confirm none of our output.
	unconfirmedTimeouts = 2
	// crowd is the most sessions that an engine gives frequent heartbeats.
	crowd = 512
	// deadRetries is how many of TCP's own retries a dead host has not answered.
	deadRetries = 2
)

// liveness finds a peer that is dead, or is there and does not move. A Go peer sends heartbeats.
// For libfabric, which has none, the link says whether its host answers.
type liveness struct {
	s     *Session
	timer timer.Timer
	pace  time.Duration // the shorter of the two peers' timeouts

	// Time in which this process has not run is added to heard and to the deadlines.
	heard, spoke, ticked, due core.Time
	stuck                     time.Duration
	unconfirmed               time.Duration       // since the peer's position last moved
	confirmed                 uint64              // that position
	given                     [doubtTenths]uint64 // our position at each of the last ticks, the oldest first
	doubtedAt                 uint64              // our position when the link became doubtful

	closeBy, resumeBy core.Time

	// What has happened since the last tick.
	progressed bool // an exchange has moved
	fed        bool // bytes have come for a transfer that was under way
	took       bool // any payload has come
	stirred    bool // input has come on a link with a Pulse

	beat        bool // a heartbeat is due
	asked       bool // the peer has asked for a heartbeat
	taking      bool // the next heartbeat tells the peer that its bytes are arriving
	peerCrowded bool
	unheard     bool // the peer's last heartbeat says that it does not hear us
	doubtful    bool // the link may be broken
}

func (l *liveness) start(peerTimeout uint64) {
	env := l.s.env
	l.pace, l.heard, l.spoke, l.ticked = env.PeerTimeout, env.Clock.Now, env.Clock.Now, env.Clock.Now
	if l.s.native() {
		l.pace = min(l.pace, time.Duration(peerTimeout))
	}
	l.timer.Fire, l.due, l.closeBy, l.resumeBy = l.handleTimeout, core.Never, core.Never, core.Never
	l.schedule()
}

// limit sets one of l's deadlines, to end the session after d.
func (l *liveness) limit(deadline *core.Time, d time.Duration) {
	l.excusePause()
	*deadline = l.s.env.Clock.Now.Add(d)
	l.schedule()
}

// resumed is called when the session gets a new link.
func (l *liveness) resumed() {
	l.excusePause()
	l.heard, l.stuck, l.doubtful, l.unheard, l.resumeBy = l.s.env.Clock.Now, 0, false, false, core.Never
	clear(l.given[:]) // the replay is new output
	l.schedule()
}

// excusePause keeps the time in which this process has not run from counting against the
// peer. A late timer reveals such time.
func (l *liveness) excusePause() {
	now := l.s.env.Clock.Now
	if now <= l.due.Add(l.period()/2) {
		return
	}
	l.s.env.Marks.Hit(mark.OwnPause)
	late := now.Sub(l.due)
	l.heard, l.closeBy, l.resumeBy, l.due = min(l.heard.Add(late), now), l.closeBy.Add(late), l.resumeBy.Add(late), now
}

// hear notes input, which may be a part of a payload.
func (l *liveness) hear(partOfPayload bool) {
	if partOfPayload {
		l.progressed, l.fed, l.took = true, true, true
	}
	if l.s.terms.Pulse != nil {
		l.stirred = true // sense dates it
		return
	}
	lagged := l.lagging()
	l.heard = l.s.env.Clock.Now
	if lagged {
		l.schedule()
	}
	if l.doubtful {
		l.reconsider()
	}
	l.heat()
}

// doubt returns the silence after which a link may be broken.
func (l *liveness) doubt() time.Duration { return l.pace / ticks * doubtTenths }

// reconsider decides whether the link may be broken, in either direction.
func (l *liveness) reconsider() {
	s, doubt := l.s, l.doubt()
	// The position that the peer reports may be stale, so judge by the age of our unconfirmed output. A slow
	// link also has old output, so require too that the position has stopped advancing. A peer that is sending
	// or working excuses that, unless it says itself that it does not hear us.
	stopped := l.unheard || l.unconfirmed > doubt/2 && s.out.confirmed == l.confirmed
	outputOverdue := s.out.confirmed < l.given[0] && stopped && s.linkState.state == attached
	// Each direction of a TCP connection backs off by itself, so hearing the peer again does not show
	// that it hears us. Only a position beyond doubtedAt does. A NIC retries at a steady pace, so its link is kept, unless
	// the session is ending: it then has no heartbeats to send, and no more use for the NIC.
	unproven := l.doubtful && s.out.confirmed <= l.doubtedAt && (!s.hasNIC() || s.state >= ending)
	doubtful := !s.closeState.peerClosed && (outputOverdue || unproven) || s.env.Clock.Now.Sub(l.heard) > doubt
	if doubtful != l.doubtful {
		l.doubtful, l.doubtedAt = doubtful, s.link.Given()
		s.tellNews()
	}
}

// spoken notes output, which may be a part of a batch.
func (l *liveness) spoken(partOfBatch bool) {
	l.spoke, l.progressed = l.s.env.Clock.Now, l.progressed || partOfBatch
	l.heat()
}

func (l *liveness) heat() {
	if s := l.s; !s.terms.Polled && s.env.Hot.Prober != s {
		s.env.Hot.Heat(s)
	}
}

// Heard returns when the peer was last heard, not counting this process's own pauses.
func (s *Session) Heard() core.Time { return s.live.heard }

// Heartbeat sends a heartbeat, if the peer is a Go peer.
func (s *Session) Heartbeat() {
	s.live.beat = s.native()
	s.Wake()
}

func (l *liveness) heartbeat(f *wire.Frame) {
	f.Type, l.beat, l.asked = wire.Heartbeat, false, false
	if l.crowded() {
		f.Flags = wire.Crowded
	}
	if l.taking {
		f.Flags, l.taking = f.Flags|wire.Taking, false
	}
	// Only the dialer can make a new link. On a queue pair it may go on hearing us though nothing comes back.
	if s := l.s; !s.linkState.dialer && !s.in.paused && s.env.Clock.Now.Sub(l.heard) > l.doubt() {
		f.Flags |= wire.Unheard
	}
}

func (l *liveness) handleHeartbeat(f *wire.Frame) {
	if f.Flags&wire.Taking != 0 { // our CTS may be behind those bytes
		l.s.env.Marks.Hit(mark.PeerIsTaking)
		// As when its position moves, the count starts at our next tick, which may come just before its next heartbeat.
		l.progressed, l.fed, l.unconfirmed = true, true, -l.period()
	}
	if f.Flags&wire.WantCount != 0 {
		l.asked = true
		l.s.Wake()
	}
	if f.Flags&wire.Gap != 0 {
		l.s.gap.theirs = true
	}
	l.unheard = f.Flags&wire.Unheard != 0
	l.peerCrowded = f.Flags&wire.Crowded != 0
	if l.answering() {
		l.s.Heartbeat()
	}
}

// crowded reports whether there are so many sessions that heartbeats must be rare.
func (l *liveness) crowded() bool { return l.s.env.linked > crowd }

// answering reports whether the peer is crowded and we are not. We then answer its heartbeats,
// so that it takes all of its peers' in one wake-up, and TCP's acknowledgments go along.
func (l *liveness) answering() bool { return l.peerCrowded && !l.crowded() }

// lagging reports whether the peer has asked for a faster pace than ours and does not keep it.
// We then go back to our own, or a peer could keep us busy by staying silent. That does not apply
// to a Pulse, since nothing would wake us when the peer comes back, and it would then find us silent.
func (l *liveness) lagging() bool {
	env := l.s.env
	return l.pace < env.PeerTimeout && env.Clock.Now.Sub(l.heard) > l.pace && l.s.terms.Pulse == nil
}

func (l *liveness) period() time.Duration {
	pace := l.pace
	if l.lagging() {
		pace = l.s.env.PeerTimeout
	}
	switch {
	case l.s.terms.Pulse != nil:
		return pace / pulseTicks
	case l.crowded():
		return pace / crowdedTicks
	}
	return pace / ticks
}

// schedule aligns the ticks of all sessions, so that they share one wake-up.
func (l *liveness) schedule() {
	l.excusePause()
	clock, period := &l.s.env.Clock, core.Time(l.period())
	l.due = min((clock.Now - clock.Now%period).Add(time.Duration(period)), l.closeBy, l.resumeBy)
	if l.s.native() {
		l.due = min(l.due, l.heard.Add(l.s.env.PeerTimeout))
	}
	clock.Set(&l.timer, l.due)
}

func (l *liveness) silent() bool {
	env := l.s.env
	return l.s.native() && env.Clock.Now.Sub(l.heard) >= env.PeerTimeout
}

func (l *liveness) handleTimeout() {
	s := l.s
	l.excusePause()
	if s.terms.Pulse == nil && s.native() && s.in.paused && !s.in.hungUp {
		// The peer's heartbeats wait in the link, behind writes to a slow file. For now it is enough
		// that its host acknowledges ours.
		l.heard = max(l.heard, s.env.Clock.Now.Add(-s.link.Silence().For))
	}
	// The peer's last frames may be unread. In shared memory they are so for good, if it has stopped before it could wake us.
	if s.terms.Pulse != nil || l.silent() || s.env.Clock.Now >= l.closeBy {
		s.Probe()
	}
	if pulse := s.terms.Pulse; pulse != nil {
		l.sense(pulse)
	}
	if s.state != closed {
		s.lose(l.tick())
	}
	if s.state != closed {
		l.schedule()
	}
}

// sense takes the heartbeats that have come by a Pulse. They, and the input since the last tick, are dated at
// the earliest that they can have come, so that a death is never noticed late.
func (l *liveness) sense(pulse link.Pulse) {
	s := l.s
	taken, alive := pulse.Sense()
	if alive || l.stirred {
		l.heard, l.stirred = max(l.heard, l.ticked, s.env.Clock.Now.Add(-l.period())), false
	}
	if alive {
		_ = s.out.confirm(min(taken, s.out.written)) // the peer may have sends that have not been flushed
	}
}

// tick does the session's periodic work, and returns an error if the peer is dead or stuck.
func (l *liveness) tick() *core.Error {
	s := l.s
	now, timeout, period := s.env.Clock.Now, s.env.PeerTimeout, l.period()
	switch {
	case s.Detached() && (l.silent() || now >= min(l.resumeBy, l.closeBy)):
		return s.linkState.cause
	case l.silent():
		s.env.Marks.Hit(mark.PeerSilent)
		return core.Errorf(core.Unreachable, "nothing heard for %v, the PeerTimeout", timeout)
	case now >= l.closeBy:
		return errCloseTimeout
	}
	// Count ticks, not time, so that a pause of our own is not held against the peer.
	passed := min(now.Sub(l.ticked), period)
	took := l.took && s.state < ending // once the session is ending, nothing clears l.took
	stuck := s.state < ending && l.stalled()
	l.ticked = now
	if s.native() {
		l.tickConfirmed(passed, took)
	} else {
		// A libfabric peer moves data only when its program does, so only our goodbye can be stuck.
		stuck = s.state >= leaving && s.saidGoodbye()
		if silence := s.link.Silence(); silence.For >= timeout-period && silence.Retries >= deadRetries {
			s.env.Marks.Hit(mark.LibfabricPeerDead)
			return core.Errorf(core.Unreachable, "its host has not answered for %v, the PeerTimeout", timeout)
		}
	}
	l.stuck += passed
	if !stuck {
		l.stuck = 0
	}
	switch {
	case s.state >= ending:
		return nil
	case l.stuck > timeout && s.Detached():
		return s.linkState.cause
	case l.stuck > timeout || l.unconfirmed/unconfirmedTimeouts > timeout:
		s.env.Marks.Hit(mark.PeerStuck)
		return core.Errorf(core.Unreachable, "it is there, but has made no progress for %v, the PeerTimeout", timeout)
	}
	return s.tick(passed, took)
}

// tickConfirmed sends a heartbeat, which carries our position, and checks that the peer's confirmations advance. They are
// excused while we receive a payload or have paused our input, since they may be queued behind it.
func (l *liveness) tickConfirmed(passed time.Duration, took bool) {
	s := l.s
	if pulse := s.terms.Pulse; pulse != nil {
		pulse.Beat(s.in.taken())
	} else if !l.answering() || s.env.Clock.Now.Sub(l.spoke) > l.pace/crowdedTicks*3/2 { // the peer's heartbeat is overdue
		s.Heartbeat()
	}
	l.unconfirmed += passed
	if s.out.confirmed != l.confirmed || s.out.confirmed == s.link.Given() || took || s.in.paused {
		l.confirmed, l.unconfirmed = s.out.confirmed, 0
	}
	l.reconsider()
	copy(l.given[:], l.given[1:])
	l.given[len(l.given)-1] = s.link.Given()
}

// tick does the periodic work of the other parts of s. With took, a payload has been coming in.
func (s *Session) tick(passed time.Duration, took bool) *core.Error {
	if s.nic != nil {
		s.nic.Age(passed, s.env.PeerTimeout)
	}
	s.rx.tickHold(passed)
	s.tx.rest()
	s.rx.rest()
	s.out.unsent.Rest()
	s.out.kept.Rest()
	if !s.native() {
		s.window.relax()
		if s.in.mustPause() {
			s.rx.retryHeld()
		}
		if s.cverbs != nil {
			return s.cverbs.Age(passed, s.env.PeerTimeout)
		}
		return nil
	}
	if framing := s.terms.Framing; framing != nil {
		framing.Rest()
	}
	s.tickWear()
	s.allowance.invited = 0 // the peer's budget may have room by now
	s.Wake()
	if !s.window.bytes.used && !s.window.rts.used {
		s.peer.Inbox.rest()
	}
	return s.window.tick(passed, took)
}

// stalled reports whether the session waits for something that needs no help from the peer's
// program, and has not moved since the last tick.
func (l *liveness) stalled() bool {
	s := l.s
	if s.nic != nil {
		working, hidden := s.nic.Progress()
		l.progressed, l.fed, l.took = l.progressed || working, l.fed || working, l.took || hidden
	}
	if s.files.busy() { // the peer's program bounds the wait for a disk, with its context
		// A dialer that is told that its bytes are arriving would never replace a link on which we hear nothing.
		heard := s.Detached() || s.link.Silence().For < l.doubt()
		l.progressed, l.fed, l.took = true, l.fed || s.in.mustPause(), l.took || heard
	}
	if l.took && s.native() {
		// Once its bytes are in the kernel, the peer has no other sign that they move.
		l.took, l.taking = false, true
		s.Heartbeat()
	}
	progressed, fed := l.progressed, l.fed
	l.progressed, l.fed = false, false
	// Other peers may need a receive that this peer has matched, so while it holds one only bytes count as progress.
	return !progressed && l.expectsProgress() || !fed && s.rx.holdsReceive()
}

func (l *liveness) expectsProgress() bool {
	s := l.s
	return s.out.state == blocked && l.spoke < l.ticked || s.state >= leaving || s.nic != nil && !s.nic.Idle() ||
		s.tx.expectsProgress() || s.rx.expectsProgress()
}
