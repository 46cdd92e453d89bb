package drills

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/verify/tap"
	"github.com/fabric/fabric/verify/workload"
)

// The layout of shared memory, as docs/wire-protocol.md has it. The listener's control words are sideStride further on.
const (
	asleepAt, consumedAt, beatsAt, confirmedAt, sideStride = 0, 128, 136, 144, 256
	lastLengthAt, stoppedAt, lastMessageAt, ringsAt        = 512, 640, 1024, 4096
	ringLine, skipLength                                   = 64, 1<<32 - 1
)

// A ringWitness is one side's kernel and shared memory. It holds each store and each doorbell to the wire protocol.
type ringWitness struct {
	core.SharedSys
	side int
	peer *ringWitness
	ringState

	busy   bool // the kernel has no memory for a doorbell
	silent bool // its stores are lost, as if the process had died
}

// A ringState is what a ringWitness knows of the latest connection.
type ringState struct {
	memory                               core.Mapping
	tail, sent, consumed, beats, confirm uint64
	records                              []int // their lengths
	loads                                int
	asleep                               bool // it has last asked for a doorbell
	cleared                              bool // it has cleared the peer's word, and has yet to ring
}

func (w *ringWitness) ringSize() uint64 { return uint64(len(w.memory.Bytes)-ringsAt) / 2 }

// offset returns where in the memory a position of this side's ring lies.
func (w *ringWitness) offset(position uint64) int {
	return ringsAt + w.side*int(w.ringSize()) + int(position%w.ringSize())
}

func (w *ringWitness) Load(offset int) uint64 {
	w.loads++
	return w.memory.Load(offset)
}

func (w *ringWitness) Store(offset int, value uint64) {
	var right bool
	switch own := offset - w.side*sideStride; {
	case own == asleepAt:
		right, w.asleep = value <= 3, value != 0
	case offset == (1-w.side)*sideStride+asleepAt:
		right, w.cleared = value == 0 && (!w.cleared || w.busy), true
	case own == consumedAt:
		right, w.consumed = value >= w.consumed+w.ringSize()/8 && value <= w.peer.tail && value%ringLine == 0, value
	case own == beatsAt:
		right, w.beats = value == w.beats+1, value
	case own == confirmedAt:
		right, w.confirm = value >= w.confirm, value
	case offset == lastLengthAt:
		right = value > 32 && bytes.HasPrefix(w.memory.Bytes[lastMessageAt:], []byte{3, 0x82}) // ready
	case offset == stoppedAt:
		right = true
	default:
		length := value & skipLength
		right = offset == w.offset(w.tail) && value>>32 == w.tail/ringLine
		if length == skipLength {
			w.tail += w.ringSize() - w.tail%w.ringSize()
		} else {
			w.tail, w.sent, w.records = w.tail+(8+length+ringLine-1)/ringLine*ringLine, w.sent+length, append(w.records, int(length))
		}
		right = right && binary.NativeEndian.Uint64(w.memory.Bytes[w.offset(w.tail):]) == 0
	}
	require(right, "side %d has stored %#x at the offset %d", w.side, value, offset)
	if !w.silent {
		w.memory.Store(offset, value)
	}
}

func (w *ringWitness) UnixSend(fd core.FD, data []byte) (int, core.Errno) {
	require(w.cleared && len(data) == 1, "side %d has rung without clearing the peer's word", w.side)
	if w.busy {
		return 0, core.ENOBUFS
	}
	w.cleared = false
	return w.SharedSys.UnixSend(fd, data)
}

func (w *ringWitness) UnixBind(fd core.FD, name string) core.Errno {
	random, ok := strings.CutPrefix(name, "fabric-shm-")
	require(ok && len(random) == 32 && !strings.Contains(random, "0000000000000000"), "a dialer listens on %s", name)
	return w.SharedSys.UnixBind(fd, name)
}

// rings requires that both sides use shared memory as the wire protocol says, and that a peer which does not is cut off at once.
func (d *drill) rings() {
	sides, configs := [2]*ringWitness{{side: 0}, {side: 1}}, [2]fabric.Config{}
	for host, w := range sides {
		w.peer = sides[1-host]
		configs[host] = fabric.Config{Loops: 1, MaxSharedMemory: 60 << 10, Host: tappedHost{d.hosts[host], func(seams *core.Host) {
			w.SharedSys = seams.Shared
			seams.Shared = tap.Words(w, func(m core.Mapping) core.WordModel {
				w.ringState, w.busy, w.silent = ringState{memory: m}, false, false
				return w
			})
		}}}
	}
	k, w := d.linkBench(configs).reconnect(), sides[0]

	// The first message of a batch is published at once, and the other short ones together.
	const frame = 16 + 8
	short := fabric.Op{Kind: fabric.Send, Buf: make([]byte, frame-16)}
	w.records = nil
	k.post(short, short, short, short)
	require(len(w.records) >= 2 && w.records[0] == frame && w.records[1] == 3*frame, "a batch has taken records of %v bytes", w.records)
	buf := make([]byte, 2<<10)
	for range 4 {
		must(k.far.Recv(d.within(moment), buf))
		succeeds(k.next(k.q).Err)
	}

	// A full ring can part a header from its payload, which here looks like more headers.
	text := bytes.Repeat(frameOf(opMsg).bytes(binary.LittleEndian), len(buf)/16)
	var sends []fabric.Op
	for size := 1040; size < len(text); size += 72 {
		sends = append(sends, fabric.Op{Kind: fabric.Send, Buf: text[:size]})
	}
	d.takesUpTo(0, moment/2, func() {
		k.post(sends...)
		for _, send := range sends {
			require(bytes.Equal(buf[:must(k.far.Recv(d.within(moment), buf))], send.Buf), "a message has arrived damaged")
		}
	})
	k.completed(len(sends))

	// A send that faults may have skipped the end of the ring.
	for range 5 {
		fails(k.near.Send(d.ctx, workload.Inaccessible(500)), fabric.ErrFault)
		lawful(workload.ViewLink(k.near), "")
		succeeds(k.near.Send(d.ctx, text[:400]))
		must(k.far.Recv(d.within(moment), buf))
	}
	tail := w.tail
	k.rests()
	require(w.tail == tail, "an idle link has sent frames")
	require(w.peer.confirm == w.sent && w.tail-w.peer.consumed < w.ringSize()/8, "the listener has confirmed %d of %d bytes", w.peer.confirm, w.sent)
	require(k.a.Stats().BytesSent == w.sent && k.b.Stats().BytesReceived == w.sent, "%d bytes count as %+v and %+v", w.sent, k.a.Stats(), k.b.Stats())

	k.watches(w.peer)

	// A death is noticed at once.
	w.silent = true
	k.near.Abort()
	k.settle()
	fails(k.far.Info().Err, fabric.ErrReset, "without a goodbye")
	k.scribbles(w)

	k.reconnect()
	w.busy = true
	k.post(short)
	k.letsGo()
}

// watches requires that after a message a caller who polls watches the ring with no pause, and asks for no doorbell.
func (k *linkBench) watches(w *ringWitness) {
	const span, leastLoads = 10 * time.Microsecond, 25 // a load takes 100 ns, and a pause 1 µs
	q, receive := must(k.b.NewQueue(fabric.QueueOptions{Depth: 2, BusyPoll: true})), fabric.Op{Kind: fabric.Recv, Conn: k.far}
	must(q.Post(receive, receive))
	wait := k.beside(func() { fails(errOf(q.Wait(k.within(6*span), make([]fabric.Completion, 2), 2)), fabric.ErrTimeout) })
	k.sleep(span)
	succeeds(k.near.Send(k.ctx, nil))
	k.sleep(span)
	w.loads = 0
	k.sleep(3 * span)
	require(w.loads >= 3*leastLoads && !w.asleep, "a caller who polls has looked %d times, and wants a doorbell: %t", w.loads, w.asleep)
	wait()
	succeeds(q.Close())
}

// scribbles has the dialer's memory changed behind its back.
func (k *linkBench) scribbles(w *ringWitness) {
	for _, c := range []struct {
		word  uint64
		words string
	}{
		{skipLength, "malformed record"}, {2<<32 | 16, "malformed record"}, {1 << 32, "malformed record"},
		{1<<32 | (w.ringSize() - ringLine - 7), "malformed record"}, {1<<32 | 16, "frame"},
	} {
		k.reconnect()
		if c.word != skipLength { // a skip is wrong only at the start
			k.exchange(k.near, k.far)
		}
		copy(w.memory.Bytes[w.offset(w.tail+8):], frameOf(0x7f).bytes(binary.LittleEndian))
		w.memory.Store(w.offset(w.tail), c.word)
		k.sleep(moment)
		fails(k.far.Info().Err, fabric.ErrProtocol, c.words)
	}
	for _, consumed := range []uint64{w.ringSize() + ringLine, 8} {
		k.reconnect()
		w.memory.Store(sideStride+consumedAt, consumed)
		resume := k.hosts[1].Pause()
		k.post(fabric.Op{Kind: fabric.Send, Buf: make([]byte, w.ringSize())})
		fails(k.next(k.q).Err, fabric.ErrProtocol, "claims to have consumed")
		resume()
	}
}

// mailbox loses each message of a handshake for shared memory, to a reset or an outage. Such a session cannot be resumed, so it must
// not depend on the last. A reset goes unseen. After an outage the dial may fail, but if it succeeds, somebody is reading.
func (d *drill) mailbox() {
	const answer, ready = 4, 5 // after request, accept and offer
	c, configs := d.conduits(fabric.Config{MaxSharedMemory: 60 << 10})
	a, b := d.open(0, configs[0]), d.open(1, configs[1])
	l := d.listen(b, fabric.ListenOptions{UDP: true})
	for _, lost := range []struct {
		message     int
		udp, outage bool
	}{{message: answer}, {message: ready}, {message: 1, udp: true}, {message: 2, udp: true}, {message: ready, outage: true}, {message: answer, outage: true}} {
		left, healed := lost.message, func() {}
		for _, k := range c {
			k.onWrite = func() {
				left--
				k.losing = left == 0 && !lost.outage
				if k.losing {
					d.beside(func() { d.Reset(d.hosts[0], d.hosts[1]) })
				} else if left == 0 {
					heal := d.Partition(d.hosts[0], d.hosts[1])
					healed = d.beside(func() { d.sleep(drillTimeout * 3 / 2); heal() })
				}
			}
		}
		mayFail, limit, received := lost.outage && lost.message == answer, 2*moment, false
		if mayFail {
			limit = 6 * drillTimeout
		}
		ctx := d.within(limit)
		served := d.beside(func() {
			for !received && ctx.Err() == nil {
				if request, err := l.Next(ctx); err == nil {
					far, err := request.Accept(ctx, fabric.AcceptOptions{})
					received = err == nil && errOf(far.Recv(ctx, nil)) == nil
					require(received || mayFail, "the first accept has failed, or has got nothing: %v", err)
				}
			}
		})
		near, err := a.Dial(ctx, l.Addr().String(), fabric.DialOptions{UDP: lost.udp, Timeout: 5 * drillTimeout})
		if err == nil {
			requireTransport(near, "shm", "")
			succeeds(near.Send(ctx, nil))
		}
		served()
		require(left <= 0 && received == (err == nil) && (received || mayFail), "with %+v, a dial has ended with %v, and its message has come: %t", lost, err, received)
		if err == nil {
			succeeds(near.Close())
		}
		healed()
	}
}

// A resizeTap notes the size of each file of shared memory, and grants only small ones.
type resizeTap struct {
	core.SharedSys
	size *int
}

func (t resizeTap) Resize(fd core.FD, size int) core.Errno {
	*t.size = size
	if size > 64<<10 {
		return core.ENOMEM
	}
	return t.SharedSys.Resize(fd, size)
}

// ringSizes requires the table of docs/shared-memory.md. The earlier connections are only charged to the budget.
func (d *drill) ringSizes() {
	const budget = 256 << 20
	var size int
	tapped := tappedHost{d.hosts[1], func(seams *core.Host) { seams.Shared = resizeTap{seams.Shared, &size} }}
	k := d.linkBench([2]fabric.Config{{Loops: 1, MaxSharedMemory: 60 << 10}, {Loops: 1, Host: tapped}}).reconnect()
	account, dialer := workload.ViewLink(k.far).SharedBudget(), d.open(0, fabric.Config{Loops: 1})
	succeeds(errors.Join(k.near.Close(), k.far.Close()))
	k.settle()
	for _, row := range []struct{ conns, ring int }{{64, 512 << 10}, {64, 256 << 10}, {125, 128 << 10}, {991, 64 << 10}, {1, 0}} {
		memory := min(row.ring, 1) * (ringsAt + 2*row.ring)
		for _, skipped := range []int{row.conns - 1, 1}[:1+min(row.ring, 1)] {
			size = 0
			d.connect(dialer, "", k.listener, fabric.AcceptOptions{})
			require(size == memory, "with %d bytes of the budget left, a connection has got %d, and not %d", account.Left(), size, memory)
			account.Take(skipped * memory)
		}
	}
	account.Give(budget - account.Left())
}
