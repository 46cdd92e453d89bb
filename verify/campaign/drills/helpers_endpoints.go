package drills

import (
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
)

// An endpointPair is an endpoint on each host, on Fabrics that have patientTimeout. The drill watches the near one.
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
	near.PeerTimeout = patientTimeout
	p.a, p.b = d.open(0, near), d.open(1, fabric.Config{PeerTimeout: patientTimeout})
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

// insert puts the far endpoint in the near one's table, and returns its Conn.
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

// observed requires how often the near Fabric has taken a step, and starts that count anew.
func (p *endpointPair) observed(step core.Step, times int) {
	require(p.steps[step] == times, "the step %d has been observed %d times, and not %d", step, p.steps[step], times)
	p.steps[step] = 0
}
