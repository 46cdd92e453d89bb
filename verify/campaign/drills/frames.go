package drills

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/workload"
)

// The operation codes and flags of frames, as docs/wire-protocol.md has them.
const (
	opMsg, opTagged, opRead, opData, opWrite, opRTS, opCTS, opChunk    = 0, 1, 2, 3, 4, 5, 6, 7
	opAtomic, opAbort, opCredit, opStarved, opYield, opBeat, opGoodbye = 0x80, 0x81, 0x82, 0x83, 0x84, 0x85, 0x86
	opReply, opExposed, opLease, opResume                              = 0x87, 0x88, 0x89, 0x8f
	wantAck, ackCommit, offered, closedAndDone, direct, trailing, void = 0x4, 0x8, 0x10, 0x60, 0x2000, 0x800, 0x8000
)

// The limits of a rogue's victim, and the raw keys of its regions, which have regionBytes each.
const (
	victimEager, victimWindow, victimRequests = 64, 1 << 10, 2
	memoryKey, fileKey, regionBytes           = 1, 2, 64
)

// A frame is what a rogue sends.
type frame struct {
	op, detail, spans byte
	flags             uint16
	payload           int
	words             []uint64
	header            byte   // in place of its true size
	total             uint64 // in place of its true size with the payload
}

func frameOf(op byte, words ...uint64) frame { return frame{op: op, words: words} }

func (f frame) with(change func(*frame)) frame {
	change(&f)
	return f
}

func (f frame) carrying(n int) frame       { return f.with(func(f *frame) { f.payload = n }) }
func (f frame) flagged(flags uint16) frame { return f.with(func(f *frame) { f.flags |= flags }) }
func (f frame) detailed(detail byte) frame { return f.with(func(f *frame) { f.detail = detail }) }
func (f frame) ranges(n byte) frame        { return f.with(func(f *frame) { f.spans = n }) }

// claiming makes a frame state a payload that does not follow.
func (f frame) claiming(n uint64) frame {
	return f.with(func(f *frame) { f.total = uint64(16+8*len(f.words)) + n })
}

func (f frame) bytes(order binary.AppendByteOrder) []byte {
	size := 16 + 8*len(f.words)
	b := append(order.AppendUint16([]byte{3, f.op}, f.flags), f.detail, f.spans, byte(size), 0)
	b = order.AppendUint64(b, cmp.Or(f.total, uint64(size+f.payload)))
	for _, word := range f.words {
		b = order.AppendUint64(b, word)
	}
	if f.header != 0 {
		b[6] = f.header
	}
	return append(b, make([]byte, f.payload)...)
}

// A rogue is a peer with no Fabric, which says what it is told to. It reads all that comes.
type rogue struct {
	*drill
	socket *sim.Socket
	order  binary.AppendByteOrder
	victim *fabric.Conn
	answer []byte // the extension of the listener's answer
	taken  uint64 // bytes of frames
	unseen []byte // those of them that no talk has looked at
	deaf   bool   // it does not close when its victim has
}

// victim returns a listener for rogues.
func (d *drill) victim(cfg fabric.Config) (*fabric.Fabric, *fabric.Listener) {
	cfg.EagerLimit, cfg.MaxRequests, cfg.NoResume = victimEager, victimRequests, true
	f := d.open(1, cfg)
	must(f.Register(make([]byte, regionBytes), fabric.RegionOptions{Access: readWrite | fabric.RemoteAtomic, RawKey: new(uint64(memoryKey))}))
	must(f.RegisterFile(emptyFile{}, regionBytes, fabric.RegionOptions{Access: readWrite, RawKey: new(uint64(fileKey))}))
	return f, d.listen(f, fabric.ListenOptions{})
}

type emptyFile struct{}

func (emptyFile) ReadAt(b []byte, _ int64) (int, error)  { return len(b), nil }
func (emptyFile) WriteAt(b []byte, _ int64) (int, error) { return len(b), nil }

// knock makes a request as a Go peer, or as libfabric, and reads the answer. Only libfabric may be big-endian.
func (d *drill) knock(l *fabric.Listener, native, bigEndian bool) *rogue {
	return d.knockAt(l.Addr().AddrPort(), native, bigEndian)
}

func (d *drill) knockAt(addr netip.AddrPort, native, bigEndian bool) *rogue {
	r := &rogue{drill: d, socket: d.dialRaw(addr), order: binary.LittleEndian}
	asking := (&request{first: 3, oldest: 2, newest: 2, marked: native}).bytes()
	if bigEndian {
		r.order = binary.BigEndian
		slices.Reverse(asking[24:32])
	}
	succeeds(r.socket.Write(d.ctx, asking))
	r.readAnswer()
	return r
}

// readAnswer reads a message of the handshake, and returns its private data.
func (r *rogue) readAnswer() []byte {
	header := r.read(32)
	data := r.read(int(binary.BigEndian.Uint16(header[2:])))
	r.answer = r.read(int(binary.BigEndian.Uint16(header[16:])))
	return data
}

// rogue is knock, and then the rest of the handshake.
func (d *drill) rogue(l *fabric.Listener, native, bigEndian bool, shared *fabric.Endpoint) *rogue {
	r := d.admitRogue(l, native, bigEndian, fabric.AcceptOptions{Shared: shared})
	r.drain()
	return r
}

// admitRogue is like rogue, but the rogue does not read yet.
func (d *drill) admitRogue(l *fabric.Listener, native, bigEndian bool, opts fabric.AcceptOptions) *rogue {
	var victim *fabric.Conn
	accepted := d.beside(func() { victim = must(d.accept(l, opts)) })
	r := d.knock(l, native, bigEndian)
	if native {
		r.ready()
	}
	accepted()
	r.victim = victim
	return r
}

// ready ends a Go peer's handshake.
func (r *rogue) ready() {
	ready := resumption()
	ready.kind, ready.hello[epochField] = 0x82, 0
	ready.hello[creditField], ready.hello[eagerField], ready.hello[requestsField] = victimWindow, victimEager, victimRequests
	succeeds(r.socket.Write(r.ctx, ready.bytes()))
}

// drain starts to read all that comes.
func (r *rogue) drain() {
	r.beside(func() {
		buf := make([]byte, 256)
		for n, err := r.socket.Read(r.ctx, buf); err == nil; n, err = r.socket.Read(r.ctx, buf) {
			r.taken, r.unseen = r.taken+uint64(n), append(r.unseen, buf[:n]...)
		}
		if !r.deaf {
			r.socket.Close()
		}
	})
}

func (r *rogue) read(n int) []byte {
	b := make([]byte, n)
	for have := 0; have < n; {
		have += must(r.socket.Read(r.ctx, b[have:]))
	}
	return b
}

// send gives the victim time to answer each frame.
func (r *rogue) send(frames ...frame) {
	for _, f := range frames {
		if r.victim.Info().Err == nil {
			_ = r.socket.Write(r.ctx, f.bytes(r.order)) // the victim may hang up first
			r.sleep(moment / 10)
		}
	}
}

// A sally is what a rogue sends to a victim that has posted some operation. The last frame lies just within a rule of the
// protocol, and the breaches each lie just beyond one.
type sally struct {
	posted   *fabric.Op
	before   []frame
	legal    []frame
	breaches []frame
}

// sally requires that a legal frame leaves the connection to end with a goodbye, and that a breach ends it with ErrProtocol.
func (d *drill) sally(sallies []sally, native bool) {
	f, l := d.victim(fabric.Config{Window: victimWindow})
	q, bigEndian := newQueue(f), !native && d.dice.OneIn(2)
	for i, s := range sallies {
		for k, last := range slices.Concat(s.legal, s.breaches) {
			r := d.rogue(l, native, bigEndian, nil)
			if s.posted != nil {
				op := *s.posted
				op.Conn, op.Buf = r.victim, slices.Clone(op.Buf)
				must(q.Post(op))
			}
			r.send(append(slices.Clip(s.before), last)...)
			if native {
				r.send(frameOf(opGoodbye, 0).flagged(closedAndDone))
			} else if r.victim.Info().Err == nil {
				r.socket.CloseWrite()
			}
			r.sleep(moment / 10)
			want, err := fabric.ErrShutdown, r.victim.Info().Err
			if k >= len(s.legal) {
				want = fabric.ErrProtocol
			}
			failure, _ := err.(*fabric.Error) //nolint:errorlint // Info has nothing else
			require(failure != nil && failure.Is(want), "frame %d of sally %d should lead to %v, and has led to: %v", k, i, want, err)
			r.victim.Abort()
		}
	}
}

var (
	postedLong      = &fabric.Op{Kind: fabric.Send, Buf: make([]byte, victimEager+1)}
	postedDelivered = &fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered, Buf: make([]byte, 8)}
	postedRead      = &fabric.Op{Kind: fabric.Read, Key: fabric.RawKey(0, 1), Buf: make([]byte, 8)}
	postedPlainRecv = &fabric.Op{Kind: fabric.Recv}
	postedRecv      = &fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged, Buf: make([]byte, 8)}
)

func (d *drill) goFrames() {
	const (
		lastID, mostOffers, offerFloor                = 33791, 1 << 14, 8
		abandoned, faulted, truncated, mostAtomic     = 6, 9, 14, 8
		cost                                      int = 512
	)
	offer := offerFrame
	write := func(id, key uint64) frame { return writeFrame(id, key, 8) }
	offering := func(op byte, key, ours, theirs uint64) frame {
		return frameOf(op, 0, ours, key, 0, theirs, 1, 0, 0).ranges(2).flagged(offered | wantAck)
	}
	chunk := func(at uint64, n int) frame { return frameOf(opChunk, 0, 0, at).carrying(n) }
	data := func(at uint64, n int) frame { return frameOf(opData, 0, 0, at).carrying(n) }
	atomic := func(size uint64) frame { return frameOf(opAtomic, 0, size, memoryKey, 0, 0, 1, 0) }
	reply := func(status byte, value uint64) frame { return frameOf(opReply, 0, 0, value).detailed(status) }
	credit, gone := creditFrame, frameOf(opChunk, 0, 0, 0).flagged(void)
	message, beat, exposed := frameOf(opMsg), frameOf(opBeat, 0), frameOf(opExposed, 0, 8, 1, 0, 0)
	longest := frameOf(opBeat, make([]uint64, 13)...)
	var offers []frame
	for id := range uint64(offerFloor) {
		offers = append(offers, offer(id, 100))
	}
	const moreBytes, moreOffers = core.MaxWindow - victimWindow, uint64((mostOffers - offerFloor) * cost)
	sallies := []sally{
		{
			legal: []frame{message.carrying(victimEager), offer(lastID, math.MaxInt), longest, chunk(0, 1), exposed, atomic(8).detailed(mostAtomic), gone.claiming(1 << 20)},
			breaches: []frame{
				gone.claiming(1<<20 + 1), message.with(func(f *frame) { f.total = 15 }),
				message.carrying(victimEager + 1), offer(lastID+1, 1), offer(0, math.MaxInt+1), atomic(4), atomic(8).detailed(mostAtomic + 1),
				longest.with(func(f *frame) { f.header = 121 }), beat.with(func(f *frame) { f.header = 15 }), frameOf(opBeat), beat.carrying(1),
				message.carrying(1).flagged(void), chunk(0, 0).flagged(void), frameOf(0x91, 0), frameOf(opBeat, 1<<20),
				frameOf(opYield, 0), frameOf(opResume, 0), frameOf(opLease, 0, 1, 0), reply(0, 0), write(0, memoryKey).ranges(5),
			},
		},
		{
			legal: []frame{credit(moreBytes, moreOffers, core.MaxWindow), frameOf(opStarved, 0, uint64(cost+victimEager), uint64(cost))},
			breaches: []frame{
				credit(moreBytes+1, 0, 0), credit(0, moreOffers+1, 0), credit(0, 0, core.MaxWindow+1),
				frameOf(opStarved, 0, uint64(cost+victimEager+1), 0), frameOf(opStarved, 0, 0, uint64(cost+1)),
			},
		},
		{
			legal: []frame{
				write(0, memoryKey).carrying(8), write(0, fileKey).carrying(8), offering(opRead, memoryKey, 8, 8),
				write(0, memoryKey).flagged(direct | trailing),
			},
			breaches: []frame{
				write(0, memoryKey).carrying(9), write(0, fileKey).carrying(9), offering(opRead, fileKey, 8, 8), offering(opRead, memoryKey, 8, 7),
				offering(opRead, memoryKey, 0, 0), offering(opWrite, memoryKey, 8, 8).carrying(1), offering(opWrite, memoryKey, 8, 8).flagged(direct),
				write(0, memoryKey).flagged(offered), atomic(8).flagged(offered),
			},
		},
		{posted: postedRecv, before: []frame{message}, legal: []frame{message, frameOf(opTagged, 0)}, breaches: []frame{frameOf(opTagged, 0).carrying(1)}},
		{posted: postedPlainRecv, breaches: []frame{message.carrying(victimEager + 1)}},
		{before: offers[1:], legal: offers[:1], breaches: []frame{offers[1], frameOf(opChunk, 0, 1, 0).carrying(1), frameOf(opExposed, 0, 8, 1, 0, 1)}},
		{before: offers, breaches: []frame{offer(offerFloor, 100)}},
		{before: []frame{offer(512, 100), offer(513, 100), frameOf(opAbort, 0, 512)}, legal: []frame{offer(512, 100)}, breaches: []frame{offer(513, 100)}},
		{before: []frame{write(0, memoryKey), write(1, memoryKey)}, legal: []frame{chunk(0, 8)}, breaches: []frame{write(2, memoryKey), chunk(0, 9), chunk(1, 7)}},
		{before: []frame{offering(opWrite, memoryKey, 8, 8)}, legal: []frame{chunk(0, 8)}, breaches: []frame{chunk(0, 9), exposed}},
		{
			posted: postedLong, legal: []frame{frameOf(opCTS, 0, 0, victimEager+1), reply(abandoned, 0)},
			breaches: []frame{frameOf(opCTS, 0, 0, victimEager+2), reply(0, 0), reply(truncated, 1), reply(truncated+1, 0), frameOf(opReply, 0, 1, 0)},
		},
		{posted: postedDelivered, legal: []frame{reply(0, 0), reply(truncated, 7)}, breaches: []frame{reply(truncated, 8), frameOf(opCTS, 0, 0, 1), data(0, 0)}},
		{
			posted: postedRead, before: []frame{data(0, 4)}, legal: []frame{data(4, 4), reply(faulted, 0)},
			breaches: []frame{data(4, 5), data(3, 4), reply(0, 0)},
		},
	}
	// Each connection takes a handshake, so one drill has only a half of them.
	d.sally([][]sally{sallies[:2], sallies[2:]}[d.dice.Below(2)], true)
}

func (d *drill) cFrames() {
	ranges := func(op byte, keys ...uint64) frame {
		f := frameOf(op).ranges(byte(len(keys)))
		for i, key := range keys {
			f.words = append(f.words, uint64(8*i), 8, key)
		}
		return f
	}
	ack, data := frameOf(opMsg).detailed(2), frameOf(opData)
	d.sally([]sally{
		{
			legal: []frame{ranges(opRead, memoryKey, memoryKey, memoryKey, memoryKey), ranges(opWrite, memoryKey, memoryKey).carrying(16).flagged(ackCommit)},
			breaches: []frame{
				ack, data.carrying(1), frameOf(opCTS), frameOf(opCTS).detailed(1), frameOf(opChunk).carrying(1), frameOf(opTagged, 0), frameOf(opAtomic),
				frameOf(opAtomic, 0, 8, memoryKey), frameOf(opRead).ranges(1), frameOf(opMsg).claiming(math.MaxInt64 - 15), frameOf(opMsg).with(func(f *frame) { f.total = 15 }),
				ranges(opWrite, memoryKey).carrying(7), ranges(opWrite, fileKey).carrying(7), ranges(opRead, memoryKey, fileKey),
			},
		},
		{posted: postedRead, legal: []frame{data.carrying(8)}, breaches: []frame{data.carrying(7), ack}},
		{posted: postedDelivered, legal: []frame{ack}, breaches: []frame{data.carrying(8)}},
	}, false)
}

// stuckPeer has a peer that lives, and fails to do one thing. Each must be noticed neither early nor late.
func (d *drill) stuckPeer(failing int) {
	const tick, beatSize = drillTimeout / 10, 24
	if failing == 0 && d.Buffer < beatSize { // each piece of a frame that the peer takes is progress, so a heartbeat must fit a socket
		return
	}
	f, l := d.victim(fabric.Config{})
	q := newQueue(f)
	endsAfter := func(r *rogue, confirms bool, limit time.Duration, kind error, words string) {
		d.takesUpTo(limit-tick, limit+4*tick, func() {
			for began := d.Now(); r.victim.Info().Err == nil && d.Now()-began < limit+4*tick; d.sleep(tick / 2) {
				position := r.taken
				if !confirms {
					position = 0
				}
				r.send(frameOf(opBeat, position))
			}
		})
		fails(r.victim.Info().Err, kind, words)
	}
	r := d.rogue(l, true, false, nil)
	switch failing {
	case 0:
		op := *postedRead
		op.Conn = r.victim
		must(q.Post(op))
		endsAfter(r, true, drillTimeout, fabric.ErrUnreachable, "no progress")
	case 1:
		endsAfter(r, false, 2*drillTimeout, fabric.ErrUnreachable, "no progress")
	case 2: // its window grows, and it does not give that back when it is idle
		r.send(frameOf(opStarved, 0, 512, 0))
		endsAfter(r, true, drillTimeout+2*tick, fabric.ErrProtocol, "given back credit")
	case 3:
		succeeds(r.victim.Send(d.ctx, nil))
		closed := false
		d.beside(func() {
			for ; !closed; d.sleep(tick) {
				_ = r.socket.Write(d.ctx, frameOf(opBeat, 0).bytes(r.order)) // the victim hangs up in the end
			}
		})
		d.takes(drillTimeout, func() { fails(r.victim.Close(), fabric.ErrLost, "did not answer") })
		closed = true
	case 4: // it has so many peers that it sets the pace, and each of its heartbeats is answered
		const crowded, beats = 0x1000, 8
		r.send(frameOf(opBeat, 0).flagged(crowded))
		before := r.taken
		for range beats {
			d.sleep(tick)
			r.send(frameOf(opBeat, r.taken).flagged(crowded))
		}
		require(r.taken-before == beats*beatSize, "%d heartbeats were answered with %d bytes", beats, r.taken-before)
		endsAfter(r, false, 2*drillTimeout+tick, fabric.ErrUnreachable, "no progress")
	default:
		d.takes(drillTimeout, func() { fails(errOf(r.victim.Recv(d.ctx, nil)), fabric.ErrUnreachable, "nothing heard") })

		// A C peer that leaves a goodbye unanswered is given as long.
		r = d.rogue(l, false, false, nil)
		r.deaf = true
		d.takesUpTo(drillTimeout, drillTimeout+2*tick, func() { fails(r.victim.Shutdown(d.ctx), fabric.ErrUnreachable, "no progress") })
		r.socket.Close()
	}
}

// hog has a peer trickle a long message into a shared receive, for which another's message waits. It keeps the receive only if it sends
// 4 KiB in each PeerTimeout. If a C peer loses it, its message still arrives.
func (d *drill) hog(n int) {
	const tick, ticks, enough = drillTimeout / 10, 14, 4 << 10 / 8
	f, l := d.victim(fabric.Config{})
	native, pace := n%2 == 0, [...]int{workload.Pick(d.dice, 1, enough*2/3), enough}[n/2]
	shared, q, size := must(f.SharedEndpoint()), newQueue(f), ticks*pace+victimEager
	near, _ := d.connect(d.open(0, fabric.Config{}), "", l, fabric.AcceptOptions{Shared: shared})
	r, buf, text := d.rogue(l, native, false, shared), make([]byte, size), workload.Noise(d.Jitter, size)
	must(q.Post(fabric.Op{Kind: fabric.Recv, Endpoint: shared, Buf: buf}))
	header := frameOf(opMsg).carrying(size).bytes(r.order)[:16]
	if native {
		header = frameOf(opRTS, 0, uint64(size), 0, 0).flagged(wantAck).bytes(r.order)
	}
	succeeds(r.socket.Write(d.ctx, header))
	d.sleep(moment / 10)
	succeeds(near.Send(d.ctx, nil))

	var done [1]fabric.Completion
	began, sent, ended := d.Now(), 0, time.Duration(0)
	for i := 1; sent < size; i++ {
		piece := text[sent:][:min(pace+victimEager*(i/ticks), size-sent)]
		if native {
			succeeds(r.socket.Write(d.ctx, frameOf(opChunk, r.taken, 0, uint64(sent)).carrying(len(piece)).bytes(r.order)[:40]))
		}
		succeeds(r.socket.Write(d.ctx, piece))
		sent += len(piece)
		d.sleep(began + time.Duration(i)*tick - d.Now())
		if must(q.Wait(d.ctx, done[:], 0)) > 0 {
			ended = d.Now() - began
		}
	}
	if pace == enough {
		require(done[0].N == size && bytes.Equal(buf, text), "a peer that kept the pace has lost its receive after %v", ended)
		return
	}
	require(done[0].Err == nil && done[0].N == 0 && ended >= drillTimeout-tick && ended <= drillTimeout+2*tick, "a hog has kept its receive for %v: %v", ended, done[0].Err)
	if !native {
		clear(buf)
		must(shared.Do(d.within(moment), fabric.Op{Kind: fabric.Recv, Buf: buf}))
		require(bytes.Equal(buf, text), "a message that has lost its receive has arrived damaged")
	}
}
