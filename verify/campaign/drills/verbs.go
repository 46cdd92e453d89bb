package drills

import (
	"bytes"
	"errors"
	"strings"
	"syscall"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/workload"
)

// devices requires that a connection takes the device, port and class that the manual says, or says why it has none.
func (d *drill) devices() {
	type rdma = fabric.RDMAConfig
	infiniBand, firstPort := d.nic.Kind == sim.InfiniBand, d.nic.DeadPorts+1
	type choice struct {
		rdma
		disguise
		why string // it stays on TCP
	}
	choices := []choice{
		{rdma{Device: "absent"}, disguise{}, "no RDMA device absent"},
		{rdma{Device: "sim0", Port: 9, GID: new(3)}, disguise{}, "device sim0 with port 9 with GID 3"},
		{rdma{Device: "sim0", GID: new(99)}, disguise{}, "device sim0 with GID 99"},
		{rdma{PartitionKey: 5}, disguise{}, "not a member of the partition 0x8005"},
		{rdma{}, disguise{port: func(p *core.PortInfo) { p.State = core.PortDown }}, "its link is down"},
		{rdma{}, disguise{gid: onAnotherNetwork}, "no RDMA device has the address"},
		{rdma{}, disguise{twin: true}, ""},
		{rdma{Port: firstPort}, disguise{}, ""},
	}
	if infiniBand {
		unplugged := disguise{gid: func(e *core.GIDEntry) { e.Netdev = "" }}
		choices = append(choices,
			choice{rdma{}, unplugged, "RDMA.AllDevices would let sim0"}, choice{rdma{AllDevices: true}, unplugged, ""},
			choice{rdma{}, disguise{port: func(p *core.PortInfo) { p.State = core.PortActive - 1 }}, "no subnet manager"})
	}
	b := d.open(1, fabric.Config{})
	l := d.listen(b, fabric.ListenOptions{})
	for _, c := range choices {
		a := d.open(0, fabric.Config{Host: d.disguised(0, &c.disguise), RDMA: c.rdma})
		near, far := d.connect(a, "", l, fabric.AcceptOptions{})
		requireTransport(near, "verbs", c.why)
		if c.why != "" {
			continue
		}
		info, protocol := near.Info(), map[bool]string{true: "InfiniBand", false: "RoCE v2"}[infiniBand]
		require(info.Device == "sim0" && info.Port == firstPort && info.Protocol == protocol, "a connection is on %q, port %d, %s: %v", info.Device, info.Port, info.Protocol, info.Fallback)
		d.exchange(near, far)

		// Connections take the ports in turn, and the listener follows.
		near, far = d.connect(a, "", l, fabric.AcceptOptions{})
		if c.Port == 0 && d.nic.Ports > 1 {
			info.Port++
		}
		require(near.Info().Port == info.Port && far.Info().Port == info.Port, "a second connection is on ports %d and %d", near.Info().Port, far.Info().Port)
	}
	d.discover()
}

// tables changes a NIC's addresses. The next dial must know, whichever event has told of that.
func (d *drill) tables() {
	moved := false
	nic := &disguise{gid: func(e *core.GIDEntry) {
		if moved {
			onAnotherNetwork(e)
		}
	}}
	a := d.open(0, fabric.Config{Host: d.disguised(0, nic)})
	l := d.listen(d.open(1, fabric.Config{}), fabric.ListenOptions{})
	for _, kind := range []core.NICEventKind{core.PortWentUp, core.PortWentUp, core.PortWentDown, core.LIDChanged, core.PKeysChanged, core.Reregistered, core.GIDsChanged} {
		nic.news = append(nic.news, core.NICEvent{Kind: kind})
		near, far := d.connect(a, "", l, fabric.AcceptOptions{})
		info := near.Info()
		require((info.Transport == "tcp") == moved, "when %v, a connection is on %s, for: %v", kind, info.Transport, info.Fallback)
		succeeds(errors.Join(near.Close(), far.Close()))
		d.sleep(moment)
		moved = !moved
	}
}

// discover requires that Discover tells of each port's state and class, and of what holds the device back.
func (d *drill) discover() {
	keys, wanted := workload.Pick(d.dice, []uint16{0, 0x0002, 0x8003, 0x8002}, []uint16{0x8000, 0x0002}), workload.Pick(d.dice, 0, 2)
	cfg := fabric.Config{Host: d.disguised(0, &disguise{port: func(p *core.PortInfo) { p.PKeys = keys }})}
	cfg.RDMA.TrafficClass, cfg.RDMA.PartitionKey = new(106), wanted
	level, key, scant := 0, 0x0002, d.dice.OneIn(2)
	if d.nic.Kind == sim.RoCE {
		level = 106 >> 5
	}
	if d.dice.OneIn(2) {
		level, cfg.RDMA.ServiceLevel = 5, new(5)
	}
	if len(keys) > 2 {
		key = map[int]int{0: 0x8003, 2: 0x8002}[wanted]
	}
	if scant {
		d.hosts[0].SetMemlock(256<<20 - 1)
	} else {
		d.hosts[0].SetMemlock(256 << 20)
	}
	profile := d.nic.Profile
	notes := []struct {
		words string
		due   bool
	}{
		{"ulimit -l allows only 262143 KiB", scant}, {"limited member", key < 0x8000},
		{"no shared receive queue", profile == sim.IRDMA || profile == sim.ERDMA},
		{"no memory windows", profile == sim.BnxtRe || profile == sim.ERDMA}, {"do not keep to their range", profile == sim.RXE},
	}
	found := must(d.open(0, cfg).Discover(fabric.Hints{Transport: "verbs", Type: fabric.Datagram}))
	require(len(found) == d.nic.DeadPorts+max(d.nic.Ports, 1), "Discover has found %+v", found)
	for i, info := range found {
		require(info.Port == i+1 && (info.Unavailable != nil) == (i < d.nic.DeadPorts) && info.MTU == 4096, "Discover has found %+v", info)
		if info.Unavailable != nil {
			continue
		}
		due := 0
		for _, note := range notes {
			if note.due {
				require(due < len(info.Notes) && strings.Contains(info.Notes[due], note.words), "the notes %q lack %q", info.Notes, note.words)
				due++
			}
		}
		require(len(info.Notes) == due && info.TrafficClass == 106 && info.ServiceLevel == level && info.PartitionKey == key &&
			(info.Protocol == "RoCE") == (d.nic.Kind == sim.RoCE), "Discover has found %+v", info)
	}
}

// detours requires that a path which has failed, and a device that was absent, are tried again at the documented times, and no sooner.
func (d *drill) detours(cause int) {
	const avoidedFor, absentFor = 30 * time.Second, 5 * time.Second
	a, l := d.open(0, fabric.Config{}), d.listen(d.open(1, fabric.Config{}), fabric.ListenOptions{})
	dial := func(wait time.Duration, why string) {
		var near, far *fabric.Conn
		d.takes(wait, func() { near, far = d.connect(a, "", l, fabric.AcceptOptions{}) })
		requireTransport(near, "verbs", why)
		succeeds(errors.Join(near.Close(), far.Close()))
	}
	heal, lasts, why := d.BlockRDMA(d.hosts[0], d.hosts[1]), avoidedFor, "on an earlier dial"
	if cause == 0 {
		for range max(d.nic.Ports, 1) {
			dial(drillTimeout/4, "probe")
		}
	} else {
		heal()
		heal, lasts, why = d.hosts[0].RemoveNIC(), absentFor, "no RDMA device"
		dial(0, why)
	}
	heal()
	d.sleep(lasts - drillTimeout)
	dial(0, why)
	d.sleep(drillTimeout)
	dial(0, "")
}

// brokenPair fails a queue pair, or its registrations, under every kind of transfer at once. The connection goes on, and only
// a write or an atomic that the NIC had may fail.
func (d *drill) brokenPair() {
	const size = 300
	cfg := fabric.Config{EagerLimit: size / 3, ChunkSize: workload.Pick(d.dice, 0, size/5)}
	for range 3 {
		a, b, near, far := d.pair(cfg, cfg)
		kinds := []fabric.Kind{fabric.Send, fabric.Read, fabric.Write, fabric.Read, fabric.Write, fabric.Send}
		ours, theirs, text := make([]byte, len(kinds)*size), make([]byte, len(kinds)*size), workload.Noise(d.Jitter, size)
		must(a.Register(ours, fabric.RegionOptions{}))
		region, sent, received := must(b.Register(theirs, fabric.RegionOptions{Access: readWrite})), newQueue(a), newQueue(b)
		victim, fault := d.hosts[d.dice.Below(2)], workload.Pick[syscall.Errno](d.dice, 0, 0, 0, syscall.ENOMEM, syscall.EFAULT)
		if fault != 0 {
			victim.FailCall("ibv_reg_mr", 1, fault) // after EFAULT, the region is taken for one that cannot be written
		}
		for round := range 2 { // the first gets the leases and registrations
			clear(ours)
			clear(theirs)
			var ops []fabric.Op
			for i, kind := range kinds {
				op, remote := fabric.Op{Kind: kind, Conn: near, ID: uint64(i), Buf: ours[i*size:][:size]}, theirs[i*size:][:size]
				copy(map[bool][]byte{true: remote, false: op.Buf}[kind == fabric.Read], text)
				switch {
				case kind == fabric.Send:
					must(received.Post(fabric.Op{Kind: fabric.Recv, Conn: far, Buf: remote}))
				case i > 2:
					op.Key = must(region.Grant(far, remote, readWrite|fabric.Once))
				default:
					op.Key, op.Offset = region.Key(), uint64(i*size)
				}
				ops = append(ops, op)
			}
			must(sent.Post(ops...))
			broken := round == 1 && fault == 0
			if broken {
				d.sleep(time.Duration(d.dice.Below(int(5*d.Latency + 20*time.Microsecond))))
				victim.FailNIC(sim.QueuePair, 0)
			}
			for range ops {
				c := d.next(sent)
				if !broken || c.Kind != fabric.Write || !errors.Is(c.Err, fabric.ErrReset) {
					succeeds(c.Err)
					require(bytes.Equal(ours[c.ID*size:][:size], text) && bytes.Equal(theirs[c.ID*size:][:size], text), "a %v has moved wrong bytes", c.Kind)
				}
				if c.Kind == fabric.Send {
					succeeds(d.next(received).Err)
				}
			}
		}
		d.exchange(near, far)
		info := near.Info()
		require((info.Transport == "tcp") == (fault == 0) && (info.Fallback != nil) == (fault == 0), "the connection is on %s, for: %v", info.Transport, info.Fallback)
		d.closeAll()
	}
}

// leases takes a key from a peer that is slow to give it back, or else uses more keys than a connection can lease.
func (d *drill) leases() {
	const most = 256
	a, b, near, far := d.pair(fabric.Config{}, fabric.Config{})
	local, memory := make([]byte, 1), []byte{7}
	must(a.Register(local, fabric.RegionOptions{}))
	region := must(b.Register(memory, fabric.RegionOptions{}))
	read := func(access fabric.Access) fabric.Key {
		key := must(region.Grant(far, memory, access))
		local[0] = 0
		succeeds(near.Read(d.ctx, key, 0, local))
		require(local[0] == memory[0], "a read has brought %d", local[0])
		return key
	}
	if d.dice.OneIn(4) { // the rest go by frames, and a lease that was denied makes room
		read(fabric.RemoteRead | fabric.Once)
		for range most + 1 {
			read(fabric.RemoteRead)
		}
		require(a.Stats().DirectBytes == most && far.Info().Accesses == 2, "%d reads were the NIC's, and %d went by frames", a.Stats().DirectBytes, far.Info().Accesses)
		return
	}

	// Until the peer has given the key back, it gets no other. But atomics that only the NIC can do must not fail for that.
	key, words := read(fabric.RemoteRead), must(b.Register(make([]byte, 8), fabric.RegionOptions{Access: fabric.RemoteAtomic, NICAtomics: true}))
	heal := d.Delay(d.hosts[1], d.hosts[0], moment/4)
	wait := d.beside(func() { must(near.FetchAdd(d.ctx, words.Key(), 0, 1)) })
	d.sleep(moment / 8)
	d.takesUpTo(0, moment/16, func() { succeeds(region.Revoke(d.within(time.Microsecond), key)) })
	require(!d.hosts[1].NICReaches(memory), "the NIC reaches memory that has been revoked")
	wait()
	heal()
	d.sleep(moment)
	fails(near.Read(d.ctx, key, 0, local), fabric.ErrBadKey)
	read(fabric.RemoteRead)
	require(a.Stats().DirectBytes == 2 && must(near.Load(d.ctx, words.Key(), 0)) == 1, "after a revoke the Fabric has %+v", a.Stats())
}
