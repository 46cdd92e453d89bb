package workload

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/fabric/fabric"
)

// A Run is a plan under way, and the record of what it has done.
type Run struct {
	env        Env
	plan       Plan
	changed    Cond // a node or link has moved on
	current    []*node
	latest     []*endpoint // by host; it may have stopped
	addrs      []string
	narrator   io.Writer
	cueWaiters []*cueWaiter
	pulse      pulse
	rested     bool

	watches        []*watch
	turns, audited int // of their loops: so far, and at the last audit
	cued           cues
	afterPlan      bool // Fabrics that are not the plan's have been opened
	auditor        audit
	frames         map[frame]int // that have been sent and not received

	clock       int64
	nodes       []*node
	links       []*link
	ends        []*end
	ops         []*op // by ID, from 1
	areas       []*area
	streams     []*stream
	visits      []*visit
	endpoints   []*endpoint
	endpointOps []*endpointOp // by ID, from 1
	violations  []error
}

// A moment is a point in a run. The zero value stands for something that has not happened.
type moment struct {
	seq int64 // orders moments, also at the same time
	at  time.Duration
}

func (m moment) came() bool { return m.seq != 0 }

// before reports whether m came, and did so before other did.
func (m moment) before(other moment) bool { return m.came() && (!other.came() || m.seq < other.seq) }

func earliest(moments ...moment) (first moment) {
	for _, m := range moments {
		if m.before(first) {
			first = m
		}
	}
	return first
}

func (r *Run) now() moment {
	r.clock++
	return moment{r.clock, r.env.Now()}
}

// mark sets m to now, unless it has come already.
func (r *Run) mark(m *moment) {
	if !m.came() {
		*m = r.now()
	}
}

// call makes a call into package fabric, during which other tasks run.
func (r *Run) call(f func()) {
	began := r.act()
	enter := r.env.Leave()
	f()
	enter()
	r.returned(began)
}

func (r *Run) sleep(d time.Duration) {
	if d > 0 {
		_ = r.env.Sleep(context.Background(), d) // the context never ends
	}
}

func await(c Cond, ready func() bool) {
	_ = c.Wait(context.Background(), ready) // the context never ends
}

// awaitFor waits for at most d, and reports whether ready came true.
func (r *Run) awaitFor(d time.Duration, c Cond, ready func() bool) bool {
	if ready() {
		return true
	}
	if d == 0 {
		await(c, ready)
		return true
	}
	ctx, cancel := r.env.WithTimeout(context.Background(), d)
	defer cancel()
	return c.Wait(ctx, ready) == nil
}

// within is WithTimeout for a call, where zero means no limit.
func (r *Run) within(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	if d == 0 {
		return ctx, func() {}
	}
	if r.pulse.watched {
		r.pulse.deadlines = append(r.pulse.deadlines, r.env.Now()+d)
	}
	return r.env.WithTimeout(ctx, d)
}

func (r *Run) cancelable() (context.Context, context.CancelFunc) {
	ctx, cancel := r.env.WithCancel(context.Background())
	return ctx, func() {
		r.act()
		cancel()
	}
}

// Start boots the plan's hosts and schedules its links. Like the methods of Run, it
// must be called from a task of env.
func Start(env Env, plan Plan) *Run {
	r := &Run{env: env, plan: plan, changed: env.NewCond(), current: make([]*node, len(plan.Hosts)), latest: make([]*endpoint, len(plan.Hosts))}
	r.frames = map[frame]int{}
	for host := range plan.Hosts {
		r.addrs = append(r.addrs, r.address(host, listenerService))
		r.Boot(host)
	}
	for _, l := range plan.Links {
		r.schedule(l)
	}
	for _, s := range plan.Streams {
		r.scheduleStream(s)
	}
	for _, v := range plan.Visits {
		r.scheduleVisit(v)
	}
	return r
}

func (r *Run) scheme() string {
	if r.plan.RDMACM {
		return "rdma://"
	}
	return ""
}

func (r *Run) address(host, service int) string {
	_, addr := r.env.Machine(host, service)
	return r.scheme() + addr
}

// Listens reports whether a host's present program has its listener.
func (r *Run) Listens(host int) bool {
	return r.current[host].listening.came() && !r.current[host].leaving()
}

// NICRemoved tells r that a host's NIC is being removed.
func (r *Run) NICRemoved(host int) { r.mark(&r.current[host].nicRemoved) }

// Crashed tells r that a host's tasks have been killed.
func (r *Run) Crashed(host int) {
	for _, n := range r.nodes {
		// A node that has stopped may still have tasks.
		if n.index == host && n.tasks > 0 {
			r.mark(&n.crashed)
		}
	}
	r.changed.Broadcast()
}

// Stop makes a host close its Fabric in mid-traffic, and waits until it has.
func (r *Run) Stop(host int) {
	n := r.current[host]
	r.mark(&n.stopping)
	r.changed.Broadcast()
	await(r.changed, n.gone)
}

// Finish is called once all faults have ended and every host is booted. It waits
// for the plan's links, proves that each host can still talk to the next, and stops
// the hosts. If the library makes no progress, it does not return.
func (r *Run) Finish() {
	r.AwaitIdle()
	if r.plan.Rests {
		r.rest()
	}
	for from, n := range r.current {
		r.schedule(probe(from, (from+1)%len(r.current)))
		if n.endpoint != nil {
			n.endpoint.spawn(n.endpoint.probe)
		}
		r.AwaitIdle()
	}
	r.awaitEndpoints()
	for host, n := range r.current {
		n.tidy = true
		r.Stop(host)
	}
	await(r.changed, func() bool {
		return !slices.ContainsFunc(r.nodes, func(n *node) bool { return n.tasks > 0 && !n.crashed.came() })
	})
	for _, a := range r.areas {
		a.look(0, len(a.memory))
	}
}

// awaitEndpoints waits for those that lag behind. Each message that one takes starts another receive.
func (r *Run) awaitEndpoints() {
	for taken := 0; taken != len(r.endpointOps); r.sleep(quiet) {
		taken = len(r.endpointOps)
	}
}

// rest leaves the drained connections open and idle, until each Fabric has given back what its traffic took.
func (r *Run) rest() {
	r.awaitEndpoints()
	r.sleep(r.plan.PeerTimeout / 4)
	if len(r.nodes) > len(r.current) || slices.ContainsFunc(r.endpointOps, func(o *endpointOp) bool { return o.Forget }) {
		r.sleep(r.plan.PeerTimeout) // so that what is kept of a lost peer expires
	}
	for _, n := range r.current {
		n.checkAtRest()
	}
	r.rested = true
	r.changed.Broadcast()
	r.AwaitIdle()
}

// AwaitIdle waits until every host listens, and all that the plan has begun is over.
func (r *Run) AwaitIdle() {
	await(r.changed, func() bool {
		return !slices.ContainsFunc(r.current, func(n *node) bool { return !n.listening.came() }) &&
			!slices.ContainsFunc(r.links, (*link).busy) && !slices.ContainsFunc(r.ends, (*end).busy) &&
			!slices.ContainsFunc(r.endpoints, (*endpoint).busy) && !slices.ContainsFunc(r.streams, (*stream).busy) &&
			!slices.ContainsFunc(r.visits, (*visit).busy)
	})
}

// probe returns a link that sends, receives and touches remote memory. The first also uses a loan, and leaves that idle.
func probe(from, to int) Link {
	steps := []Step{{Kind: fabric.Write, Size: 8}, {Kind: fabric.Read, Size: 16}, {Kind: fabric.FetchAdd, Operand: 1}}
	l := Link{From: from, To: to, Sides: [2]Side{{Actors: [][]Step{steps}}}}
	if from == 0 {
		steps[0].Loan, steps[1].Loan, l.Sides[0].Registered, l.Sides[0].Passive = 1, 1, true, true
		l.Sides[1] = Side{Insists: true, Loans: []Loan{{Size: 16, Access: fabric.RemoteRead | fabric.RemoteWrite}}}
	}
	return l
}

// OpenAudited opens a simulated Fabric that is no part of the plan, and holds it to the laws.
func (r *Run) OpenAudited(cfg fabric.Config) (*fabric.Fabric, error) {
	r.afterPlan = true
	w := (&node{run: r}).watch(&cfg)
	f, err := fabric.Open(cfg)
	include(w, f)
	return f, err
}
