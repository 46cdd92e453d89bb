package drills

import (
	"slices"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/workload"
)

// A matchStep is a receive or a message. Its peer is 0 or 1, or in a receive 2 for anyone.
type matchStep struct {
	peer        int
	tagged      bool
	tag, ignore uint64
}

const allBits = 1<<64 - 1

// In a script of matching, these letters post receives, and their capitals make peer 0 or 1 send a message.
var matchSteps = map[rune]matchStep{
	'a': {}, 'b': {peer: 1}, 'c': {0, true, 1, 0}, 'd': {0, true, 2, 0}, 'e': {1, true, 1, 0},
	'u': {peer: 2}, 'v': {2, true, 1, 0}, 'w': {0, true, 0, 1}, 'x': {0, true, 0, 3}, 'y': {0, true, 0, allBits},
}

// matchesInOrder requires that each message goes to the oldest receive that fits, and each receive to the oldest message, whichever tables
// they are in. A minus cancels the newest receive, and at a tilde peer 0 offers a long message and withdraws it, which must change nothing.
func (d *drill) matchesInOrder() {
	t := d.venue(fabric.Config{}).sharingPeer()
	peers := [...]*talk{t, t.goPeer(fabric.AcceptOptions{Shared: t.shared})}
	var drawn []byte
	for range 24 {
		drawn = append(drawn, workload.Pick(d.dice, []byte("aabcdeuvwxy-ABCDE")...))
	}
	for _, script := range []string{"abBA", "aBA", "uaAA", "u~aAA", "a~u~aAAA", "uw-aAA", "wxcwxCCCCC", "xvwcCCCC", "yyDC", "dcvedEDCCD", "ECDAydvu", string(drawn)} {
		var receives, messages []int // those that wait, by their places in the script
		want := map[uint64]uint64{}
		fits := func(r, m int) bool {
			receive, message := matchSteps[rune(script[r])], matchSteps[rune(script[m])+'a'-'A']
			return (receive.peer == 2 || receive.peer == message.peer) && receive.tagged == message.tagged && (receive.tag^message.tag)&^receive.ignore == 0
		}
		for at, letter := range script {
			step, isReceive := matchSteps[letter]
			switch {
			case letter == '-':
				if last := len(receives) - 1; last >= 0 {
					t.q.Cancel(uint64(receives[last]))
					want[uint64(receives[last])], receives = 0, receives[:last]
				}
			case letter == '~':
				t.say(offerFrame(0, longMessage)).hears(proceedFrame(0, longMessage)).say(abortFrame(0, 0)).hears(replyFrame(0, statusAbandoned, 0))
			case isReceive:
				op := fabric.Op{Kind: fabric.Recv, ID: uint64(at), Buf: make([]byte, longMessage), Tag: step.tag, Ignore: step.ignore}
				if step.tagged {
					op.Flags = fabric.Tagged
				}
				if step.peer == 2 {
					op = t.fromAnyone(op)
				}
				peers[step.peer%2].post(op)
				if i := slices.IndexFunc(messages, func(m int) bool { return fits(at, m) }); i >= 0 {
					want[uint64(at)] = uint64(messages[i] + 1)
					messages = slices.Delete(messages, i, i+1)
				} else {
					receives = append(receives, at)
				}
			default: // its length tells its place
				step = matchSteps[letter+'a'-'A']
				peers[step.peer].say(map[bool]frame{false: emptyMessage, true: frameOf(opTagged, step.tag)}[step.tagged].carrying(at + 1)).hears()
				if i := slices.IndexFunc(receives, func(r int) bool { return fits(r, at) }); i >= 0 {
					want[uint64(receives[i])] = uint64(at + 1)
					receives = slices.Delete(receives, i, i+1)
				} else {
					messages = append(messages, at)
				}
			}
		}
		done := t.done()
		for _, c := range done {
			n, ok := want[c.ID]
			require(ok && n == uint64(c.N), "in %q, receive %d has got message %d, and should get %d", script, c.ID, c.N-1, int(n)-1)
		}
		require(len(done) == len(want), "in %q, %d receives have ended, and %d should", script, len(done), len(want))
		for _, r := range receives {
			t.cancel(uint64(r)).ends(fabric.ErrCanceled)
		}
		for _, m := range messages {
			step := matchSteps[rune(script[m])+'a'-'A']
			must(peers[step.peer].victim.Do(d.ctx, fabric.Op{Kind: fabric.Recv, Flags: fabric.NoWait | map[bool]fabric.Flags{true: fabric.Tagged}[step.tagged], Tag: step.tag, Buf: make([]byte, m+1)}))
		}
		peers[1].say(frameOf(opBeat, peers[1].taken))
	}
	t.post(fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged | fabric.NoWait, Ignore: allBits}).ends(fabric.ErrNoMessage)
}

// matchesAtMaxMasks requires that the limit on masks refuses only a new receive that would have to wait.
func (d *drill) matchesAtMaxMasks() {
	if d.Buffer < 1<<10 { // small buffers make the other scripts slow enough
		return
	}
	const mostMasks, unsent = 1024, 1 << 63
	t := d.talkTo(fabric.Config{})
	masked := func(tag, ignore uint64, flags fabric.Flags) fabric.Op {
		return fabric.Op{Kind: fabric.Recv, Conn: t.victim, Flags: fabric.Tagged | flags, Tag: tag, Ignore: ignore, Buf: make([]byte, 1)}
	}
	t.post(masked(0, mostMasks, 0)).say(frameOf(opTagged, 1), offerFrame(0, 1).flagged(flagTagged)).hears(proceedFrame(0, 1))
	ops := slices.Repeat([]fabric.Op{masked(unsent, 0, 0)}, mostMasks)
	for i := range ops {
		ops[i].Ignore = uint64(i)
	}
	must(t.q.Post(ops...))
	t.post(masked(1, 2*mostMasks, fabric.Multi), masked(1, 2*mostMasks, 0)).ends(fabric.ErrLimit, nil)
	t.say(abortFrame(0, 0), frameOf(opTagged, 0)).hears(replyFrame(0, statusAbandoned, 0)).ends(nil)
}

// matchesNextLife requires that receives for an address go to its next life, and are found there in any order.
func (d *drill) matchesNextLife() {
	a, b := d.open(0, fabric.Config{Loops: 1}), d.open(1, fabric.Config{Loops: 1})
	near, far := d.endpoint(a, d.at(0, port), fabric.EndpointOptions{}), d.endpoint(b, d.at(1, port), fabric.EndpointOptions{WaitForListener: true})
	send := func(tag uint64) fabric.Op {
		return fabric.Op{Kind: fabric.Send, Flags: fabric.Tagged, Endpoint: near, Addr: far.Addr(), Tag: tag}
	}
	must(near.Do(d.ctx, send(9)))
	must(far.Do(d.ctx, fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged, Addr: near.Addr(), Tag: 9}))
	must(far.Peer(near.Addr()))
	succeeds(near.Close())
	d.sleep(moment / 4)
	received := newQueue(b)
	for tag := range uint64(4) {
		must(received.Post(fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged, Endpoint: far, Addr: near.Addr(), Tag: tag}))
	}
	succeeds(d.endpoint(a, d.at(0, port+1), fabric.EndpointOptions{}).Send(d.ctx, far.Addr(), nil)) // it passes over them all
	d.sleep(moment / 4)
	near = d.endpoint(a, d.at(0, port), fabric.EndpointOptions{})
	for _, tag := range []uint64{3, 2, 0, 1} {
		must(near.Do(d.ctx, send(tag)))
		c := d.next(received)
		require(c.Err == nil && c.Tag == tag, "after a restart, the receive of the tag %d has ended with %d and %v", tag, c.Tag, c.Err)
		d.Audits.AuditNextTurn()
	}
}
