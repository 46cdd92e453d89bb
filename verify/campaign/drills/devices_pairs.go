package drills

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

// queuePairs requires that a queue pair gets all that its device can give, on either side of each of the device's limits,
// that shared queues are few and have room for all their work, and that each failed verb is reported and leaks nothing.
func (d *drill) queuePairs() {
	d.refit(sim.RoCE)
	d.fitDevices()
	d.layPaths()
	d.fillHubs()
	d.failVerbs()
	d.outlivePairs()
}

var shareAll = core.Sharing{Queues: true, Memory: true}

// fitDevices requires that a queue pair has each feature just if its device can give it, and that Discover's notes name what is lacking.
func (d *drill) fitDevices() {
	type nic = *core.NICInfo
	const ample, noSRQ, noWindows = 256 << 20, "no shared receive queue", "no memory windows"
	for i, c := range []struct {
		rows  string
		info  func(nic)
		limit int64
		lacks string
		notes []string
	}{
		{limit: -1}, {limit: ample}, {limit: ample - 1, lacks: "ample", notes: []string{"ulimit -l"}},
		{info: func(n nic) { n.MaxSRQDepth = 0 }, lacks: "ample deep receives", notes: []string{"only 0 KiB", noSRQ}},
		{"", func(n nic) { n.MaxSRQDepth, n.MaxQPDepth = 256, 256 }, -1, "", nil},
		{"", func(n nic) { n.MaxSRQDepth, n.MaxQPDepth = 255, 256 }, -1, "receives", []string{noSRQ}},
		{"", func(n nic) { n.MaxQPDepth = 255 }, -1, "deep receives", []string{noSRQ}},
		{"", func(n nic) { n.MaxWindows, n.MaxSegments, n.Atomics = 0, 1, false }, -1, "atomics gathers windows", []string{noWindows}},
		{"", func(n nic) { n.Vendor = 0 }, -1, "bounds", []string{"do not keep to their range"}},
		{"", func(n nic) { n.Vendor, n.MaxWindows = 0, 0 }, -1, "bounds receives windows", []string{noSRQ, noWindows}},
		{"a 1 0 ib :: -", nil, -1, "", []string{"no IP interface"}},
		{"a 1 0 iwarp :: -", nil, -1, "pairs", []string{"iWARP needs rdma://", noSRQ, noWindows}},
		{"a 1 0 ib :: - down", nil, 0, "pairs", nil},
	} {
		b := d.driverBench(0, cmp.Or(c.rows, soleDevice), core.RDMAChoice{Device: "a"})
		b.info, b.lockLimit = c.info, c.limit
		if b.rows[0].kind == "iwarp" {
			b.rows[0].PKey = 5 // it has no partitions to be a member of
		}
		ports, _ := b.stack.Ports()
		require(slices.EqualFunc(ports[0].Notes, c.notes, strings.Contains) && ports[0].Datagrams != strings.Contains(c.rows, "iwarp"), "device %d has %+v", i, ports)
		if c.lacks != "pairs" {
			p := b.pair(0, shareAll).Info()
			caps, access := b.configs[0].Caps, b.attrs[0].Access
			for trait, signs := range map[string][]bool{
				"ample": {p.AmpleMemory}, "atomics": {p.Atomics, access&core.RemoteAtomic != 0}, "bounds": {!p.LooseWindows, !p.BindsAlone},
				"deep": {p.Deep, caps.SendDepth == core.DeepSendDepth}, "gathers": {p.Gathers, caps.SendSegments == 2},
				"receives": {p.SharedReceives, caps.RecvDepth == 0}, "windows": {p.Windows},
			} {
				require(!slices.Contains(signs, strings.Contains(c.lacks, trait)), "device %d should lack %q, and gives %+v with %+v", i, c.lacks, p, caps)
			}
		}
		b.close()
	}

	// How much fits inline is found by trial, and remembered until the next survey.
	b := d.driverBench(0, soleDevice, core.RDMAChoice{})
	b.host.FailCall("ibv_create_qp", 1, syscall.EINVAL)
	first, second := b.pair(0, shareAll).Info().Inline, b.pair(0, shareAll).Info().Inline
	b.now += core.Time(5 * time.Second)
	third := b.pair(0, shareAll).Info().Inline
	require(128 < first && first == second && second < third && third == 256 && len(b.configs) == 4, "%d trials give %d, %d and %d bytes inline", len(b.configs), first, second, third)
	trap := b.host.FailCall("ibv_create_qp", 1, syscall.EINVAL).Repeat()
	_, err := b.offer(0, shareAll)
	trap.Disarm()
	driverSays(err, "EINVAL: create a queue pair")
	require(b.configs[len(b.configs)-1].Caps.InlineBytes == 0, "the last trial was with %+v", b.configs[len(b.configs)-1].Caps)
	b.close()
}

// layPaths requires GIDs wherever LIDs will not do, the partition of the interface, and the lower of two ends' limits.
func (d *drill) layPaths() {
	for _, c := range []struct {
		kind             string
		needsGRH, abroad bool
	}{{"ib", false, false}, {"ib", true, false}, {"ib", false, true}, {"v2", false, false}} {
		b := d.driverBench(0, "a 2 3 "+c.kind+" 10.1.0.5 net1", core.RDMAChoice{})
		b.rows[0].PKey = 0x8003
		b.port = func(p *core.PortInfo) { p.NeedsGRH, p.LID, p.PKeys = c.needsGRH, 5, []uint16{0xffff, 0x0003, 0x8003} }
		b.info = func(n *core.NICInfo) { n.MaxInitiatorReads = 8 }
		p := b.pair(0, core.Sharing{})
		own := p.Info().Addr
		peer := core.QueuePairAddr{LID: 6, GID: core.GID{15: 9}, MTU: core.MTU1024, Reads: 4, InfiniBand: !own.InfiniBand}
		driverSays(b.connect(p, peer), "one side has InfiniBand")
		peer.InfiniBand = own.InfiniBand
		if c.abroad {
			peer.GID[7]++
		}
		driverSays(b.connect(p, peer), "")
		set, path := b.attrs[1], b.attrs[1].Path
		require(path.Global == (c.kind != "ib" || c.needsGRH || c.abroad) && path.Port == 2 && path.SourceGID == 3 && path.LID == 6 && path.GID == peer.GID &&
			set.MTU == core.MTU1024 && set.ResponderReads == 8 && set.InitiatorReads == 4 && b.attrs[0].PKeyIndex == 2 && own.LID == 5 &&
			own.PSN == uint32(d.Jitter%(1<<24)), "%+v gives %+v", c, b.attrs)
		b.close()
	}
}

// fillHubs requires that the queues which a loop's pairs share are few, and have room for all their work. It makes pairs by scripts.
// An "s" asks for shared receives, an "o" has its own, and an "l" is an "s" on the other loop.
// An "x" closes the last pair, an "r" retires its queues, and a "p" fails their poll.
func (d *drill) fillHubs() {
	const deep = 1 << 16
	s, o := func(n int) string { return strings.Repeat("s", n) }, func(n int) string { return strings.Repeat("o", n) }
	for _, c := range []struct {
		srq, cq int
		refused sim.Call
		script  string
		gives   string // how many pairs are on each completion queue
		resizes int
	}{
		{deep, deep, "", s(16) + "xs", "[16]", 0},
		{1024, deep, "", s(13), "[13]", 2},
		{1024, deep, "ibv_resize_cq", s(17), "[4 12 1]", 2},
		{1024, 2304, "", s(6), "[5 1]", 1},
		{1024, 2048, "", o(6), "[5 1]", 0},
		{1024, 2047, "", "oo", "[1 1]", 0},
		{deep, 4096, "", "ss", "[1 1]", 0},
		{deep, deep, "", "oso" + s(2), "[5]", 2},
		{1024, deep, "ibv_create_srq", s(3), "[3]", 0},
		{1024, deep, "ibv_create_cq", "s", "[1]", 0},
		{1024, deep, "", "slsrsps", "[2 1 1 1]", 0},
		{256, deep, "", s(129) + "xo", "[129]", 5},
	} {
		b := d.driverBench(0, soleDevice, core.RDMAChoice{})
		b.info = func(n *core.NICInfo) { n.MaxSRQDepth, n.MaxCQDepth = c.srq, c.cq }
		trap := b.host.FailCall(cmp.Or(c.refused, "rdma_listen"), 1, syscall.ENOMEM)
		if c.refused == "ibv_resize_cq" {
			trap.Repeat()
		}
		var queues []*benchCQ
		var users []int
		work, receivers := map[*benchCQ]int{}, map[core.SRQ]int{}
		for _, step := range c.script {
			change, last := 1, len(b.pairs)-1
			switch step {
			case 'r':
				b.pairs[last].Info().Shared.Retire()
				continue
			case 'p':
				b.host.FailCall("ibv_poll_cq", 1, syscall.EIO)
				_, err := b.pairs[last].Info().Shared.Poll(nil)
				driverSays(err, "device-gone EIO: poll for completions")
				continue
			case 'x':
				b.pairs[last].Close(func() {})
				b.settle()
				change, b.pairs = -1, b.pairs[:last]
			default:
				b.pair(strings.Count(string(step), "l"), core.Sharing{Queues: true, Memory: step != 'o'})
			}
			made := b.configs[len(b.configs)-1]
			cq, receives := made.SendCQ.(*benchCQ), min(c.srq, 4096)
			if !slices.Contains(queues, cq) {
				queues, users = append(queues, cq), append(users, 0)
			}
			users[slices.Index(queues, cq)] += change
			work[cq] += change * (made.Caps.SendDepth + made.Caps.RecvDepth)
			if made.SRQ != nil {
				work[cq] += receives * (1 - min(receivers[made.SRQ], 1))
				receivers[made.SRQ] += change
			}
			require(step != 'l' || cq.vector == 1, "the second loop has the interrupt %d", cq.vector)
			require(work[cq] <= cq.depth && cq.depth <= c.cq && 2*receivers[made.SRQ] <= receives, "%+v has put %d of work in a queue of %d", c, work[cq], cq.depth)
		}
		users = slices.DeleteFunc(users, func(n int) bool { return n == 0 })
		resizes := strings.Count(fmt.Sprint(b.asked), "resize")
		require(fmt.Sprint(users) == c.gives && resizes <= c.resizes, "%+v gives %v, with %d resizes", c, users, resizes)
		require(trap.Sprung() == (c.refused != ""), "%+v has not met its refusal", c)
		trap.Disarm()
		b.close()
	}
}

// failInTurn fails the first of each of a host's calls, then the second, and so on. Of those with one name, try must report the first, and all others but one.
func failInTurn(host *sim.Host, calls []sim.Call, try func() *core.Error) {
	for _, call := range calls {
		for nth, survived, sprung := 1, 0, true; sprung; nth++ {
			trap := host.FailCall(call, nth, syscall.EBUSY)
			err := try()
			sprung = trap.Sprung()
			trap.Disarm()
			if sprung && err == nil && nth > 1 && call == "ibv_query" && survived == 0 { // the last look at a port leads to a new survey
				survived++
				continue
			}
			require(sprung == (err != nil) && (sprung || nth > 1) && (err == nil || err.Errno == core.EBUSY), "call %d of %s has failed: %t, and that gives %v", nth, call, sprung, err)
		}
	}
}

// failVerbs fails each call in the life of a queue pair for datagrams.
func (d *drill) failVerbs() {
	calls := []sim.Call{
		"ibv_open_device", "ibv_query", "ibv_alloc_pd", "ibv_create_comp_channel", "ibv_create_cq", "ibv_modify_qp", "ibv_reg_mr", "ibv_create_ah",
		"ibv_post_recv", "ibv_post_send", "ibv_req_notify_cq", "ibv_get_cq_event", "ibv_poll_cq",
	}
	memory := make([]byte, 64)
	failInTurn(d.hosts[0], calls, func() *core.Error {
		b := d.driverBench(0, "", core.RDMAChoice{})
		defer b.close()
		p, err := b.keep(func(done pairDone) { b.loops[0].NewQueuePair(b.host.IPv4(), core.UD, done) })
		if err != nil {
			return err
		}
		connectErr := b.connect(p, core.QueuePairAddr{})
		mr, mrErr := benchResult(b, func(done func(core.MR, *core.Error)) { p.Register(memory, core.LocalWrite, core.RegistrantFunc(done)) })
		ah, ahErr := benchResult(b, func(done func(core.AH, *core.Error)) { p.CreateAH(p.Info().Addr, done) })
		if err := cmp.Or(connectErr, mrErr, ahErr, p.Watch(new(benchHandler))); err != nil {
			return err
		}
		posted := cmp.Or(p.PostRecv([]core.RecvWork{{Segments: []core.Segment{{Buf: memory, Key: mr.LocalKey()}}}}), p.PostSend([]core.SendWork{{Verb: core.VerbSend, AH: ah}}))
		p.Arm()
		b.stir()
		deaf := len(b.watches) < 2
		_, err = p.Poll(make([]core.WorkCompletion, 1))
		require(deaf == strings.Contains(err.String(), "take an event") && (posted != nil) == strings.Contains(err.String(), "post a"), "a poll gives %v, after %v", err, posted)
		return err
	})
}

// outlivePairs requires that pairs share a region's registration, give a peer rights only by windows, and refuse all once they are closed.
func (d *drill) outlivePairs() {
	b, memory := d.driverBench(0, soleDevice, core.RDMAChoice{}), make([]byte, 64)
	p, other := b.pair(0, shareAll), b.pair(0, shareAll)
	type mrDone = func(core.MR, *core.Error)
	region := func(p core.QueuePair) (core.MR, *core.Error) {
		return benchResult(b, func(done mrDone) {
			p.RegisterRegion(1, memory, func(mr core.MR, _ bool, err *core.Error) { done(mr, err) })
		})
	}
	shared := func() (core.MR, *core.Error) {
		return benchResult(b, func(done mrDone) { p.Info().Shared.Register(memory, done) })
	}
	failInTurn(b.host, []sim.Call{"ibv_reg_mr", "ibv_alloc_mw"}, func() *core.Error {
		mr, err := region(p)
		if err == nil {
			p.Deregister(mr, benchHandlerFunc(func() {}))
		}
		window, windowErr := benchResult(b, other.NewWindow)
		other.CloseWindow(window, func() {})
		_, hubErr := shared()
		return cmp.Or(err, windowErr, hubErr)
	})
	one, _ := region(p)
	two, _ := region(other)
	require(one != nil && one == two, "a region has the registrations %p and %p", one, two)
	for _, closed := range []string{"", "closed"} {
		_, err := benchResult(b, func(done mrDone) { p.Register(memory, core.RemoteRead, core.RegistrantFunc(done)) })
		driverSays(err, cmp.Or(closed, "only a window"))
		_, regionErr := region(p)
		_, hubErr := shared()
		_, windowErr := benchResult(b, p.NewWindow)
		for _, err := range []*core.Error{regionErr, hubErr, windowErr, b.connect(p, p.Info().Addr)} {
			driverSays(err, closed)
		}
		if closed == "" { // a bind may be under way, so the pair that has a window is stopped first
			b.attrs = nil
			b.closePairs()
			require(len(b.attrs) == 1 && b.attrs[0].State == core.QPError, "two pairs, of which one has a window, have closed with %+v", b.attrs)
		}
	}
	_, err := benchResult(b, func(done func(core.AH, *core.Error)) { p.CreateAH(p.Info().Addr, done) })
	driverSays(err, "closed")
	b.close()
}
