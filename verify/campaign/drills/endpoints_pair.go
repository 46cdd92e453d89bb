package drills

import (
	"cmp"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
)

// patientTimeout is the default PeerTimeout. With it, what waits for a heartbeat cannot pass for prompt.
const patientTimeout = 10 * time.Second

// roomyBuffer is the size from which a socket takes a few frames with no acknowledgment.
const roomyBuffer = 200

// openPatient is open with that PeerTimeout.
func (d *drill) openPatient(host int, cfg fabric.Config) *fabric.Fabric {
	like := d.Like[host]
	cfg.PeerTimeout, cfg.Loops, cfg.Spin = patientTimeout, cmp.Or(like.Loops, 1), like.Spin
	cfg.Host = tappedHost{cmp.Or[fabric.Host](cfg.Host, d.hosts[host]), func(seams *core.Host) {
		seams.Audit = func(unreturned int) {
			require(unreturned == 0, "a Fabric has closed with its budgets off by %d", unreturned)
		}
	}}
	d.fabrics = append(d.fabrics, must(d.Audits.OpenAudited(cfg)))
	return d.fabrics[len(d.fabrics)-1]
}

// settleAndAudit waits until all that can happen at once has happened, and applies the laws to that state.
func (d *drill) settleAndAudit() {
	d.sleep(moment / 2)
	d.Audits.Audit()
}

// nextAfter returns a queue's next completion, which must come after a given wait.
func (d *drill) nextAfter(wait time.Duration, q *fabric.Queue) fabric.Completion {
	var out [1]fabric.Completion
	d.takes(wait, func() { must(q.Wait(d.within(wait+moment), out[:], 1)) })
	return out[0]
}

func (d *drill) staysEmpty(q *fabric.Queue) {
	var out [1]fabric.Completion
	d.settleAndAudit()
	require(must(q.Wait(d.ctx, out[:], 0)) == 0, "a queue should be empty, and has %+v", out[0])
}

// failsWithLoss requires an error of a kind that also says that something may not have arrived.
func failsWithLoss(err, kind error, words ...string) {
	fails(err, kind, words...)
	fails(err, fabric.ErrLost)
}

// loseInReset has a send from one host succeed, and resets the connection before the message arrives.
func (d *drill) loseInReset(from int, send func() error) {
	heal := d.Delay(d.hosts[from], d.hosts[1-from], moment/10)
	succeeds(send())
	d.Reset(d.hosts[0], d.hosts[1])
	heal()
	d.settleAndAudit()
}

// An endpointPair is an endpoint on each host, on patient Fabrics. The drill watches the near one.
type endpointPair struct {
	*drill
	a, b      *fabric.Fabric
	near, far *fabric.Endpoint
	scheme    string
	clock     func() core.Time // of the near host
	q, events *fabric.Queue
	steps     [core.NumSteps]int // how often the near Fabric has observed each
}

func (d *drill) endpointPair(near fabric.Config) *endpointPair {
	p := &endpointPair{drill: d, scheme: "tcp://"}
	near.Host = tappedHost{d.hosts[0], func(seams *core.Host) {
		p.clock, seams.Life = seams.Runtime.Now, func(o core.Observation) { p.steps[o.Step]++ }
	}}
	p.a, p.b = d.openPatient(0, near), d.openPatient(1, fabric.Config{})
	p.renew(fabric.EndpointOptions{})
	return p
}

// renew starts afresh with new endpoints and queues. The options are for the near one.
func (p *endpointPair) renew(opts fabric.EndpointOptions) {
	if p.near != nil {
		p.near.Abort()
		p.far.Abort()
		succeeds(p.events.Close())
	}
	p.q, p.events = must(p.a.NewQueue(fabric.QueueOptions{})), must(p.a.NewQueue(fabric.QueueOptions{}))
	opts.Queue = p.events
	p.near, p.far = p.endpoint(p.a, p.scheme+p.at(0, 0), opts), p.endpoint(p.b, p.scheme+p.at(1, 0), fabric.EndpointOptions{})
	clear(p.steps[:])
}

// pass sends a message that leaves nothing unconfirmed, and returns its receive.
func (p *endpointPair) pass(from, to *fabric.Endpoint) (got fabric.Completion) {
	ctx := p.within(moment)
	wait := p.beside(func() { got = must(to.Do(ctx, fabric.Op{Kind: fabric.Recv})) })
	must(from.Do(ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered, Addr: to.Addr()}))
	wait()
	return got
}

// post posts an operation for the far endpoint's address.
func (p *endpointPair) post(kind fabric.Kind, flags fabric.Flags) {
	must(p.q.Post(fabric.Op{Kind: kind, Flags: flags, Endpoint: p.near, Addr: p.far.Addr()}))
}

func (p *endpointPair) send() error { return p.near.Send(p.ctx, p.far.Addr(), nil) }

func (p *endpointPair) insert() *fabric.Conn { return must(p.near.Peer(p.far.Addr())) }

func (p *endpointPair) reset() { p.Reset(p.hosts[0], p.hosts[1]) }

// vanish aborts the far endpoint. The near one hears of that only when TCP repeats the news, after two moments.
func (p *endpointPair) vanish() {
	// If a heartbeat were lost too, the next ones would wait behind it.
	const period = patientTimeout / 10
	if left := period - time.Duration(p.clock())%period; left < moment/3 {
		p.sleep(left)
	}
	p.sleep(moment / 10)
	defer p.Partition(p.hosts[0], p.hosts[1])()
	p.far.Abort()
	p.sleep(moment / 10)
}

// restart gives the far endpoint's address to a new one, with no word to the near one.
func (p *endpointPair) restart() {
	p.vanish()
	p.far = p.endpoint(p.b, p.scheme+p.far.Addr().String(), fabric.EndpointOptions{})
}

// ends requires the near endpoint's next event, which is a final one.
func (p *endpointPair) ends(c *fabric.Conn, kind error) {
	event := p.next(p.events)
	require(event.Kind == fabric.Closed && event.Conn == c, "the queue has a %v of %v", event.Kind, event.Conn)
	fails(event.Err, kind)
}

func (p *endpointPair) observed(step core.Step, times int) {
	require(p.steps[step] == times, "the step %d has been observed %d times, and not %d", step, p.steps[step], times)
	p.steps[step] = 0
}
