package cm

import (
	"time"

	"github.com/fabric/fabric/internal/core"
)

const (
	// headStart is how long an attempt goes without a rival. It is RFC 8305's Connection
	// Attempt Delay, and shrinks as far as minHeadStart so that each address has a turn
	// before the deadline.
	headStart    = 250 * time.Millisecond
	minHeadStart = 10 * time.Millisecond
	// maxRTT bounds what a slow path adds to a head start.
	maxRTT = time.Second

	// A dial that waits for its listener makes a fresh attempt beside one that has been
	// connecting for connectRedial, because TCP repeats a SYN ever more rarely. It does so
	// too when a request has had no answer for silenceRedial, because a proxy may never
	// pass it on.
	connectRedial = time.Second
	silenceRedial = 2 * time.Second
	// A target's silenceRedial grows by one part in silenceGrowth at each try, up to PeerTimeout, because
	// the listener may only be busy, and libfabric shows its program every request.
	silenceGrowth = 4
)

// headStartEnd returns until when a's next answer is awaited before a rival goes ahead.
func (d *Dial) headStartEnd(a *attempt) core.Time {
	if a.held != nil {
		return 0 // it expects no answer
	}
	share := d.cfg.Deadline.Sub(a.since) / time.Duration(len(d.targets))
	return a.since.Add(max(minHeadStart, min(headStart+min(a.rtt, maxRTT), share)))
}

// turn returns when a may send its held message. Attempts that have already sent theirs, and
// so are at a later stage, get a head start.
func (d *Dial) turn(a *attempt) (at core.Time) {
	for _, rival := range d.attempts {
		if rival.stage > a.stage {
			at = max(at, d.headStartEnd(rival))
		}
	}
	return at
}

// nextAttempt returns the attempt that is due first, and when. An attempt that holds a message
// then sends it. Any other is given up, because its listener has dropped the request by then, or
// because another listener's refusal has been held back long enough.
func (d *Dial) nextAttempt() (next *attempt, first core.Time) {
	first = core.Never
	for _, a := range d.attempts {
		at := core.Never
		switch {
		case a.held != nil:
			at = d.turn(a)
		case a.stage == shown && d.cfg.WaitForListener:
			at = a.since.Add(time.Duration(a.handshake.Hello.Timeout)).Add(silenceRedial)
		case d.refusal != nil && !a.reached():
			at = a.since.Add(silenceRedial)
		}
		if at < first {
			next, first = a, at
		}
	}
	return next, first
}

// nextTarget returns the address to try next, and when. Those that have had no attempt
// come first, in their order.
func (d *Dial) nextTarget() (next *target, first core.Time) {
	first = core.Never
	if d.chosen != nil {
		return nil, first
	}
	if d.resumes() {
		return d.targets[0], d.resumeDue()
	}
	for _, t := range d.targets {
		if at := d.due(t); at < first {
			next, first = t, at
		}
	}
	for _, a := range d.attempts {
		first = max(first, d.headStartEnd(a))
	}
	return next, first
}

// due returns when t is to have another attempt, leaving aside the head starts of others.
func (d *Dial) due(t *target) core.Time {
	running := d.attemptsAt(t)
	if len(running) == 0 {
		return t.due
	}
	var at core.Time
	if t.due != core.Never { // another attempt at t has failed, and its back-off applies
		at = t.due
	}
	for _, a := range running {
		switch {
		case !d.cfg.WaitForListener || a.held != nil || a.stage == shown || t.gone:
			return core.Never
		case a.stage == connecting:
			at = max(at, a.since.Add(connectRedial))
		default:
			at = max(at, a.since.Add(t.silence).Add(a.rtt))
		}
	}
	return at
}
