package drills

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/workload"
)

// begin posts a long transfer, and returns once a NIC has moved some of it.
func (e *nicEnd) begin(kind fabric.Kind, ours []byte, theirs nicSpan) {
	moved := func() uint64 { return e.f.Stats().DirectBytes + e.peer.f.Stats().DirectBytes }
	before, limit := moved(), e.d.Now()+moment
	e.post(0, kind, ours, theirs)
	for moved() == before {
		require(e.d.Now() < limit, "no NIC moves a %v", kind)
		e.d.sleep(time.Millisecond)
	}
}

// nicStops ends a key, an operation or a connection under a NIC's long transfer. That must fail, and the memory must be out of reach at once.
func (d *drill) nicStops() {
	const size = 32 << 10
	scheme, nic := "", d.nic
	if d.dice.OneIn(6) {
		scheme, nic = "rdma://", workload.Pick(d.dice, d.nic, iWARPNIC)
	}
	near, far := d.nicEnds(nicChunks, scheme, nic).connect()
	ours := near.region(size).memory
	copy(ours, workload.Noise(d.Jitter, size))
	d.Delay(near.host, far.host, time.Millisecond)
	var theirs nicSpan
	revoke, closeRegion := func() { succeeds(theirs.region.Revoke(d.ctx, theirs.key)) }, func() { succeeds(theirs.region.Close()) }
	amid := func(closing, then func()) func() {
		return func() {
			wait := d.beside(closing)
			d.sleep(time.Microsecond)
			then()
			require(!far.host.NICReaches(theirs.memory), "the NIC reaches memory whose key has ended")
			wait()
		}
	}
	closeConn, abort := func() { succeeds(far.conn.Close()) }, func() { far.conn.Abort() }
	for _, c := range []struct {
		once bool
		stop func()
		want error // if the connection stays
	}{
		{false, revoke, fabric.ErrBadKey}, {false, closeRegion, fabric.ErrBadKey}, {true, revoke, fabric.ErrBadKey}, {true, closeRegion, fabric.ErrBadKey},
		{false, amid(closeConn, revoke), nil}, {true, amid(abort, closeRegion), nil},
		{false, func() { defer near.host.Pause()(); closeConn() }, nil}, {true, abort, nil},
	} {
		if c.once && !near.hasWindows() {
			continue
		}
		theirs = far.grant(far.region(size), fabric.RemoteWrite|map[bool]fabric.Access{true: fabric.Once}[c.once])
		near.begin(fabric.Write, ours, theirs)
		require(c.once || far.host.NICReaches(theirs.memory), "a NIC writes memory that it does not reach")
		other := far.grant(theirs, readWrite).key
		d.takesUpTo(0, time.Millisecond, func() { succeeds(theirs.region.Revoke(d.ctx, other)) })
		d.takesUpTo(0, moment/2, c.stop)
		require(!far.host.NICReaches(theirs.memory), "the NIC reaches memory whose key has ended")
		landed, err := bytes.Clone(theirs.memory), d.next(near.queue).Err
		require(err != nil && !errors.Is(err, fabric.ErrNotExecuted), "a write that was cut short has ended with: %v", err)
		near.rest()
		require(bytes.Equal(landed, theirs.memory), "memory was written after its key had ended")
		if c.want == nil {
			near.connect()
			continue
		}
		fails(err, c.want)
		d.exchange(near.conn, far.conn)
		near.isOnVerbs()
	}

	// A message that is cancelled in mid-pull leaves its receive to the next.
	theirs = far.region(size)
	far.carry(fabric.Write, theirs.memory, near.region(1), far)
	near.begin(fabric.Send, ours, theirs)
	near.queue.Cancel(0)
	fails(d.next(near.queue).Err, fabric.ErrCanceled)
	succeeds(near.conn.Send(d.ctx, []byte("next")))
	require(d.next(far.queue).N == len("next"), "a cancelled message has used up its receive")

	// A peer that shuts down gets its answer, behind our transfers.
	near.begin(fabric.Write, ours, theirs.part(0, 32*nicChunk))
	succeeds(far.conn.Shutdown(d.within(moment)))
	succeeds(d.next(near.queue).Err)
	fails(near.conn.Info().Err, fabric.ErrShutdown)
}

// nicWaits requires that a connection waits for a NIC which is at work, however slowly, and for nothing else beyond the documented time.
func (d *drill) nicWaits(n int) {
	cfg := nicChunks
	cfg.NoResume = true
	[]func(fabric.Config){d.slowSinks, d.slowNIC, d.lastSends}[n](cfg)
}

// nicAge is well over a PeerTimeout.
const nicAge = drillTimeout + 3*moment

// slowSinks covers reads on iWARP, each of which registers its buffer, the sink. It waits for a slow registration, but not for a lost completion.
func (d *drill) slowSinks(cfg fabric.Config) {
	near, far := d.nicEnds(cfg, "rdma://", iWARPNIC).connect()
	ours, theirs := near.region(8).memory, far.region(8)
	near.carry(fabric.Read, ours, theirs, near)
	near.slowOnce = nicAge
	near.carry(fabric.Read, ours, theirs, near)

	// A flush comes before rdma_cm tells of the disconnect, and stands for it.
	near.onPoll = func(all []core.WorkCompletion) []core.WorkCompletion {
		all[0].Status, near.onPoll = core.WorkFlushed, nil
		return all[:1]
	}
	fails(near.conn.Read(d.within(moment), theirs.key, 0, ours), fabric.ErrReset, "without a goodbye")
	near.connect()
	near.carry(fabric.Read, ours, theirs, near)

	// A read that the NIC never completes is not taken for done behind later sends, and ends the connection.
	near.onPoll = func(all []core.WorkCompletion) []core.WorkCompletion {
		return slices.DeleteFunc(all, func(c core.WorkCompletion) bool { return c.Kind == core.DidRead })
	}
	near.post(0, fabric.Read, ours, theirs)
	d.takesUpTo(drillTimeout, nicAge, func() { fails(near.outcome().Err, fabric.ErrUnreachable, "no progress") })
}

// slowNIC requires that neither a registration nor a transfer fails for taking more than a PeerTimeout.
func (d *drill) slowNIC(cfg fabric.Config) {
	near, far := d.nicEnds(cfg, "", sim.NICConfig{}).connect()
	ours, theirs := near.region(128*nicChunk), far.region(128*nicChunk)
	far.slowOnce = nicAge
	near.carry(fabric.Write, ours.memory, theirs.part(0, 8), near)
	heal := d.Delay(near.host, far.host, nicAge/16)
	d.takesUpTo(nicAge, 2*nicAge, func() { near.carry(fabric.Read, ours.memory, theirs, near) })
	heal()

	// A write does not wait for the registration of a region that has closed.
	brief := near.region(8)
	near.slowOnce = 2 * moment
	wait := d.beside(func() {
		d.takesUpTo(0, 3*moment/2, func() { near.carry(fabric.Write, brief.memory, theirs.part(0, 8), nil) })
	})
	d.sleep(nicLull)
	succeeds(brief.region.Close())
	wait()
}

// lastSends requires how long the end of a connection or of a key waits for a peer that does not answer.
func (d *drill) lastSends(cfg fabric.Config) {
	near, far := d.nicEnds(cfg, "", sim.NICConfig{}).connect()
	ours, theirs := near.region(8), far.region(8)
	d.sleep(drillTimeout) // a peer that has been heard all this time is not silent

	// A queue pair stays for its last sends, unless those are behind the program's memory or the peer is silent.
	closesAfter := func(while time.Duration, end func()) {
		defer d.deafen()()
		pair := near.newest.Number()
		end()
		d.sleep(max(while-2*moment, 0))
		require(while == 0 || near.pairs[pair] != nil, "a queue pair has been destroyed early")
		d.sleep(min(while, 2*moment) + nicLull)
		require(near.pairs[pair] == nil, "a queue pair has not been destroyed after %v", while)
	}
	closesAfter(time.Second, near.conn.Abort)
	near.connect()
	closesAfter(drillTimeout, func() {})
	near.connect()
	near.carry(fabric.Write, ours.memory, theirs.part(0, 8), near)
	closesAfter(0, func() {
		near.post(0, fabric.Read, ours.memory, theirs)
		d.takes(0, near.conn.Abort)
		fails(d.next(near.queue).Err, fabric.ErrClosed)
	})

	// A revoke outwaits neither its context nor a silent peer.
	for _, patience := range []time.Duration{moment, time.Hour} {
		near.connect()
		granted := far.grant(theirs, readWrite)
		near.carry(fabric.Write, ours.memory, granted.part(0, 8), near)
		resume := near.host.Pause()
		d.beside(near.rest)
		d.takesUpTo(min(patience, drillTimeout-moment), min(patience, drillTimeout)+moment, func() { succeeds(theirs.region.Revoke(d.within(patience), granted.key)) })
		require(!far.host.NICReaches(granted.memory), "the NIC reaches memory that has been revoked")
		resume()
		near.conn.Abort()
	}

	// Close waits until the peer has the count of each write, and with none it does not wait.
	for _, writes := range []int{0, 2} {
		near.connect()
		counted := far.region(8)
		for range min(writes, 1) {
			near.carry(fabric.Write, ours.memory, counted, near)
		}
		resume := far.host.Pause()
		for range writes - 1 {
			succeeds(near.conn.Write(d.ctx, counted.key, 0, ours.memory[:8]))
		}
		wait := d.beside(func() { d.takes(time.Duration(writes)*moment, func() { succeeds(near.conn.Close()) }) })
		d.sleep(2 * moment)
		resume()
		wait()
		require(counted.region.Writes() == uint64(writes), "a region counts %d of %d writes", counted.region.Writes(), writes)
	}
}

// nicFailures requires that both ends say at once why a queue pair has failed, and that the others of its loop go on.
func (d *drill) nicFailures() {
	near, far := d.nicEnds(fabric.Config{NoResume: true}, "", sim.NICConfig{Profile: sim.ERDMA}, sim.NICConfig{}).connect()
	ended := func(c *fabric.Conn, kind error, words ...string) { fails(c.Info().Err, kind, words...) }
	for _, victim := range []*nicEnd{near, far} {
		victim.host.FailNIC(sim.QueuePair, 0)
		near.rest()
		ended(victim.conn, fabric.ErrReset, "sim0 has stopped the queue pair")
		near.connect()
	}
	bystander := [...]*fabric.Conn{near.conn, far.conn}
	type completion = core.WorkCompletion
	unanswered := func(c *completion) { c.Status, c.VendorError = core.WorkRetriesExceeded, 0x8a }
	for _, c := range []struct {
		victim      *nicEnd
		change      func(*completion) // nil to have the message come once more than there are receives
		kind        error
		says        string
		word        byte // replaces what the victim says on the socket
		peer        error
		peerIsAware string
	}{
		{far, unanswered, fabric.ErrUnreachable, "its NIC does not answer (vendor error 0x8a)", 0, fabric.ErrUnreachable, "does not answer the peer's"},
		{far, unanswered, fabric.ErrUnreachable, "", 23, fabric.ErrReset, "given up the handshake"},
		{far, unanswered, fabric.ErrUnreachable, "", 'x', fabric.ErrProtocol, "beside a queue pair"},
		{far, func(c *completion) { c.Status = core.WorkRemoteAccess }, fabric.ErrReset, "on sim0 has failed: remote access error", 0, fabric.ErrReset, ""},
		{far, func(c *completion) { c.Bytes = nicCreditBytes - 1 }, fabric.ErrProtocol, "malformed", 0, fabric.ErrReset, ""},
		{far, func(c *completion) { c.Kind = core.DidReceiveWrite }, fabric.ErrProtocol, "malformed", 0, fabric.ErrReset, ""},
		{near, nil, fabric.ErrProtocol, "beyond its credit", 0, fabric.ErrReset, ""},
	} {
		near.connect()
		victim := c.victim
		if c.change == nil { // so that its copies bring neither frames nor credit
			victim.peer.onSend = func(w *core.SendWork) {
				if w.Verb == core.VerbSend {
					clear(w.Segments[0].Buf[:nicCreditBytes])
				}
			}
		}
		d.exchange(victim.peer.conn, victim.conn)
		victim.onPoll = func(all []completion) []completion {
			i := slices.IndexFunc(all, func(c completion) bool { return c.Kind == core.DidReceive && c.QP == victim.newest.Number() })
			if i < 0 {
				return all
			}
			victim.onPoll = nil
			if c.change == nil {
				all[i].Bytes = nicCreditBytes
				return slices.Insert(all, i, slices.Repeat(all[i:i+1], 16)...)
			}
			c.change(&all[i])
			return all
		}
		victim.onWrite = func(b []byte) {
			if len(b) == 1 && c.word != 0 && victim.onPoll == nil {
				b[0], victim.onWrite = c.word, nil
			}
		}
		_ = victim.peer.conn.Send(d.ctx, nil) // a heartbeat may have come first
		near.rest()
		victim.peer.onSend = nil
		ended(victim.conn, c.kind, c.says)
		ended(victim.peer.conn, c.peer, c.peerIsAware)
	}
	d.exchange(bystander[0], bystander[1])

	// A completion queue that fails takes all its queue pairs with it.
	near.connect()
	far.host.FailCall("ibv_poll_cq", 1, syscall.EINVAL)
	_ = near.conn.Send(d.ctx, nil) // as above
	near.rest()
	for _, c := range []*fabric.Conn{far.conn, bystander[1]} {
		require(strings.Contains(fmt.Sprint(c.Info().Err), "poll for completions"), "a connection has the error %v", c.Info().Err)
	}
}

// nicSetUp fails the calls that set a queue pair up. The connection must take TCP at once and say why, and the path must not be blamed.
func (d *drill) nicSetUp() {
	near := d.nicEnds(fabric.Config{}, "", sim.NICConfig{}, sim.NICConfig{Profile: sim.ERDMA})
	far := near.peer
	hangUp := func() {
		succeeds(errors.Join(near.conn.Close(), far.conn.Close()))
		d.sleep(moment / 2)
	}
	for _, c := range []struct {
		victim *nicEnd
		call   sim.Call
		nth    int
		says   string
	}{
		{near, "ibv_reg_mr", 1, "register memory"}, {near, "ibv_reg_mr", 2, "register memory"}, {near, "ibv_post_recv", 1, "post a receive"},
		{near, "ibv_modify_qp", 2, "connect a queue pair"}, {near, "ibv_post_send", 1, "post a send"}, {near, "ibv_poll_cq", 1, "poll for completions"},
		{far, "ibv_post_recv", 1, "post a receive"}, {far, "ibv_modify_qp", 3, "connect a queue pair"},
	} {
		c.victim.host.FailCall(c.call, c.nth, syscall.EINVAL)
		d.takes(0, near.dial)
		requireTransport(c.victim.conn, "verbs", c.says)
		hangUp()
		require(len(near.pairs)+len(far.pairs) == 0, "a failed %s has left a queue pair", c.call)
	}

	// A later connection makes do with the shared receives that there are.
	near.connect()
	near.host.FailCall("ibv_reg_mr", 2, syscall.ENOMEM)
	near.connect()
	require(near.f.Stats().FailedRegistrations == 2, "the Fabric has %+v", near.f.Stats())

	// Loopback is not even tried.
	f := d.open(0, fabric.Config{Transports: []string{"verbs", "tcp"}})
	conn, _ := d.connect(f, "", must(f.Listen(d.ctx, "127.0.0.1:0", fabric.ListenOptions{})), fabric.AcceptOptions{})
	require(conn.Info().Transport == "tcp" && !strings.Contains(fmt.Sprint(conn.Info().Fallback), "RDMA"), "loopback is on %s, for: %v", conn.Info().Transport, conn.Info().Fallback)
}
