package drills

import (
	"errors"
	"strings"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
)

// finalEvents requires that a final event waits for messages only after a goodbye, that what has ended gives back its grants and
// its MaxConns slot when it should, and that one call tells of a connection's loss.
func (d *drill) finalEvents() {
	a, b := d.open(0, fabric.Config{NoResume: true}), d.open(1, fabric.Config{MaxConns: 1, MaxKeys: 2})
	l, events, memory := d.listen(b, fabric.ListenOptions{}), must(b.NewQueue(fabric.QueueOptions{})), make([]byte, 8)
	region := must(b.Register(memory, fabric.RegionOptions{Access: readWrite}))
	connect := func() (near, far *fabric.Conn) { return d.connect(a, "", l, fabric.AcceptOptions{Queue: events}) }
	full := func() {
		d.beside(func() { fails(errOf(d.accept(l, fabric.AcceptOptions{})), fabric.ErrLimit, "MaxConns") })
		fails(d.dial(a, l, fabric.DialOptions{}), fabric.ErrLimit)
	}
	for _, c := range []struct {
		then func(far *fabric.Conn)
		wait time.Duration
	}{
		{func(far *fabric.Conn) { must(far.Recv(d.ctx, nil)) }, 0},
		{func(far *fabric.Conn) {
			fails(errOf(far.Do(d.ctx, fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged})), fabric.ErrShutdown)
		}, 0},
		{func(*fabric.Conn) {}, drillTimeout - moment},
	} {
		near, far := connect()
		must(region.Grant(far, memory, readWrite))
		succeeds(errors.Join(near.Send(d.ctx, nil), near.Close()))
		d.staysEmpty(events)
		require(c.wait == 0 || !hasEnded(far), "Done has not waited for the final event")
		c.then(far)
		fails(d.nextAfter(c.wait, events).Err, fabric.ErrShutdown)
		require(hasEnded(far), "Done has not come with the final event")
	}

	// An abort is told at once. A notification holds the slot until it is collected.
	near, _ := connect()
	succeeds(near.Send(d.ctx, nil))
	must(near.Do(d.ctx, fabric.Op{Kind: fabric.Write, Flags: fabric.WithData, Key: region.Key()}))
	near.Abort()
	d.settleAndAudit()
	full()
	require(d.next(events).Kind == fabric.Notified, "a notification has been lost")
	fails(d.next(events).Err, fabric.ErrReset)
	d.settleAndAudit()

	// So does a Close that waits. It tells of its loss, as a later Close does, or else Fabric.Close.
	send := func(c *fabric.Conn) func() error { return func() error { return c.Send(d.ctx, nil) } }
	_, far := d.connect(a, "", l, fabric.AcceptOptions{})
	heal := d.Delay(d.hosts[1], d.hosts[0], moment/10)
	succeeds(far.Send(d.ctx, nil))
	d.BlockAfter(d.hosts[1], d.hosts[0], 0, drillTimeout)
	closed := d.beside(func() { failsWithLoss(far.Close(), fabric.ErrReset) })
	d.settleAndAudit()
	heal()
	full()
	d.Reset(d.hosts[0], d.hosts[1])
	closed()
	_, far = d.connect(a, "", l, fabric.AcceptOptions{})
	d.loseInReset(1, send(far))
	failsWithLoss(far.Close(), fabric.ErrReset)
	succeeds(far.Close())
	near, _ = d.connect(a, "", l, fabric.AcceptOptions{})
	d.loseInReset(0, send(near))
	failsWithLoss(a.Close(), fabric.ErrReset)
	succeeds(b.Close())
}

func hasEnded(c *fabric.Conn) bool {
	select {
	case <-c.Done():
		return true
	default:
		return false
	}
}

// peerLosses requires that one call tells of a loss to an endpoint's peer, and that the next message has Gap.
func (d *drill) peerLosses() {
	p := d.endpointPair(fabric.Config{NoResume: true})
	lose := func() {
		p.pass(p.near, p.far)
		d.loseInReset(0, p.send)
	}
	gap := func() {
		failsWithLoss(p.send(), fabric.ErrNotExecuted)
		first, second := p.pass(p.near, p.far).Flags, p.pass(p.near, p.far).Flags
		require(first == fabric.Gap && second == 0, "after a loss, two messages have had the flags %v and %v", first, second)
	}
	remove := func() { p.near.Remove(p.far.Addr()) }
	for _, c := range []struct {
		inserted bool
		then     func()
		left     error // for the endpoint's Close
	}{
		{false, gap, nil},
		{false, func() { failsWithLoss(p.near.Shutdown(d.ctx), fabric.ErrReset) }, nil},
		{true, remove, fabric.ErrLost},
		{true, func() { failsWithLoss(p.insert().Close(), fabric.ErrReset) }, nil},
		{true, func() { p.restart(); p.pass(p.far, p.near); gap() }, nil},
		{false, func() { p.restart(); p.pass(p.far, p.near); failsWithLoss(p.send(), fabric.ErrRestarted) }, nil},

		// A reply passes the loss, and is lost too, while its peer is removed. The two losses are told as one.
		{true, func() {
			p.pass(p.far, p.near)
			d.loseInReset(0, func() error {
				must(p.near.Do(d.ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.Expected, Addr: p.far.Addr()}))
				d.beside(remove)
				return d.Sleep(d.ctx, moment/100)
			})
			gap()
		}, nil},
	} {
		if c.inserted {
			p.insert()
		}
		lose()
		c.then()
		fails(p.near.Close(), c.left)
		d.Audits.Audit(p.near)
		p.renew(fabric.EndpointOptions{})
	}
	p.sendBehindGoodbye(func(near, _ *fabric.Conn) { failsWithLoss(near.Close(), fabric.ErrRestarted) })
	if d.Buffer >= roomyBuffer {
		p.renew(fabric.EndpointOptions{})
		p.sendBehindGoodbye(func(_, far *fabric.Conn) { _ = far.Shutdown(d.ctx) }) // it is cut off
	}
	succeeds(p.a.Close())
}

// sendBehindGoodbye ends a session whose last message is held up. Until that is settled, a send waits with no dial, and the same
// peer may not connect afresh. A newcomer at the address settles it at once.
func (p *endpointPair) sendBehindGoodbye(leave func(near, far *fabric.Conn)) {
	near, far, heal := p.insert(), p.pass(p.near, p.far).Conn, p.Delay(p.hosts[0], p.hosts[1], moment/10)
	succeeds(p.send())
	p.BlockAfter(p.hosts[0], p.hosts[1], 0, patientTimeout)
	left := p.beside(func() { leave(near, far) })
	p.settleAndAudit()
	heal()
	clear(p.steps[:])
	p.post(fabric.Send, 0)
	p.staysEmpty(p.q)
	p.observed(core.Dialing, 0)

	heal = p.Partition(p.hosts[0], p.hosts[1])
	far.Abort()
	p.sleep(moment / 10)
	heal()
	fails(p.far.Send(p.within(moment/4), p.near.Addr(), nil), fabric.ErrNotExecuted)
	p.restart()
	p.pass(p.far, p.near)
	p.takes(0, left)
	failsWithLoss(p.next(p.q).Err, fabric.ErrNotExecuted)
}

// peerPatience requires that what waits for an endpoint's peer does so neither too briefly nor too long.
func (d *drill) peerPatience() {
	p := d.endpointPair(fabric.Config{})
	impatient := func(why string) { fails(p.near.Send(d.within(moment), p.far.Addr(), nil), fabric.ErrTimeout, why) }

	// The PeerTimeout runs from the first of the operations that still wait.
	heal := d.hosts[1].DropConnects()
	impatient("no answer from the host")
	d.sleep(2 * moment)
	p.post(fabric.Send, 0)
	d.sleep(patientTimeout / 2)
	d.takes(patientTimeout/2, func() { fails(p.send(), fabric.ErrNotExecuted) })
	fails(d.next(p.q).Err, fabric.ErrNotExecuted)
	d.staysEmpty(p.events) // it has never been a connection
	heal()

	// A dial that has reached the listener is kept for the next operation.
	clear(p.steps[:])
	resume := d.hosts[1].Pause()
	impatient("did not accept or reject")
	p.post(fabric.Send, 0)
	resume()
	succeeds(d.next(p.q).Err)
	p.observed(core.Dialing, 1)
	p.stays()

	// A shutdown gives WaitForListener one more PeerTimeout.
	p.renew(fabric.EndpointOptions{WaitForListener: true})
	heal = d.hosts[1].DropConnects()
	conn := p.insert()
	p.post(fabric.Send, 0)
	d.sleep(patientTimeout + moment)
	d.beside(func() {
		d.settleAndAudit()
		require(conn.Info().State == fabric.StateClosing && strings.Contains(conn.Info().Waiting, "handshake"), "a peer that is shut down has %+v", conn.Info())
	})
	d.takes(patientTimeout, func() { fails(conn.Shutdown(d.ctx), fabric.ErrTimeout) })
	fails(d.next(p.q).Err, fabric.ErrNotExecuted)
	succeeds(p.near.Shutdown(d.ctx)) // that failure has been told
	heal()
	p.shutDownLanes()
}

// stays requires that a peer which has left a message outlasts its PeerTimeout in the table, if by then the program needs it.
func (p *endpointPair) stays() {
	leave := func() *fabric.Conn {
		succeeds(p.far.Send(p.ctx, p.near.Addr(), nil))
		p.sleep(moment / 4)
		p.far.Remove(p.near.Addr())
		p.sleep(patientTimeout - moment)
		conn, _ := p.near.Lookup(p.far.Addr())
		return conn
	}
	conn := leave()
	resume := p.hosts[1].Pause()
	p.post(fabric.Send, 0)
	p.sleep(2 * moment)
	resume()
	succeeds(p.next(p.q).Err)
	require(leave() == conn && p.insert() == conn, "a peer has gone while it was being dialled")
	p.sleep(2 * moment)
	require(conn.Info().State == fabric.StateIdle, "a peer that has been inserted has %+v", conn.Info())
}

// shutDownLanes requires that a shutdown finishes the sends between its own lanes, takes no stranger, and returns its first failure.
func (p *endpointPair) shutDownLanes() {
	p.renew(fabric.EndpointOptions{Lanes: 2})
	conn, other := p.pass(p.far, p.near).Conn, p.near.Lanes()[1]
	stranger := p.endpoint(p.a, p.at(0, 0), fabric.EndpointOptions{})
	resume, nobody := p.hosts[1].Pause(), must(p.a.Resolve(p.ctx, p.at(1, port)))
	p.beside(func() {
		p.settleAndAudit()
		waiting := conn.Info().Waiting
		full := p.Buffer == LeastBuffer && waiting == "output waits for room in the socket" // not even the goodbye fits
		require(full || waiting == "a shutdown waits for the peer", "a peer that is shut down has %+v", conn.Info())
		fails(stranger.Send(p.within(moment/2), p.near.Addr(), nil), fabric.ErrNotExecuted)
		resume()
	})
	p.Delay(p.hosts[0], p.hosts[0], moment/1000) // the dials are still under way when the shutdown begins
	p.Delay(p.hosts[0], p.hosts[1], moment/100)
	must(p.q.Post(
		fabric.Op{Kind: fabric.Recv, Endpoint: other}, fabric.Op{Kind: fabric.Send, Endpoint: p.near, Addr: other.Addr()},
		fabric.Op{Kind: fabric.Send, Endpoint: p.near, Addr: nobody, ID: 1},
	))
	fails(p.near.Shutdown(p.ctx), fabric.ErrRefused)
	for range 3 {
		c := p.next(p.q)
		require((c.Err != nil) == (c.ID == 1), "during a shutdown, a %v with %v has ended with: %v", c.Kind, c.Addr, c.Err)
	}
	p.Audits.Audit(p.near, other)
}
