package workload

import (
	"reflect"
	"slices"
	"unsafe"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
)

// auditGap returns the turns between two audits, each of which takes as long as some dozens of them. The gap widens as a plan
// gets long, since its late turns are mostly heartbeats. What follows a plan is short, and full of rare states.
func (r *Run) auditGap() int {
	const first, slowdown, afterPlan = 900, 2, 97
	if r.afterPlan {
		return afterPlan
	}
	return first + r.audited/slowdown
}

// A watch is what the workload sees of one simulated Fabric from the inside: its state between turns, and what it observes.
type watch struct {
	fabric.Host
	diary
	node    *node
	objects []object // the Fabric, and those of its objects that it does not lead to
}

// watch returns nil outside the simulator. Otherwise it makes cfg that of a Fabric which is watched.
func (n *node) watch(cfg *fabric.Config) *watch {
	if !n.run.env.Simulated() {
		return nil
	}
	w := &watch{Host: cfg.Host, node: n, diary: diary{conns: map[uint64]*story{}}}
	cfg.Host, n.run.watches = w, append(n.run.watches, w)
	return w
}

// Seams implements fabric.Host.
func (w *watch) Seams() core.Host {
	seams, r := w.Host.Seams(), w.node.run
	gate := seams.Gate
	seams.Life = seams.Life.And(w.observeLife).And(w.noteStep)
	w.traced = seams.Observer != nil
	if w.traced {
		seams.Observer = seams.Observer.And(w.observeTraffic)
	}
	seams.Gate = func() {
		r.turns++
		r.auditCued(seams.Marks.Distinct())
		if r.turns >= r.audited+r.auditGap() && len(r.violations) == 0 {
			r.audited = r.turns
			r.audit()
		}
		gate()
		r.cued.last = w
	}
	return seams
}

// include has the audits look at a Fabric, or at one of its queues, listeners or endpoints.
func include[T any](w *watch, p *T) {
	if w != nil && p != nil {
		w.objects = append(w.objects, object{unsafe.Pointer(p), lawsOf(reflect.TypeFor[T]())})
	}
}

// audit applies the laws to every Fabric whose host lives, and to both ends of each session between them.
func (r *Run) audit() {
	a := &r.auditor
	a.sessions = a.sessions[:0]
	for _, w := range r.watches {
		for i := 0; i < len(w.objects) && !w.node.crashed.came(); i++ {
			a.visit(w.objects[i])
		}
		r.reportLaws(w.node)
	}
	a.pairSessions()
	r.reportLaws("a session")
}

// Audit holds every Fabric to the laws now, and with them some endpoints, which a Fabric does not lead to once they have closed.
func (r *Run) Audit(endpoints ...*fabric.Endpoint) {
	for _, ep := range endpoints {
		r.auditor.visit(object{unsafe.Pointer(ep), lawsOf(reflect.TypeFor[fabric.Endpoint]())})
	}
	r.reportLaws("an endpoint")
	r.audit()
}

// AuditNextTurn has the laws applied before the next turn of any loop, for a script that has just brought about a rare state.
func (r *Run) AuditNextTurn() { r.audited = min(r.audited, max(r.turns-r.auditGap(), 0)) }

// AuditHandshakes has the dials and requests of the Fabric whose turn it is audited after that turn.
func (r *Run) AuditHandshakes() { r.cued.extent = max(r.cued.extent, handshakes) }

func (r *Run) reportLaws(subject any) {
	slices.Sort(r.auditor.broken) // maps are visited in any order
	for _, law := range slices.Compact(r.auditor.broken) {
		r.violate(Lawful, "%v breaks a law of %s, at %v", subject, law, r.env.Now())
	}
	r.auditor.broken = nil
}
