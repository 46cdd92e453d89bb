package drills

import (
	"errors"
	"syscall"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

const nicWindow = 512 // the longest

// nicPaths requires that each kind of transfer is moved by the NIC that docs/rdma.md names, or else is copied.
func (d *drill) nicPaths(n int) {
	switch n {
	case 0:
		near, far := d.nicEnds(nicChunks, "", sim.NICConfig{MaxWindow: nicWindow}, sim.NICConfig{Profile: sim.RXE, MaxWindow: nicWindow}).connect()
		near.usesKeys()
		near.offersBuffers()
		near.sendsMessages()
		far.sendsMessages()
		near.usesAtomics()
	case 1:
		near, far := d.nicEnds(nicChunks, "", sim.NICConfig{Profile: sim.BnxtRe}, sim.NICConfig{Profile: sim.IRDMA, MaxWindow: nicWindow}).connect()
		near.offersBuffers()
		far.offersBuffers()
		near.findsRegions()
	default:
		near, _ := d.nicEnds(nicChunks, "rdma://", iWARPNIC).connect()
		near.usesKeys()
		near.sendsMessages()
		near.usesAtomics()
	}
}

// usesKeys requires that the NIC moves reads and writes between regions, and that its lease of a key has just that key's range and rights.
func (e *nicEnd) usesKeys() {
	far, ours := e.peer, e.region(nicWindow).memory
	long := far.region(2 * nicWindow)
	short := long.part(8, 40)
	e.carry(fabric.Write, ours, short, e)
	e.carry(fabric.Read, e.region(40).memory, short, e) // which waits only for its own region
	e.carry(fabric.Read, make([]byte, 40), short, nil)
	before := e.registrations + far.registrations
	e.carry(fabric.Write, ours, short, e)
	e.carry(fabric.Read, ours, short, e)
	sinks := map[bool]int{true: 1}[e.nic.Kind == sim.IWARP]
	require(e.registrations+far.registrations == before+sinks, "a write and a read have made %d registrations", e.registrations+far.registrations-before)

	// Some lease of a long key holds any range of half a window.
	for _, from := range []int{nicWindow / 2, nicWindow/2 + 1, nicWindow - 1, nicWindow, 3 * nicWindow / 2} {
		e.carry(fabric.Write, ours, long.part(from, nicWindow/2), e)
	}
	e.carry(fabric.Write, ours, long.part(1, nicWindow), e.onlyIf(!far.hasWindows()))

	// A NIC would end the connection over a missing right.
	for _, c := range []struct {
		access             fabric.Access
		allowed, forbidden fabric.Kind
	}{{fabric.RemoteRead, fabric.Read, fabric.Write}, {fabric.RemoteWrite, fabric.Write, fabric.Read}} {
		granted := far.grant(far.region(80).part(0, 40), c.access)
		e.carry(c.allowed, ours, granted, e)
		e.post(0, c.forbidden, ours, granted)
		fails(e.outcome().Err, fabric.ErrAccess)
		require(far.host.NICReaches(granted.memory) && !far.host.NICReaches(granted.memory[40:80]), "a lease reaches more or less than its grant")
	}
	e.isOnVerbs()
}

// offersBuffers uses the keys that cannot be leased.
func (e *nicEnd) offersBuffers() {
	far, ours := e.peer, e.region(2*nicWindow).memory
	theirs := far.region(2 * nicWindow)
	for i, size := range []int{nicEager + 1, nicWindow, nicEager, nicWindow + 1} {
		kind, once := []fabric.Kind{fabric.Read, fabric.Write}[i%2], far.grant(theirs.part(1, size), readWrite|fabric.Once)
		e.carry(kind, ours, once, far.onlyIf(i < 2 && e.hasWindows()))
		require(!e.host.NICReaches(ours) && !far.host.NICReaches(theirs.memory), "a NIC reaches memory after a grant's one use")
		e.post(0, kind, ours, once)
		fails(e.outcome().Err, fabric.ErrBadKey)
	}
	file := must(far.f.RegisterFile(emptyFile{}, 40, fabric.RegionOptions{Access: readWrite, RawKey: new(uint64(fileKey))}))
	succeeds(e.conn.Write(e.d.ctx, must(file.GrantRange(far.conn, 0, 40, readWrite|fabric.Once)), 0, ours[:40]))
	fails(e.conn.Write(e.d.ctx, fabric.RawKey(0, fileKey), 1, ours[:40]), fabric.ErrRange)

	readOnly := far.region(40 + map[bool]int{false: 40}[far.nic.Profile == sim.RXE])
	far.onRegister = func(memory []byte, access core.NICAccess) core.Errno { // as for memory that is mapped read-only
		return map[bool]core.Errno{true: core.EFAULT}[&memory[0] == &readOnly.memory[0] && access&(core.LocalWrite|core.BindWindows) != 0]
	}
	mover, before := map[bool]*nicEnd{true: far.onlyIf(e.hasWindows()), false: e}[far.hasWindows()], far.f.Stats().FailedRegistrations
	e.carry(fabric.Read, ours, far.grant(readOnly.part(0, 40), fabric.RemoteRead), mover)
	require(far.f.Stats().FailedRegistrations == before, "read-only memory counts as a failed registration")
	far.onRegister = nil
	e.isOnVerbs()
}

// sendsMessages requires that the receiver's NIC pulls a message just if its size and its buffers allow that.
func (e *nicEnd) sendsMessages() {
	const copiedUpTo = 4 * nicChunk
	far, plain, ours := e.peer, make([]byte, 2*nicWindow), e.region(copiedUpTo).memory
	theirs := far.region(2 * nicWindow)
	e.carry(fabric.Send, plain, theirs.part(0, copiedUpTo+1), nil) // while its region is registered
	e.rest()
	e.carry(fabric.Send, ours, theirs.part(0, nicEager), nil)
	e.carry(fabric.Send, ours, theirs.part(0, nicEager+1), far.onlyIf(e.hasWindows() && e.nic.Profile != sim.RXE))
	e.carry(fabric.Send, ours, theirs.part(0, copiedUpTo), far.onlyIf(e.hasWindows()))
	windows := e.windows
	e.carry(fabric.Send, ours, nicSpan{memory: plain[:copiedUpTo]}, nil)
	e.carry(fabric.Send, plain, theirs.part(0, copiedUpTo), nil)
	e.carry(fabric.Send, plain, theirs.part(0, copiedUpTo+1), far)
	e.carry(fabric.Send, plain, theirs.part(0, nicWindow), far)
	e.carry(fabric.Send, plain, theirs.part(0, nicWindow+1), far.onlyIf(!e.hasWindows()))
	require(e.windows == windows, "messages that follow each other have made %d more windows", e.windows-windows)
	require(!e.host.NICReaches(plain) && !e.host.NICReaches(ours), "a NIC reaches a message that has been sent")
}

// usesAtomics requires that the NIC does the atomics that it has, without the peer's program, and that the others are refused.
func (e *nicEnd) usesAtomics() {
	far, ctx, words := e.peer, e.d.within(moment), make([]byte, 16)
	region := must(far.f.Register(words, fabric.RegionOptions{NICAtomics: true}))
	key := must(region.Grant(far.conn, words, readWrite|fabric.RemoteAtomic))
	succeeds(e.conn.Read(ctx, key, 0, make([]byte, 8)))
	fails(errOf(e.conn.Swap(ctx, key, 8, 1)), errors.ErrUnsupported, "NIC's own atomics")
	if e.nic.Kind == sim.IWARP {
		fails(errOf(e.conn.FetchAdd(ctx, key, 8, 1)), errors.ErrUnsupported)
		return
	}
	fails(errOf(e.conn.FetchAdd(ctx, key, 4, 1)), fabric.ErrAlignment)
	resume := far.host.Pause() // with a lease they need nothing of its processor
	old := [...]uint64{must(e.conn.FetchAdd(ctx, key, 8, 5)), must(e.conn.CompareSwap(ctx, key, 8, 5, 7)), must(e.conn.Load(ctx, key, 8))}
	resume()
	require(old == [...]uint64{0, 5, 7}, "the NIC's atomics have returned %v", old)
	e.isOnVerbs()
}

// findsRegions registers and closes regions that overlap. A buffer is the NIC's just while one of them holds all of it.
func (e *nicEnd) findsRegions() {
	const cells = 16
	memory, theirs, dice := make([]byte, 2*cells), e.peer.region(2), e.d.dice
	type overlap struct {
		from, to int
		*fabric.Region
	}
	var regions []overlap
	for i := range cells {
		r, opts := overlap{from: dice.Below(cells)}, fabric.RegionOptions{}
		r.to = r.from + 1 + dice.Below(1+i%4*cells/4)
		if i == 0 {
			opts.RawKey = new(uint64(0)) // the later ones do not end with it
		}
		r.Region = must(e.f.Register(memory[r.from:r.to], opts))
		regions = append(regions, r)
	}
	for len(regions) > 1 {
		succeeds(regions[0].Close())
		regions = regions[1:]
		from, held := max(regions[dice.Below(len(regions))].to-2+len(regions)%2, 0), false
		for _, r := range regions {
			held = held || r.from <= from && from+2 <= r.to
		}
		e.carry(fabric.Write, memory[from:], theirs, e.onlyIf(held))
	}
}

// nicShortage requires that what cannot be registered is copied and counted, and is tried again after a PeerTimeout and no sooner.
func (d *drill) nicShortage(n int) {
	if n == 0 {
		d.refusedRegions()
		return
	}
	d.refusedSinks()
	if d.dice.OneIn(4) { // since it takes long
		const most = 256
		near, far := d.nicEnds(fabric.Config{}, "", sim.NICConfig{}).connect()
		theirs := far.region(1)
		near.queue = newQueue(near.f)
		for range most + 1 {
			near.post(0, fabric.Write, near.region(1).memory, theirs)
		}
		must(near.queue.Wait(d.ctx, make([]fabric.Completion, most+1), most+1))
		require(near.f.Stats().DirectBytes == most, "the NIC has used %d regions", near.f.Stats().DirectBytes)
	}
}

// refusing requires that run makes e ask for one registration or window, which is refused.
func (e *nicEnd) refusing(call sim.Call, run func()) {
	before := e.f.Stats().FailedRegistrations
	e.host.FailCall(call, 1, syscall.ENOMEM)
	run()
	require(e.f.Stats().FailedRegistrations == before+1, "%d registrations have failed, and one should", e.f.Stats().FailedRegistrations-before)
}

// refusedRegions refuses each registration and window that a transfer can need, on either side.
func (d *drill) refusedRegions() {
	near, far := d.nicEnds(nicChunks, "", sim.NICConfig{}).connect()
	ours, unlucky, plain := near.region(40).memory, near.region(40).memory, make([]byte, 5*nicChunk)
	theirs, denied, windowless, wide := far.region(40), far.region(40), far.region(40), far.region(5*nicChunk)
	near.carry(fabric.Write, ours, theirs, near)
	d.sleep(drillTimeout / 2) // which must not count
	near.refusing("ibv_reg_mr", func() { near.carry(fabric.Write, unlucky, theirs, nil) })
	far.refusing("ibv_reg_mr", func() { near.carry(fabric.Write, ours, denied, nil) })
	far.refusing("ibv_alloc_mw", func() { near.carry(fabric.Write, ours, windowless, nil) })
	far.refusing("ibv_reg_mr", func() { near.carry(fabric.Write, ours, far.grant(far.region(80).part(8, 40), readWrite), near) })
	near.carry(fabric.Read, ours, wide.part(0, 40), near)
	near.refusing("ibv_reg_mr", func() { near.carry(fabric.Send, plain, wide, nil) })
	near.refusing("ibv_alloc_mw", func() { near.carry(fabric.Write, ours, far.grant(theirs, readWrite|fabric.Once), nil) })
	far.refusing("ibv_reg_mr", func() { near.carry(fabric.Write, ours, far.grant(far.region(40), readWrite|fabric.Once), nil) })

	// An atomic of the NIC's has no other way, so it asks again at once.
	words := must(far.f.Register(make([]byte, 8), fabric.RegionOptions{Access: fabric.RemoteAtomic, NICAtomics: true})).Key()
	far.refusing("ibv_alloc_mw", func() { fails(errOf(near.conn.Load(d.ctx, words, 0)), errors.ErrUnsupported) })
	must(near.conn.Load(d.ctx, words, 0))

	for i, pause := range []time.Duration{7 * moment, 4 * moment} {
		d.sleep(pause)
		near.carry(fabric.Write, unlucky, theirs, near.onlyIf(i == 1))
		near.carry(fabric.Write, ours, denied, near.onlyIf(i == 1))
	}
}

// refusedSinks covers iWARP, where each read registers its buffer.
func (d *drill) refusedSinks() {
	const reads, atOnce = 40, 32
	near, far := d.nicEnds(nicChunks, "rdma://", iWARPNIC).connect()
	ours, theirs := near.region(5*nicChunk), far.region(8)
	near.carry(fabric.Read, ours.memory, theirs, near)
	near.refusing("ibv_reg_mr", func() { near.carry(fabric.Read, ours.memory, theirs, nil) })
	near.refusing("ibv_reg_mr", func() { far.carry(fabric.Send, make([]byte, len(ours.memory)), ours, nil) })
	heal, before := d.Delay(near.host, far.host, moment/2), near.registrations
	for i := range reads {
		near.post(i, fabric.Read, ours.memory[i:], theirs.part(0, 1))
	}
	d.sleep(moment / 3)
	require(near.registrations == before+atOnce, "%d reads run at once", near.registrations-before)
	heal()
	for range reads {
		succeeds(near.outcome().Err)
	}
}
