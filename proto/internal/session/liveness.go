package session

import (
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/timer"
	"github.com/fabric/fabric/proto/internal/wire"
)

const (
	// A session ticks ten times in a PeerTimeout, so that a peer can pause for most of
	// one. In a crowd that costs too much, and it takes only every fourth.
	ticks       = 10
	crowdStride = 4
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

	heard, spoke, ticked core.Time
	stuck                time.Duration

	// What has happened since the last tick.
	progressed bool // an exchange has moved
	fed        bool // bytes have come for a transfer that was under way
	took       bool // any payload has come

	beat        bool // a heartbeat is due, unless something else goes first
	taking      bool // one is due that tells the peer that its bytes are moving
	peerCrowded bool
}

func (l *liveness) start(peerTimeout uint64) {
	env := l.s.env
	l.pace, l.heard, l.spoke, l.ticked = env.PeerTimeout, env.Clock.Now, env.Clock.Now, env.Clock.Now
	if l.s.native() {
		l.pace = min(l.pace, time.Duration(peerTimeout))
	}
	l.timer.Fire = l.handleTimeout
	l.schedule()
}

// hear notes input, which may be a part of a payload.
func (l *liveness) hear(partOfPayload bool) {
	if partOfPayload {
		l.progressed, l.fed, l.took = true, true, true
	}
	lagged := l.lagging()
	l.heard = l.s.env.Clock.Now
	if lagged {
		l.schedule()
	}
	l.heat()
}

// spoken notes output, which may be a part of a batch.
func (l *liveness) spoken(partOfBatch bool) {
	l.spoke, l.progressed = l.s.env.Clock.Now, l.progressed || partOfBatch
	l.heat()
}

func (l *liveness) heat() {
	if s := l.s; s.env.Hot.Prober != s && !s.terms.Polled {
		s.env.Hot.Heat(s)
	}
}

// Heartbeat sends one to a Go peer, unless something else goes first.
func (s *Session) Heartbeat() {
	s.live.beat = s.native()
	s.Wake()
}

func (l *liveness) heartbeat(f *wire.Frame) {
	f.Type = wire.Heartbeat
	if l.crowded() {
		f.Flags = wire.Crowded
	}
	if l.taking {
		f.Flags, l.taking = f.Flags|wire.Taking, false
	}
}

func (l *liveness) handleHeartbeat(f *wire.Frame) {
	if f.Flags&wire.Taking != 0 { // our CTS may be behind those bytes
		l.s.env.Marks.Hit(mark.PeerIsTaking)
		l.progressed, l.fed = true, true
	}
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
// We then go back to our own, or a peer could keep us busy by staying silent.
func (l *liveness) lagging() bool {
	env := l.s.env
	return l.pace < env.PeerTimeout && env.Clock.Now.Sub(l.heard) > l.pace
}

func (l *liveness) period() time.Duration {
	period := l.pace / ticks
	if l.lagging() {
		period = l.s.env.PeerTimeout / ticks
	}
	if l.crowded() {
		return period * crowdStride
	}
	return period
}

// quiet returns for how long we may have been silent at a tick, and still send no heartbeat.
func (l *liveness) quiet() time.Duration {
	if l.answering() {
		return l.period()*crowdStride + l.period()/2 // the peer's own is overdue
	}
	return l.period() / 2
}

// schedule aligns the ticks of all sessions, so that they share one wake-up.
func (l *liveness) schedule() {
	clock, period := &l.s.env.Clock, core.Time(l.period())
	next := (clock.Now - clock.Now%period).Add(time.Duration(period))
	if l.s.native() {
		next = min(next, l.heard.Add(l.s.env.PeerTimeout))
	}
	clock.Set(&l.timer, next)
}

func (l *liveness) silent() bool {
	env := l.s.env
	return l.s.native() && env.Clock.Now.Sub(l.heard) >= env.PeerTimeout
}

func (l *liveness) handleTimeout() {
	s := l.s
	if s.native() && s.in.paused && !s.in.hungUp {
		// The peer's heartbeats wait in the link, behind writes to a slow file. That its host
		// acknowledges ours has to do for now.
		l.heard = max(l.heard, s.env.Clock.Now.Add(-s.link.Silence().For))
	}
	if l.silent() {
		s.Probe() // this process may have been paused, with the peer's heartbeats unread
	}
	if s.state != closed {
		s.lose(l.tick())
	}
	if s.state != closed {
		l.schedule()
	}
}

// tick does the session's periodic work, and returns an error if the peer is dead or stuck.
func (l *liveness) tick() *core.Error {
	s := l.s
	now, timeout, period := s.env.Clock.Now, s.env.PeerTimeout, l.period()
	if l.silent() {
		s.env.Marks.Hit(mark.PeerSilent)
		return core.Errorf(core.Unreachable, "nothing heard for %v, the PeerTimeout", timeout)
	}
	if s.state >= parting {
		return nil
	}
	if s.nic != nil {
		s.nic.Age(period, timeout)
	}
	s.tickCredit()
	stuck := l.stalled()
	if !s.native() {
		// A libfabric peer moves data only when its program does, so only our goodbye can be stuck.
		stuck = s.state >= leaving && s.saidGoodbye()
		if silence := s.link.Silence(); silence.For >= timeout-period && silence.Retries >= deadRetries {
			s.env.Marks.Hit(mark.LibfabricPeerDead)
			return core.Errorf(core.Unreachable, "its host has not answered for %v, the PeerTimeout", timeout)
		}
	} else if now.Sub(l.spoke) >= l.quiet() {
		s.Heartbeat()
	}
	// Count ticks, not time, so that a pause of our own is not held against the peer.
	l.stuck += min(now.Sub(l.ticked), period)
	if !stuck {
		l.stuck = 0
	}
	l.ticked = now
	if l.stuck > timeout {
		s.env.Marks.Hit(mark.PeerStuck)
		return core.Errorf(core.Unreachable, "it is there, but has made no progress for %v, the PeerTimeout", timeout)
	}
	return nil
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
		l.progressed, l.fed, l.took = true, l.fed || s.in.mustPause(), true
	}
	if l.took && s.native() {
		// Once its bytes are in the kernel, the peer has no other sign that they move.
		l.took, l.taking = false, true
		s.Wake()
	}
	progressed, fed := l.progressed, l.fed
	l.progressed, l.fed = false, false
	// Other peers may need a receive that this one has matched, so there only bytes count as progress.
	return !progressed && l.expectsProgress() || !fed && s.rx.holdsReceive()
}

func (l *liveness) expectsProgress() bool {
	s := l.s
	return s.out.state == blocked && l.spoke < l.ticked || s.state >= leaving || s.nic != nil && !s.nic.Idle() ||
		s.tx.expectsProgress() || s.rx.expectsProgress()
}
