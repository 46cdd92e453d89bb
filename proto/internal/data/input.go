package data

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/wire"
)

// ErrShutdown is what Begin returns for the peer's goodbye.
var ErrShutdown = &core.Error{Code: core.Shutdown}

// Begin handles a frame's header. An error ends the connection.
func (m *Machine) Begin(f *wire.Frame) *core.Error {
	if f.Type != wire.Message && f.Type < wire.Credit {
		m.progressed = true
	}
	m.took = m.took || f.Size > 0
	switch f.Type {
	case wire.Message, wire.Offer:
		return m.beginMessage(f)
	case wire.Read, wire.Write, wire.Atomic:
		return m.beginAccess(f)
	case wire.Chunk:
		return m.beginChunk(f)
	case wire.Abort:
		m.handleAbort(f)
	case wire.Proceed:
		return m.handleProceed(f)
	case wire.Data:
		return m.beginData(f)
	case wire.Reply:
		return m.handleReply(f)
	case wire.Exposed:
		return m.handleExposed(f)
	case wire.Lease:
		return m.handleLease(f)
	case wire.Leased:
		return m.handleLeased(f)
	case wire.Recall:
		return m.handleRecall(f)
	case wire.Release:
		return m.handleRelease(f)
	case wire.Wrote:
		m.handleWrote(f)
	case wire.Credit:
		return m.handleCredit(f)
	case wire.Starved:
		m.handleStarved()
	case wire.Yield:
		return m.handleYield(f)
	case wire.Heartbeat:
		if f.Flags&wire.Taking != 0 { // our Proceed may be behind those bytes
			m.shared.Marks.Hit(mark.PeerIsTaking)
			m.progressed, m.fed = true, true
		}
		m.peerCrowded = f.Flags&wire.Crowded != 0
		if m.Paced() {
			m.Heartbeat()
		}
	case wire.Goodbye:
		return ErrShutdown
	}
	return nil
}

// Sink returns where the payload goes. What does not fit is dropped. The Link asks
// again for each piece, because a cancel or a revoke can take the memory away.
func (m *Machine) Sink() *core.Vec {
	switch {
	case m.arriving != nil:
		return &m.arriving.buf
	case m.filling != nil:
		return &m.filling.buf
	}
	return &m.void
}

// End follows the last byte of a frame.
func (m *Machine) End() {
	in, r := m.arriving, m.filling
	m.arriving, m.filling = nil, nil
	switch {
	case r != nil && r.buf.Faulted():
		r.faultInRead()
	case r != nil && r.unread == 0:
		r.end(nil, false)
	case in != nil && in.buf.Faulted():
		in.faultInPayload()
	case in != nil && in.onFile():
		in.storePayload()
	case in == nil || in.unread > 0:
	case in.kind == wire.Write:
		in.written()
	default:
		in.arrived()
	}
}

// faultInPayload follows a frame that did not reach a receive's buffer, or a region.
func (in *inbound) faultInPayload() {
	if in.kind == wire.Write {
		in.fail(wire.Faulted, errRegionFault, false)
		return
	}
	canRefuse := in.m.limits.Refusals
	in.abandon(wire.Faulted, core.ErrFault)
	if !canRefuse {
		in.finish() // libfabric's message is one frame, so this was all of it
	}
}

// Paused reports whether the Link must take no input for now. A peer that knows credits
// is held back like this only by a file that is slower than its writes.
func (m *Machine) Paused() bool {
	switch {
	case m.arriving != nil:
		return m.arriving.state == parked
	case m.filling != nil:
		return false
	case m.files.busy() || m.files.unstarted.Len() > 0:
		return !m.credited() || m.files.writes.full()
	}
	return !m.credited() && (m.window.held > m.window.size || m.acks.due >= maxDueAcks)
}

// beginChunk drops a chunk for no exchange: it may have crossed our refusal.
func (m *Machine) beginChunk(f *wire.Frame) *core.Error {
	in := m.opened(f.ID)
	switch {
	case in == nil && m.limits.Refusals:
		m.shared.Marks.Hit(mark.ChunkCrossedRefusal)
		return nil
	case in == nil || in.state != arriving || in.direct != nil || f.Size > in.unread || f.Size < in.unread && !m.limits.Refusals:
		return violation("a chunk of %d bytes that were not asked for", f.Size)
	}
	in.unread, in.pulling = in.unread-f.Size, false
	m.arriving, m.fed = in, m.fed || f.Size > 0
	if in.onFile() {
		return in.bufferPayload(f.Size)
	}
	return nil
}

// handleAbort ignores an exchange that has ended, since its end crossed the abort.
func (m *Machine) handleAbort(f *wire.Frame) {
	m.shared.Marks.HitIf(m.opened(f.ID) == nil, mark.AbortCrossedEnd)
	in := m.opened(f.ID)
	if in == nil {
		return
	}
	if f.Status == wire.Faulted {
		in.deliver(refusals[wire.Faulted])
	}
	in.refuse(wire.Abandoned, false)
}

func (m *Machine) opened(id uint64) *inbound {
	if id >= uint64(len(m.open)) {
		return nil
	}
	return m.open[id]
}
