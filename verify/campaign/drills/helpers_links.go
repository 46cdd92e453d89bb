package drills

import (
	"math"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/verify/workload"
)

// A linkBench has two Fabrics, and a connection between them whose link a drill looks into.
type linkBench struct {
	*drill
	a, b      *fabric.Fabric
	listener  *fabric.Listener
	near, far *fabric.Conn
	q         *fabric.Queue // of a
	out, in   *conduit      // the kernels of a and b, if they have conduits
	marked    []func() []int
}

// linkBench opens the Fabrics, which reconnect then connects. A change applies to both hosts, which the configurations must then name.
func (d *drill) linkBench(configs [2]fabric.Config, changes ...func(*core.Host)) *linkBench {
	for _, change := range changes {
		configs[0].Host, configs[1].Host = tappedHost{configs[0].Host, change}, tappedHost{configs[1].Host, change}
	}
	k := &linkBench{drill: d, a: d.open(0, configs[0]), b: d.open(1, configs[1])}
	k.listener, k.q = d.listen(k.b, fabric.ListenOptions{}), must(k.a.NewQueue(fabric.QueueOptions{Depth: 256}))
	return k
}

// conduitBench is linkBench for two Fabrics that have conduits and one configuration.
func (d *drill) conduitBench(cfg fabric.Config, changes ...func(*core.Host)) *linkBench {
	c, configs := d.conduits(cfg)
	k := d.linkBench(configs, changes...)
	k.out, k.in = c[0], c[1]
	return k
}

// reconnect replaces the connection, and returns just after a tick.
func (k *linkBench) reconnect() *linkBench {
	if k.near != nil {
		k.near.Abort()
		k.far.Abort()
	}
	if k.out != nil {
		k.out.writeError, k.out.watchError, k.out.losing = 0, 0, false
		k.out.setRoom(math.MaxInt)
	}
	k.near, k.far = k.connect(k.a, "", k.listener, fabric.AcceptOptions{})
	if k.out != nil {
		k.out.turn, k.in.turn = workload.Turns(k.near), workload.Turns(k.far)
	}
	k.passTick()
	return k
}

// settle lets a few round trips pass.
func (k *linkBench) settle() { k.sleep(moment / 25) }

// passTick returns when the dialer's next heartbeat has arrived, so that none comes for almost a moment. In shared memory it
// waits for the listener's tick, which reads the ring.
func (k *linkBench) passTick() {
	tick, host := drillTimeout/10, k.hosts[0]
	if k.near.Info().Transport == "shm" {
		tick, host = drillTimeout/12, k.hosts[1]
	}
	k.sleep(tick - time.Duration(host.Seams().Runtime.Now())%tick)
	k.settle()
	k.forgetCalls()
}

// forgetCalls clears the conduits' notes of reads and writes.
func (k *linkBench) forgetCalls() {
	if k.out != nil {
		k.out.writes, k.out.reads, k.in.writes, k.in.reads = k.out.writes[:0], k.out.reads[:0], k.in.writes[:0], k.in.reads[:0]
	}
}

// post starts operations on the dialer's end.
func (k *linkBench) post(ops ...fabric.Op) {
	for i := range ops {
		ops[i].Conn = k.near
	}
	must(k.q.Post(ops...))
	k.settle()
}

// backlog is post, for frames that the listener finds all at once.
func (k *linkBench) backlog(ops ...fabric.Op) {
	resume := k.hosts[1].Pause()
	k.post(ops...)
	resume()
	k.settle()
}

// completed requires that just n more operations have ended, and all well.
func (k *linkBench) completed(n int) {
	done := make([]fabric.Completion, n+1)
	got := must(k.q.Wait(k.ctx, done, 0))
	require(got == n, "%d operations have ended, and %d should have", got, n)
	for _, c := range done {
		succeeds(c.Err)
	}
}

// lawful requires that a link keeps the invariants of a state, or with none those that always hold.
func lawful(link workload.LinkView, state string) {
	broken := link.Broken(state)
	require(len(broken) == 0, "a link breaks the laws %q", broken)
}

// rests requires that both links give back what their traffic has taken.
func (k *linkBench) rests() {
	for range 3 {
		k.passTick()
	}
	lawful(workload.ViewLink(k.near), "at rest")
	lawful(workload.ViewLink(k.far), "at rest")
	for _, missing := range k.marked {
		require(len(missing()) == 0, "buffers of %v bytes have not come back to their pool", missing())
	}
}

// markBuffers lets rests check the pools. It leaves out the size of the block that a heartbeat holds.
func (k *linkBench) markBuffers() {
	for _, c := range []*fabric.Conn{k.near, k.far} {
		k.marked = append(k.marked, workload.ViewLink(c).MarkBuffers(32, 128, 256, 1<<10, 4<<10, 16<<10, 32<<10))
	}
}

// letsGo requires that the links hold nothing once their Fabrics have ended.
func (k *linkBench) letsGo() {
	ours, theirs := workload.ViewLink(k.near), workload.ViewLink(k.far)
	k.a.Abort()
	k.b.Abort()
	lawful(ours, "closed")
	lawful(theirs, "closed")
}

// sumCalls adds up calls, and also returns the most that one has moved.
func sumCalls(calls []socketCall) (total socketCall, most int) {
	for _, c := range calls {
		total.moved, total.placed, most = total.moved+c.moved, total.placed+c.placed, max(most, c.moved)
	}
	return total, most
}

// receiveAll receives so many short messages at the listener's end.
func (k *linkBench) receiveAll(messages int) {
	ctx, buf := k.within(moment), make([]byte, 600)
	for range messages {
		must(k.far.Recv(ctx, buf))
	}
}
