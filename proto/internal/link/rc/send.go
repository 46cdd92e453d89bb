package rc

import (
	"encoding/binary"
	"slices"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/link"
	"github.com/fabric/fabric/proto/internal/link/qp"
)

// signalEvery is how often a message asks for a completion, which frees those before it too.
const signalEvery = ownSlots / 2

// A home says where the bytes of a message in flight are.
type home uint8

const (
	inRequest home = iota
	inOwnSlot
	inPool
)

// A flight is a message whose send has not completed.
type flight struct {
	id     uint64
	slot   int16
	home   home
	header [slotHeader]byte // of a message that is inline
}

// sender is the output half of a Channel.
type sender struct {
	credits               int
	peerSlots, maxCredits int // the peer's receives at first, and the most that it may come to have
	longest               int // the longest message that fits the slots of both ends

	flights      []flight // a ring, whose size is a power of two
	sent, landed uint64   // messages

	// A Channel takes slots from its hub's pool if it can, and otherwise uses its own.
	pool    *qp.SendPool
	pooled  int
	ownFree []int16
	own     []core.Segment

	journal *link.Writer // set once a batch can be posted from there, behind its header
}

func (c *Channel) flight(n uint64) *flight { return &c.flights[n&uint64(len(c.flights)-1)] }

// land frees the oldest message in flight.
func (c *Channel) land() {
	if f := c.flight(c.landed); f.home != inRequest {
		c.giveSlot(f.home, int(f.slot))
	}
	c.landed++
}

// canSend reports whether a message can go, and leave so many credits unspent.
func (c *Channel) canSend(spare int) bool {
	return c.credits > spare && c.sent-c.landed < uint64(len(c.flights)) && c.q.Err == nil && !c.nic.draining &&
		(len(c.ownFree) > 0 || c.pool != nil && c.pool.Has(c.pooled))
}

// Write implements link.Bytes. With an error it still counts what it has tried to post, since the
// peer may get those bytes, and then resumes behind them.
func (c *Channel) Write(bufs [][]byte) (int, *core.Error) {
	if !c.canSend(1) {
		c.q.Reap()
	} else if len(bufs) == 1 && c.fitsInline(len(bufs[0])) && c.journal != nil && c.journal.Owns(bufs[0]) {
		c.sendInline(bufs[0])
		c.q.Post()
		if c.q.Err != nil { // otherwise no event has come to hold, so it needs no Flush
			c.q.Flush()
		}
		return len(bufs[0]), c.q.Err
	}
	sent, faulted := c.sendCopies(bufs)
	c.q.Flush()
	if faulted && sent == 0 && c.q.Err == nil {
		return 0, core.ErrFault
	}
	return sent, c.q.Err
}

func (c *Channel) fitsInline(n int) bool { return c.q.FitsInline(slotHeader + n) }

// sendInline needs no slot, since the post copies the bytes into the request.
func (c *Channel) sendInline(b []byte) {
	header := c.flight(c.sent).header[:]
	binary.LittleEndian.PutUint32(header, uint32(c.owed))
	c.launch(c.q.SendInline(header, b), inRequest, 0)
	c.owed = 0
}

func (c *Channel) sendCredit() {
	if c.fitsInline(0) {
		c.sendInline(nil)
	} else {
		c.sendCopy(new(core.Vec))
	}
}

func (c *Channel) sendCopies(bufs [][]byte) (sent int, faulted bool) {
	from := core.NewSharedVec(bufs) // some may be a region's
	size := from.Len()
	for sent < size && c.canSend(1) {
		if !c.sendCopy(&from) {
			return sent, true
		}
		sent = size - from.Len()
	}
	switch lacksSlot := sent < size && c.credits > 1 && len(c.ownFree) == 0; {
	case lacksSlot && c.pool == nil:
		c.deepenSends()
	case lacksSlot:
		c.pool.Want() // takeSlot does not ask if our own slot went first, to a short message
	}
	return sent, false
}

// sendCopy sends as much as a slot holds. It reports false, and sends nothing, if the bytes fault.
func (c *Channel) sendCopy(from *core.Vec) bool {
	home, slot, into := c.takeSlot(slotHeader + from.Len())
	part := from.Take(min(c.longest, len(into.Buf)) - slotHeader)
	message := part.AppendTo(binary.LittleEndian.AppendUint32(into.Buf[:0], uint32(c.owed)))
	if part.Faulted() {
		c.giveSlot(home, slot)
		return false
	}
	work := c.q.Send(core.VerbSend, message, into.Key)
	c.launch(work, home, slot)
	c.owed = 0
	// Only a completion gives a slot back, and no later message may come to ask for one.
	if c.pool != nil && (from.Len() == 0 || home == inOwnSlot || !c.canSend(1)) {
		work.Flags |= core.SendSignaled
	}
	return true
}

// takeSlot may be called if canSend holds. It leaves the pool alone if a slot of our own takes all size bytes.
func (c *Channel) takeSlot(size int) (home, int, core.Segment) {
	switch {
	case c.pool == nil || len(c.ownFree) > 0 && size <= len(c.own[0].Buf):
	case c.pool.Has(c.pooled):
		slot, buffer := c.pool.Take()
		c.pooled++
		return inPool, slot, buffer
	default:
		c.pool.Want()
	}
	last := len(c.ownFree) - 1
	slot := int(c.ownFree[last])
	c.ownFree = c.ownFree[:last]
	return inOwnSlot, slot, c.own[slot]
}

func (c *Channel) giveSlot(home home, slot int) {
	if home == inOwnSlot {
		c.ownFree = append(c.ownFree, int16(slot))
		return
	}
	c.pool.Give(slot)
	c.pooled--
}

// addSendSlots cuts registered memory into slots of our own.
func (c *Channel) addSendSlots(memory []byte, key uint32, size int) {
	for buf := range slices.Chunk(memory, size) {
		c.ownFree = append(c.ownFree, int16(len(c.own)))
		c.own = append(c.own, core.Segment{Buf: buf, Key: key})
	}
}

// launch counts a message that has been given to the queue pair.
func (c *Channel) launch(work *core.SendWork, home home, slot int) {
	f := c.flight(c.sent)
	f.id, f.home, f.slot = work.ID, home, int16(slot)
	c.sent++
	c.credits--
	if c.sent%signalEvery == 0 {
		work.Flags |= core.SendSignaled
	}
}

// sendProbe sends a page of zeros as c's first message. The end of Memory is all zeros before anything has been sent.
func (c *Channel) sendProbe() {
	work := c.q.Send(core.VerbSend, c.q.Memory[len(c.q.Memory)-pageSize:], c.q.Key)
	work.Flags |= core.SendSignaled
	home, slot, _ := c.takeSlot(0) // the page overlaps the slot that comes first
	c.launch(work, home, slot)
	c.q.Flush()
}
