package drills

import (
	"slices"

	"github.com/fabric/fabric"
)

// victimBase is the window of an idle peer: enough for one message of EagerLimit, and 32 KiB more.
const victimBase = leastCost + victimEager + 32<<10

func emptyMessages(n int) []frame { return slices.Repeat([]frame{emptyMessage}, n) }

// hoard asks for credit until the window for messages, or that for offers, can grow no more. It returns by how much that has grown.
func (t *talk) hoard(kind int) int {
	var want [2]uint64
	want[kind] = leastCost
	before := t.granted[kind]
	return t.say(slices.Repeat([]frame{starvedFrame(want[0], want[1])}, 5)...).settle().granted[kind] - before
}

// returnsCredit requires a frame for credit alone at half of the window, or when that unblocks the peer. From a quarter on it goes along with others.
func (d *drill) returnsCredit() {
	t := d.talkTo(fabric.Config{Window: 8 * leastCost}).withCredit()
	t.say(emptyMessages(8)...).tick().receive(3).hears().receive(1).hears(creditFrame(4*leastCost, 0, 0))
	t.receive(1).post(sendOf(0)).hears(emptyMessage)
	t.receive(1).post(sendOf(0)).hears(emptyMessage, creditFrame(2*leastCost, 0, 0))
	t.say(emptyMessages(6)...).say(starvedFrame(leastCost+victimEager, 0)).tick().hears()
	t.receive(1).hears().receive(1).hears(creditFrame(2*leastCost, 0, 0))
	t.say(emptyMessage, emptyMessage, starvedFrame(leastCost, 0)).hears().receive(1).hears(creditFrame(leastCost, 0, 0))
	fails(t.say(emptyMessage, emptyMessage).settle().victim.Info().Err, fabric.ErrProtocol, "beyond its credit")
}

// invitesOffers requires that a peer whose window is full is invited to offer its messages as soon as any receive misses, and not before.
func (d *drill) invitesOffers() {
	venue, invitation := d.venue(fabric.Config{Window: 2 * leastCost}), creditFrame(0, 0, leastCost)
	starved := starvedFrame(leastCost, 0)
	for _, anyone := range []bool{false, true} {
		t := venue.sharingPeer().withCredit().say(emptyMessage, emptyMessage)
		tagged := func(flags fabric.Flags) fabric.Op {
			op := flaggedOp(recvOf(0), fabric.Tagged|flags, 1)
			if anyone {
				return t.fromAnyone(op)
			}
			return op
		}
		t.say(starved).hears().post(tagged(fabric.NoWait)).hears(invitation).ends(fabric.ErrNoMessage)
		t.say(starved).hears().post(tagged(0)).hears(invitation)
		t.say(starved).hears(invitation).cancel(1).ends(fabric.ErrCanceled)

		// If uncollected events fill the window, no message is passed over, and the sender may as well wait.
		t.post(flaggedOp(recvOf(1), fabric.Multi, 1)).say(starved).hears().post(tagged(0)).hears().cancel(1)
		t.ends(nil, nil, fabric.ErrCanceled, fabric.ErrCanceled)
		t.victim.Abort()
	}
}

// reclaimsCredit requires that windows grow for a starved peer, up to Window, and that an idle one is asked to give that back.
func (d *drill) reclaimsCredit() {
	const window, moreOffers = 64 << 10, 7 * 8 * leastCost
	t := d.talkTo(fabric.Config{Window: window}).withCredit()
	t.tick().say(emptyMessage, starvedFrame(leastCost, leastCost)).hears(creditFrame(window-victimBase, moreOffers, 0))
	t.tick().hears().tick().hears(frameOf(opReclaim, 0, window-victimBase, moreOffers))
	t.say(starvedFrame(leastCost, 0)).hears().say(frameOf(opYield, 0)).hears(creditFrame(window-victimBase, 0, 0))

	// The time for a yield runs only once the peer has confirmed the reclaim, and not while its payloads may hold the yield up.
	const ticks, reclaimSize = 10, 40
	t.tick().tick().hears(frameOf(opReclaim, 0, window-victimBase, 0))
	beforeReclaim := t.taken - reclaimSize
	t.say(frameOf(opBeat, beforeReclaim)).tick().say(frameOf(opBeat, t.taken), emptyMessage).tick()
	for range ticks {
		t.say(frameOf(opBeat, t.taken)).tick()
	}
	d.sleep(moment)
	fails(t.victim.Info().Err, fabric.ErrProtocol, "given back credit")
}

// shrinksToShare has a second peer hoard, so that the first is beyond its share. It loses credit that it has used, but never what
// it waits for, and grows again when the budget has room.
func (d *drill) shrinksToShare() {
	idle := d.talkTo(fabric.Config{MaxBuffered: 16 << 10}) // it has all that bases may take
	t, hoarder, starved := idle.goPeer(fabric.AcceptOptions{}).withCredit(), idle.goPeer(fabric.AcceptOptions{}), starvedFrame(leastCost, 0)
	t.tick().say(starved).hears(creditFrame(2*leastCost, 0, 0))
	hoarder.hoard(1)
	t.say(emptyMessage, emptyMessage, starved).hears().tick().hears().receive(1).hears(creditFrame(leastCost, 0, 0))
	t.say(emptyMessage).hears().receive(1).hears(creditFrame(0, 0, 0))
	t.say(starved).hears()
	hoarder.victim.Abort()
	t.exact = false
	require(t.tick().settle().granted[0] > 3*leastCost, "a starved peer has got nothing of a budget that has room again")
}

// spansSessions requires that the messages of an endpoint's earlier session count against its Window, and that a gap is told
// only until a send has been acknowledged.
func (d *drill) spansSessions() {
	const window, early = 40 << 10, 8
	cfg := fabric.Config{Loops: 1, NoResume: true, EagerLimit: victimEager, Window: window}
	a, b := d.open(0, cfg), d.open(1, cfg)
	near, far, q := d.endpoint(a, d.at(0, port), fabric.EndpointOptions{}), d.endpoint(b, d.at(1, port), fabric.EndpointOptions{}), newQueue(a)
	send := fabric.Op{Kind: fabric.Send, Endpoint: near, Addr: far.Addr()}
	for range early {
		must(near.Do(d.ctx, send))
	}
	d.sleep(moment / 10)
	must(near.Do(d.ctx, send))
	for _, flags := range []fabric.Flags{fabric.Gap, 0} {
		d.Reset(d.hosts[0], d.hosts[1])
		d.sleep(moment / 2)
		if flags == fabric.Gap {
			fails(errOf(near.Do(d.ctx, send)), fabric.ErrLost)
		}
		must(q.Post(flaggedOp(send, fabric.Tagged|fabric.Delivered, 0)))
		c := must(far.Do(d.within(moment), fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged}))
		require(c.Flags == fabric.Tagged|flags, "a session's first message has the flags %v", c.Flags)
		succeeds(d.next(q).Err)
	}
	must(q.Post(slices.Repeat([]fabric.Op{send}, window/leastCost)...))
	d.sleep(moment)
	require(b.Stats().BufferedBytes <= window+8<<10 && len(a.Conns()) == 1 && a.Conns()[0].Sending >= early, "a peer has been let beyond its Window: %+v", b.Stats())
}

// halvesShares requires the windows that docs/limits.md gives a peer whose messages are not received, while another holds so many MiB.
func (d *drill) halvesShares() {
	for _, c := range []struct{ held, messages, offers int }{{33, 8 << 20, 8 << 20}, {41, 4 << 20, 8 << 20}, {121, 4 << 10, 1 << 20}} {
		hoarder := d.talkTo(fabric.Config{Window: c.held << 20})
		held := hoarder.hoard(0)
		t := hoarder.goPeer(fabric.AcceptOptions{})
		for i, got := range []int{held, t.hoard(0), t.hoard(1)} {
			want := [...]int{c.held << 20, c.messages, c.offers}[i]
			require(want*99/100 <= got && got <= want, "beside %d MiB, window %d has grown by %d, and should by %d", c.held, i, got, want)
		}
		d.abortVictims()
	}
}

// favoursBusyPeers requires that a peer whose messages are received may have a sixteenth of what is free beyond a quarter of the budget.
func (d *drill) favoursBusyPeers() {
	const budget, messages = 1 << 20, 32
	hoarder := d.talkTo(fabric.Config{MaxBuffered: budget})
	free := budget - 2*victimBase - hoarder.hoard(0)
	t := hoarder.goPeer(fabric.AcceptOptions{})
	t.say(emptyMessages(messages)...).tick().receive(messages).hoard(0)
	grown := t.granted[0] - victimBase - messages*leastCost
	require(grown == (free-budget/4)/16, "with %d bytes free, a busy peer's window has grown by %d", free, grown)

	// What has been received counts half after a tick.
	t.tick().hoard(0)
	t.tick().hears(frameOf(opReclaim, 0, uint64(grown-messages*leastCost/2), 0))
}

// rationsBases requires that bases, the windows with which peers begin, shrink once they have three quarters of their half of the
// budget, and leave its last eighth alone. A peer that can have no credit at all is invited to offer its messages.
func (d *drill) rationsBases() {
	const k = 1 << 10
	for _, c := range []struct {
		budget, window int
		hoards         bool
		bases          []int
	}{
		{48 * k, 4 * k, false, []int{4 * k, 4 * k, 4 * k, 4 * k, 4 * k, k / 2, 0}}, {8 * k, 3 * k, false, []int{3 * k, k}},
		{32 * k, 4 * k, true, []int{4 * k, 4 * k, 4 * k, 2 * k}}, {40, k, false, []int{0}},
	} {
		t := d.venue(fabric.Config{MaxBuffered: c.budget, Window: c.window})
		for i, base := range c.bases {
			t = t.goPeer(fabric.AcceptOptions{})
			require(t.granted[0] == base, "peer %d has begun with %d of %d bytes, and should with %d", i, t.granted[0], c.budget, base)
			if c.hoards && i == 0 {
				t.hoard(1)
			}
		}
		if len(c.bases) == 1 {
			heard := t.withCredit().say(starvedFrame(leastCost, 0)).settle().heard
			require(len(heard) == 1 && heard[0].words[3] == leastCost, "a peer with no window has heard %x", heard)
		}
		d.abortVictims()
	}
}
