package drills

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verbs"
	"github.com/fabric/fabric/verify/tap"
)

// A driverBench takes the place of two loops above a host's verbs driver, and holds the driver to what package core says
// of it. A case costs a tenth of what it would with a Fabric, and can set the driver's clock, or stop between two steps.
type driverBench struct {
	core.Runtime
	host    *sim.Host
	stack   core.RDMAStack
	loops   [2]core.RDMA
	jobs    []func()
	watches []*benchWatch
	pairs   []core.QueuePair
	now     core.Time

	// What the driver is shown.
	disguise           // applies on top of the rows
	rows      []gidRow // nil for the NIC's own tables
	lockLimit int64
	cmNews    []core.CMEvent        // unless it is nil, these come first, and the real ones are added to heard
	refusals  map[string]core.Errno // by call, as in asked; each serves once

	// What it has done.
	asked   []string
	configs []core.QPConfig
	attrs   []core.QPAttr
	heard   []core.CMEvent
}

// A gidRow is an entry of a GID table, with what it implies for its device and its port.
type gidRow struct {
	core.GIDEntry
	device, kind, state string
}

// gidRows parses rows of a device, a port, an index, a kind, an address, an interface and a state, with semicolons between them.
func gidRows(text string) (rows []gidRow) {
	for line := range strings.SplitSeq(text, ";") {
		var r gidRow
		var ip string
		must(fmt.Sscan(line+" up", &r.device, &r.Port, &r.Index, &r.kind, &ip, &r.Netdev, &r.state))
		r.GID, r.Netdev = netip.MustParseAddr(ip).As16(), strings.Trim(r.Netdev, "-")
		r.Type = map[string]core.GIDType{"v1": core.GIDRoCEv1, "v2": core.GIDRoCEv2}[r.kind]
		rows = append(rows, r)
	}
	return rows
}

// refit gives the drill two new hosts, with mlx5's NICs of a kind.
func (d *drill) refit(kind sim.NICKind) {
	d.nic = sim.NICConfig{Kind: kind}
	for i, old := range d.hosts {
		d.hosts[i] = d.AddHost(old.String()+"2", sim.HostConfig{Procs: d.Procs, NIC: d.nic})
	}
}

// driverBench opens the driver of a host. It sees the devices of the rows, as gidRows parses them, or with none the host's own.
func (d *drill) driverBench(host int, rows string, want core.RDMAChoice) *driverBench {
	seams := d.hosts[host].Seams()
	b := &driverBench{Runtime: seams.Runtime, host: d.hosts[host], lockLimit: -1, refusals: map[string]core.Errno{}}
	if rows != "" {
		b.rows = gidRows(rows)
	}
	wrapDevice(&seams, func(device core.Device) core.Device { return benchDevice{tap.QueuePairs(device, b.newQP), b} })
	b.stack = verbs.New(core.Host{Runtime: b, Device: seams.Device}, want)
	for i := range b.loops {
		b.loops[i] = b.stack.Driver(core.RDMALoop{
			Index: i, Sockets: benchPoller{b: b, loop: i}, Random: func() uint64 { return d.Jitter },
			Background: func(slow, then func()) { b.jobs = append(b.jobs, slow, then) },
			Forward: func(loop int, work func()) {
				b.asked, b.jobs = append(b.asked, fmt.Sprint("forward ", loop)), append(b.jobs, work)
			},
		})
	}
	return b
}

func (b *driverBench) Now() core.Time { return b.now }

func (b *driverBench) Interfaces() (all []core.Interface, _ error) {
	if b.rows == nil {
		return b.Runtime.Interfaces()
	}
	for _, at := range [][2]string{
		{"eth0", "10.9.0.1"}, {"net1", "10.1.0.5"}, {"net1", "fe80::5"}, {"net2", "10.2.0.5"}, {"net2", "fe80::5"}, {"net2", "fd00::5"}, {"ib1", "10.3.0.5"},
	} {
		all = append(all, core.Interface{Name: at[0], Addrs: []netip.Addr{netip.MustParseAddr(at[1])}})
	}
	return all, nil
}

// step runs the oldest of the jobs that the driver has left to a worker or to another loop.
func (b *driverBench) step() {
	job := b.jobs[0]
	b.jobs = b.jobs[1:]
	job()
}

// settle runs jobs until there are none.
func (b *driverBench) settle() {
	for len(b.jobs) > 0 {
		b.step()
	}
}

// stir tells loop 0 that each of its descriptors may be ready.
func (b *driverBench) stir() {
	for _, w := range slices.Clone(b.watches) {
		if w.loop == 0 && w.handler != nil {
			w.handler.HandleReady(core.Readable)
		}
	}
}

// benchResult returns what a slow call answers, which it must do once.
func benchResult[T any](b *driverBench, start func(done func(T, *core.Error))) (value T, err *core.Error) {
	answers := 0
	start(func(v T, e *core.Error) { value, err, answers = v, e, answers+1 })
	b.settle()
	require(answers == 1, "a slow call has been answered %d times", answers)
	return value, err
}

// A pairDone is called with the outcome of a request for a queue pair.
type pairDone = func(core.QueuePair, *core.Error)

// keep returns the queue pair that start makes, which lasts until closePairs.
func (b *driverBench) keep(start func(pairDone)) (core.QueuePair, *core.Error) {
	p, err := benchResult(b, start)
	if err == nil {
		b.pairs = append(b.pairs, p)
	}
	return p, err
}

// soleDevice is the table of most cases, and benchAddr its address.
const soleDevice = "a 1 7 v2 10.1.0.5 net1"

var benchAddr = netip.MustParseAddr("10.1.0.5")

// offer makes a queue pair as a dial does that offers one in its handshake.
func (b *driverBench) offer(loop int, sharing core.Sharing) (core.QueuePair, *core.Error) {
	return b.keep(func(done pairDone) {
		b.loops[loop].NewOfferedPair(core.PairRequest{Local: benchAddr, Dialer: true, Sharing: sharing}, done)
	})
}

// pair is offer, which must succeed.
func (b *driverBench) pair(loop int, sharing core.Sharing) core.QueuePair {
	p, err := b.offer(loop, sharing)
	driverSays(err, "")
	return p
}

func (b *driverBench) connect(p core.QueuePair, peer core.QueuePairAddr) (err *core.Error) {
	p.Connect(peer, func(e *core.Error) { err = e })
	b.settle()
	return err
}

func (b *driverBench) closePairs() {
	for _, p := range b.pairs {
		p.Close(func() {})
	}
	b.pairs = nil
	b.settle()
}

// close leaves it to the simulator to find what has leaked.
func (b *driverBench) close() {
	b.closePairs()
	b.stack.Close()
	require(len(b.watches) == 0, "%d descriptors are still watched", len(b.watches))
}

// ask notes a call, and returns the errno with which the drill has chosen to refuse it.
func (b *driverBench) ask(call string) core.Errno {
	defer delete(b.refusals, call)
	b.asked = append(b.asked, call)
	return b.refusals[call]
}

// asks requires that run makes just these of the calls that the bench notes, which are in the order of the alphabet.
func (b *driverBench) asks(calls string, run func()) {
	b.asked = nil
	run()
	slices.Sort(b.asked)
	require(strings.Join(b.asked, ", ") == calls, "the driver has made the calls %q, and should make %q", b.asked, calls)
}

// driverSays requires an error whose code, errno and detail hold the words. With no words it requires success.
func driverSays(err *core.Error, words string) {
	text := ""
	if err != nil {
		text = fmt.Sprintf("%v %s: %s", err.Code, err.Errno.Name(), err.Detail)
	}
	require((err == nil) == (words == "") && strings.Contains(text, words), "the driver says %q, and should say %q", text, words)
}

// A benchHandler notes the events that it is given.
type benchHandler []core.Events

func (h *benchHandler) HandleReady(events core.Events) { *h = append(*h, events) }

// A benchHandlerFunc is called for any event, or for the end of a deregistration.
type benchHandlerFunc func()

func (h benchHandlerFunc) HandleReady(core.Events) { h() }
func (h benchHandlerFunc) HandleDeregistered()     { h() }

// These stand for the loops' sockets and for the host's verbs. They note the driver's calls, and answer as the bench says.
type (
	benchPoller struct {
		core.Driver
		b    *driverBench
		loop int
	}
	benchWatch struct {
		core.Socket
		b       *driverBench
		loop    int
		handler core.Handler
	}
	benchDevice struct {
		core.Device
		b *driverBench
	}
	benchNIC struct {
		core.NIC
		b    *driverBench
		name string
		rows []gidRow
	}
	benchCQ struct {
		core.CQ
		b             *driverBench
		depth, vector int
	}
	benchQP struct {
		core.QP
		b *driverBench
	}
	benchCMChannel struct {
		core.CMChannel
		b *driverBench
	}
)

func (p benchPoller) Descriptor(core.FD) core.Socket { return &benchWatch{b: p.b, loop: p.loop} }

func (w *benchWatch) Watch(events core.Events, h core.Handler) *core.Error {
	w.b.watches, w.handler = slices.DeleteFunc(w.b.watches, func(other *benchWatch) bool { return other == w }), nil
	if events == 0 {
		return nil
	}
	if errno := w.b.refusals["watch"]; errno != 0 {
		return &core.Error{Errno: w.b.ask("watch")}
	}
	w.b.watches, w.handler = append(w.b.watches, w), h
	return nil
}

func (v benchDevice) LockLimit() int64 { return v.b.lockLimit }

func (v benchDevice) List() (names []string, _ core.Errno) {
	if errno := v.b.ask("list"); errno != 0 {
		return nil, errno
	}
	if v.b.rows == nil {
		return v.Device.List()
	}
	for _, r := range v.b.rows {
		names = append(names, r.device)
	}
	return slices.Compact(names), 0
}

func (v benchDevice) Open(name string) (core.NIC, core.Errno) {
	if errno := v.b.ask("open " + name); errno != 0 {
		return nil, errno
	}
	nic, errno := v.Device.Open("sim0")
	rows := slices.DeleteFunc(slices.Clone(v.b.rows), func(r gidRow) bool { return r.device != name })
	return disguisedNIC{benchNIC{nic, v.b, name, rows}, &v.b.disguise}, errno
}

func (v benchDevice) NewCMChannel() (core.CMChannel, core.Errno) {
	channel, errno := v.Device.NewCMChannel()
	if v.b.cmNews != nil { // only a dialer's, since no ID can move to such a channel
		channel = benchCMChannel{channel, v.b}
	}
	return channel, errno
}

func (c benchCMChannel) NextEvent() (event core.CMEvent, errno core.Errno) {
	if b := c.b; len(b.cmNews) > 0 {
		event, b.cmNews = b.cmNews[0], b.cmNews[1:]
	} else if event, errno = c.CMChannel.NextEvent(); errno == 0 {
		b.heard = append(b.heard, event)
	}
	return event, errno
}

func (n benchNIC) Query() (core.NICInfo, core.Errno) {
	info, errno := n.NIC.Query()
	if n.rows != nil {
		info.Transport = map[string]core.NICTransport{"iwarp": core.TransportIWARP, "efa": core.TransportIWARP + 1}[n.rows[0].kind]
	}
	return info, errno
}

func (n benchNIC) GIDs() (gids []core.GIDEntry, _ core.Errno) {
	if errno := n.b.ask("gids " + n.name); errno != 0 {
		return nil, errno
	}
	if n.rows == nil {
		return n.NIC.GIDs()
	}
	for _, r := range n.rows {
		if r.state != "empty" {
			gids = append(gids, r.GIDEntry)
		}
	}
	return gids, 0
}

func (n benchNIC) Port(number uint8) (core.PortInfo, core.Errno) {
	if n.rows == nil {
		return n.NIC.Port(number)
	}
	r := n.rows[slices.IndexFunc(n.rows, func(r gidRow) bool { return r.Port == number })]
	port := core.PortInfo{
		State: cmp.Or(map[string]core.PortState{"down": core.PortDown, "init": core.PortInit}[r.state], core.PortActive),
		Link:  map[bool]core.LinkLayer{true: core.LinkInfiniBand, false: core.LinkEthernet}[r.kind == "ib"], MTU: core.MTU2048,
	}
	_, errno := n.NIC.Port(1)
	return port, errno
}

func (n benchNIC) NewCQ(depth int, channel core.CQChannel, vector int) (core.CQ, core.Errno) {
	cq, errno := n.NIC.NewCQ(depth, channel, vector)
	return &benchCQ{cq, n.b, depth, vector}, errno
}

func (n benchNIC) Close() core.Errno { return cmp.Or(n.b.ask("close "+n.name), n.NIC.Close()) }

func (q *benchCQ) Resize(depth int) core.Errno {
	errno := cmp.Or(q.b.ask("resize"), q.CQ.Resize(depth))
	if errno == 0 {
		q.depth = depth
	}
	return errno
}

// newQP notes what the driver asks of a queue pair.
func (b *driverBench) newQP(domain core.Domain, config core.QPConfig) (core.QP, core.Errno) {
	b.configs = append(b.configs, config)
	config.SendCQ, config.RecvCQ = config.SendCQ.(*benchCQ).CQ, config.RecvCQ.(*benchCQ).CQ
	qp, errno := domain.NewQP(config)
	return benchQP{qp, b}, errno
}

// Modify does nothing on a port that is made up.
func (q benchQP) Modify(attr *core.QPAttr) core.Errno {
	q.b.attrs = append(q.b.attrs, *attr)
	if q.b.rows != nil {
		return 0
	}
	return q.QP.Modify(attr)
}
