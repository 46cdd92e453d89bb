package workload

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fabric/fabric"
)

// A Promise is what a violation breaks. The error of [Run.Check] matches each that
// was broken.
type Promise string

func (p Promise) Error() string { return string(p) }

// The promises.
const (
	OneEnding     Promise = "one ending"
	MemoryReturns Promise = "your memory comes back"
	Honest        Promise = "honest failures"
	Intact        Promise = "intact delivery"
	Order         Promise = "legal order"
	Cause         Promise = "no failure without a cause"
	Guarded       Promise = "keys guard memory"
	Linearizable  Promise = "linearizability"
	Timely        Promise = "no endless wait"
	Bounded       Promise = "bounded memory"
	Restarts      Promise = "a restart is told apart"
	Lawful        Promise = "consistent state"
	Documented    Promise = "the documented outcome"
	Observed      Promise = "a true log"
)

const (
	// slack is the time that the checks allow for what should happen at once.
	slack = 20 * time.Millisecond

	// leastKeepAlive is how soon a C peer's dead host can show. That takes two of TCP's
	// own probes, which Linux spaces in whole seconds, and a moment to look at them.
	leastKeepAlive = 2500 * time.Millisecond

	// nicPatience is how long a NIC retries. While a send to a C peer is under way, only the
	// end of those retries shows that the peer is dead, since the send could also be waiting
	// for a receive.
	nicPatience = 4 * time.Second

	maxReported = 5
)

// A judge checks a finished run.
type judge struct {
	*Run
	Conditions
}

// Check returns the violations in a run that has finished. If a history is not
// linearizable, its view goes to the file html.
func (r *Run) Check(c Conditions, html string) error {
	j := judge{r, c}
	for _, n := range r.nodes {
		j.checkNode(n)
		j.checkUntold(n)
		if n.tidy {
			j.checkStats(n)
		}
	}
	for _, l := range r.links {
		j.checkLink(l)
		j.checkPace(l)
	}
	for _, e := range r.ends {
		j.checkEnd(e)
	}
	for _, o := range r.ops {
		j.checkOp(o)
	}
	for _, a := range r.areas {
		j.checkArea(a)
	}
	for _, s := range r.streams {
		j.checkStream(s)
	}
	for _, v := range r.visits {
		j.checkVisit(v)
	}
	j.checkEndpoints()
	j.checkRescues()
	if len(r.violations) == 0 {
		j.checkHistories(html)
	}
	return r.Violations()
}

// Violations returns those that have shown so far, without the checks that need a
// finished run.
func (r *Run) Violations() error {
	if more := len(r.violations) - maxReported; more > 0 {
		return errors.Join(append(r.violations[:maxReported:maxReported], fmt.Errorf("and %d more", more))...)
	}
	return errors.Join(r.violations...)
}

func (j judge) faultLevel(l *link) FaultLevel { return j.FaultLevel(l.From, l.To, l.began.at) }

// resume reports whether a connection between two hosts outlives its link.
func (p *Plan) resume(a, b int) bool {
	return !p.RDMACM && !p.plain(a, b) && !p.Hosts[a].NoResume && !p.Hosts[b].NoResume
}

// plain reports whether two hosts speak libfabric's protocol to each other.
func (p *Plan) plain(a, b int) bool { return p.Hosts[a].Plain || p.Hosts[b].Plain }

// mayBreak reports whether faults can have ended a connection between two hosts, once it was made.
func (j judge) mayBreak(a, b int, since time.Duration) bool {
	level := j.FaultLevel(a, b, since)
	return level == Breaking || level == Interrupting && !j.plan.resume(a, b)
}

func (j judge) mayBreakLink(l *link) bool { return j.mayBreak(l.From, l.To, l.began.at) }

func (j judge) checkEnd(e *end) {
	j.checkTransport(e)
	j.checkEvents(e)
	j.checkEnding(e)
	j.checkClose(e)
	j.checkInfo(e)
	j.checkTerms(e)
	j.checkStall(e)
	j.checkStory(e)
	j.checkBacklog(e)
	j.checkLosses(e)
}

func (j judge) checkOp(o *op) {
	if !o.began.came() {
		return
	}
	for _, got := range o.receipts {
		j.checkReceipt(o, got)
	}
	j.checkDeadline(o)
	j.checkPrompt(o)
	if !o.ended.came() {
		if !o.end.node.crashed.came() {
			j.violate(OneEnding, "%v never ended", o)
		}
		return
	}
	if c := o.result; c.ID != o.request.ID || c.Kind != o.Kind || c.Conn != o.end.conn {
		j.violate(OneEnding, "%v ended with another's completion: %+v", o, c)
	}
	j.checkResult(o)
	if !poisoned(o.buffer.whole) {
		j.violate(MemoryReturns, "%v: its buffer was written after it ended, or out of bounds", o)
	}
	if o.cancelEnded.before(o.ready.after) && o.ready.after.came() && !o.byNIC() {
		j.violate(Timely, "%v: its completion was not ready when Cancel returned", o)
	}
	if o.after != nil && o.after.failed() && (o.succeeded() || len(o.receipts) > 0 || !isReceive(o.Kind) && o.executed()) {
		j.violate(Order, "%v ran, though the operation before it failed: %v", o, o.after.result.Err)
	}
	if o.failed() && !j.explained(o) {
		j.violate(Cause, "%v: %v", o, o.result.Err)
	}
	switch {
	case isReceive(o.Kind):
		j.checkStarved(o)
	case o.Kind == fabric.Send:
		j.checkSend(o)
	default:
		j.checkRemote(o)
	}
	if o.succeeded() && !isReceive(o.Kind) && !isAtomic(o.Kind) && o.result.N != o.Size {
		j.violate(Intact, "%v succeeded, but moved %d bytes", o, o.result.N)
	}
}

// checkEvents checks that a connection has one final event, and that it is final.
func (j judge) checkEvents(e *end) {
	closed := e.closedEvent()
	if closed == nil {
		if e.Events && !e.node.crashed.came() {
			j.violate(OneEnding, "%v has no Closed event", e)
		}
		return
	}
	for _, ev := range e.events {
		switch {
		case ev.Kind == fabric.Closed && ev.seen != closed.seen:
			j.violate(OneEnding, "%v has a second Closed event: %v", e, ev.Err)
		case closed.seen.before(ev.seen):
			j.violate(Order, "%v was notified after its Closed event", e)
		}
	}
	for _, o := range e.ops {
		switch {
		case o.refused || !o.ended.came():
		case o.Posted && closed.seen.before(o.ended) && closed.ready.after.came() && o.placed.before(closed.ready.after):
			j.violate(Order, "%v was accepted before the Closed event, and completed after it", o)
		case !isReceive(o.Kind) && o.executed() && (closed.seen.before(o.began) || o.Posted && closed.seen.before(o.ended)):
			j.violate(Order, "%v ran after the Closed event, with the result %v", o, o.result.Err)
		}
	}
}

// checkDeadline checks that o did not outwait its own timeout, or a silent peer.
func (j judge) checkDeadline(o *op) {
	e := o.end
	ended := o.ready.at
	if !o.ended.came() {
		return
	}
	if !o.Posted && o.Timeout > 0 && j.faultLevel(e.link) == Faultless && !e.plain() && ended > o.began.at+o.Timeout+slack {
		j.violate(Timely, "%v had a timeout of %v, and returned at %v", o, o.Timeout, ended)
	}
	if limit, ok := j.deadline(e, o.began.at); ok && ended > limit {
		j.violate(Timely, "%v had a silent peer, and ended at %v, not by %v: %v", o, ended, limit, o.result.Err)
	}
}

// deadline returns the time by which a wait that e began at since must have ended, because its
// peer had gone silent. It reports false if no silence sets such a limit.
func (j judge) deadline(e *end, since time.Duration) (limit time.Duration, ok bool) {
	peer := e.peerHost()
	timeout := j.plan.PeerTimeout
	if e.plain() {
		timeout = max(timeout, leastKeepAlive)
	}
	for _, s := range j.Silences {
		// Packets that were on their way, and their handling, take a little longer. After a failed poll they wait for the clock's next tick.
		due := max(s.From, e.opened.at) + timeout + slack + j.ClockTick
		if due = max(due, since+slack); s.Host == e.node.index && s.Peer == peer && due < s.Until && (s.Kernel || !e.plain()) {
			if !ok || due < limit {
				limit, ok = due, true
			}
		}
	}
	return limit, ok
}

func (j judge) checkRemote(o *op) {
	a := o.area
	switch {
	case !o.succeeded():
	case len(o.refusals) > 0 && (!o.end.plain() || o.Mistake != StaleKey || len(o.refusals) > 1):
		j.violate(Guarded, "%v succeeded, and should have failed with one of %q", o, o.refusals)
	case o.pastFileEnd():
		j.violate(Honest, "%v succeeded, though its file ends at %d", o, a.FileEnd)
	case a.recallEnded.before(o.began):
		j.violate(Guarded, "%v succeeded with a key that had ended", o)
	}
	if o.Kind != fabric.Write || !o.has(fabric.WithData) {
		return
	}
	target := o.end.peer
	switch {
	case o.notices > 1:
		j.violate(Intact, "%v raised %d notifications", o, o.notices)
	case o.notices == 1 && !o.executed():
		j.violate(Honest, "%v raised a notification, though it ended with: %v", o, o.result.Err)
	case o.notices == 0 && o.succeeded() && target.Events && target.closedEvent() != nil:
		j.violate(Intact, "%v succeeded, but raised no notification", o)
	}
}

func (j judge) checkArea(a *area) {
	untouched := poisoned(a.whole[:guard]) && poisoned(a.whole[guard+a.Size:])
	if !untouched {
		j.violate(Guarded, "%v: the bytes around it were written", a)
	}
	if !a.recallEnded.came() {
		return
	}
	j.checkRecall(a)
	if !poisoned(a.memory) {
		j.violate(MemoryReturns, "%v was written after its key had ended", a)
	}
	var used, written, maybeWritten int
	for _, o := range a.ops {
		used += count(o.succeeded())
		written += count(o.Kind == fabric.Write && o.succeeded() && !j.mayGoUncounted(o))
		maybeWritten += count(o.Kind == fabric.Write && o.executed())
	}
	if a.once() && used > 1 {
		j.violate(Guarded, "%v was granted for one use, and had %d", a, used)
	}
	if n := int(a.writes); !a.node.crashed.came() && (n < written || n > maybeWritten) {
		j.violate(Honest, "%v counts %d writes, and had from %d to %d", a, n, written, maybeWritten)
	}
}

func (a *area) once() bool { return a.Grant && a.Access&fabric.Once != 0 }

// mayHaveEnded reports whether a's key can have been dead when the target saw o.
func (a *area) mayHaveEnded(o *op) bool {
	usedUp := a.once() && slices.ContainsFunc(a.ops, func(other *op) bool {
		return other != o && other.began.before(o.ended) && other.executed() && len(other.refusals) == 0
	})
	return usedUp || a.recallBegan.before(o.ended)
}
