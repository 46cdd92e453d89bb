package drills

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

// The size of a buffer for messages, and how many a connection has of its own at first and at most.
const nicSlot, nicOwnSlots, nicDeepSlots = 8 << 10, 16, 128

// locks requires that run makes e register so many buffers more.
func (e *nicEnd) locks(slots int, run func()) {
	before := e.registered
	run()
	e.rest()
	require((e.registered-before)/nicSlot == slots, "%v has registered %d bytes, and should have %d buffers", e.host, e.registered-before, slots)
}

// sends sends messages that wait for no receive.
func (e *nicEnd) sends(n, size int) {
	message := make([]byte, size)
	for range n {
		succeeds(e.conn.Send(e.d.within(moment), message))
	}
}

// nicBuffers requires that buffers grow under load as docs/rdma.md says, and not otherwise.
func (d *drill) nicBuffers(n int) {
	[]func(){d.quietBuffers, d.busyBuffers, d.scantBuffers}[n]()
}

// quietBuffers requires how many buffers light traffic takes, on a NIC with shared receives and on one without.
func (d *drill) quietBuffers() {
	shared := d.nicEnds(fabric.Config{}, "", sim.NICConfig{}, sim.NICConfig{Profile: sim.ERDMA})
	own := shared.peer
	shared.locks(33, func() { own.locks(2*nicOwnSlots, shared.dial) })
	shared.locks(16, shared.dial) // the least that a pool grows by
	shared.locks(0, func() { shared.sends(1, 2<<10) })
	shared.slowOnce = nicLull / 2
	shared.locks(16, func() { shared.sends(3, 5<<10) })
	var last core.SendFlags
	shared.onSend = func(w *core.SendWork) {
		last = map[bool]core.SendFlags{true: w.Flags, false: last}[w.Flags&core.SendInline == 0]
	}
	for range 2 {
		last = 0
		shared.locks(0, func() { shared.sends(1, 5<<10) })
		require(last&core.SendSignaled != 0, "an idle connection keeps a shared buffer")
	}
	own.locks(0, func() {
		for range nicOwnSlots * 3 / 4 { // full messages that alternate with others are no bulk
			shared.sends(1, nicSlot)
			d.sleep(time.Millisecond)
		}
	})

	// Shared receives double when one poll finds half of them used.
	for _, c := range []struct{ burst, slots int }{{20, 0}, {26, 49}} {
		shared.locks(c.slots, func() {
			defer shared.host.Pause()()
			for range c.burst {
				own.sends(1, 0)
				d.sleep(d.Latency + 50*time.Microsecond)
			}
			d.sleep(time.Millisecond)
		})
	}
	own.isNotRead()
}

// busyBuffers requires that a long write makes a connection's own buffers grow to their bound, in each direction.
func (d *drill) busyBuffers() {
	shared, own := d.nicEnds(fabric.Config{}, "", sim.NICConfig{}, sim.NICConfig{Profile: sim.ERDMA}).connect()
	bulk := make([]byte, 1<<20)
	d.Delay(shared.host, own.host, 5*time.Millisecond)
	flood := func(from *nicEnd) {
		region := must(from.peer.f.Register(bulk, fabric.RegionOptions{Access: readWrite}))
		from.newest.peak = 0
		succeeds(from.conn.Write(d.ctx, region.Key(), 0, bulk))
		succeeds(region.Close())
		require(from.newest.peak > 3*nicOwnSlots, "only %d messages were in flight", from.newest.peak)
	}
	own.locks(nicDeepSlots-nicOwnSlots, func() { flood(shared) })
	own.locks(nicDeepSlots-nicOwnSlots, func() { flood(own) })
}

// A stuckFile takes no writes until a time.
type stuckFile struct {
	emptyFile
	*drill
	until time.Duration
}

func (f stuckFile) WriteAt(b []byte, _ int64) (int, error) {
	f.sleep(max(f.until-f.Now(), 0))
	return len(b), nil
}

// isNotRead holds the peer's input up behind a file. The laws require that its messages then leave the shared receives.
func (e *nicEnd) isNotRead() {
	const bursts, each = 3, 18
	d := e.d
	key := must(e.peer.f.RegisterFile(stuckFile{drill: d, until: d.Now() + 4*nicLull}, 1, fabric.RegionOptions{Access: readWrite})).Key()
	for range bursts {
		resume := e.peer.host.Pause()
		for range each {
			e.post(0, fabric.Write, []byte{0}, nicSpan{memory: []byte{0}, key: key})
			d.sleep(20 * time.Microsecond)
		}
		d.sleep(time.Millisecond)
		resume()
		e.rest()
	}
	for range bursts * each {
		succeeds(d.next(e.queue).Err)
	}
}

// scantBuffers requires that a connection does not grow where locked memory is scant, and asks only once where it is refused.
func (d *drill) scantBuffers() {
	scant, ample := d.nicEnds(fabric.Config{}, "", sim.NICConfig{Profile: sim.ERDMA, Memlock: 8 << 20}, sim.NICConfig{Profile: sim.IRDMA}).connect()
	d.Delay(scant.host, ample.host, time.Millisecond)
	ample.onRegister = func([]byte, core.NICAccess) core.Errno { return core.ENOMEM }
	ours, theirs := make([]byte, 24*nicSlot), ample.region(24*nicSlot)
	scant.locks(0, func() {
		scant.carry(fabric.Write, ours, theirs, nil)
		scant.carry(fabric.Read, ours, theirs, nil)
	})
	require(ample.f.Stats().FailedRegistrations == 2, "of receives and sends, %d have been refused", ample.f.Stats().FailedRegistrations)
}

// nicPosts requires that work shares doorbells, which Stats counts, that a send queue holds no more than its credit allows or a
// cancel can wait for, and that peers get the probes and disconnects that they need.
func (d *drill) nicPosts(n int) {
	switch n {
	case 0:
		near, far := d.nicEnds(fabric.Config{}, "", sim.NICConfig{Memlock: 8 << 20, Profile: sim.ERDMA}, sim.NICConfig{}).connect()
		require(near.receivePosts <= 2, "a connection's first receives have taken %d doorbells", near.receivePosts)
		near.postsMessages()
		far.postsMessages()
		for _, e := range []*nicEnd{near, far} {
			require(e.f.Stats().Doorbells == uint64(e.doorbells), "Stats has %d of %d doorbells", e.f.Stats().Doorbells, e.doorbells)
		}
	case 1:
		near, _ := d.nicEnds(nicChunks, "", sim.NICConfig{}).connect()
		near.postsPieces()
	default:
		d.nudges()
		d.disconnects()
	}
}

// postsMessages sends messages one at a time, of each size around what fits a request, and then more at once than a shallow queue holds.
func (e *nicEnd) postsMessages() {
	const messages = 32
	far, buf, inline := e.peer, make([]byte, 256), e.newest.Caps().InlineBytes
	batch, gathered, receivePosts := map[bool]uint32{true: 16, false: nicOwnSlots / 2}[far.nic.Profile == sim.MLX5], 0, far.receivePosts
	e.onSend = func(w *core.SendWork) { gathered += len(w.Segments) / 2 }
	credits := 0
	far.onSend = func(w *core.SendWork) {
		if workBytes(w) == nicCreditBytes {
			require(binary.LittleEndian.Uint32(w.Segments[0].Buf) <= batch+1, "credit comes back late")
			credits++
		}
	}
	e.rest()
	for i := range messages {
		e.sends(1, inline-messages-8+i)
		must(far.conn.Recv(e.d.ctx, buf))
	}
	require(credits > 0, "no credit has come back in a message of its own")
	require(gathered > 0, "no message was posted without a copy")
	require(far.nic.Profile != sim.MLX5 || far.receivePosts-receivePosts <= messages/8, "shared receives have taken %d doorbells", far.receivePosts-receivePosts)
	e.d.exchange(far.conn, e.conn) // which returns all credit
	posted := 0
	e.onSend, far.onSend = func(w *core.SendWork) { posted += min(workBytes(w)-nicCreditBytes, 1) }, nil
	heal := e.d.Delay(e.host, far.host, nicLull)
	for range nicOwnSlots + 4 {
		must(e.queue.Post(fabric.Op{Kind: fabric.Send, Conn: e.conn}))
		e.d.sleep(nicLull / 100)
	}
	require(posted <= nicOwnSlots-map[bool]int{true: 1}[far.nic.Profile != sim.MLX5], "%d messages are in flight", posted) // the last credit is kept
	e.onSend = nil
	heal()
	for range nicOwnSlots + 4 {
		must(far.conn.Recv(e.d.within(moment), buf))
	}
	e.rest()
}

// postsPieces requires that a transfer has only a few chunks in flight, and that short reads share doorbells.
func (e *nicEnd) postsPieces() {
	const chunks, short = 8, 60
	d, far := e.d, e.peer
	ours, theirs, pieces := e.region(64*nicChunk).memory, far.region(64*nicChunk), 0
	e.carry(fabric.Read, ours, theirs.part(0, 1), e)
	e.onSend = func(w *core.SendWork) { pieces += map[bool]int{true: 1}[w.Verb != core.VerbSend] }
	d.Delay(e.host, far.host, 2*nicLull)

	// A short read takes turns with a long write. A cancel ends what has not begun at once, and waits only for the chunks that have.
	e.post(0, fabric.Write, ours, theirs)
	e.post(1, fabric.Read, ours, theirs.part(0, 1))
	e.post(2, fabric.Write, ours, theirs)
	e.rest()
	require(pieces == chunks || pieces == chunks+1, "%d pieces are in flight", pieces)
	e.post(3, fabric.Write, ours, theirs)
	e.queue.Cancel(3)
	d.takesUpTo(0, nicLull/2, func() { fails(e.outcome().Err, fabric.ErrNotExecuted) })
	require(d.next(e.queue).ID == 1, "a read has waited for a long write")
	e.queue.Cancel(0)
	e.queue.Cancel(2)
	posted := pieces
	for range 2 {
		err := d.next(e.queue).Err
		require(errors.Is(err, fabric.ErrCanceled) && !errors.Is(err, fabric.ErrNotExecuted) && pieces == posted, "a write has ended with %v, %d pieces after its cancel", err, pieces-posted)
	}
	e.post(0, fabric.Write, ours, theirs.part(0, 2*chunks*nicChunk))
	e.rest()
	require(pieces == posted+chunks, "%d chunks are in flight", pieces-posted)
	succeeds(d.next(e.queue).Err)

	ops, doorbells := make([]fabric.Op, short), e.doorbells
	for i := range ops {
		ops[i] = fabric.Op{Kind: fabric.Read, Conn: e.conn, Key: theirs.key, Buf: ours[i:][:1]}
	}
	must(e.queue.Post(ops...))
	e.rest()
	require(e.doorbells-doorbells <= 6, "%d reads have taken %d doorbells", short, e.doorbells-doorbells)
	must(e.queue.Wait(d.ctx, make([]fabric.Completion, short), short))
	e.isOnVerbs()
}

// nudges requires that on iWARP a dialer probes, at intervals that double, until it has heard from its peer.
func (d *drill) nudges() {
	near, far := d.nicEnds(fabric.Config{Plain: true, RDMA: fabric.RDMAConfig{MaxPlainMessage: longestToC}}, "rdma://", iWARPNIC).connect()
	probes := map[*nicEnd]int{}
	for _, e := range []*nicEnd{near, far} {
		e.onSend = func(w *core.SendWork) { probes[e] += map[bool]int{true: 1}[w.Verb == core.VerbWrite] }
	}
	d.sleep(2 * moment)
	d.exchange(far.conn, near.conn)
	d.sleep(2 * moment)
	require(probes[near] == 4 && probes[far] == 0, "the dialer has probed %d times, and its peer %d times", probes[near], probes[far])
}

// disconnects requires that a DAPL peer is sent a disconnect before its socket closes.
func (d *drill) disconnects() {
	near, _ := d.nicEnds(fabric.Config{RDMA: fabric.RDMAConfig{MaxPlainMessage: longestToC}}, "dapl://", sim.NICConfig{}).connect()
	told := false
	near.onWrite = func([]byte) { told = true }
	succeeds(near.conn.Close())
	near.rest()
	require(told, "a DAPL connection has closed with no disconnect")
}
