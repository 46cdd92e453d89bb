package drills

import (
	"errors"

	"github.com/fabric/fabric"
)

// departures follows the peers of an endpoint as they leave and come back: their slots, their messages and what waits for them.
func (d *drill) departures() {
	a, b := d.open(0, fabric.Config{}), d.open(1, fabric.Config{MaxConns: 1})
	events := newQueue(b)
	ep := d.endpoint(b, d.at(1, 0), fabric.EndpointOptions{Queue: events, WaitForListener: true})
	var peers [3]*fabric.Endpoint
	for i := range peers {
		peers[i] = d.endpoint(a, d.at(0, port+i), fabric.EndpointOptions{})
	}
	send := func(from int, text string) error { return peers[from].Send(d.ctx, ep.Addr(), []byte(text)) }
	closed := func(peer int, kind error) {
		c := d.next(events)
		require(c.Kind == fabric.Closed && c.Conn.RemoteAddr() == peers[peer].Addr(), "the queue has a %v of %v", c.Kind, c.Conn)
		fails(c.Err, kind)
	}

	// A peer has its slot until its final event has been collected.
	succeeds(send(0, "first"))
	d.receives(ep, fabric.Addr{}, "first")
	fails(errOf(ep.Peer(peers[1].Addr())), fabric.ErrLimit, "MaxConns")
	succeeds(peers[0].Close())
	d.sleep(moment)
	fails(send(1, "refused"), fabric.ErrLimit, "MaxConns")
	closed(0, fabric.ErrShutdown)

	// One that has left messages has none. It stays in the table for a PeerTimeout, and its messages for good.
	succeeds(errors.Join(send(1, "early"), send(1, "late"), peers[1].Close()))
	d.sleep(moment)
	succeeds(send(2, "other"))
	d.receives(ep, peers[2].Addr(), "other")
	fails(errOf(ep.Peer(peers[1].Addr())), fabric.ErrLimit, "MaxConns")
	fails(ep.Send(d.ctx, peers[1].Addr(), nil), fabric.ErrLimit, "MaxConns")
	d.receives(ep, peers[1].Addr(), "early")
	d.sleep(drillTimeout - 4*moment)
	_, before := ep.Lookup(peers[1].Addr())
	d.sleep(4 * moment)
	_, after := ep.Lookup(peers[1].Addr())
	require(before && !after, "a peer that has left was in the table: %t, and then: %t", before, after)
	closed(1, fabric.ErrShutdown)
	d.receives(ep, peers[1].Addr(), "late")

	// What waits for an address goes to its next life, and what waits for a Conn does not.
	addr := peers[2].Addr()
	handle := must(ep.Peer(addr))
	succeeds(peers[2].Close())
	d.sleep(moment)
	require(handle.Info().State == fabric.StateIdle, "a peer with nothing to do is %s", handle.Info().State)
	stale := d.beside(func() { fails(errOf(handle.Recv(d.ctx, nil)), fabric.ErrRestarted) })
	moved := d.beside(func() { d.receives(ep, addr, "again") })
	sent := d.beside(func() { succeeds(ep.Send(d.ctx, addr, []byte("welcome"))) })
	d.sleep(moment / 10)
	require(handle.Info().State == fabric.StateConnecting, "a peer that is being dialled is %s", handle.Info().State)
	peers[2] = d.endpoint(a, addr.String(), fabric.EndpointOptions{})
	succeeds(send(2, "again"))
	d.receives(peers[2], fabric.Addr{}, "welcome")
	stale()
	moved()
	sent()
	d.Audits.Audit()
	closed(2, fabric.ErrRestarted)
}

// removals takes peers from an endpoint at awkward moments: with messages in doubt or unreceived, and in mid-handshake.
func (d *drill) removals() {
	a, b := d.open(0, fabric.Config{}), d.open(1, fabric.Config{})
	near, far := d.endpoint(a, d.at(0, port), fabric.EndpointOptions{WaitForListener: true}), d.endpoint(b, d.at(1, port), fabric.EndpointOptions{})
	if d.Buffer >= 64 { // a socket must take a message beside a heartbeat, with no acknowledgment
		d.loseByRemoval(newQueue(a), near, far)
	}

	// Remove discards the messages of a peer that has left, also once that is out of the table.
	succeeds(errors.Join(near.Send(d.ctx, far.Addr(), nil), near.Close()))
	d.sleep(drillTimeout + moment)
	require(b.Stats().BufferedBytes > 0 && far.Remove(near.Addr()), "a peer's message has gone with the peer")
	require(b.Stats().BufferedBytes == 0 && !far.Remove(near.Addr()), "a peer's message has outlived Remove")

	// An accept that is under way ends with an abort, and when a newcomer has the address.
	addr := d.nearAddr(port + 1)
	for _, end := range []func(handle *fabric.Conn){
		(*fabric.Conn).Abort,
		func(*fabric.Conn) {
			d.Reset(d.hosts[0], d.hosts[1])
			near.Abort()
			near = d.endpoint(a, addr.String(), fabric.EndpointOptions{})
			succeeds(near.Send(d.within(5*moment), far.Addr(), []byte("new")))
			d.receives(far, addr, "new")
		},
	} {
		near = d.endpoint(a, addr.String(), fabric.EndpointOptions{})
		handle, heal := must(far.Peer(addr)), d.Delay(d.hosts[1], d.hosts[0], moment/10)
		must(newQueue(a).Post(fabric.Op{Kind: fabric.Recv, Endpoint: near, Addr: far.Addr()}))
		for began := d.Now(); handle.Info().State != fabric.StateConnecting; d.sleep(moment / 30) {
			require(d.Now()-began < 5*moment, "a peer that is being accepted is %s", handle.Info().State)
		}
		end(handle)
		require(b.Stats().PendingHandshakes == 0, "an accept has outlived its peer")
		heal()
		near.Abort()
		d.settleAndAudit()
	}

	// An endpoint that closes while Admit is asked takes no peer.
	var picky *fabric.Endpoint
	picky = d.endpoint(b, d.at(1, 0), fabric.EndpointOptions{Admit: func(fabric.Applicant) error { return picky.Close() }})
	fails(d.endpoint(a, d.at(0, 0), fabric.EndpointOptions{}).Send(d.within(5*moment), picky.Addr(), nil), fabric.ErrRefused)
	d.Audits.Audit(picky)

	// A libfabric peer that says that it is behind a firewall is never dialled.
	const firewall = 1
	hidden := d.nearAddr(port + 2)
	handle := must(far.Peer(hidden))
	data := cEndpointData(1, firewall, port+2, 9)
	must(d.open(0, fabric.Config{Plain: true}).Dial(d.ctx, far.Addr().String(), fabric.DialOptions{Data: data})).Abort()
	d.sleep(moment)
	d.takes(0, func() { fails(handle.Send(d.ctx, nil), fabric.ErrUnreachable, "firewall") })
}

// loseByRemoval requires that sends wait until the fate of earlier ones is known. Then the first that can tell of the loss does so, and no other.
func (d *drill) loseByRemoval(q *fabric.Queue, near, far *fabric.Endpoint) {
	succeeds(near.Send(d.ctx, far.Addr(), []byte("first")))
	d.receives(far, near.Addr(), "first")
	d.sleep(moment / 4)
	heal := d.Partition(d.hosts[0], d.hosts[1])
	succeeds(near.Send(d.ctx, far.Addr(), nil))
	removed := d.beside(func() { near.Remove(far.Addr()) })
	d.sleep(drillTimeout / 2)
	send := func(id uint64, flags fabric.Flags, text string) fabric.Op {
		return fabric.Op{Kind: fabric.Send, ID: id, Endpoint: near, Addr: far.Addr(), Flags: flags, Buf: []byte(text)}
	}
	if d.dice.OneIn(3) { // they come afterwards
		removed()
	}
	must(q.Post(send(0, fabric.Expected, "reply"), send(1, 0, "refused"), send(2, 0, "next")))
	removed()
	c := d.next(q)
	require(c.ID == 1 && errors.Is(c.Err, fabric.ErrLost) && errors.Is(c.Err, fabric.ErrNotExecuted), "after a loss, send %d has ended with: %v", c.ID, c.Err)
	heal()
	c = must(far.Do(d.within(2*drillTimeout), fabric.Op{Kind: fabric.Recv, Buf: make([]byte, 8)}))
	require(c.N == len("reply") && c.Flags == fabric.Gap, "after a loss, %d bytes have come with the flags %v", c.N, c.Flags)
	d.receives(far, near.Addr(), "next")
}
