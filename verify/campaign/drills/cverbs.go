package drills

import (
	"bytes"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/tap"
	"github.com/fabric/fabric/verify/workload"
)

// longestToC is the MaxPlainMessage of these drills.
const longestToC = 2 << 10

// A postTally counts what a Fabric has given its NIC.
type postTally struct {
	transfers, receives int
	probes              int            // iWARP's, which are empty reads
	rights              core.NICAccess // of the last registration
	immediate           uint32         // of the last send
	registering         func()         // if set, runs once, at the start of the next registration
}

type (
	talliedDomain struct {
		core.Domain
		*postTally
	}
	talliedQP struct {
		core.QP
		*postTally
	}
)

func (m talliedDomain) Register(memory []byte, access core.NICAccess) (core.MR, core.Errno) {
	if meanwhile := m.registering; meanwhile != nil {
		m.registering = nil
		meanwhile()
	}
	m.rights = access
	return m.Domain.Register(memory, access)
}

func (m talliedDomain) NewQP(config core.QPConfig) (core.QP, core.Errno) {
	qp, errno := m.Domain.NewQP(config)
	return talliedQP{qp, m.postTally}, errno
}

func (q talliedQP) PostSend(work []core.SendWork) (int, core.Errno) {
	for _, w := range work {
		q.immediate = w.Immediate
		if len(w.Segments) > 0 && len(w.Segments[0].Buf) > 0 {
			q.transfers++
		} else if w.Verb == core.VerbRead {
			q.probes++
		}
	}
	return q.QP.PostSend(work)
}

func (q talliedQP) PostRecv(work []core.RecvWork) (int, core.Errno) {
	q.receives += len(work)
	return q.QP.PostRecv(work)
}

// A cCouple is two Fabrics that speak C's protocols on verbs, and their latest connection. The listener stands in for C.
type cCouple struct {
	*drill
	a, b         *fabric.Fabric
	tallies      [2]postTally
	scheme       string
	listener     *fabric.Listener
	near, far    *fabric.Conn
	ours, theirs []byte // each in a region
	region       *fabric.Region
	key          fabric.Key // to theirs
	queues       [2]*fabric.Queue
}

func (d *drill) cCouple() *cCouple {
	c := &cCouple{drill: d, scheme: workload.Pick(d.dice, "rdma://", "dapl://")}
	if d.nic.Kind == sim.IWARP {
		c.scheme = "rdma://"
	}
	open := func(host, window int) *fabric.Fabric {
		return d.open(host, fabric.Config{Plain: true, Window: window, RDMA: fabric.RDMAConfig{MaxPlainMessage: longestToC}, Host: tappedHost{d.hosts[host], func(seams *core.Host) {
			device, _ := seams.Device() // the host has a NIC
			device = tap.Domains(device, func(m core.Domain) core.Domain { return talliedDomain{m, &c.tallies[host]} })
			seams.Device = func() (core.Device, *core.Error) { return device, nil }
		}}})
	}
	c.a, c.b = open(0, 1<<10), open(1, 0)
	c.listener = must(c.b.Listen(d.ctx, c.scheme+d.at(1, port), fabric.ListenOptions{}))
	c.queues = [2]*fabric.Queue{newQueue(c.a), newQueue(c.b)}
	return c
}

func (c *cCouple) redial() {
	if c.near != nil {
		c.near.Abort()
		c.far.Abort()
	}
	c.tallies = [2]postTally{}
	c.near, c.far = c.connect(c.a, c.scheme, c.listener, fabric.AcceptOptions{})
}

// lend makes both regions, and has the dialer's NIC register its own.
func (c *cCouple) lend(size int) {
	c.ours, c.theirs = make([]byte, size), make([]byte, size)
	c.region = must(c.a.Register(c.ours, fabric.RegionOptions{}))
	c.key = fabric.RawKey(must(must(c.b.Register(c.theirs, fabric.RegionOptions{})).Grant(c.far, c.theirs, readWrite)).Raw())
	succeeds(c.near.Write(c.ctx, c.key, 0, c.ours[:1]))
	c.sleep(moment / 8)
}

func (c *cCouple) post(side, n int, op fabric.Op) int {
	return must(c.queues[side].Post(slices.Repeat([]fabric.Op{op}, n)...))
}

// finish requires that so many of a side's operations succeed, before a probe could help them.
func (c *cCouple) finish(side, n int) {
	if n == 0 {
		return
	}
	done := make([]fabric.Completion, n)
	must(c.queues[side].Wait(c.within(moment/2), done, n))
	for i := range done {
		succeeds(done[i].Err)
	}
}

// betweenProbes waits until the dialer's next probe has been answered.
func (c *cCouple) betweenProbes() {
	succeeds(c.hosts[0].AwaitCall(c.within(3*moment), "ibv_post_send", 1))
	c.sleep(moment / 4)
}

// cPipelines requires that as many transfers to C are in flight as the manual says, that just those which it names are copied, that
// no staged byte is overwritten too soon, and that the receives double whenever C has used them all.
func (d *drill) cPipelines() {
	c := d.cCouple()
	c.redial()
	c.doubleReceives()
	must(c.near.Do(c.ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.WithData, Data: 1}))
	require(c.tallies[0].immediate == map[string]uint32{"rdma://": 1, "dapl://": 1 << 24}[c.scheme], "by %s, 1 has gone as %#x", c.scheme, c.tallies[0].immediate)
	must(c.far.Recv(c.ctx, nil))
	c.lend(64 << 10)
	for _, burst := range []cBurst{
		{fabric.Send, 1024, true, false, 60}, {fabric.Send, 1025, true, true, 60}, {fabric.Write, 8, true, true, 60},
		{fabric.Read, 8, true, true, 1}, {fabric.Write, 1500, false, false, 42}, {fabric.Read, 1500, false, false, 42},
	} {
		c.burst(burst)
	}
	c.stageUnderPause()
	d.closeAll()

	d.refit(sim.IWARP)
	c = d.cCouple()
	c.redial()
	c.exchange(c.near, c.far)
	c.exchange(c.far, c.near)
	require(c.tallies[1].receives == 64+1, "iWARP has begun with %d receives", c.tallies[1].receives-1)
	c.lend(8 << 10)
	c.burst(cBurst{fabric.Send, 1025, true, true, 1})
	c.burst(cBurst{fabric.Write, 8, true, true, 30})
	c.burst(cBurst{fabric.Read, 8, true, false, 1})
	words := must(c.b.Register(c.theirs, fabric.RegionOptions{NICAtomics: true}))
	fails(errOf(words.Grant(c.far, c.theirs, fabric.RemoteAtomic)), errors.ErrUnsupported, "a device that has them")
}

func (c *cCouple) doubleReceives() {
	received := 0
	for _, round := range [][2]int{{1, 2}, {2, 4}, {3, 4}, {4, 8}, {8, 16}, {16, 32}, {32, 64}, {64, 64}} {
		resume, messages := c.hosts[1].Pause(), round[0]
		c.finish(0, c.post(0, messages, fabric.Op{Kind: fabric.Send, Conn: c.near}))
		c.sleep(moment / 10)
		resume()
		c.finish(1, c.post(1, messages, fabric.Op{Kind: fabric.Recv, Conn: c.far}))
		c.sleep(moment / 10)
		received += messages
		require(c.tallies[1].receives-received == round[1], "after %d messages at once, %d receives are posted", messages, c.tallies[1].receives-received)
	}
}

// A cBurst is a few more transfers than can be in flight. Where the staging or iWARP's reads set the bound, it is good to one.
type cBurst struct {
	kind             fabric.Kind
	size             int
	inRegion, direct bool
	inFlight         int // 1 for a burst that fills nothing
}

func (c *cCouple) burst(b cBurst) {
	n, sent, received := b.inFlight+3, c.queues[0], c.queues[1]
	ours, theirs, text := c.ours, c.theirs, workload.Noise(c.Jitter+uint64(b.kind), n*b.size)
	if !b.inRegion {
		ours = make([]byte, len(text))
	}
	stride := min(b.size, (len(theirs)-b.size)/n) // long transfers overlap
	text = text[:(n-1)*stride+b.size]
	clear(ours)
	clear(theirs)
	copy(map[bool][]byte{true: theirs, false: ours}[b.kind == fabric.Read], text)
	var ops, receives []fabric.Op
	for i := range n {
		op := fabric.Op{Kind: b.kind, Conn: c.near, Buf: ours[i*stride:][:b.size], Key: c.key, Offset: uint64(i * stride)}
		if b.kind == fabric.Send {
			op.Key, op.Offset, receives = fabric.Key{}, 0, append(receives, fabric.Op{Kind: fabric.Recv, Conn: c.far, Buf: theirs[i*stride:][:b.size]})
		}
		ops = append(ops, op)
	}
	must(received.Post(receives...))
	c.betweenProbes()
	before, heal := c.a.Stats(), c.Delay(c.hosts[0], c.hosts[1], moment/8)
	c.tallies[0].transfers = 0
	must(sent.Post(ops...))
	c.sleep(moment / 16)
	heal()
	flying, doorbells := c.tallies[0].transfers, c.a.Stats().Doorbells-before.Doorbells
	require(doorbells <= 3 && (flying == b.inFlight || b.inFlight < 60 && flying == b.inFlight+1 || b.inFlight == 1 && flying == n), "%+v has %d in flight, with %d doorbells", b, flying, doorbells)
	c.finish(0, n)
	c.finish(1, len(receives))
	after := c.a.Stats()
	moved := map[string]uint64{"direct": after.DirectBytes - before.DirectBytes, "sent": after.BytesSent - before.BytesSent, "received": after.BytesReceived - before.BytesReceived}
	way := map[bool]string{true: "received", false: "sent"}[b.kind == fabric.Read]
	if b.direct {
		way = "direct"
	}
	require(moved[way] == uint64(n*b.size) && moved["direct"]+moved["sent"]+moved["received"] == moved[way] && after.Flushes > before.Flushes, "%+v has moved %v", b, moved)
	require(bytes.HasPrefix(ours, text) && bytes.HasPrefix(theirs, text), "%+v has moved wrong bytes", b)
}

// stageUnderPause fills the staging with reads whose data cannot be taken yet. Earlier transfers have left it out of
// line, so a message behind them must wait for room. It goes from a copy if it is cancelled.
func (c *cCouple) stageUnderPause() {
	c.betweenProbes()
	for range 2 {
		succeeds(c.far.Send(c.ctx, c.theirs[:longestToC]))
	}
	c.sleep(moment / 8)
	q, got, text := c.queues[0], make([]byte, len(c.theirs)-longestToC), workload.Noise(c.Jitter, longestToC)
	for at := 0; at < len(got); at += longestToC {
		c.post(0, 1, fabric.Op{Kind: fabric.Read, Conn: c.near, Key: c.key, Offset: uint64(at), Buf: got[at:][:longestToC]})
	}
	message := bytes.Clone(text)
	c.post(0, 1, fabric.Op{Kind: fabric.Send, Conn: c.near, ID: 1, Buf: message})
	c.sleep(moment / 8)
	q.Cancel(1)
	fails(c.next(q).Err, fabric.ErrCanceled)
	clear(message)
	for range 2 {
		must(c.near.Recv(c.within(moment), make([]byte, longestToC)))
	}
	c.finish(0, len(got)/longestToC)
	must(c.far.Recv(c.within(moment/4), message))
	require(bytes.Equal(message, text) && bytes.HasPrefix(c.theirs, got), "staged bytes have changed")
}

// cSilences requires that an idle queue pair finds a dead C peer within PeerTimeout, and takes no slow one for dead. Each way of
// closing waits for just what the manual says, and memory comes back from a NIC that cannot get rid of it.
func (d *drill) cSilences() {
	c := d.cCouple()
	c.redial()
	c.betweenProbes()

	// A probe behind a message proves nothing, and is timed only from when that has gone.
	resume := c.hosts[1].Pause()
	for _, delay := range []time.Duration{12 * moment, 17 * moment} {
		heal := c.Delay(c.hosts[0], c.hosts[1], delay)
		if delay == 12*moment {
			succeeds(c.near.Send(c.ctx, nil))
			c.sleep(moment / 4)
		} else {
			c.betweenProbes()
		}
		heal()
	}
	c.sleep(19 * moment)
	resume()
	must(c.far.Recv(c.within(moment), nil))
	c.betweenProbes()
	c.dies(func() {})

	c.closeBehindMessage()
	c.wantMemoryBack()
	d.closeAll()

	// Soft-iWARP answers an empty read wrongly while it is sending. So only a quiet peer is probed, and not beside a read.
	d.refit(sim.IWARP)
	c = d.cCouple()
	for _, last := range []fabric.Kind{fabric.Recv, fabric.Read, fabric.Send} {
		c.redial()
		c.lend(1)
		c.exchange(c.near, c.far)
		c.exchange(c.far, c.near)
		c.betweenProbes()
		probes := c.tallies[0].probes
		for i := 0; i < 3 && last == fabric.Recv; i++ {
			c.sleep(time.Duration(min(i, 1)) * moment)
			c.exchange(c.far, c.near)
		}
		require(c.tallies[0].probes == probes, "a peer that keeps sending has been probed")
		c.dies(func() {
			must(c.queues[0].Post(fabric.Op{Kind: last, Conn: c.near, Buf: make([]byte, 1), Key: map[fabric.Kind]fabric.Key{fabric.Read: c.key}[last]}))
		})
		require((c.tallies[0].probes == probes) == (last == fabric.Read), "behind a %v, a dead peer has been probed %d times", last, c.tallies[0].probes-probes)
		fails(c.near.Close(), fabric.ErrLost) // C confirms no message
	}
}

// deafen stops C, and keeps the dialer's packets from its NIC.
func (c *cCouple) deafen() (heal func()) {
	resume, unblock := c.hosts[1].Pause(), c.BlockRDMA(c.hosts[0], c.hosts[1])
	return func() {
		unblock()
		resume()
	}
}

// dies requires that C's death is noticed in time, and no sooner. It comes a quarter of a tick behind a probe.
func (c *cCouple) dies(then func()) {
	defer c.deafen()()
	then()
	c.takes(drillTimeout-moment/4, func() { fails(errOf(c.near.Recv(c.ctx, nil)), fabric.ErrUnreachable, "has not answered") })
}

// closeBehindMessage closes behind a message that the NIC must send again.
func (c *cCouple) closeBehindMessage() {
	for _, how := range []string{"Close", "Abort", "in vain", "C leaves"} {
		c.redial()
		c.betweenProbes()
		heal := c.BlockRDMA(c.hosts[0], c.hosts[1])
		succeeds(c.near.Send(c.ctx, nil))
		c.sleep(moment / 100)
		heal()
		switch how {
		case "Close":
			c.takesUpTo(moment/2, drillTimeout, func() { succeeds(c.near.Close()) })
		case "Abort":
			c.near.Abort()
		case "in vain":
			heal = c.deafen()
			c.takes(drillTimeout, func() {
				err := c.near.Close()
				fails(err, fabric.ErrLost)
				fails(err, fabric.ErrTimeout)
			})
			heal()
			continue
		case "C leaves":
			c.far.Abort()
			c.sleep(moment)
			fails(c.near.Close(), fabric.ErrLost)
			continue
		}
		must(c.far.Recv(c.within(drillTimeout), nil))
	}
}

func (c *cCouple) wantMemoryBack() {
	for _, how := range []string{"Cancel", "Region.Close", "Abort"} {
		c.redial()
		c.lend(longestToC)
		q, spare := c.queues[0], make([]byte, 8)
		other := must(c.a.Register(spare, fabric.RegionOptions{}))
		must(other.Grant(c.near, spare, readWrite))
		grant := must(c.region.Grant(c.near, c.ours, readWrite))
		c.betweenProbes()
		heal, sends := c.deafen(), map[bool]int{true: 61, false: 1}[how == "Abort"] // the last finds no room
		succeeds(c.near.Send(c.ctx, nil))
		c.post(0, sends, fabric.Op{Kind: fabric.Send, Conn: c.near, ID: 1, Buf: c.ours})
		c.sleep(moment / 4)
		switch how {
		case "Cancel":
			c.sleep(drillTimeout + moment) // until then nobody is waiting
			q.Cancel(1)
		case "Region.Close":
			c.beside(func() { c.takesUpTo(drillTimeout-moment, drillTimeout+moment, func() { succeeds(c.region.Close()) }) })
			c.sleep(moment / 100)
			c.takes(0, func() { succeeds(errors.Join(c.region.Revoke(c.ctx, grant), other.Close())) }) // they wait for no other key
		case "Abort":
			c.takes(0, c.near.Abort)
		}
		done := make([]fabric.Completion, sends)
		c.takesUpTo(map[bool]time.Duration{false: drillTimeout - moment}[how == "Abort"], drillTimeout+moment, func() { must(q.Wait(c.ctx, done, sends)) })
		c.sleep(moment / 10)
		require(done[0].Err != nil && !c.hosts[0].NICReaches(c.ours), "after %s the send has succeeded, or the NIC still has it", how)
		if how != "Abort" {
			fails(c.near.Close(), fabric.ErrLost, "may have no receive posted")
		}
		heal()
	}
}

// cGrants requires that a grant to C has just its range and rights, and is out of the NIC's reach as soon as it has ended, also in mid-registration.
func (d *drill) cGrants() {
	c, memory := d.cCouple(), make([]byte, 24)
	for _, how := range []string{"Revoke", "Region.Close", "Conn.Close"} {
		c.redial()
		for _, early := range []bool{false, true}[:map[bool]int{true: 1, false: 2}[how == "Revoke"]] {
			if early && how == "Conn.Close" {
				c.redial()
			}
			region := must(c.b.Register(memory, fabric.RegionOptions{NICAtomics: true}))
			var grant fabric.Key
			end := func() {
				succeeds(map[string]func() error{"Revoke": func() error { return region.Revoke(c.ctx, grant) }, "Region.Close": region.Close, "Conn.Close": c.far.Close}[how]())
				require(!c.hosts[1].NICReaches(memory), "after %s, the NIC reaches the memory", how)
			}
			if early {
				var wait func()
				c.tallies[1].registering = func() {
					wait = c.beside(end)
					c.sleep(moment / 10)
				}
				fails(errOf(region.Grant(c.far, memory, readWrite)), fabric.ErrClosed)
				wait()
				continue
			}
			grant = must(region.Grant(c.far, memory[8:16], fabric.RemoteRead|fabric.RemoteAtomic))
			require(c.tallies[1].rights == core.RemoteRead|core.RemoteAtomic|core.LocalWrite && c.hosts[1].NICReaches(memory[8:16]) &&
				!c.hosts[1].NICReaches(memory[:8]) && !c.hosts[1].NICReaches(memory[16:]), "a grant has the rights %#x, or another range", c.tallies[1].rights)
			c.takes(0, end)
		}
	}

	// If more receives cannot be registered, those that there are go on.
	c.redial()
	c.hosts[1].FailCall("ibv_reg_mr", 1, syscall.ENOMEM)
	for range 2 {
		resume := c.hosts[1].Pause()
		succeeds(errors.Join(c.near.Send(c.ctx, nil), c.near.Send(c.ctx, nil)))
		c.sleep(moment / 10)
		resume()
		must(c.far.Recv(c.within(moment), nil))
		must(c.far.Recv(c.within(moment), nil))
		c.sleep(moment / 10)
	}
	require(c.tallies[1].receives == 2+4 && c.b.Stats().FailedRegistrations == 1, "%d receives have been posted, with %+v", c.tallies[1].receives, c.b.Stats())
}
