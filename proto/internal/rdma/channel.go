package rdma

import (
	"encoding/binary"

	"github.com/fabric/fabric/internal/core"
)

// Both ends of a Channel have this many slots for receiving, of this size. Each
// message starts with the number of receives that its sender has posted anew.
const (
	slots      = 16
	slotSize   = 8 << 10
	slotHeader = 4
	// signalEvery is how often a message asks for a completion, which frees its slot
	// and those before it.
	signalEvery = slots / 4
)

// A Channel is a core.Stream between Go peers, and a data.NIC.
//
// It sends only into a receive that it knows to be posted, because a sender that has
// to retry blocks the reads behind it, and iWARP cannot retry. Its last credit is
// kept for a message that only returns credit.
type Channel struct {
	base
	transfers

	credits int
	sent    uint64        // messages
	slotIDs [slots]uint64 // the send that last used each slot

	lengths        [slots]int
	first, waiting int // slots that have come and are not read
	offset         int // in the first of them
	owed           int
	parting        bool
}

// NewChannel makes a Channel of pair, and calls done when its receives are posted or
// it has failed.
func NewChannel(env *Env, pair core.Pair, done func(*core.Error)) *Channel {
	c := &Channel{credits: slots, offset: slotHeader}
	c.init(env, pair, c)
	c.advance = c.advanceTransfers
	c.allocate(2*slots*slotSize+core.PairSends*wordSize, func() {
		for slot := 0; slot < slots && c.err == nil; slot++ {
			c.receive(slot, c.slot(slot))
		}
		c.flush()
		done(c.err)
	})
	return c
}

// Pair returns c's queue pair.
func (c *Channel) Pair() core.Pair { return c.pair }

// Beside makes c end with an unwatched TCP connection, and close that when it ends.
func (c *Channel) Beside(socket core.Stream) {
	c.socket, c.local, c.remote = socket, socket.LocalAddr(), socket.RemoteAddr()
}

// slot returns one for receiving, or from slots on, one for sending.
func (c *Channel) slot(i int) []byte { return c.memory[i*slotSize:][:slotSize] }

func (c *Channel) received(slot int, done *core.WorkCompletion) {
	credits := binary.LittleEndian.Uint32(c.slot(slot))
	inTurn := slot == (c.first+c.waiting)%slots // not so after one that was malformed
	if !inTurn || done.Kind != core.DidReceive || done.Bytes < slotHeader || credits > uint32(slots-c.credits) {
		c.fail(core.Errorf(core.Protocol, "a malformed message on the queue pair"))
		return
	}
	c.credits += int(credits)
	c.lengths[slot] = int(done.Bytes)
	c.waiting++
}

func (c *Channel) canSend(keep int) bool {
	return c.credits > keep && c.slotIDs[c.sent%slots] <= c.done && c.err == nil
}

func (c *Channel) ready() (events core.Events) {
	if c.waiting > 0 || c.owed >= slots/2 && c.canSend(0) {
		events = core.Readable
	}
	if c.canSend(1) {
		events |= core.Writable
	}
	return events
}

// Read implements core.Stream.
func (c *Channel) Read(bufs [][]byte) (int, *core.Error) {
	c.pump()
	to := core.NewSharedVec(bufs) // some may be a region's
	read := 0
	for c.waiting > 0 {
		rest := c.slot(c.first)[c.offset:c.lengths[c.first]]
		n := min(len(rest), to.Len())
		to.Fill(rest[:n])
		if to.Faulted() {
			break
		}
		read, c.offset = read+n, c.offset+n
		if n < len(rest) {
			break
		}
		c.receive(c.first, c.slot(c.first))
		c.first, c.offset = (c.first+1)%slots, slotHeader
		c.waiting--
		c.owed++
	}
	if c.owed >= slots/2 && c.canSend(0) {
		c.sendMessage(new(core.Vec))
	}
	c.flush()
	c.notify()
	switch {
	case read > 0:
		return read, nil
	case to.Faulted():
		return 0, core.ErrFault
	}
	return 0, c.err
}

// Write implements core.Stream.
func (c *Channel) Write(bufs [][]byte) (int, *core.Error) {
	from := core.NewSharedVec(bufs) // some may be a region's
	size, sent := from.Len(), 0
	if !c.canSend(1) {
		c.pump()
	}
	faulted := false
	for sent < size && c.canSend(1) && !faulted {
		faulted = !c.sendMessage(&from)
		if !faulted {
			sent = size - from.Len()
		}
	}
	c.flush()
	c.notify()
	switch {
	case c.err != nil:
		return 0, c.err
	case faulted && sent == 0:
		return 0, core.ErrFault
	}
	return sent, nil
}

// sendMessage reports false, and sends nothing, if the bytes fault.
func (c *Channel) sendMessage(from *core.Vec) bool {
	i := int(c.sent % slots)
	part := from.Take(slotSize - slotHeader)
	message := part.AppendTo(binary.LittleEndian.AppendUint32(c.slot(slots + i)[:0], uint32(c.owed)))
	if part.Faulted() {
		return false
	}
	work := c.send(core.VerbSend, message, c.key)
	c.sent++
	if c.sent%signalEvery == 0 {
		work.Flags |= core.SendSignaled
	}
	c.slotIDs[i], c.owed = work.ID, 0
	c.credits--
	return true
}

// CloseWrite implements core.Stream. Go peers have a goodbye instead.
func (c *Channel) CloseWrite() {}

// Part makes Close wait for the last sends even behind transfers, as one is a goodbye.
func (c *Channel) Part() { c.parting = true }

// Silence implements core.Stream. Go peers have heartbeats instead.
func (c *Channel) Silence() core.Silence { return core.Silence{} }

// Abort closes c without waiting for its last sends.
func (c *Channel) Abort() { c.close(false) }

// Close implements core.Socket. Transfers end once the NIC has let go of their memory.
func (c *Channel) Close() { c.close(c.pieces == 0 || c.parting) }
