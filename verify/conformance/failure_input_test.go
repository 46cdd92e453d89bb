//go:build linux

package conformance

import (
	"bytes"
	"encoding/binary"
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/fabric/fabric"
)

func allocatedBytes() int {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.TotalAlloc)
}

// A target is a server with a guarded window of memory and an honest client, to which
// mocks connect.
type target struct {
	fabric         *fabric.Fabric
	honest, served side
	memory         []byte
	key, readOnly  uint64
}

const targetSize = 64

func newTarget(t *testing.T, cfg fabric.Config) *target {
	t.Helper()
	cfg.Loops, cfg.PeerTimeout = 1, patience
	x := &target{fabric: open(t, cfg), memory: make([]byte, 3*targetSize)}
	x.honest, x.served = join(t, newSide(t, fabric.Config{}), sideOn(x.fabric))
	taint(x.memory)
	window := x.memory[targetSize:][:targetSize]
	_, x.key = x.served.expose(t, window).Key().Raw()
	_, x.readOnly = must(x.fabric.Register(window, fabric.RegionOptions{Access: fabric.RemoteRead})).Key().Raw()
	return x
}

func (x *target) wantUnharmed(t *testing.T) {
	t.Helper()
	wantWorking(t, x.honest.Conn, x.served.Conn)
	wantTainted(t, x.memory)
}

// badAccesses returns frames for reads and writes that must be refused. The last two words are
// the position and the id between Go peers, and are ignored by libfabric's protocol.
func (x *target) badAccesses() map[string]rawFrame {
	const id = 1
	frames := map[string]rawFrame{
		"write without the right": {op: frameWrite, spans: 1, words: []uint64{0, 8, x.readOnly, 0, id}, payload: 8},
		"one good range, one bad": {op: frameWrite, spans: 2, words: []uint64{0, 4, x.key, targetSize, 4, x.key, 0, id}, payload: 8},
	}
	for name, words := range map[string][]uint64{
		"with a wrong key":       {0, 8, x.key + 1, 0, id},
		"past the end":           {targetSize - 7, 8, x.key, 0, id},
		"before the start":       {math.MaxUint64 - 7, 8, x.key, 0, id},
		"whose end wraps around": {8, math.MaxUint64 - 7, x.key, 0, id},
		"of a terabyte":          {0, 1 << 40, x.key, 0, id},
	} {
		frames["read "+name] = rawFrame{op: frameRead, spans: 1, words: words}
		frames["write "+name] = rawFrame{op: frameWrite, spans: 1, words: words, payload: 8}
	}
	return frames
}

// nonsense returns bytes that end a connection under either protocol.
func (x *target) nonsense() map[string][]byte {
	withHeaderSize := func(size byte) []byte {
		b := rawFrame{op: frameMessage}.bytes()
		b[6] = size
		return b
	}
	return map[string][]byte{
		"unknown operation":        rawFrame{op: 0x55}.bytes(),
		"too many ranges":          rawFrame{op: frameRead, spans: 255, words: []uint64{0, 8, x.key, 0, 1}}.bytes(),
		"ranges that are missing":  rawFrame{op: frameWrite, spans: 4, words: []uint64{0, 8, x.key, 0, 1}}.bytes(),
		"header too short":         withHeaderSize(8),
		"header too long":          withHeaderSize(255),
		"size below its header":    rawFrame{op: frameMessage, payload: math.MaxUint64}.bytes(),
		"size with the top bit":    rawFrame{op: frameMessage, payload: 1 << 63}.bytes(),
		"write longer than stated": rawFrame{op: frameWrite, spans: 1, words: []uint64{0, 8, x.key, 0, 1}, payload: 2 * targetSize}.filled(),
		"data for no read":         rawFrame{op: frameData, words: []uint64{0, 1, 0}, payload: 8}.filled(),
		"reply to nothing":         rawFrame{op: frameReply, words: []uint64{0, 1, 0}}.bytes(),
		"credit out of thin air":   rawFrame{op: frameCredit, words: []uint64{0, 1 << 40, 0, 0}}.bytes(),
		"atomic on four bytes":     rawFrame{op: frameAtomic, words: []uint64{0, 4, x.key, 0, 1, 1, 0}}.bytes(),
	}
}

// wantDropped requires that input ends its own connection, at little cost.
func (x *target) wantDropped(t *testing.T, a *audit, plain bool, input []byte) {
	t.Helper()
	m, s := joinMock(t, sideOn(x.fabric), plain)
	before := allocatedBytes()
	m.send(t, input)
	wantErr(t, s.awaitEnd(t), fabric.ErrProtocol)
	if allocated := allocatedBytes() - before; allocated > 1<<20 {
		t.Errorf("it made the process allocate %d KiB", allocated>>10)
	}
	m.awaitDrop(t)
	a.watch(s)
	x.wantUnharmed(t)
}

// A peer sends oversize counts, ranges that overflow, unknown operations, wrong keys and
// wrong rights. No memory is touched or allocated for it, and only it is affected.
func TestNothingFromTheWireIsTrusted(t *testing.T) {
	audited(t, func(t *testing.T, a *audit, cfg fabric.Config) {
		x := newTarget(t, fabric.Config{})
		fatal := x.nonsense()
		if cfg.Plain {
			fatal["tagged message"] = rawFrame{op: frameTagged, words: []uint64{7}}.bytes()
		} else {
			fatal["message of a terabyte"] = rawFrame{op: frameMessage, payload: 1 << 40}.bytes()
			fatal["id out of range"] = rawFrame{op: frameRead, spans: 1, words: []uint64{0, 8, x.key, 0, 1 << 40}}.bytes()
			fatal["more messages than its credit"] = bytes.Repeat(rawFrame{op: frameMessage}.bytes(), 1000)
			fatal["a position that was never sent"] = rawFrame{op: frameHeartbeat, words: []uint64{1 << 40}}.bytes()
			fatal["a resumption in the middle of a link"] = rawFrame{op: frameResume, words: []uint64{0}}.bytes()
			fatal["a yield that nobody asked for"] = rawFrame{op: frameYield, words: []uint64{0}}.bytes()
			fatal["starved of a terabyte"] = rawFrame{op: frameStarved, words: []uint64{0, 1 << 40, 0}}.bytes()
		}
		for name, frame := range x.badAccesses() {
			frame.flags = flagWantAck
			if cfg.Plain {
				fatal[name] = frame.filled()
				continue
			}
			t.Run(name, func(t *testing.T) {
				m, s := joinMock(t, sideOn(x.fabric), false)
				m.send(t, frame.filled())
				if reply := m.readFrame(t); reply[1] != frameReply || reply[4] == 0 {
					t.Fatalf("got the frame %x, want a refusal", reply)
				}
				check(t, s.Info().Err)
				x.wantUnharmed(t)
			})
		}
		for name, input := range fatal {
			t.Run(name, func(t *testing.T) { x.wantDropped(t, a, cfg.Plain, input) })
		}
	})
}

// readFrame returns the next frame that is not a heartbeat.
func (m mock) readFrame(t testing.TB) []byte {
	t.Helper()
	for {
		if header := m.read(t, 16); header[1] != frameHeartbeat {
			return append(header, m.read(t, int(binary.LittleEndian.Uint64(header[8:]))-len(header))...)
		}
	}
}

// A libfabric peer knows no flow control. Whatever it sends, and even if it never reads,
// it is held back at its window, and the others are served.
func TestPlainPeerCannotMakeUsGrow(t *testing.T) {
	const window, large, largeKey = 1 << 20, 1 << 20, 0x77
	for name, c := range map[string]struct{ first, again []byte }{
		"empty messages":  {again: rawFrame{op: frameMessage}.bytes()},
		"long messages":   {again: rawFrame{op: frameMessage, payload: 33 << 10}.filled()},
		"a huge message":  {first: rawFrame{op: frameMessage, payload: 1 << 50}.bytes(), again: []byte{1}},
		"unread data":     {again: rawFrame{op: frameRead, spans: 1, words: []uint64{0, large, largeKey}}.bytes()},
		"unread acks":     {again: rawFrame{op: frameWrite, flags: flagWantAck}.bytes()},
		"unheeded events": {again: rawFrame{op: frameWrite, flags: flagWithData, words: []uint64{1}}.bytes()},
	} {
		t.Run(name, func(t *testing.T) {
			newAudit(t)
			x := newTarget(t, fabric.Config{Window: window})
			must(x.fabric.Register(make([]byte, large), fabric.RegionOptions{Access: fabric.RemoteRead, RawKey: new(uint64(largeKey))}))
			m, s := joinMock(t, sideOn(x.fabric), true)
			burst := slices.Repeat(c.again, 64<<10/len(c.again))
			heap := liveHeap()
			m.send(t, c.first)
			m.flood(t, burst)

			s.awaitReason(t, "held back")
			for range 100 { // each gives the loop a turn in which to read on
				x.wantUnharmed(t)
			}
			if held := s.Info().Buffered; held > window+messageOverhead {
				t.Errorf("%d bytes are held, with a window of %d", held, window)
			}
			wantHeapWithin(t, heap, 3*window)
			check(t, s.Info().Err)
		})
	}
}

// A huge frame meets a small receive. What does not fit is dropped as it comes.
func TestHugePlainMessageIsDroppedAsItComes(t *testing.T) {
	a := newAudit(t)
	m, s := joinMock(t, newSide(t, fabric.Config{}), true)
	recv, burst := a.watch(s).post(fabric.Op{Kind: fabric.Recv, Buf: make([]byte, 8)}), make([]byte, 1<<20)
	const bursts = 64
	before := allocatedBytes()
	m.send(t, rawFrame{op: frameMessage, payload: bursts << 20}.bytes())
	for range bursts {
		m.send(t, burst)
	}
	wantErr(t, recv.await(), fabric.ErrTruncated)
	wantEqual(t, "true length", recv.Len, bursts<<20)
	if allocated := allocatedBytes() - before; allocated > 1<<20 {
		t.Errorf("it made the process allocate %d KiB", allocated>>10)
	}
}
