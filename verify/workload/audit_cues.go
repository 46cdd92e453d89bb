package workload

import (
	"reflect"
	"sync"
	"unsafe"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
)

// Audits at set turns seldom find a handshake, or the state behind a rare branch, since those are soon over. So a part of a
// Fabric is also audited after some turns that take a handshake further, lose or regain a link, or hit a mark for the first time.

// An extent is how much of a Fabric is due for an audit.
type extent uint8

const (
	nothing extent = iota
	handshakes
	stirredConns // those too that the turn has touched
)

// Cues are so common that only some of them lead to an audit. With primes, those are not the same steps of each handshake.
const stepsPerAudit, endsPerAudit, marksPerAudit = 37, 23, 6

// noteStep is told of each step in the life of w's dials and connections.
func (w *watch) noteStep(o core.Observation) {
	r := w.node.run
	r.cued.steps++
	switch {
	case o.Step == core.ConnEnded && r.cued.steps%endsPerAudit == 0:
		r.cued.extent = stirredConns
	case (o.Step == core.LinkLost || o.Step == core.Resumed) && w.counts[o.Step] == 1:
		r.cued.extent = stirredConns
	case o.Step == core.DialFailed && w.counts[o.Step] == 1, r.cued.steps%stepsPerAudit == 0:
		r.cued.extent = max(r.cued.extent, handshakes)
	}
}

// cues say what the last turn has left to audit.
type cues struct {
	last         *watch // had that turn
	extent       extent
	steps, marks int
}

// auditCued is called between two turns, with the number of marks that the run has hit.
func (r *Run) auditCued(marks int) {
	c, a := &r.cued, &r.auditor
	w, extent := c.last, c.extent
	if marks/marksPerAudit != c.marks/marksPerAudit {
		extent = stirredConns
	}
	c.extent, c.marks = nothing, marks
	if extent == nothing || w == nil || len(w.objects) == 0 || w.node.crashed.came() || len(r.violations) > 0 {
		return
	}
	a.scope[selfScope] = w.objects[0].at
	cuedAudits()[extent](a)
	a.sessions = a.sessions[:0]
	r.reportLaws(w.node)
}

// cuedAudits has, for each extent, what audits the Fabric that is in scope.
var cuedAudits = sync.OnceValue(func() (audits [stirredConns + 1]func(*audit)) {
	of := func(t reflect.Type) lawCompiler { return lawCompiler{scope: []path{{of: t}, {of: t}}} }
	eachLoop, loop := of(reflect.TypeFor[fabric.Fabric]()).elements(parseLaw("group.loops"))
	eachConn, conn := of(loop.of).elements(parseLaw("engine.conns"))
	visitHandshakes, visitConn := of(loop.of).law("", "visit engine.cm"), visitor(conn.of)
	stirred := of(conn.of).number(parseLaw("!session.live.timer || max(session.out.turn, session.in.turn) + 2 >= engine.env.Turn"))
	visitIfStirred := func(a *audit, conn unsafe.Pointer) {
		a.scope[selfScope] = conn
		if stirred(a) != 0 {
			visitConn(a, conn)
		}
	}
	for extent := range extent(len(audits)) {
		visitLoop := func(a *audit, loop unsafe.Pointer) {
			a.scope[selfScope] = loop
			visitHandshakes(a)
			a.scope[selfScope] = loop
			if extent == stirredConns {
				eachConn(a, visitIfStirred)
			}
		}
		audits[extent] = func(a *audit) { eachLoop(a, visitLoop) }
	}
	return audits
})
