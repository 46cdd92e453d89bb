package rc

import (
	"encoding/binary"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/proto/internal/link"
	"github.com/fabric/fabric/proto/internal/link/qp"
)

const (
	wordSize = 8
	// maxPieces bounds the work requests of transfers. The rest of the send queue is
	// for messages and probes.
	maxPieces = core.SendDepth - maxSlots - 2
	// maxChunks bounds, in chunks, what a message or a cancel has to wait for.
	maxChunks = 8
)

// A nic is a link.NIC. It cuts transfers into pieces of a chunk each, and posts those in turns.
type nic struct {
	q        *qp.Queues
	sinkless list.List[link.Transfer] // reads on iWARP that wait for a sink
	queued   list.List[link.Transfer] // they have pieces to post
	inFlight list.List[link.Transfer] // they only wait for completions

	posted             [core.SendDepth]piece // by the id of the work request
	pieces, bytes      int                   // in flight
	sinks, registering int
	moved              bool
}

type piece struct {
	transfer *link.Transfer
	bytes    int
}

func (n *nic) Atomics() bool { return n.q.Pair.Info().Atomics }

func (n *nic) Register(memory []byte, remote core.Access, done func(core.MR)) {
	var access core.NICAccess
	if remote == 0 {
		access = core.LocalWrite
	}
	if remote&core.MayRead != 0 {
		access |= core.RemoteRead
	}
	if remote&core.MayWrite != 0 {
		access |= core.LocalWrite | core.RemoteWrite
	}
	if remote&core.NICAtomic != 0 {
		access |= core.LocalWrite | core.RemoteAtomic
	}
	n.q.Pair.Register(memory, access, func(mr core.MR, err *core.Error) {
		if err != nil {
			n.q.Env.Stats.FailedRegistrations++
			mr = nil
		}
		done(mr)
	})
}

func (n *nic) Deregister(mr core.MR, done func()) { n.q.Pair.Deregister(mr, done) }

func (n *nic) Start(t *link.Transfer) {
	if t.Verb == core.VerbRead && len(t.Local) > 0 && n.q.IWARP() {
		n.sinkless.Push(&t.Node, t)
		n.startSinks()
	} else {
		n.enqueue(t)
	}
}

func (n *nic) enqueue(t *link.Transfer) {
	n.queued.Push(&t.Node, t)
	n.q.FlushSoon()
}

func (n *nic) Stop(t *link.Transfer) {
	t.Stopped = true
	if t.Pieces == 0 {
		n.handBack(t)
	} else {
		n.inFlight.Push(&t.Node, t)
	}
}

func (n *nic) handBack(t *link.Transfer) { n.q.Env.Transferred.Push(&t.Node, t) }

func (n *nic) Moved() bool {
	moved := n.moved || n.registering > 0
	n.moved = false
	return moved
}

// refill leaves a place free for the read that confirms a write on iWARP.
func (n *nic) refill() {
	for n.queued.Len() > 0 && n.pieces < maxPieces-1 && n.bytes < maxChunks*n.q.Env.ChunkSize {
		n.postPiece(n.queued.Front())
	}
}

func (n *nic) postPiece(t *link.Transfer) {
	size := min(len(t.Local), n.q.Env.ChunkSize)
	buf, key := t.Local[:size], t.LocalKey
	if t.Verb.Atomic() {
		buf, key = n.word(n.q.Posted+1), n.q.Key
	}
	work := n.q.Send(t.Verb, buf, key)
	work.RemoteAddr, work.RemoteKey, work.CompareAdd, work.Swap = t.Addr, t.RemoteKey, t.CompareAdd, t.Swap
	n.track(work, t, size)
	t.Local, t.Addr, t.Begun = t.Local[size:], t.Addr+uint64(size), true
	if len(t.Local) > 0 {
		n.queued.Push(&t.Node, t)
		return
	}
	if t.Verb == core.VerbWrite && n.q.IWARP() {
		n.confirm(t, work)
	}
	t.Whole = true
	n.inFlight.Push(&t.Node, t)
}

func (n *nic) track(work *core.SendWork, t *link.Transfer, size int) {
	work.Flags |= core.SendSignaled
	n.posted[work.ID%core.SendDepth] = piece{t, size}
	n.pieces++
	n.bytes += size
	t.Pieces++
}

// word returns where the atomic with the given id leaves its result.
func (n *nic) word(id uint64) []byte {
	words := n.q.Memory[len(n.q.Memory)-core.SendDepth*wordSize:] // they follow the Pipe's slots
	return words[id%core.SendDepth*wordSize:][:wordSize]
}

func (n *nic) retired(id uint64) {
	p := &n.posted[id%core.SendDepth]
	t := p.transfer
	if t == nil {
		return
	}
	n.moved = true
	n.pieces--
	n.bytes -= p.bytes
	n.q.Env.Stats.DirectBytes += uint64(p.bytes)
	*p = piece{}
	if t.Verb.Atomic() {
		t.Value = binary.NativeEndian.Uint64(n.word(id))
	}
	t.Pieces--
	if t.Pieces == 0 && (t.Whole || t.Stopped) {
		t.OK = t.Whole
		n.handBack(t)
	}
}

// released hands back all transfers, once the queue pair has been destroyed.
func (n *nic) released() {
	for _, transfers := range [...]*list.List[link.Transfer]{&n.inFlight, &n.queued} {
		for t := transfers.Pop(); t != nil; t = transfers.Pop() {
			t.Pieces = 0
			n.handBack(t)
		}
	}
}
