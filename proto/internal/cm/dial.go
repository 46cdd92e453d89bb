package cm

import (
	"cmp"
	"slices"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/timer"
	"github.com/fabric/fabric/proto/internal/wire"
)

const (
	// maxResets is how many attempts at one address may be reset, unless the dial waits
	// for its listener.
	maxResets = 6
	// The pause after a failed attempt doubles from firstBackoff to maxBackoff.
	firstBackoff = 10 * time.Millisecond
	maxBackoff   = 320 * time.Millisecond
	// maxAttempts bounds the attempts that run together. The oldest is given up for a new one.
	maxAttempts = 16
)

// DialConfig configures a Dial.
type DialConfig struct {
	core.DialConfig
	Endpoint wire.Hello // the fields of our hello that describe a connectionless endpoint
	// Expected, if set, is who the listener must prove to be in TLS.
	Expected *core.Credentials

	// Duplicate and Wanted are called in the middle of a step, and must not touch the Dial.
	//
	// Duplicate, if set, is called when an endpoint refuses the dial as crossed. It reports whether that
	// endpoint's instance is already a peer under another address, which ends the dial.
	Duplicate func(instance uint64) bool
	// Wanted, if set, is asked before each attempt. The dial ends once it reports false.
	Wanted func() bool

	redial *Redial // set if it resumes a session
}

type dialState uint8

const (
	dialing   dialState = iota
	dialEnded           // its outcome has been reported
)

// A Dial makes attempts until it has one outcome. They overlap as in RFC 8305: a slow
// attempt keeps its chance while the next address is tried.
type Dial struct {
	env     *Env
	cfg     DialConfig
	state   dialState
	outcome Event
	node    list.Node[Dial]
	timer   timer.Timer // for its next step
	begun   core.Time

	targets  []*target
	attempts []*attempt // those that run, oldest first
	started  int
	chosen   *attempt    // the attempt that has been accepted; no other runs beside it
	id       uint64      // tells a listener that several attempts belong to one dial
	refusal  *core.Error // from the first listener that could not serve this dialer

	lookup      timer.Timer
	lookupPause time.Duration
	resolution  []byte
}

// StartDial starts a Dial, whose one outcome is an Event for done.
func StartDial(env *Env, cfg DialConfig, done Handler) *Dial {
	d := &Dial{env: env, cfg: cfg, outcome: Event{Handler: done}, begun: env.Clock.Now, lookupPause: firstLookupPause, id: env.Random() & wire.DialMask}
	d.timer.Fire, d.lookup.Fire = d.step, d.resolve
	d.setTargets(cfg.Addrs)
	env.dials.Push(&d.node, d)
	if cfg.Resolve != nil {
		d.resolve()
	}
	d.step()
	return d
}

// Reached reports whether the listener may have seen an attempt that still runs, or has succeeded.
func (d *Dial) Reached() bool {
	return d.Succeeded() || slices.ContainsFunc(d.attempts, (*attempt).reached)
}

// Succeeded reports whether d has made a connection. The listener may be using the connection before d's Event is collected.
func (d *Dial) Succeeded() bool { return d.outcome.Established != nil }

// Shorten moves d's deadline, if the given one is earlier.
func (d *Dial) Shorten(deadline core.Time) {
	d.cfg.Deadline = min(d.cfg.Deadline, deadline)
	d.schedule()
}

var errTimeout = &core.Error{Code: core.Timeout}

// step does one thing that is due. It leaves the next to the timer, since each can end attempts or d itself.
func (d *Dial) step() {
	now := d.env.Clock.Now
	a, attemptDue := d.nextAttempt()
	t, targetDue := d.nextTarget()
	switch {
	case now >= d.cfg.Deadline:
		d.Cancel(cmp.Or(d.refusal, errTimeout)) // a refusal has only been held back in the hope of another address
	case now >= attemptDue && a.held != nil:
		d.release(a)
	case now >= attemptDue:
		d.handleFailure(a, d.silence(a))
	case now >= targetDue:
		d.try(t)
	}
	d.schedule()
}

// schedule sets d's timer. It is called after every change to d's attempts and targets.
func (d *Dial) schedule() {
	if d.state == dialing {
		_, attemptDue := d.nextAttempt()
		_, targetDue := d.nextTarget()
		d.env.Clock.Set(&d.timer, min(d.cfg.Deadline, attemptDue, targetDue))
	}
}

var errUnwanted = &core.Error{Code: core.Canceled}

// try starts an attempt at t.
func (d *Dial) try(t *target) {
	if d.cfg.Wanted != nil && !d.cfg.Wanted() {
		d.end(nil, errUnwanted)
		return
	}
	if d.resumes() {
		d.dropStalest()
	} else {
		d.dropSilent(t)
	}
	if len(d.attempts) == maxAttempts {
		oldest := d.attempts[0]
		d.handleFailure(oldest, d.silence(oldest))
	}
	d.env.Marks.HitIf(t != d.targets[0], mark.NextAddress)
	d.started++
	if d.started > 1 && !d.resumes() {
		d.env.Stats.DialRetries++
	}
	a := &attempt{dial: d, target: t, number: d.started}
	d.attempts = append(d.attempts, a)
	t.due = core.Never
	a.start()
}

// dropSilent makes room for a fresh attempt at t. The oldest attempt there stays, since its listener
// may only be slow, unless it has been trying to connect for all of PeerTimeout.
func (d *Dial) dropSilent(t *target) {
	silent := d.attemptsAt(t)
	if len(silent) == 0 {
		return
	}
	d.env.Marks.Hit(mark.SilenceRedialed)
	for i, a := range silent {
		t.failure, t.reached = d.silence(a), a.connected()
		if i > 0 || !a.reached() && d.env.Clock.Now.Sub(a.since) >= d.env.PeerTimeout {
			a.observe(core.DialFailed, t.failure)
			d.drop(a)
		}
	}
	if t.reached {
		t.silence = min(t.silence+t.silence/silenceGrowth, max(d.env.PeerTimeout, silenceRedial))
	}
}

// requestTurn releases a's held message now, or has the timer do so.
func (d *Dial) requestTurn(a *attempt) {
	if d.resumes() || d.turn(a) <= d.env.Clock.Now {
		d.release(a)
	}
	d.schedule()
}

func (d *Dial) release(a *attempt) {
	// An endpoint may take a second request for a new connection that replaces the first.
	if d.cfg.Endpoint.Instance != 0 && !d.resumes() {
		d.dropOthers(a)
	}
	a.release()
}

// choose lets a alone finish its handshake, so that no other listener gets a connection.
func (d *Dial) choose(a *attempt) {
	d.chosen = a
	d.dropOthers(a)
	d.schedule()
}

// dropOthers ends all attempts but keep. Their addresses are tried again if keep fails.
func (d *Dial) dropOthers(keep *attempt) {
	for _, a := range slices.Clone(d.attempts) {
		if a != keep {
			d.drop(a)
			a.target.due = d.env.Clock.Now
		}
	}
}

func (d *Dial) drop(a *attempt) {
	a.close()
	d.attempts = slices.DeleteFunc(d.attempts, func(other *attempt) bool { return other == a })
	if d.chosen == a {
		d.chosen = nil
	}
}

// handleVerdict handles a listener's reject. A reject by the listener's program ends the whole dial.
func (d *Dial) handleVerdict(a *attempt, err *core.Error) {
	if d.resumes() {
		d.handleResumeFailure(a, err)
		return
	}
	if unfit(err) {
		d.handleRefusal(a, err)
		return
	}
	if err != errResolved {
		a.observe(core.DialFailed, err)
	}
	switch hello := &a.handshake.Hello; {
	case err == errCrossed && d.cfg.Duplicate != nil && d.cfg.Duplicate(hello.Instance):
		d.drop(a)
		d.end(nil, core.Errorf(core.Invalid, "this is the endpoint %v, which is a peer already by another address; use only one", hello.Name))
	case a.putOff(err):
		if err != errBusy {
			d.env.Marks.Hit(mark.DialCrossed)
			err = errCrossed
		}
		d.drop(a)
		t := a.target
		t.failure, t.reached, t.due = err, true, d.backOff(t)
		d.schedule()
	default:
		d.resolution = a.handshake.theirs
		d.drop(a) // it has had its answer, so there is nothing to withdraw
		d.end(nil, err)
	}
}

// unfit reports whether err comes from a listener that cannot serve this dialer, whatever
// its program would say.
func unfit(err *core.Error) bool {
	return err.Code != core.Rejected && err != errBusy || err == rejections[wire.WrongKind] || err == rejections[wire.NoLane]
}

// handleRefusal gives up a's address, since another may lead to another server. The dial no longer waits for a listener: a
// wrong secret would otherwise go unreported for as long as one of the name's addresses has no listener.
func (d *Dial) handleRefusal(a *attempt, err *core.Error) {
	d.refusal, d.cfg.WaitForListener = cmp.Or(d.refusal, err), false
	for _, other := range d.attemptsAt(a.target) {
		if other != a {
			d.drop(other)
		}
	}
	d.handleFailure(a, err)
}

// handleFailure ends an attempt that has not reached a program's verdict, and decides whether
// its address gets another.
func (d *Dial) handleFailure(a *attempt, err *core.Error) {
	if d.resumes() {
		d.handleResumeFailure(a, err)
		return
	}
	t := a.target
	t.reached = a.connected() && err.Code != core.Refused // rdma_cm refuses only after the request
	d.drop(a)
	a.observe(core.DialFailed, err)
	switch {
	case err.Errno == core.ETIMEDOUT:
		err = &core.Error{Code: core.Timeout, Errno: err.Errno}
	case err.Code == core.Unsupported && d.cfg.Transport == core.OnlyRDMA && t.resets > 0 && !t.reached:
		err = core.ErrDeviceGone // an earlier attempt had a device, whose removal reset it
	case err.Code == core.Reset:
		d.env.Marks.HitIf(t.resets > 0, mark.ResetRetried)
		t.resets++
	}
	t.failure, t.due = err, d.backOff(t)
	switch {
	case d.cfg.WaitForListener:
		d.env.Marks.Hit(mark.ListenerAwaited)
	case err.Code != core.Reset || t.resets >= maxResets || t.due >= d.cfg.Deadline:
		d.env.Marks.HitIf(t.resets >= maxResets, mark.ResetsExhausted)
		t.due = core.Never
	}
	if len(d.attempts) == 0 && !slices.ContainsFunc(d.targets, d.hopeful) {
		d.end(nil, d.cause())
	}
	d.schedule()
}

// backOff returns the time of t's next attempt.
func (d *Dial) backOff(t *target) core.Time {
	next := d.env.Clock.Now.Add(d.env.jitter(t.backoff))
	t.backoff = min(2*t.backoff, maxBackoff)
	return next
}

// Resolution returns a datagram endpoint's description of its queue pair, if d has ended with one, and otherwise d's error.
func (d *Dial) Resolution() ([]byte, *core.Error) {
	if d.outcome.Err != errResolved {
		return nil, d.outcome.Err
	}
	return d.resolution, nil
}

// Cancel ends d with err, to which Explain adds what d was waiting for. If d has made a
// connection that has not been collected, Cancel discards it.
func (d *Dial) Cancel(err *core.Error) {
	if d.state == dialEnded {
		d.env.revoke(&d.outcome, err)
		return
	}
	err = d.Explain(err)
	last := core.Observation{Step: core.DialFailed, N: uint64(d.started), Err: err}
	if t, _ := d.mostTelling(); t != nil {
		last.Peer = t.addr
	}
	d.env.Life.Tell(last)
	d.end(nil, err)
}

func (d *Dial) end(made *Established, err *core.Error) {
	for len(d.attempts) > 0 {
		if made == nil {
			d.attempts[0].withdraw()
		}
		d.drop(d.attempts[0])
	}
	d.state = dialEnded
	d.node.Remove()
	d.env.Clock.Stop(&d.timer)
	d.env.Clock.Stop(&d.lookup)
	d.env.report(&d.outcome, d.outcome.Handler, made, err)
}
