package drills

import (
	"errors"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
)

// restartProbes requires that after a reset one dial, of a quarter of PeerTimeout at most, finds out whether the peer has restarted.
// There is none if nothing waits, if the peer has said goodbye, if it is libfabric, or if the program has never addressed it.
func (d *drill) restartProbes() {
	p := d.endpointPair(fabric.Config{NoResume: true})
	probe := func(conn *fabric.Conn, waiting fabric.Kind, fault func(), wait time.Duration, kind error, dials bool) {
		must(p.q.Post(fabric.Op{Kind: waiting, Conn: conn, Flags: map[fabric.Kind]fabric.Flags{fabric.Send: fabric.Delivered}[waiting]}))
		d.sleep(moment / 4)
		clear(p.steps[:])
		fault()
		p.reset()
		fails(d.nextAfter(wait, p.q).Err, kind)
		d.settleAndAudit()
		require((p.steps[core.Dialing] > 0) == dials, "a reset has led to %d dials", p.steps[core.Dialing])
		p.observed(core.LinkLost, 1)
	}
	connect := func() *fabric.Conn {
		p.pass(p.near, p.far)
		conn, _ := p.near.Lookup(p.far.Addr())
		return conn
	}
	nothing := func() {}
	probe(p.pass(p.far, p.near).Conn, fabric.Recv, nothing, 0, fabric.ErrReset, false)
	probe(connect(), fabric.Send, p.restart, 0, fabric.ErrRestarted, true)
	probe(connect(), fabric.Recv, p.restart, 0, fabric.ErrRestarted, true)
	probe(connect(), fabric.Recv, nothing, 0, fabric.ErrReset, true)
	probe(connect(), fabric.Recv, func() { p.far.Remove(p.near.Addr()); d.sleep(moment / 4) }, 0, fabric.ErrShutdown, false)

	connect()
	clear(p.steps[:])
	p.reset()
	d.settleAndAudit()
	p.observed(core.Dialing, 0)

	// A send that comes during the probe does not put it off, and has a whole PeerTimeout.
	var heal func()
	probe(connect(), fabric.Recv, func() {
		heal = d.hosts[1].DropConnects()
		d.beside(func() {
			d.sleep(moment)
			d.takes(patientTimeout, func() { fails(p.send(), fabric.ErrNotExecuted) })
		})
	}, patientTimeout/4, fabric.ErrReset, true)
	d.sleep(patientTimeout)
	heal()

	probe(connect(), fabric.Send, p.vanish, 0, fabric.ErrReset, true)
	_, known := p.near.Lookup(p.far.Addr())
	require(!known, "a peer that has gone is still in the table")

	p.b = d.open(1, fabric.Config{PeerTimeout: patientTimeout, Plain: true})
	p.renew(fabric.EndpointOptions{Lanes: 2})
	probe(connect(), fabric.Recv, nothing, 0, fabric.ErrReset, false)
	p.spareLibfabricLane()
	untagged, _ := d.connect(p.a, "", d.listen(p.b, fabric.ListenOptions{}), fabric.AcceptOptions{})
	fails(errOf(untagged.Do(d.within(moment), fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged})), errors.ErrUnsupported)
}

// spareLibfabricLane requires that a dial from another lane fails, and that libfabric does not take it for a new one from lane 0.
func (p *endpointPair) spareLibfabricLane() {
	for _, info := range []fabric.ConnInfo{p.pass(p.near, p.far).Conn.Info(), p.insert().Info()} {
		require(info.EagerLimit > 0 && info.Data == nil && info.Local != info.Remote, "with libfabric's protocol, a peer has %+v", info)
	}
	q := must(p.b.NewQueue(fabric.QueueOptions{}))
	must(q.Post(fabric.Op{Kind: fabric.Recv, Endpoint: p.far, Addr: p.near.Addr()}))
	fails(p.near.Lanes()[1].Send(p.ctx, p.far.Addr(), nil), errors.ErrUnsupported, "lane 0")
	p.staysEmpty(q)
	p.observed(core.LinkLost, 0)
}

// restarts requires that a newcomer at a peer's address is served at once, whatever is left of the old peer, but that it evicts no live one.
func (d *drill) restarts() {
	p := d.endpointPair(fabric.Config{MaxConns: 1})
	plain := d.open(1, fabric.Config{PeerTimeout: patientTimeout, Plain: true})
	p.restartAtLimit()
	p.renew(fabric.EndpointOptions{})
	p.restartAsLibfabric(plain)

	// A queue pair does not tell that its peer has gone, so the owner of the address takes over without a second try.
	p.scheme = ""
	p.renew(fabric.EndpointOptions{})
	old := p.pass(p.far, p.near).Conn
	twin := d.endpoint(plain, d.at(1, 0), fabric.EndpointOptions{Advertise: p.far.Addr().String()})
	fails(twin.Send(d.within(moment/2), p.near.Addr(), nil), fabric.ErrNotExecuted)
	twin.Abort()
	require(p.pass(p.far, p.near).Conn == old && old.Info().Transport == "verbs", "a live peer has become %+v", old.Info())
	p.restart()
	retries := p.b.Stats().DialRetries
	require(p.pass(p.far, p.near).Conn != old && p.b.Stats().DialRetries == retries, "a newcomer has the old Conn, or has had to try again")
	p.ends(old, fabric.ErrRestarted)

	for _, c := range [][2]string{{"", "tcp"}, {"rdma://", "verbs"}} {
		idle := must(d.endpoint(p.b, c[0]+d.at(1, 0), fabric.EndpointOptions{}).Peer(p.near.Addr()))
		require(idle.Info().Transport == c[1], "a peer that has never connected has %+v", idle.Info())
	}

	// Every lane ends with the listener that they share.
	lane := d.endpoint(p.a, "rdma://"+d.at(0, 0), fabric.EndpointOptions{Lanes: 2}).Lanes()[1]
	must(p.q.Post(fabric.Op{Kind: fabric.Recv, Endpoint: lane}))
	d.hosts[0].RemoveNIC()
	fails(d.next(p.q).Err, fabric.ErrDeviceGone)
	fails(errOf(lane.Do(d.within(moment), fabric.Op{Kind: fabric.Recv})), fabric.ErrDeviceGone)
}

// restartAtLimit restarts the one peer for which there is room. Only one of its old lives may exceed MaxConns.
func (p *endpointPair) restartAtLimit() {
	// The old link looks sound, until the request makes the endpoint send a heartbeat on it.
	first := p.insert()
	p.pass(p.far, p.near)
	p.restart()
	second := p.pass(p.far, p.near).Conn
	require(second != first && second == p.insert(), "a newcomer has the wrong Conn")
	p.observed(core.LinkLost, 2) // the reset, and the end of the wait for a resumption

	// While the old life's event is uncollected, the new one may connect again, but a third may not.
	heal := p.Partition(p.hosts[0], p.hosts[1])
	must(p.far.Peer(p.near.Addr())).Abort()
	p.reset()
	heal()
	require(p.pass(p.far, p.near).Conn == second, "a peer that has dialled afresh has a new Conn")
	p.observed(core.LinkLost, 2)
	p.restart()
	fails(p.far.Send(p.ctx, p.near.Addr(), nil), fabric.ErrLimit)
	p.ends(first, fabric.ErrRestarted)

	// A peer's final event waits for the messages that it has left with a goodbye.
	third := p.pass(p.far, p.near).Conn
	p.ends(second, fabric.ErrRestarted)
	succeeds(errors.Join(p.far.Send(p.ctx, p.near.Addr(), []byte("old")), p.far.Close()))
	p.restart()
	succeeds(p.far.Send(p.ctx, p.near.Addr(), []byte("new")))
	p.staysEmpty(p.events)
	p.receives(p.near, p.far.Addr(), "old")
	p.receives(p.near, p.far.Addr(), "new")
	p.settleAndAudit()
	fourth := p.insert()

	// A dial of our own that finds a newcomer beyond the limit ends the old life, and adds none.
	p.restart()
	p.post(fabric.Recv, 0)
	p.reset()
	fails(p.nextAfter(patientTimeout/5, p.q).Err, fabric.ErrRestarted)
	p.ends(third, fabric.ErrRestarted)
	p.ends(fourth, fabric.ErrRestarted)
}

// restartAsLibfabric has a peer come back with libfabric's protocol, which refuses a send that has waited for it.
func (p *endpointPair) restartAsLibfabric(plain *fabric.Fabric) {
	old := p.insert()
	p.pass(p.near, p.far)
	succeeds(p.far.Close())
	p.far = p.endpoint(plain, p.far.Addr().String(), fabric.EndpointOptions{})
	p.settleAndAudit()
	p.post(fabric.Send, fabric.Expected)
	fails(p.next(p.q).Err, errors.ErrUnsupported)
	p.settleAndAudit()
	p.ends(old, fabric.ErrRestarted)

	// Its next life replaces the connection, since libfabric has no heartbeats to try it with.
	old = p.insert()
	require(old.Info().Sending == 0, "a peer with nothing to do has %+v", old.Info())
	clear(p.steps[:])
	p.vanish()
	p.far = p.endpoint(plain, p.far.Addr().String(), fabric.EndpointOptions{})
	p.pass(p.far, p.near)
	p.ends(old, fabric.ErrRestarted)
	p.observed(core.LinkLost, 1)
}
