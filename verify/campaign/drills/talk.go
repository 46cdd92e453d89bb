package drills

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/fabric/fabric"
)

// More of docs/wire-protocol.md: an operation, flags, the statuses of replies, and what an empty message or an offer costs.
const (
	opReclaim                                       = 0x8e
	flagData, flagGap, flagTagged, flagNotExecuted  = 0x1, 0x80, 0x100, 0x400
	statusAbandoned, statusNoQueue                  = 6, 7
	statusFaulted, statusNICFailed, statusTruncated = 9, 13, 14
	leastCost                                       = 512
)

var emptyMessage = frameOf(opMsg)

func offerFrame(id, size uint64) frame     { return frameOf(opRTS, 0, size, 0, id).flagged(wantAck) }
func proceedFrame(id, size uint64) frame   { return frameOf(opCTS, 0, id, size) }
func chunkFrame(id uint64, n int) frame    { return frameOf(opChunk, 0, id, 0).carrying(n) }
func dataFrame(id uint64, n int) frame     { return frameOf(opData, 0, id, 0).carrying(n) }
func readFrame(id, key, size uint64) frame { return frameOf(opRead, 0, size, key, 0, id).ranges(1) }
func writeFrame(id, key, size uint64) frame {
	return frameOf(opWrite, 0, size, key, 0, id).ranges(1).flagged(wantAck)
}
func replyFrame(id uint64, status byte, value uint64) frame {
	return frameOf(opReply, 0, id, value).detailed(status)
}
func abortFrame(id uint64, status byte) frame { return frameOf(opAbort, 0, id).detailed(status) }
func creditFrame(bytes, offers, invited uint64) frame {
	return frameOf(opCredit, 0, bytes, offers, invited)
}
func starvedFrame(bytes, offers uint64) frame { return frameOf(opStarved, 0, bytes, offers) }

// A talk is a rogue that keeps the rules, and its victim's program. It requires each frame and each completion of the victim's.
type talk struct {
	*rogue
	f      *fabric.Fabric
	l      *fabric.Listener
	q      *fabric.Queue
	shared *fabric.Endpoint
	native bool

	heard   []frame // and not yet required
	beats   int
	granted [2]int // all the credit that it has been given, for messages and for offers
	exact   bool   // credit frames are required too
}

// talkTo opens a victim, and has a Go peer connect to it.
func (d *drill) talkTo(cfg fabric.Config) *talk { return d.venue(cfg).goPeer(fabric.AcceptOptions{}) }

// venue returns a talk that has no peer yet.
func (d *drill) venue(cfg fabric.Config) *talk {
	cfg.Loops = 1
	f, l := d.victim(cfg)
	return &talk{rogue: &rogue{drill: d}, f: f, l: l, q: newQueue(f)}
}

// goPeer returns a talk of another peer with the same victim and queue.
func (t *talk) goPeer(opts fabric.AcceptOptions) *talk {
	other := t.join(t.admitRogue(t.l, true, false, opts), true)
	other.shared, other.granted = opts.Shared, [2]int{0, 8 * leastCost}
	if credit := other.answered(creditField); credit != nil {
		other.granted[0] = int(binary.LittleEndian.Uint64(credit))
	}
	return other
}

// sharingPeer is goPeer on a new shared endpoint.
func (t *talk) sharingPeer() *talk {
	return t.goPeer(fabric.AcceptOptions{Shared: must(t.f.SharedEndpoint())})
}

func (t *talk) join(r *rogue, native bool) *talk {
	r.drain()
	return &talk{rogue: r, f: t.f, l: t.l, q: t.q, native: native}
}

// answered returns a field of the listener's answer, or nil.
func (r *rogue) answered(field byte) []byte {
	for b := r.answer; len(b) > 0; b = b[2+int(b[1]):] {
		if b[0] == field {
			return b[2:][:b[1]]
		}
	}
	return nil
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

func (t *talk) say(frames ...frame) *talk {
	var b []byte
	for _, f := range frames {
		b = append(b, f.bytes(t.order)...)
	}
	succeeds(t.socket.Write(t.ctx, b))
	return t
}

// settle waits until the victim has nothing more to say. That is much less than a tick, which would hide a lost wake-up.
func (t *talk) settle() *talk {
	for before := ^t.taken; before != t.taken; t.sleep(2500*time.Microsecond + 6*t.Latency) {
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
	order := t.order.(binary.ByteOrder)
	for b := t.unseen; len(b) >= 16 && uint64(len(b)) >= order.Uint64(b[8:]); b = t.unseen {
		size := order.Uint64(b[8:])
		f := frame{op: b[1], flags: order.Uint16(b[2:]), detail: b[4], spans: b[5], payload: int(size) - int(b[6])}
		for word := range slices.Chunk(b[16:b[6]], 8) {
			f.words = append(f.words, order.Uint64(word))
		}
		if t.native && f.op > opTagged {
			f.words[int(f.flags&flagData)+3*int(f.spans)+map[byte]int{opRTS: 2}[f.op]] = 0
		}
		t.unseen = b[size:]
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

func sendOf(n int) fabric.Op { return fabric.Op{Kind: fabric.Send, Buf: make([]byte, n)} }
func recvOf(n int) fabric.Op { return fabric.Op{Kind: fabric.Recv, Buf: make([]byte, n)} }

// flaggedOp returns op with flags, and an ID by which it can be cancelled.
func flaggedOp(op fabric.Op, flags fabric.Flags, id uint64) fabric.Op {
	op.Flags, op.ID = flags, id
	return op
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
