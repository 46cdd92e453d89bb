package rc

import (
	"encoding/binary"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/link/qp"
	"github.com/fabric/fabric/proto/internal/wire"
)

// DefaultReceives are the slots that we post.
var DefaultReceives = wire.Receives{Slots: maxSlots, Size: 8 << 10}

const (
	// maxSlots bounds our own, since each may take a place in the send queue.
	maxSlots = 16
	// Each message starts with the number of receives that its sender has posted anew.
	slotHeader = 4
	// So many messages in a round of the slots ask for a completion, which frees a slot and those before it.
	signalsPerRound = 4
)

// A Pipe is link.Bytes over SENDs. With rdma_cm it carries the handshake before the frames.
//
// It sends only into a receive that it knows to be posted, because a sender that has to retry
// blocks the reads behind it, and iWARP cannot retry. Its last credit is kept for a message
// that only returns credit.
type Pipe struct {
	q   *qp.Queues
	nic nic

	slots, slotSize int // for receiving, and as many for sending
	peerSlots       int
	longest         int // message that fits the slots of both ends

	credits int
	sent    uint64   // messages
	slotIDs []uint64 // the send that last used each slot

	lengths        []int
	first, waiting int // the slots that have been filled and not yet read
	offset         int // in the first of them
	owed           int // credits that the peer has not been told of
}

// NewPipe makes a Pipe on q, and calls done when its receives are posted or it has failed.
func NewPipe(q *qp.Queues, ours wire.Receives, done func(*core.Error)) *Pipe {
	slots, slotSize := int(ours.Slots), int(ours.Size)
	p := &Pipe{q: q, nic: nic{q: q}, slots: slots, slotSize: slotSize, slotIDs: make([]uint64, slots), lengths: make([]int, slots), offset: slotHeader}
	p.SetPeer(wire.FewestReceives)
	q.Refill, q.Released = p.refill, p.nic.released
	q.Start(p, 2*slots*slotSize+core.SendDepth*wordSize, slots, slotSize, done)
	return p
}

// SetPeer tells p of the peer's receives, which must be valid.
func (p *Pipe) SetPeer(theirs wire.Receives) {
	p.credits += int(theirs.Slots) - p.peerSlots
	p.peerSlots, p.longest = int(theirs.Slots), min(p.slotSize, int(theirs.Size))
}

// slot returns one for receiving, or from slots on, one for sending.
func (p *Pipe) slot(i int) []byte { return p.q.Memory[i*p.slotSize:][:p.slotSize] }

// nextSlot returns the place of the next message among the slots for sending.
func (p *Pipe) nextSlot() int { return int(p.sent % uint64(p.slots)) }

// Received implements qp.Owner.
func (p *Pipe) Received(slot int, c *core.WorkCompletion) {
	credits := binary.LittleEndian.Uint32(p.slot(slot))
	inTurn := slot == (p.first+p.waiting)%p.slots // false for all that follow a malformed message
	if !inTurn || c.Kind != core.DidReceive || c.Bytes < slotHeader || credits > uint32(p.peerSlots-p.credits) {
		p.q.Fail(core.Errorf(core.Protocol, "a malformed message on the queue pair"))
		return
	}
	p.credits += int(credits)
	p.lengths[slot] = int(c.Bytes)
	p.waiting++
}

// Retired implements qp.Owner.
func (p *Pipe) Retired(id uint64) { p.nic.retired(id) }

func (p *Pipe) refill() {
	if p.owed >= p.slots/2 && p.canSend(0) {
		p.sendMessage(new(core.Vec))
	}
	p.nic.refill()
}

// Ready implements qp.Owner.
func (p *Pipe) Ready() (events core.Events) {
	if p.waiting > 0 {
		events = core.Readable
	}
	if p.canSend(1) {
		events |= core.Writable
	}
	return events
}

// canSend reports whether a message can go, and leave so many credits unspent.
func (p *Pipe) canSend(spare int) bool {
	return p.credits > spare && p.slotIDs[p.nextSlot()] <= p.q.Done && p.q.Err == nil
}

// Read implements link.Bytes.
func (p *Pipe) Read(bufs [][]byte) (int, *core.Error) {
	p.q.Reap()
	to := core.NewSharedVec(bufs) // some may be a region's
	read := 0
	for p.waiting > 0 {
		rest := p.slot(p.first)[p.offset:p.lengths[p.first]]
		n := min(len(rest), to.Len())
		to.Fill(rest[:n])
		if to.Faulted() {
			break
		}
		read, p.offset = read+n, p.offset+n
		if n < len(rest) {
			break
		}
		p.q.Receive(p.first, p.slot(p.first))
		p.first, p.offset = (p.first+1)%p.slots, slotHeader
		p.waiting--
		p.owed++
	}
	p.q.Flush()
	switch {
	case read > 0:
		return read, nil
	case to.Faulted():
		return 0, core.ErrFault
	}
	return 0, p.q.Err
}

// Write implements link.Bytes.
func (p *Pipe) Write(bufs [][]byte) (int, *core.Error) {
	from := core.NewSharedVec(bufs) // some may be a region's
	size, sent, faulted := from.Len(), 0, false
	if !p.canSend(1) {
		p.q.Reap()
	}
	for sent < size && p.canSend(1) && !faulted {
		faulted = !p.sendMessage(&from)
		if !faulted {
			sent = size - from.Len()
		}
	}
	p.q.Flush()
	switch {
	case p.q.Err != nil:
		return 0, p.q.Err
	case faulted && sent == 0:
		return 0, core.ErrFault
	}
	return sent, nil
}

// sendMessage reports false, and sends nothing, if the bytes fault.
func (p *Pipe) sendMessage(from *core.Vec) bool {
	i := p.nextSlot()
	part := from.Take(p.longest - slotHeader)
	message := part.AppendTo(binary.LittleEndian.AppendUint32(p.slot(p.slots + i)[:0], uint32(p.owed)))
	if part.Faulted() {
		return false
	}
	work := p.q.Send(core.VerbSend, message, p.q.Key)
	p.sent++
	if p.sent%uint64(p.slots/signalsPerRound) == 0 {
		work.Flags |= core.SendSignaled
	}
	p.slotIDs[i], p.owed = work.ID, 0
	p.credits--
	return true
}

// Watch is that of a link.Link.
func (p *Pipe) Watch(events core.Events, h core.Handler) *core.Error { return p.q.Watch(events, h) }
