package drills

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/workload"
)

// longestToC is the MaxPlainMessage of these drills.
const longestToC = 2 << 10

// A cCouple is two Fabrics that speak C's protocols on verbs, and their latest connection. The listener stands in for C.
type cCouple struct {
	*drill
	a, b         *fabric.Fabric
	meters       [2]*nicMeter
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
		cfg := fabric.Config{Plain: true, Window: window, RDMA: fabric.RDMAConfig{MaxPlainMessage: longestToC}}
		c.meters[host], cfg.Host = d.meterNIC(d.hosts[host], d.nic, c.scheme)
		return d.open(host, cfg)
	}
	c.a, c.b = open(0, 1<<10), open(1, 0)
	c.listener = must(c.b.Listen(d.ctx, c.scheme+d.at(1, port), fabric.ListenOptions{}))
	c.queues = [2]*fabric.Queue{newQueue(c.a), newQueue(c.b)}
	return c
}

// redial replaces the connection, and resets the counts.
func (c *cCouple) redial() {
	if c.near != nil {
		c.near.Abort()
		c.far.Abort()
	}
	c.meters[0].nicCounts, c.meters[1].nicCounts = nicCounts{}, nicCounts{}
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

// post starts n copies of an operation on a side's queue, and returns n.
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
	require(c.meters[0].immediate == map[string]uint32{"rdma://": 1, "dapl://": 1 << 24}[c.scheme], "by %s, 1 has gone as %#x", c.scheme, c.meters[0].immediate)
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
	require(c.meters[1].receives == 64+1, "iWARP has begun with %d receives", c.meters[1].receives-1)
	c.lend(8 << 10)
	c.burst(cBurst{fabric.Send, 1025, true, true, 1})
	c.burst(cBurst{fabric.Write, 8, true, true, 30})
	c.burst(cBurst{fabric.Read, 8, true, false, 1})
	words := must(c.b.Register(c.theirs, fabric.RegionOptions{NICAtomics: true}))
	fails(errOf(words.Grant(c.far, c.theirs, fabric.RemoteAtomic)), errors.ErrUnsupported, "a device that has them")
}

// doubleReceives sends rounds of messages to a listener that is paused, and requires how many receives it has posted after each.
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
		require(c.meters[1].receives-received == round[1], "after %d messages at once, %d receives are posted", messages, c.meters[1].receives-received)
	}
}

// A cBurst is a few more transfers than can be in flight. Where the staging or iWARP's reads set the bound, it is good to one.
type cBurst struct {
	kind             fabric.Kind
	size             int
	inRegion, direct bool
	inFlight         int // 1 for a burst that fills nothing
}

// burst posts all of b at once. It requires how many are in flight, whether the NIC or a copy moves them, and that the right bytes arrive.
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
	c.meters[0].transfers = 0
	must(sent.Post(ops...))
	c.sleep(moment / 16)
	heal()
	flying, doorbells := c.meters[0].transfers, c.a.Stats().Doorbells-before.Doorbells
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

// stageUnderPause fills the staging, the ring through which transfers are copied, with reads whose data cannot be taken yet. Earlier
// transfers have left it out of line, so a message behind them must wait for room. It goes from a copy if it is cancelled.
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
		probes := c.meters[0].emptyReads
		for i := 0; i < 3 && last == fabric.Recv; i++ {
			c.sleep(time.Duration(min(i, 1)) * moment)
			c.exchange(c.far, c.near)
		}
		require(c.meters[0].emptyReads == probes, "a peer that keeps sending has been probed")
		c.dies(func() {
			must(c.queues[0].Post(fabric.Op{Kind: last, Conn: c.near, Buf: make([]byte, 1), Key: map[fabric.Kind]fabric.Key{fabric.Read: c.key}[last]}))
		})
		require((c.meters[0].emptyReads == probes) == (last == fabric.Read), "behind a %v, a dead peer has been probed %d times", last, c.meters[0].emptyReads-probes)
		fails(c.near.Close(), fabric.ErrLost) // C confirms no message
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

// wantMemoryBack requires that each way to end a send takes its memory from the NIC in time, though C never answers.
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
				c.meters[1].onRegister = func([]byte, core.NICAccess) core.Errno {
					c.meters[1].onRegister, wait = nil, c.beside(end)
					c.sleep(moment / 10)
					return 0
				}
				fails(errOf(region.Grant(c.far, memory, readWrite)), fabric.ErrClosed)
				wait()
				continue
			}
			grant = must(region.Grant(c.far, memory[8:16], fabric.RemoteRead|fabric.RemoteAtomic))
			require(c.meters[1].rights == core.RemoteRead|core.RemoteAtomic|core.LocalWrite && c.hosts[1].NICReaches(memory[8:16]) &&
				!c.hosts[1].NICReaches(memory[:8]) && !c.hosts[1].NICReaches(memory[16:]), "a grant has the rights %#x, or another range", c.meters[1].rights)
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
	require(c.meters[1].receives == 2+4 && c.b.Stats().FailedRegistrations == 1, "%d receives have been posted, with %+v", c.meters[1].receives, c.b.Stats())
}

// cVerbs covers what a C peer on verbs cannot have, its immediates, and memory that cannot be registered or is not given back.
func (d *drill) cVerbs() {
	cfg := fabric.Config{Plain: true, RDMA: fabric.RDMAConfig{MaxPlainMessage: longestToC}}
	a, b := d.open(0, cfg), d.open(1, cfg)
	scheme, events := workload.Pick(d.dice, "rdma://", "dapl://"), newQueue(b)
	l := must(b.Listen(d.ctx, scheme+d.at(1, port), fabric.ListenOptions{}))
	fails(errOf(a.Dial(d.ctx, scheme+d.at(1, port), fabric.DialOptions{Data: make([]byte, fabric.MaxPrivateData)})), fabric.ErrLimit, "private data")
	near, far := d.connect(a, scheme, l, fabric.AcceptOptions{Queue: events})

	memory, buf := make([]byte, longestToC), bytes.Repeat([]byte{7}, longestToC)
	region := must(b.Register(memory, fabric.RegionOptions{}))
	fails(errOf(region.Grant(far, memory, readWrite|fabric.Once)), errors.ErrUnsupported, "Once")
	fails(errOf(region.Grant(far, memory, fabric.RemoteAtomic)), errors.ErrUnsupported, "NICAtomics")
	fails(errOf(must(b.RegisterFile(emptyFile{}, 1, fabric.RegionOptions{})).GrantRange(far, 0, 1, readWrite)), errors.ErrUnsupported, "file")
	d.hosts[1].FailCall("ibv_reg_mr", 1, syscall.ENOMEM)
	fails(errOf(region.Grant(far, memory, readWrite)), fabric.ErrLimit)
	key := fabric.RawKey(must(region.Grant(far, memory, readWrite)).Raw())

	fails(near.Send(d.ctx, make([]byte, longestToC+1)), fabric.ErrLimit, "MaxPlainMessage")
	const data = 0xfffefdfc
	fails(near.WriteNotify(d.ctx, key, 0, buf, 1<<32), fabric.ErrLimit, "32 bits")
	succeeds(near.WriteNotify(d.ctx, key, 0, buf, data))
	c := d.next(events)
	require(c.Kind == fabric.Notified && c.Data == data && c.N == longestToC && bytes.Equal(memory, buf), "a write was notified with %#x and %d bytes", c.Data, c.N)
	must(near.Do(d.ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.WithData, Data: data}))
	c = must(far.Do(d.ctx, fabric.Op{Kind: fabric.Recv}))
	require(c.Flags == fabric.WithData && c.Data == data, "a message has come with %#x", c.Data)
	fails(near.Send(d.ctx, workload.Inaccessible(8)), fabric.ErrFault)

	// A region that could not be registered is copied, and tried again after a PeerTimeout.
	local := must(a.Register(buf, fabric.RegionOptions{}))
	d.hosts[0].FailCall("ibv_reg_mr", 1, syscall.ENOMEM)
	for i, pause := range []int{1, 7, 4, 1, 0} {
		succeeds(near.Write(d.ctx, key, 0, buf))
		stats := a.Stats()
		require(stats.DirectBytes == uint64(i/4*longestToC) && (i == 0 || stats.FailedRegistrations == 1), "after write %d the Fabric has %+v", i, stats)
		for range pause {
			d.sleep(moment)
		}
	}
	succeeds(local.Close())
}

// daplMessages sends DAPL requests that lie on either side of each bound. One that is malformed must be hung up on.
func (d *drill) daplMessages() {
	const header, mostData = 148, 68
	l := must(d.open(1, fabric.Config{}).Listen(d.ctx, "dapl://"+d.at(1, port), fabric.ListenOptions{}))
	word := func(at int, value uint16) func([]byte) []byte {
		return func(b []byte) []byte {
			return slices.Replace(b, at, at+2, binary.BigEndian.AppendUint16(nil, value)...)
		}
	}
	data := func(n int) func([]byte) []byte {
		return func(b []byte) []byte { return append(word(16, uint16(n))(b), make([]byte, n)...) }
	}
	const version, op, mtu, qp, kind, sockaddr = 0, 2, 31, 40, 62, 64
	valid := []func([]byte) []byte{word(mtu, 1), word(mtu, 5), word(qp, 0xff), data(mostData)}
	for i, change := range append(valid, word(mtu, 0), word(mtu, 6), word(qp, 0x100), data(mostData+1), word(kind, 4),
		word(version, 8), word(version, 10), word(op, 0), word(op, 2), word(op, 3), word(op, 4), word(op, 6)) {
		request := change(word(version, 9)(word(op, 1)(word(mtu, 3)(word(kind, 2)(make([]byte, header))))))
		socket := d.dialRaw(netip.AddrPortFrom(d.hosts[1].IPv4(), core.DAPL.Socket(l.Addr().AddrPort()).Port()))
		_ = socket.Write(d.ctx, request) // the listener may hang up first
		if i < len(valid) {
			succeeds(must(l.Next(d.within(moment))).Reject(nil))
		}
		n, err := socket.Read(d.within(moment), request)
		require((n > 0) == (i < len(valid)) && !errors.Is(err, context.DeadlineExceeded), "request %d was answered with %d bytes and %v", i, n, err)
		from := binary.BigEndian.AppendUint16([]byte{syscall.AF_INET, 0}, core.DAPL.Socket(l.Addr().AddrPort()).Port())
		require(n < header || bytes.HasPrefix(request[sockaddr:], append(from, d.hosts[1].IPv4().AsSlice()...)), "a reject names its sender as %x", request[sockaddr:][:8])
		socket.Close()
	}
}
