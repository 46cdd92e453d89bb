package rdma

import (
	"encoding/binary"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/proto/internal/link"
)

const (
	wordSize = 8
	// maxPieces bounds the work requests of transfers. The rest of the send queue is
	// for messages, and a probe.
	maxPieces = core.PairSends - slots - 2
	// maxChunks bounds, in chunks, what a message or a cancel has to wait for.
	maxChunks = 8
)

// transfers is the part of a Channel that moves registered memory.
type transfers struct {
	sinkless, queued, posting, ended list.List[link.Transfer]

	owners      [core.PairSends]piece // by the id of the work request
	pieces      int
	bytes       int
	sinks       int
	registering int    // sinks
	advance     func() // kept, so that scheduling it does not allocate
	advanced    bool   // it is scheduled
	moved       bool
}

type piece struct {
	transfer *link.Transfer
	bytes    int
}

// Atomics implements link.NIC.
func (c *Channel) Atomics() bool { return c.pair.Info().Atomics }

// Register implements link.NIC.
func (c *Channel) Register(memory []byte, remote core.Access, done func(core.MR)) {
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
	c.pair.Register(memory, access, func(mr core.MR, err *core.Error) {
		if err != nil {
			c.env.Stats.FailedRegistrations++
			mr = nil
		}
		done(mr)
	})
}

// Deregister implements link.NIC.
func (c *Channel) Deregister(mr core.MR, done func()) { c.pair.Deregister(mr, done) }

// Start implements link.NIC.
func (c *Channel) Start(t *link.Transfer) {
	if t.Verb == core.VerbRead && len(t.Local) > 0 && c.pair.Info().IWARP {
		c.sinkless.Push(&t.Node, t)
		c.startSinks()
	} else {
		c.enqueue(t)
	}
}

func (c *Channel) enqueue(t *link.Transfer) {
	c.queued.Push(&t.Node, t)
	c.schedule()
}

// Stop implements link.NIC.
func (c *Channel) Stop(t *link.Transfer) {
	t.Stopped = true
	if t.Pieces == 0 {
		t.Node.Remove()
		c.env.Transferred.Push(&t.Node, t)
	} else {
		c.posting.Push(&t.Node, t)
	}
}

// Moved implements link.NIC.
func (c *Channel) Moved() bool {
	moved := c.moved || c.registering > 0
	c.moved = false
	return moved
}

func (c *Channel) schedule() {
	if !c.advanced {
		c.advanced = true
		c.env.Soon(c.advance)
	}
}

// advanceTransfers ends those that are over, and goes round the others.
func (c *Channel) advanceTransfers() {
	for t := c.ended.Pop(); t != nil; t = c.ended.Pop() {
		c.env.Transferred.Push(&t.Node, t)
	}
	c.advanced = false
	for c.queued.Len() > 0 && c.pieces < maxPieces-1 && c.bytes < maxChunks*c.env.ChunkSize && c.err == nil && !c.closed {
		c.postPiece(c.queued.Front())
	}
	c.flush()
	c.notify()
}

func (c *Channel) postPiece(t *link.Transfer) {
	n := min(len(t.Local), c.env.ChunkSize)
	buf, key := t.Local[:n], t.LocalKey
	if t.Verb.Atomic() {
		buf, key = c.word(c.posted+1), c.key
	}
	work := c.send(t.Verb, buf, key)
	work.RemoteAddr, work.RemoteKey, work.CompareAdd, work.Swap = t.Addr, t.RemoteKey, t.CompareAdd, t.Swap
	c.track(work, t, n)
	t.Local, t.Addr, t.Begun = t.Local[n:], t.Addr+uint64(n), true
	if len(t.Local) > 0 {
		c.queued.Push(&t.Node, t)
		return
	}
	if t.Verb == core.VerbWrite && c.pair.Info().IWARP {
		c.confirm(t, work)
	}
	t.Whole = true
	c.posting.Push(&t.Node, t)
}

func (c *Channel) track(work *core.SendWork, t *link.Transfer, n int) {
	work.Flags |= core.SendSignaled
	c.owners[work.ID%core.PairSends] = piece{t, n}
	c.pieces++
	c.bytes += n
	t.Pieces++
}

// word returns where the atomic with the given id leaves its result.
func (c *Channel) word(id uint64) []byte {
	return c.memory[2*slots*slotSize+id%core.PairSends*wordSize:][:wordSize]
}

func (c *Channel) retired(id uint64) {
	p := &c.owners[id%core.PairSends]
	t := p.transfer
	if t == nil {
		return
	}
	c.moved = true
	c.pieces--
	c.bytes -= p.bytes
	c.env.Stats.DirectBytes += uint64(p.bytes)
	*p = piece{}
	if t.Verb.Atomic() {
		t.Value = binary.NativeEndian.Uint64(c.word(id))
	}
	t.Pieces--
	if t.Pieces == 0 && (t.Whole || t.Stopped) {
		t.OK = t.Whole
		c.ended.Push(&t.Node, t)
	}
	c.schedule()
}

func (c *Channel) released() {
	for _, transfers := range [...]*list.List[link.Transfer]{&c.ended, &c.posting, &c.queued} {
		for t := transfers.Pop(); t != nil; t = transfers.Pop() {
			t.Pieces = 0
			c.env.Transferred.Push(&t.Node, t)
		}
	}
}
