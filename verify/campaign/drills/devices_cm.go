package drills

import (
	"cmp"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

// rdmaCM requires that each failed call and each event of rdma_cm ends a connection with its true cause, that two NICs agree on
// the lower number of reads, and that a listener outlives everything but its device.
func (d *drill) rdmaCM() {
	d.refit(sim.RoCE)
	c := d.cmCouple("")
	c.failCalls()
	c.fakeEvents()
	c.disconnectEarly()
	c.queueRequests()
	c.close()
	for side := range 2 {
		d.agreeByCM(side)
	}
	d.listenByCM()
}

// A cmCouple is a dialer and a listener of rdma_cm, each on its bench, and their latest connection.
type cmCouple struct {
	d        *drill
	benches  [2]*driverBench
	listener core.CMListener
	conns    [2]core.CMConn
	phases   [2][]core.CMConnPhase // that the handlers have seen
}

func (d *drill) cmCouple(dialersRows string) *cmCouple {
	c := &cmCouple{d: d, benches: [2]*driverBench{d.driverBench(0, dialersRows, core.RDMAChoice{}), d.driverBench(1, "", core.RDMAChoice{})}}
	c.benches[0].cmNews = []core.CMEvent{}
	var err *core.Error
	c.listener, err = c.benches[1].stack.Listen(netip.AddrPortFrom(d.hosts[1].IPv4(), port))
	driverSays(err, "")
	c.benches[1].loops[0].Adopt(c.listener)
	return c
}

// travel lets a packet arrive.
func (c *cmCouple) travel() { c.d.sleep(c.d.Latency + 100*time.Microsecond) }

// reach runs one side until its connection is in a phase, or has ended.
func (c *cmCouple) reach(side int, phase core.CMConnPhase) *core.Error {
	b, conn := c.benches[side], c.conns[side]
	for turn := 0; conn.State().Phase < phase || len(b.jobs) > 0; turn++ {
		require(turn < 100, "side %d stays in %+v", side, conn.State())
		if len(b.jobs) == 0 {
			c.travel()
			b.stir()
		}
		b.settle()
	}
	return conn.State().Err
}

// begin takes a side's new connection as far as its queue pair.
func (c *cmCouple) begin(side int, conn core.CMConn) *core.Error {
	c.conns[side], c.phases[side] = conn, nil
	conn.Watch(benchHandlerFunc(func() { c.phases[side] = slices.Compact(append(c.phases[side], conn.State().Phase)) }))
	if err := c.reach(side, core.CMConnIdle); err != nil {
		return err
	}
	_, err := c.benches[side].keep(func(done pairDone) { conn.NewQueuePair(core.Sharing{}, done) })
	return err
}

// call takes a new dial as far as the listener's backlog.
func (c *cmCouple) call() *core.Error {
	if err := c.begin(0, c.benches[0].loops[0].Dial(netip.Addr{}, c.listener.LocalAddr())); err != nil {
		return err
	}
	c.conns[0].Connect([]byte("hello"))
	c.conns[0].Reject(nil) // only the first answer counts
	return c.reach(0, core.CMConnConnecting)
}

// request waits for the listener's next request.
func (c *cmCouple) request() core.CMConn {
	for turn := 0; ; turn++ {
		c.travel()
		conn, err := c.listener.Accept()
		require(err == nil && turn < 100, "no request has come: %v", err)
		if conn != nil {
			return conn
		}
	}
}

// connect takes a new connection through all its phases, and returns the first error of either side.
func (c *cmCouple) connect() *core.Error {
	if err := c.call(); err != nil {
		return err
	}
	if err := c.begin(1, c.request()); err != nil {
		return err
	}
	c.conns[1].Accept(nil)
	if err := c.reach(1, core.CMConnConnecting); err != nil {
		return err
	}
	if err := c.reach(0, core.CMConnEstablished); err != nil {
		return err
	}
	return c.reach(1, core.CMConnEstablished)
}

// hangUp also requires that a connection which is closed does nothing more.
func (c *cmCouple) hangUp() {
	for side, b := range c.benches {
		if conn := c.conns[side]; conn != nil {
			conn.Close()
			conn.Close()
			conn.Accept(nil)
			_, err := benchResult(b, func(done pairDone) { conn.NewQueuePair(core.Sharing{}, done) })
			driverSays(err, "closed")
		}
		c.conns[side] = nil
		b.closePairs()
	}
}

func (c *cmCouple) close() {
	c.listener.Close()
	c.hangUp()
	c.benches[0].close()
	c.benches[1].close()
}

// failCalls requires that each call of rdma_cm which fails ends the connection, with the right kind of error.
func (c *cmCouple) failCalls() {
	try := func() *core.Error {
		defer c.hangUp()
		return c.connect()
	}
	near, far := c.benches[0].host, c.benches[1].host
	failInTurn(near, []sim.Call{"rdma_create_event_channel", "rdma_create_id", "rdma_resolve_addr", "rdma_resolve_route", "rdma_init_qp_attr", "rdma_connect", "rdma_establish"}, try)
	failInTurn(far, []sim.Call{"rdma_create_event_channel", "rdma_migrate_id", "ibv_modify_qp", "rdma_accept"}, try)
	for _, f := range []struct {
		call  sim.Call
		errno syscall.Errno
		says  string
	}{
		{"rdma_create_event_channel", syscall.ENOSYS, "librdmacm is not installed"}, {"rdma_resolve_addr", syscall.ENODEV, "unreachable ENODEV: no RDMA device serves"},
		{"rdma_get_cm_event", syscall.EIO, "device-gone EIO: take an rdma_cm event"}, {"rdma_get_cm_event", syscall.EINTR, ""},
		{"rdma_init_qp_attr", syscall.EINVAL, "reset EINVAL"}, {"rdma_connect", syscall.EADDRINUSE, "reset"},
		{"rdma_connect", syscall.EADDRNOTAVAIL, "reset"}, {"rdma_connect", syscall.EINVAL, "system"},
	} {
		near.FailCall(f.call, 1, f.errno)
		driverSays(try(), f.says)
	}
	c.benches[0].refusals["watch"] = core.ENOSPC
	driverSays(try(), "ENOSPC")
}

// fakeEvents gives a dialer each event that tells of trouble, and requires the error that goes with it.
func (c *cmCouple) fakeEvents() {
	type event = core.CMEvent
	b, data := c.benches[0], core.CMParams{Data: []byte("no")}
	for _, e := range []struct {
		event
		says string
	}{
		{event{Kind: core.CMRejected, Reason: core.RejectNoListener, Params: data}, "refused"}, {event{Kind: core.CMRejected, Errno: core.ECONNREFUSED}, "refused"},
		{event{Kind: core.CMRejected, Reason: core.RejectByPeer, Params: data}, "rejected ok: "}, {event{Kind: core.CMRejected, Errno: core.ECONNRESET, Params: data}, "rejected ok: "},
		{event{Kind: core.CMRejected, Reason: core.RejectByPeer}, "has dropped the request"}, {event{Kind: core.CMRejected, Reason: core.RejectTimeout, Params: data}, "has timed out"},
		{event{Kind: core.CMAddrError}, "unreachable"}, {event{Kind: core.CMRouteError}, "unreachable"}, {event{Kind: core.CMConnectError}, "reset"},
		{event{Kind: core.CMDeviceRemoved}, "device-gone"}, {event{Kind: core.CMAddrChanged}, ""},
	} {
		b.cmNews, c.conns[0] = []core.CMEvent{e.event}, b.loops[0].Dial(netip.Addr{}, c.listener.LocalAddr())
		c.conns[0].Watch(new(benchHandler))
		driverSays(c.reach(0, core.CMConnIdle), e.says)
		require((len(b.watches) == 0) == (e.says != ""), "after %v, %d descriptors are watched", e.Kind, len(b.watches))
		c.hangUp()
	}
}

// disconnectEarly has the dialer leave while the listener's accept is still with its worker. It has been connected all the same.
func (c *cmCouple) disconnectEarly() {
	driverSays(cmp.Or(c.call(), c.begin(1, c.request())), "")
	far := c.benches[1]
	c.conns[1].Accept(nil)
	far.step()
	driverSays(c.reach(0, core.CMConnEstablished), "")
	c.conns[0].Close()
	c.benches[0].settle()
	for range 10 {
		c.travel()
		far.stir()
	}
	require(c.conns[1].State().Phase == core.CMConnConnecting, "under its accept, a connection is in %+v", c.conns[1].State())
	far.settle()
	seen := c.phases[1]
	require(c.conns[1].State().Err == core.EOF && slices.Contains(seen, core.CMConnEstablished) && seen[len(seen)-1] == core.CMConnEnded, "its handler has seen the phases %v", seen)
	c.hangUp()
}

// queueRequests requires that a listener takes no event while a request moves to its own channel, and then goes on as it was told.
func (c *cmCouple) queueRequests() {
	far, told := c.benches[1], new(benchHandler)
	for _, then := range []string{"goes on", "cannot watch", "is paused", "is closed"} {
		driverSays(cmp.Or(c.listener.Watch(core.Readable, told), c.call()), "")
		c.conns[1] = c.request()
		trap := far.host.FailCall("rdma_get_cm_event", 1, syscall.EIO)
		conn, err := c.listener.Accept()
		require(conn == nil && cmp.Or(err, c.listener.Watch(core.Readable, told)) == nil && len(far.watches) == 0, "while a request moves, an accept gives %v", err)
		trap.Disarm()
		switch then {
		case "cannot watch":
			far.refusals["watch"] = core.ENOSPC
		case "is paused":
			c.listener.Watch(0, told)
		case "is closed":
			c.listener.Close()
		}
		*told = nil
		far.settle()
		far.stir()
		want := map[string]benchHandler{"goes on": {core.Readable}, "cannot watch": {core.Broken}}[then]
		require(slices.Equal(*told, want), "a listener that %s is told %v", then, *told)
		c.hangUp()
	}
}

// agreeByCM gives one side a NIC with few reads, and the dialer a GID that it prefers to the one that rdma_cm picks.
func (d *drill) agreeByCM(weak int) {
	const reads, picked = 4, 7
	ip := d.hosts[0].IPv4().String()
	c := d.cmCouple("sim0 1 7 v1 " + ip + " eth0; sim0 1 99 v2 " + ip + " eth0")
	c.benches[weak].info = func(n *core.NICInfo) { n.MaxResponderReads = reads }
	driverSays(c.connect(), "")
	for side, b := range c.benches {
		toReceive, toSend := b.attrs[len(b.attrs)-2], b.attrs[len(b.attrs)-1]
		require(toReceive.ResponderReads == reads && toSend.InitiatorReads == reads, "side %d is connected with %+v", side, b.attrs)
	}
	near := c.benches[0]
	answer, at := near.heard[len(near.heard)-1].Params, near.pairs[0].Info().Where
	require(answer.ResponderReads == reads && answer.InitiatorReads == reads && at.GID == picked && at.Protocol == "RoCE v1", "the dialer has %+v, on %+v", answer, at)
	c.close()
}

// listenByCM requires that a listener gets over the failures that can pass, and reports the others.
func (d *drill) listenByCM() {
	b := d.driverBench(1, "", core.RDMAChoice{})
	listen := func(addr string) (core.CMListener, *core.Error) {
		l, err := b.stack.Listen(netip.MustParseAddrPort(addr))
		if err == nil {
			b.loops[0].Adopt(l)
		}
		return l, err
	}
	for _, c := range []struct {
		addr  string
		call  sim.Call
		errno syscall.Errno
		times int
		says  string
	}{
		{"0.0.0.0:0", "rdma_listen", syscall.EADDRINUSE, 7, ""}, {"0.0.0.0:0", "rdma_listen", syscall.EADDRINUSE, 8, "EADDRINUSE"},
		{"0.0.0.0:9", "rdma_listen", syscall.EADDRINUSE, 1, "EADDRINUSE"}, {"0.0.0.0:0", "rdma_create_id", syscall.EMFILE, 1, "EMFILE"},
		{"[::]:9", "rdma_bind_addr", syscall.EAFNOSUPPORT, 1, ""}, {"[::1]:9", "rdma_bind_addr", syscall.EAFNOSUPPORT, 1, "EAFNOSUPPORT"},
		{"[::]:9", "rdma_bind_addr", syscall.ENODEV, 1, "no RDMA device serves"}, {"[::]:9", "rdma_create_event_channel", syscall.ENOSYS, 1, "librdmacm"},
	} {
		for nth := range c.times {
			b.host.FailCall(c.call, nth+1, c.errno)
		}
		l, err := listen(c.addr)
		driverSays(err, c.says)
		if err == nil {
			l.Close()
			l.Close()
			require(l.LocalAddr().Addr().Is4() && l.Watch(core.Readable, new(benchHandler)) == nil && len(b.watches) == 0, "a listener on %v is watched after its close", l.LocalAddr())
			b.settle()
		}
	}
	l, _ := listen(d.at(1, port))
	accept := func(says string) {
		conn, err := l.Accept()
		driverSays(err, says)
		require(conn == nil, "a request has come from nobody")
	}
	accept("")
	b.host.FailCall("rdma_get_cm_event", 1, syscall.EINTR)
	accept("")
	b.host.FailCall("rdma_get_cm_event", 1, syscall.ENOMEM)
	accept("limit")
	b.host.RemoveNIC()
	accept("device-gone")
	accept("device-gone")
	require(l.Watch(core.Readable, new(benchHandler)) == nil && len(b.watches) == 0, "a listener is watched after the loss of its device")
	l.Close()
	b.close()
}
