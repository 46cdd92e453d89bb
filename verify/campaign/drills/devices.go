package drills

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

// surveys requires that the driver picks the documented port and GID among many devices, keeps track of those that come,
// change and go, and tells of each event just the queue pairs that it concerns.
func (d *drill) surveys() {
	d.refit(sim.RoCE)
	d.choosePorts()
	d.followDevices()
	d.missDevices()
	d.spreadEvents()
}

// choosePorts requires the port and GID that each table of devices gives, for each use of a queue pair.
func (d *drill) choosePorts() {
	const (
		v1    = "a 1 4 v1 fe80::5 net1; a 1 5 v2 fe80::5 net1; a 1 6 v1 10.1.0.5 net1"
		pod   = v1 + ";" + soleDevice
		two   = "b 1 0 v2 fe80::5 net2; b 1 1 v2 fd00::5 net2; b 1 2 v2 10.2.0.5 net2; b 1 3 v1 10.2.0.5 net2;" + pod
		twice = "a 1 1 v2 10.2.0.5 net2; a 1 2 v2 10.1.0.5 net1; a 1 3 v2 10.4.0.5 net4; a 2 1 v2 10.5.0.5 net5; a 2 2 v2 10.6.0.5 net6"
		ib    = "ib 1 0 ib :: -; ib 2 0 ib :: ib1"
		iwarp = "0 1 0 iwarp :: net1"
		down  = "0 1 0 v2 10.1.0.5 net1 down"
	)
	type want = core.RDMAChoice
	all := want{AllDevices: true}
	for _, c := range []struct {
		rows, use, local string
		want
		gives string // the rails in their order, or after "!" an error
	}{
		{pod, "alone", "10.1.0.5", want{}, "a 1 7 RoCE v2"},
		{pod, "alone", "::ffff:10.1.0.5", want{}, "a 1 7"},
		{v1, "alone", "10.1.0.5", want{}, "a 1 6 RoCE v1"},
		{two, "alone", "::ffff:10.2.0.5", want{}, "b 1 2"},
		{two, "alone", "fd00::5", want{}, "b 1 1"},
		{two, "alone", "fe80::5%net2", want{}, "b 1 0"},
		{two, "alone", "fe80::5", want{}, "a 1 5"},
		{"a 1 0 v2 fe80::9 net9", "alone", "fe80::9", want{}, "a 1 0"},
		{"a 1 0 v2 10.1.0.5 net9", "alone", "10.1.0.5", want{}, "a 1 0"},
		{two, "alone", "10.9.0.1", all, "!no RDMA device has the address 10.9.0.1"},
		{down, "alone", "10.1.0.5", want{}, "!0 port 1 is not active: its link is down"},
		{"a 1 0 v2 10.1.0.5 net1 init", "alone", "10.1.0.5", want{}, "!its link is down"},
		{"e 1 0 efa :: net1", "alone", "10.1.0.5", want{}, "!no reliable connections"},
		{pod, "alone", "10.1.0.5", want{GID: 6, HasGID: true}, "a 1 6"},
		{two, "alone", "10.2.0.5", want{HasGID: true}, "b 1 0"},
		{two, "alone", "::ffff:10.9.0.1", want{Device: "b"}, "b 1 2"},
		{two, "alone", "fd00::9", want{Device: "b"}, "b 1 1"},
		{pod, "alone", "10.1.0.5", want{Device: "a", HasGID: true}, "!there is no RDMA device a with GID 0"},
		{ib, "alone", "10.3.0.5", want{Port: 1}, "ib 1"},
		{ib, "alone", "10.3.0.5", want{}, "ib 2 0 InfiniBand"},
		{ib, "alone", "10.9.0.1", want{}, "ib 1"},
		{"ib 1 0 ib :: - init; ib 2 0 ib :: -", "alone", "10.9.0.1", want{}, "ib 2"},
		{"0 1 0 ib :: -;" + pod, "alone", "10.1.0.5", want{}, "a 1 7"},
		{iwarp, "alone", "10.1.0.5", want{}, "!only with rdma://"},
		{iwarp, "alone", "10.9.0.1", want{}, "!no RDMA device has"},
		{iwarp + "; ib 1 0 ib :: net1", "alone", "10.1.0.5", want{}, "ib 1"},

		{ib, "offered", "10.9.0.1", want{}, "!RDMA.AllDevices would let ib"},
		{ib, "to itself", "10.9.0.1", want{}, "ib 1, ib 2"},
		{ib, "offered", "10.3.0.5", want{}, "ib 2"},
		{ib, "offered", "10.3.0.5", all, "ib 1, ib 2"},
		{two, "offered", "10.2.0.5", want{}, "b 1 2"},
		{two + ";" + down, "offered", "10.2.0.5", all, "a 1 7, b 1 2"},
		{twice, "offered", "10.1.0.5", all, "a 1 2, a 2 1"},
		{twice, "offered", "10.6.0.5", all, "a 1 1, a 2 2"},
		{pod + ";" + ib + ";" + iwarp, "offered", "10.1.0.5", all, "ib 1, ib 2"},
		{pod + ";" + iwarp, "offered", "10.1.0.5", all, "a 1 7"},

		{two + "; b 2 0 v2 :: -", "DAPL", "10.1.0.5", want{}, "a 1 4"},
		{"a 1 0 v2 :: -; a 2 1 v1 :: -; a 2 2 v2 10.2.0.5 net2", "DAPL", "10.2.0.5", want{}, "a 2 1"},
		{pod, "DAPL", "10.9.0.1", want{}, "a 1 4"},
		{down + "; 1 1 0 iwarp :: -;" + two, "DAPL", "10.9.0.1", want{}, "a 1 4"},
		{down + "; b 1 0 v2 :: - down", "DAPL", "10.9.0.1", want{}, "!no RDMA device has"},
		{down + "; b 1 0 v2 :: -", "DAPL", "10.1.0.5", want{}, "!its link is down"},
		{two, "DAPL", "10.2.0.5", want{Device: "a"}, "a 1 4"},
		{two, "DAPL", "10.2.0.5", want{GID: 3, HasGID: true}, "b 1 3"},
		{two, "DAPL", "10.2.0.5", want{Device: "c"}, "!there is no RDMA device c"},
		{iwarp, "DAPL", "10.1.0.5", want{}, "!InfiniBand or RoCE"},
	} {
		b, rails := d.driverBench(0, c.rows, c.want), strings.Split(c.gives, ", ")
		request := core.PairRequest{Local: netip.MustParseAddr(c.local), Dialer: true}
		if c.use == "to itself" {
			request.Peer = netip.AddrFrom16(request.Local.As16())
		}
		for turn := range len(rails) + map[string]int{"offered": 1}[c.use] {
			p, err := b.keep(func(done pairDone) {
				switch c.use {
				case "alone":
					b.loops[0].NewQueuePair(request.Local, core.UD, done)
				case "DAPL":
					b.loops[0].NewDAPLPair(request.Local, 0, core.Sharing{}, done)
				default:
					b.loops[0].NewOfferedPair(request, done)
				}
			})
			if why, fails := strings.CutPrefix(c.gives, "!"); fails {
				driverSays(err, why)
				break
			}
			require(err == nil, "%+v gives %v", c, err)
			at, rail := p.Info().Where, turn%len(rails)
			require(strings.HasPrefix(fmt.Sprintln(at.Device, at.Port, at.GID, at.Protocol), rails[rail]) && int(p.Info().Rail) == rail, "%+v gives %v", c, at)
		}
		b.close()
	}
}

// followDevices requires that a device is opened once, and asked again only after 5 s or when its port is found changed.
func (d *drill) followDevices() {
	const life, both, again = core.Time(5 * time.Second), soleDevice + "; b 1 0 v2 :: -", "gids a, gids b, list"
	b := d.driverBench(0, both, core.RDMAChoice{})
	offer := func(calls, says string) {
		b.asks(calls, func() {
			_, err := b.offer(0, core.Sharing{})
			driverSays(err, says)
			b.closePairs()
		})
	}
	offer(again+", open a, open b", "")
	b.now += life - 1
	offer("", "")
	b.now++
	offer(again, "")
	for _, change := range []func(*core.PortInfo){func(p *core.PortInfo) { p.MTU-- }, func(p *core.PortInfo) { p.LID++ }} {
		for _, b.port = range []func(*core.PortInfo){change, nil} {
			offer(again, "")
		}
	}
	b.host.FailCall("ibv_query", 1, syscall.EINVAL)
	offer(again, "")
	b.port = func(p *core.PortInfo) { p.State = core.PortDown }
	offer(again, "its link is down")

	b.now, b.port, b.rows = b.now+life, nil, gidRows(soleDevice)
	offer("close b, gids a, list", "")
	b.now, b.rows, b.refusals["open b"] = b.now+life, gidRows(both), core.EACCES
	offer("gids a, list, open b", "")
	offer(again+", open b", "") // the cause may have passed
	offer("", "")
	b.now, b.refusals["gids a"] = b.now+life, core.EIO
	offer("close a, "+again, "no RDMA device has the address")
	offer(again+", open a", "")

	// A route that has failed is left alone for 30 s.
	b.loops[0].Avoid(core.Place{Device: "a", Port: 1}, netip.Addr{}, core.Errorf(core.Unreachable, "silence"))
	b.loops[0].Avoid(core.Place{Device: "a", Port: 1}, benchAddr, core.Errorf(core.Reset, "another peer's"))
	b.now += 6*life - 1
	offer(again, "unreachable ok: on an earlier dial from a port 1, silence")
	b.now++
	offer("", "")

	b.rows, b.refusals["open d"] = gidRows(both+"; c 1 0 v2 :: - empty; d 1 0 v2 :: -"), core.EPERM
	ports, _ := b.stack.Ports()
	require(len(ports) == 4, "the ports are %+v", ports)
	for i, says := range []string{"", "", "c has no GID", "a container needs /dev/infiniband"} {
		driverSays(ports[i].Err, says)
	}
	b.close()
	offer("", "closed")
}

// missDevices requires the true cause when there is no device to be had, and that only an absence is relied on for 5 s.
func (d *drill) missDevices() {
	for _, c := range []struct {
		call  string
		errno core.Errno
		limit int64
		says  string
	}{
		{"list", core.ENOSYS, -1, "unsupported ok: this machine has no RDMA device"}, {"list", core.ENOMEM, 0, "list the RDMA devices: the device or the kernel has no room"},
		{"open a", core.ENOMEM, -1, "limit ENOMEM: open a: the device or the kernel has no room"}, {"open a", core.ENOMEM, 0, "limit ENOMEM: open a: too much locked memory"},
		{"open a", core.ENOMEM, 4096, "allows 4 KiB"}, {"open a", core.EMFILE, 0, "limit EMFILE: open a: out of descriptors"},
		{"open a", core.ENODEV, 0, "device-gone"}, {"open a", core.ECONNREFUSED, 0, "refused"}, {"open a", core.ENETRESET, 0, "reset"},
		{"open a", core.ENETDOWN, 0, "unreachable"}, {"gids a", core.EINVAL, 0, "system EINVAL: query a"},
	} {
		b := d.driverBench(0, soleDevice, core.RDMAChoice{})
		b.refusals[c.call], b.lockLimit = c.errno, c.limit
		_, err := b.offer(0, core.Sharing{})
		driverSays(err, c.says)
		const life = core.Time(5 * time.Second)
		require((b.loops[1].Absent(life-1) != nil) == (c.errno == core.ENOSYS) && b.loops[1].Absent(life) == nil, "after %v, the driver is wrong about its devices", err)
		b.close()
	}
}

// spreadEvents has loop 0 take each kind of event, about a queue pair of loop 1's.
func (d *drill) spreadEvents() {
	const unreadable = core.GIDsChanged + 2 // stands for a failure to take one
	b, shared := d.driverBench(0, soleDevice, core.RDMAChoice{}), core.Sharing{Queues: true}
	for kind := range unreadable + 1 {
		var told [3]benchHandler
		for i := range told {
			driverSays(b.pair(i/2, shared).Watch(&told[i]), "")
		}
		b.news = []core.NICEvent{{Kind: core.QPFatal, QP: 1}, {Kind: kind, QP: b.pairs[2].Info().Addr.QP}}
		b.pair(0, shared) // which must leave the events to those who watch
		lost := map[core.NICEventKind]string{core.CQOverrun: "overflowed", core.SRQFatal: "receive queue has failed", core.NICFatal: "device-gone", unreadable: "take an event of a"}[kind]
		says, forwards, closes, next := [3]string{lost, lost, lost}, "", "", ""
		switch {
		case lost != "":
			forwards, closes, next = "forward 1", "close a", "gids a, list, open a"
		case kind.StopsQP():
			forwards, says[2] = "forward 1", "a has stopped the queue pair, because "+kind.String()
		case slices.Contains([]core.NICEventKind{core.PortWentUp, core.PortWentDown, core.LIDChanged, core.PKeysChanged, core.Reregistered, core.GIDsChanged}, kind):
			next = "gids a"
		}
		b.host.FailCall("ibv_get_async_event", 1, map[bool]syscall.Errno{true: syscall.EINVAL, false: syscall.EINTR}[kind == unreadable])
		b.asks(forwards, func() { b.stir() })
		b.settle()
		for i, words := range says {
			_, err := b.pairs[i].Poll(nil)
			driverSays(err, words)
			require(len(told[i]) == min(len(words), 1), "when %v, queue pair %d has been told %d times", kind, i, len(told[i]))
		}
		require(len(b.watches) == 2*(1-min(len(lost), 1)), "when %v, %d descriptors are watched", kind, len(b.watches))
		b.asks(closes, b.closePairs)
		b.asks(next, func() { b.pair(0, shared) })
		b.closePairs()
	}

	// A pair that nobody watches learns of its failure when it asks, or is watched, and the others hear of theirs.
	var told [2]benchHandler
	watched, asking := b.pair(1, shared), b.pair(0, shared)
	b.refusals["watch"] = core.ENOSPC
	driverSays(b.pair(0, core.Sharing{}).Watch(&told[0]), "ENOSPC")
	driverSays(watched.Watch(&told[0]), "")
	b.news = []core.NICEvent{{Kind: core.QPFatal, QP: watched.Info().Addr.QP}, {Kind: core.QPAccessError, QP: asking.Info().Addr.QP}}
	driverSays(asking.WhyStopped(), "a key that has ended")
	b.settle()
	driverSays(asking.Watch(&told[1]), "")
	_, err := asking.Poll(nil)
	require(err != nil && len(told[0]) == 1, "one queue pair reports %v, and the other has been told %d times", err, len(told[0]))
	b.closePairs()
	b.news = []core.NICEvent{{Kind: core.NICFatal}}
	b.asks("close a, gids a, list, open a", func() { b.pair(0, shared) })
	b.close()
}
