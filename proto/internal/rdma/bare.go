package rdma

import (
	"math"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/wire"
)

// A libfabric peer has no credits. Its NIC retries while no receive is posted, so a few
// will do, except that iWARP cannot retry and gets as many as fit in iwarpBytes.
const (
	minBareSlots = 2
	iwarpBytes   = 16 << 20
)

// A bare link talks to libfabric's verbs provider, where a message is a SEND with no
// header. To the engine it is a stream of the tcp provider's frames.
//
// It has one work request out at a time, through a buffer of the longest message.
type bare struct {
	base
	size  int
	slots int // for receiving; the one after them is for sending
	codec wire.Codec

	header  []byte     // of the frame that the engine is writing
	frame   wire.Frame // once that is whole
	filled  int        // bytes of its payload, or -1 while the header is not whole
	working uint64     // the id of the request that has the buffer, or 0
	probing uint64
	probed  core.Time // since when only the peer's NIC has held the probe up
	heard   bool      // a message has come since the last look
	skipped bool      // so no probe followed that look
	leaving bool

	input []input
}

// An input is a frame for the engine to read.
type input struct {
	header, payload []byte
	slot            int // to post again afterwards; the last frees the send buffer; or -1
}

func newBare(env *Env, pair core.Pair, done func(*core.Error)) *bare {
	b := &bare{size: env.MaxBareMessage, slots: minBareSlots, filled: -1}
	if pair.Info().IWARP {
		b.slots = min(max(iwarpBytes/b.size, minBareSlots), core.PairReceives)
	}
	b.init(env, pair, b)
	b.allocate((b.slots+1)*b.size, func() {
		for slot := 0; slot < b.slots && b.err == nil; slot++ {
			b.receive(slot, b.slot(slot))
		}
		b.flush()
		done(b.err)
	})
	return b
}

// OnIWARP reports whether s is a link to libfabric over iWARP.
func OnIWARP(s core.Stream) bool {
	b, ok := s.(*bare)
	return ok && b.pair.Info().IWARP
}

func (b *bare) slot(i int) []byte { return b.memory[i*b.size:][:b.size] }

func (b *bare) push(f wire.Frame, payload []byte, slot int) {
	header := make([]byte, wire.MaxHeader)
	f.Size = uint64(len(payload))
	b.input = append(b.input, input{header[:b.codec.Encode(header, &f, 0)], payload, slot})
}

func (b *bare) received(slot int, c *core.WorkCompletion) {
	f, payload := wire.Frame{Type: wire.Message}, []byte(nil)
	if c.HasImmediate {
		f.Flags, f.Data = wire.WithData, uint64(c.Immediate)
	}
	if c.Kind == core.DidReceiveWrite {
		f.Type = wire.Write // of no ranges, since the NIC has done that part
	} else {
		payload = b.slot(slot)[:c.Bytes]
	}
	b.push(f, payload, slot)
	b.heard = true
}

func (b *bare) retired(id uint64) {
	switch f := &b.frame; {
	case id != b.working:
	case f.Type == wire.Read:
		b.push(wire.Frame{Type: wire.Data}, b.slot(b.slots)[:f.Spans[0].Len], b.slots)
	default:
		b.working = 0
		if f.Flags&wire.WantAck != 0 {
			b.push(wire.Frame{Type: wire.Reply}, nil, -1)
		}
	}
}

func (b *bare) released() {}

func (b *bare) ready() (events core.Events) {
	if len(b.input) > 0 || b.leaving && b.working == 0 {
		events = core.Readable
	}
	if b.working == 0 {
		events |= core.Writable
	}
	return events
}

// Read implements core.Stream.
func (b *bare) Read(bufs [][]byte) (int, *core.Error) {
	b.pump()
	to := core.NewSharedVec(bufs)
	read := 0
	for len(b.input) > 0 {
		in := &b.input[0]
		for _, part := range [...]*[]byte{&in.header, &in.payload} {
			n := min(len(*part), to.Len())
			to.Fill((*part)[:n])
			if !to.Faulted() {
				*part, read = (*part)[n:], read+n
			}
		}
		if len(in.header)+len(in.payload) > 0 {
			break
		}
		if in.slot == b.slots {
			b.working = 0
		} else if in.slot >= 0 {
			b.receive(in.slot, b.slot(in.slot))
		}
		b.input = b.input[1:]
	}
	b.flush()
	b.notify()
	switch {
	case read > 0:
		return read, nil
	case to.Faulted():
		return 0, core.ErrFault
	case b.leaving && b.working == 0:
		return 0, core.EOF // libfabric's goodbye is the disconnect that follows
	}
	return 0, b.err
}

// Write implements core.Stream.
func (b *bare) Write(bufs [][]byte) (int, *core.Error) {
	b.pump()
	from := core.NewSharedVec(bufs)
	size := from.Len()
	for from.Len() > 0 && b.working == 0 && b.err == nil {
		if b.filled < 0 && !b.takeHeader(&from) {
			continue
		}
		part := from.Take(int(b.frame.Size) - b.filled)
		b.filled = len(part.AppendTo(b.slot(b.slots)[:b.filled]))
		if part.Faulted() {
			b.fail(core.ErrFault)
		} else if b.filled == int(b.frame.Size) {
			b.post()
		}
	}
	b.notify()
	if b.err == core.EOF {
		return 0, &core.Error{Code: core.Reset, Errno: core.EPIPE}
	} else if b.err != nil {
		return 0, b.err
	}
	return size - from.Len(), nil
}

// takeHeader reports whether the header is now whole. It is our own, and so sound.
func (b *bare) takeHeader(from *core.Vec) bool {
	b.header = append(b.header, from.Next(1)...)
	if len(b.header) < wire.MinHeader {
		return false
	}
	if len(b.header) < wire.HeaderSize(b.header) {
		return false
	}
	b.fail(b.codec.Decode(b.header, &b.frame))
	b.header, b.filled = b.header[:0], 0
	return true
}

func (b *bare) post() {
	f, buf := &b.frame, b.slot(b.slots)[:b.filled]
	verb := core.VerbSend
	switch immediate := f.Flags&wire.WithData != 0; {
	case f.Type == wire.Read:
		verb, buf = core.VerbRead, buf[:f.Spans[0].Len]
	case f.Type == wire.Write && immediate:
		verb = core.VerbWriteImmediate
	case f.Type == wire.Write:
		verb = core.VerbWrite
	case immediate:
		verb = core.VerbSendImmediate
	}
	work := b.send(verb, buf, b.key)
	work.Flags |= core.SendSignaled
	work.Immediate, work.RemoteAddr = uint32(f.Data), f.Spans[0].Offset
	work.RemoteKey = uint32(min(f.Spans[0].Key, math.MaxUint32))
	if f.Type == wire.Write && b.pair.Info().IWARP {
		work = b.confirm()
	}
	b.working, b.filled = work.ID, -1
	b.flush()
}

// CloseWrite implements core.Stream.
func (b *bare) CloseWrite() {
	b.leaving = true
	b.notify()
}

// confirm follows all earlier work with a read of nothing. On iWARP, only a read's
// completion shows that the peer has answered.
func (b *bare) confirm() *core.SendWork {
	work := b.sendEmptyRead()
	work.Flags |= core.SendSignaled
	return work
}

// Silence implements core.Stream. An idle queue pair notices nothing, so it keeps a
// probe going. One behind other work proves nothing: that may wait for a receive.
func (b *bare) Silence() core.Silence {
	b.pump()
	b.notify()
	now := b.env.Clock.Now
	switch {
	case b.err != nil:
	case b.probing <= b.done && b.pair.Info().IWARP:
		b.probeIWARP(now)
	case b.probing <= b.done:
		b.probe()
		b.probing, b.probed = b.posted, now
	case b.probing > b.done+1 && !b.pair.Info().IWARP:
		b.probed = now
	default:
		return core.Silence{For: now.Sub(b.probed), Retries: math.MaxInt}
	}
	return core.Silence{}
}

// probeIWARP spares a peer that may be sending: Soft-iWARP then answers an empty read
// wrongly, which ends the connection.
func (b *bare) probeIWARP(now core.Time) {
	if b.heard || !b.skipped {
		b.probed = now
	}
	b.skipped, b.heard = b.heard, false
	switch {
	case b.skipped:
	case len(b.reads) > 0:
		b.probing = b.reads[0]
	default:
		b.probing = b.confirm().ID
		b.flush()
	}
}

// Close implements core.Socket.
func (b *bare) Close() { b.close(true) }
