// Package ofiverbs talks to libfabric's verbs provider. There a message is a SEND with no
// header, and reads and writes are the NIC's own, so frames become work requests and
// completions become frames.
package ofiverbs

import (
	"math"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/link"
	"github.com/fabric/fabric/proto/internal/link/qp"
	"github.com/fabric/fabric/proto/internal/wire"
)

// A libfabric peer has no credits. Its NIC retries while no receive is posted, so a few
// will do, except that iWARP cannot retry and gets as many as fit in iwarpBytes.
const (
	minSlots   = 2
	iwarpBytes = 16 << 20
)

// A verbsLink has one work request out at a time, through a buffer of the longest message.
type verbsLink struct {
	q     *qp.Queues
	info  link.Info
	size  int // of a slot
	slots int // for receiving; the one after them is the send buffer

	output
	input

	probe   uint64    // the id of the last one
	probed  core.Time // since when only the peer's NIC has held it up
	spoke   bool      // a message has come since the last call of Silence
	skipped bool      // the call before made no probe for that reason
}

// New makes a link on q, and calls done when its receives are posted or it has failed. The
// link can be opened once rdma_cm has connected q.
func New(q *qp.Queues, done func(*core.Error)) link.Opener {
	l := &verbsLink{q: q, size: q.Env.MaxLibfabricSend, slots: minSlots}
	l.current.slot = noSlot
	if q.IWARP() {
		l.slots = min(max(iwarpBytes/l.size, minSlots), core.RecvDepth)
	}
	q.Start(l, (l.slots+1)*l.size, l.slots, l.size, done)
	return l.open
}

func (l *verbsLink) open(env *link.Env) link.Link {
	l.q.MoveTo(env)
	l.info = l.q.Describe()
	l.info.Dialect, l.info.MaxTransfer = wire.LibfabricVerbs, l.size
	if !l.q.IWARP() {
		l.info.DataBits = 32 // an immediate, which iWARP lacks
	}
	return l
}

func (l *verbsLink) slot(i int) []byte { return l.q.Memory[i*l.size:][:l.size] }

func (l *verbsLink) Info() link.Info { return l.info }

func (l *verbsLink) Watch(events core.Events, h core.Handler) *core.Error {
	return l.q.Watch(events, h)
}

// Ready implements qp.Owner.
func (l *verbsLink) Ready() (events core.Events) {
	if len(l.arrivals) > 0 || l.left() {
		events = core.Readable
	}
	if l.working == 0 {
		events |= core.Writable
	}
	return events
}

// Silence keeps a probe going, since an idle queue pair notices nothing. A probe that is behind
// other work proves nothing, because that may be waiting for a receive.
func (l *verbsLink) Silence() core.Silence {
	q, now := l.q, l.q.Env.Clock.Now
	q.Reap()
	defer q.Flush()
	switch {
	case q.Err != nil:
	case l.probe <= q.Done && q.IWARP():
		l.probeIWARP(now)
	case l.probe <= q.Done:
		q.Probe()
		l.probe, l.probed = q.Posted, now
	case l.probe > q.Done+1 && !q.IWARP():
		l.probed = now
	default:
		return core.Silence{For: now.Sub(l.probed), Retries: math.MaxInt}
	}
	return core.Silence{}
}

// probeIWARP spares a peer that may be sending: Soft-iWARP then answers an empty read
// wrongly, which ends the connection. A read that is in flight serves as the probe.
func (l *verbsLink) probeIWARP(now core.Time) {
	if l.spoke || !l.skipped {
		l.probed = now
	}
	l.skipped, l.spoke = l.spoke, false
	read, reading := l.q.OldestRead()
	switch {
	case l.skipped:
	case reading:
		l.probe = read
	default:
		l.probe = l.q.Confirm()
	}
}

func (l *verbsLink) Close() {
	l.dropBatch()
	l.q.Close(true)
}
