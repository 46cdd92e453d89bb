package drills

import (
	"fmt"
	"time"

	"github.com/fabric/fabric"
)

// A talk scripts both ends of a connection: a rogue, and the program of its victim. It requires each frame and each completion
// of the victim's. Most methods return the talk, so that a chain of calls reads as the exchange does.
type talk struct {
	*rogue
	f      *fabric.Fabric
	l      *fabric.Listener
	q      *fabric.Queue
	shared *fabric.Endpoint

	heard   []frame // and not yet required
	beats   int
	granted [2]int // all the credit that it has been given, for messages and for offers
	exact   bool   // credit frames are required too
}

// talkTo opens a victim, and has a Go peer connect to it.
func (d *drill) talkTo(cfg fabric.Config) *talk { return d.venue(cfg).goPeer(fabric.AcceptOptions{}) }

// venue opens a victim, and returns a talk that has no peer yet. Peers come with goPeer, cPeer and sharingPeer.
func (d *drill) venue(cfg fabric.Config) *talk {
	cfg.Loops = 1
	f, l := d.victim(cfg)
	return &talk{rogue: &rogue{drill: d}, f: f, l: l, q: newQueue(f)}
}

// goPeer returns a talk of another peer with the same victim and queue.
func (t *talk) goPeer(opts fabric.AcceptOptions) *talk { return t.newPeer(asGo, opts) }

// cPeer is like goPeer, for a peer that speaks as a little-endian libfabric.
func (t *talk) cPeer(opts fabric.AcceptOptions) *talk { return t.newPeer(asC, opts) }

func (t *talk) newPeer(speaks dialect, opts fabric.AcceptOptions) *talk {
	other := t.join(t.admitRogue(t.l, speaks, opts))
	other.shared, other.granted = opts.Shared, [2]int{other.credit, 8 * leastCost}
	return other
}

// sharingPeer is goPeer on a new shared endpoint.
func (t *talk) sharingPeer() *talk {
	return t.goPeer(fabric.AcceptOptions{Shared: must(t.f.SharedEndpoint())})
}

// join returns a talk of r with the same victim and queue.
func (t *talk) join(r *rogue) *talk {
	r.drain()
	return &talk{rogue: r, f: t.f, l: t.l, q: t.q}
}

// talksInTurn runs scripts, and aborts each one's Fabrics, since a rogue answers no goodbye.
func talksInTurn(scripts ...func(*drill)) func(*drill) {
	return inTurn(len(scripts), func(d *drill, i int) {
		scripts[i](d)
		d.abortVictims()
	})
}

func (d *drill) abortVictims() {
	d.Audits.AuditNextTurn()
	for _, f := range d.fabrics {
		f.Abort()
	}
	d.closeAll()
}

// say sends frames in one write.
func (t *talk) say(frames ...frame) *talk {
	succeeds(t.socket.Write(t.ctx, encodeFrames(t.order, frames)))
	return t
}

// settle waits until the victim has nothing more to say. That is much less than a tick, which would hide a lost wake-up.
func (t *talk) settle() *talk {
	for before := ^t.taken; before != t.taken; t.sleep(2500*time.Microsecond + 12*t.Latency) {
		before = t.taken
	}
	t.parse()
	return t
}

// tick returns just after the victim's next heartbeat.
func (t *talk) tick() *talk {
	t.parse()
	for before, began := t.beats, t.Now(); t.beats == before; t.parse() {
		require(t.Now()-began < 2*moment, "no heartbeat has come: %v", t.victim.Info().Err)
		t.sleep(moment / 8)
	}
	return t
}

// parse moves whole frames from unseen to heard. It clears their positions, which depend on the heartbeats.
func (t *talk) parse() {
	for f := range wholeFrames(t.order, &t.unseen) {
		if t.speaks == asGo && f.op > opTagged {
			f.words[int(f.flags&flagData)+3*int(f.spans)+map[byte]int{opRTS: 2}[f.op]] = 0
		}
		if f.op == opCredit {
			t.granted[0], t.granted[1] = t.granted[0]+int(f.words[1]), t.granted[1]+int(f.words[2])
		}
		if f.op == opBeat {
			t.beats++
		} else if f.op != opCredit || t.exact {
			t.heard = append(t.heard, f)
		}
	}
}

// hears requires that the victim has said just these frames since the last call.
func (t *talk) hears(want ...frame) *talk {
	got := fmt.Sprintf("%x", t.settle().heard)
	require(got == fmt.Sprintf("%x", want), "the peer has heard %s, and should hear %x; its connection has the error %v", got, want, t.victim.Info().Err)
	t.heard = nil
	return t
}

// post posts operations for the peer, unless they name an endpoint.
func (t *talk) post(ops ...fabric.Op) *talk {
	for _, op := range ops {
		if op.Endpoint == nil {
			op.Conn = t.victim
		}
		must(t.q.Post(op))
	}
	return t
}

// done returns the completions that the queue has now.
func (t *talk) done() []fabric.Completion {
	out := make([]fabric.Completion, 16)
	return out[:must(t.q.Wait(t.ctx, out, 0))]
}

// ends requires that just so many operations have ended since the last call, with these kinds of error. It returns the last.
func (t *talk) ends(kinds ...error) (last fabric.Completion) {
	done := t.done()
	require(len(done) == len(kinds), "the operations that have ended should have %v, and are %+v", kinds, done)
	for i, c := range done {
		fails(c.Err, kinds[i])
		last = c
	}
	return last
}

// fromAnyone makes op a receive on the talk's shared endpoint.
func (t *talk) fromAnyone(op fabric.Op) fabric.Op {
	op.Endpoint = t.shared
	return op
}

func (t *talk) cancel(id uint64) *talk {
	t.q.Cancel(id)
	return t
}

// withCredit makes hears require the credit frames too, which it otherwise passes over.
func (t *talk) withCredit() *talk {
	t.exact = true
	return t
}

// receive takes messages that have arrived.
func (t *talk) receive(n int) *talk {
	for range n {
		must(t.victim.Do(t.ctx, flaggedOp(recvOf(0), fabric.NoWait, 0)))
	}
	return t
}

// buffers requires how many bytes the peer is charged for.
func (t *talk) buffers(n int) *talk {
	require(t.victim.Info().Buffered == n, "a peer is charged for %d bytes, and should be for %d", t.victim.Info().Buffered, n)
	return t
}
