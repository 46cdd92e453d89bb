package fuzz

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strings"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

const (
	targetPort = 7472
	regionSize = 256
	openKey    = 0x77 // allows everything
	readKey    = 0x78 // allows reads
	long       = 300  // a message or transfer of several chunks

	// beyondWindow is what docs/limits.md allows a connection on top of its window: the floor for
	// offers, and the charge for a peer that has gone.
	beyondWindow = 4<<10 + 8<<10

	guardSize = 64
	guardByte = 0xA5
)

// tight makes short inputs reach every limit.
var tight = fabric.Config{Window: 1 << 10, EagerLimit: 64, ChunkSize: 128, MaxRequests: 8}

// A target is the side of a connection that gets the fuzzed frames. It has receives
// posted, requests outstanding and memory exposed, all between guard bytes.
type target struct {
	*trial
	relay      *relay
	conn, peer *fabric.Conn
	queue      *fabric.Queue
	regions    []*fabric.Region
	pending    map[uint64]fabric.Op
	untouched  [][]byte // must hold only guard bytes
}

// guarded returns a buffer full of guard bytes, with more on either side.
func (g *target) guarded(size int) []byte {
	all := bytes.Repeat([]byte{guardByte}, size+2*guardSize)
	g.untouched = append(g.untouched, all[:guardSize], all[guardSize+size:])
	return all[guardSize : guardSize+size]
}

func (g *target) expose(f *fabric.Fabric, key uint64, access fabric.Access) []byte {
	memory := g.guarded(regionSize + long)
	g.regions = append(g.regions, must(f.Register(memory, fabric.RegionOptions{Access: access, RawKey: &key})))
	return memory
}

// prepareTarget exposes the memory of a target, and of the Fabric that will be its peer.
func prepareTarget(r *trial, peer *fabric.Fabric) *target {
	g := &target{trial: r, queue: must(r.served.NewQueue(fabric.QueueOptions{})), pending: map[uint64]fabric.Op{}}
	const all = fabric.RemoteRead | fabric.RemoteWrite | fabric.RemoteAtomic
	g.expose(r.served, openKey, all)
	g.expose(peer, openKey, all)
	readOnly := g.expose(r.served, readKey, fabric.RemoteRead)
	g.untouched = append(g.untouched, readOnly)
	return g
}

func (g *target) connect(peer *fabric.Fabric, to netip.AddrPort) {
	listener := must(g.served.Listen(g.ctx, fmt.Sprint(":", targetPort), fabric.ListenOptions{}))
	defer listener.Close()
	g.Go("accept", func() {
		g.conn = must(must(listener.Next(g.ctx)).Accept(g.ctx, fabric.AcceptOptions{Queue: g.queue}))
	})
	g.peer = must(peer.Dial(g.ctx, to.String(), fabric.DialOptions{}))
	g.sleep(lull)
}

// newTarget connects a real peer through a relay. What that records starts after the
// handshake.
func newTarget(r *trial) *target {
	g := prepareTarget(r, r.dialer)
	g.relay = startRelay(r.ctx, r.World, r.server, targetPort)
	g.connect(r.dialer, g.relay.addr)
	g.relay.fromDialer = nil
	return g
}

// work posts the target's operations. Those that a plain peer cannot take are refused.
func (g *target) work() {
	key := fabric.RawKey(0, openKey)
	ops := []fabric.Op{
		{Kind: fabric.Recv, Buf: g.guarded(16)},
		{Kind: fabric.Recv, Buf: g.guarded(long)},
		{Kind: fabric.Recv, Flags: fabric.Multi, Buf: g.guarded(100), MinFree: 8},
		{Kind: fabric.Recv, Flags: fabric.Tagged, Tag: 1234, Buf: g.guarded(long)},
		{Kind: fabric.Recv, Flags: fabric.Tagged, Ignore: 0xFF, Buf: g.guarded(2)},
		{Kind: fabric.Peek, Flags: fabric.Tagged, Tag: 4321},
		{Kind: fabric.Read, Key: key, Buf: g.guarded(long)},
		{Kind: fabric.Write, Key: key, Buf: g.guarded(long)},
		{Kind: fabric.FetchAdd, Key: key, Operand: 1},
		{Kind: fabric.Send, Flags: fabric.Delivered, Buf: g.guarded(8)},
		{Kind: fabric.Send, Buf: g.guarded(long)},
	}
	// Registering is slow enough for a forged answer to end the connection, so it comes first.
	for _, op := range ops {
		if g.nic != sim.NoNIC && len(op.Buf) > 0 {
			g.regions = append(g.regions, must(g.served.Register(op.Buf, fabric.RegionOptions{})))
		}
	}
	for id, op := range ops {
		op.Conn, op.ID = g.conn, uint64(id)
		if _, err := g.queue.Post(op); !errors.Is(err, errors.ErrUnsupported) {
			check(err)
			g.pending[op.ID] = op
		}
	}
}

// collect takes completions up to the final event. A buffer that comes back is refilled.
func (g *target) collect(ctx context.Context) {
	for done := make([]fabric.Completion, 1); done[0].Kind != fabric.Closed; {
		must(g.queue.Wait(ctx, done, 1))
		c := done[0]
		if c.Kind == fabric.Closed || c.Kind == fabric.Notified {
			continue
		}
		op, ok := g.pending[c.ID]
		ensure(ok && op.Kind == c.Kind, "an operation that is not pending ended: %+v", c)
		ensure(c.N >= 0 && c.Offset+c.N <= max(len(op.Buf), 8) && c.Len >= 0, "a completion overruns its buffer: %+v", c)
		if c.Flags&fabric.More == 0 {
			delete(g.pending, c.ID)
			copy(op.Buf, bytes.Repeat([]byte{guardByte}, len(op.Buf)))
			g.untouched = append(g.untouched, op.Buf)
		}
	}
}

// receiveAll takes every message. A plain peer's hang-up waits behind those that
// nobody has received, but by then only receives may be pending.
func (g *target) receiveAll(ctx context.Context) {
	g.sleep(peerTimeout)
	for _, op := range g.pending {
		ensure(op.Kind == fabric.Recv || op.Kind == fabric.Peek, "a %v outlived its peer", op.Kind)
	}
	for _, op := range []fabric.Op{{Kind: fabric.Recv}, {Kind: fabric.Recv, Flags: fabric.Tagged, Ignore: math.MaxUint64}} {
		g.Go("receive", func() {
			var err error
			for err == nil || errors.Is(err, fabric.ErrTruncated) {
				_, err = g.conn.Do(ctx, op)
			}
		})
	}
}

// closedOrLost checks the result of a Close whose peer may have misbehaved or gone.
func closedOrLost(err error) {
	ensure(err == nil || errors.Is(err, fabric.ErrLost), "Close has failed, and tells of no loss: %v", err)
}

// finish closes both ends, and checks the promises.
func (g *target) finish() {
	closedOrLost(g.peer.Close())
	if g.relay != nil {
		g.relay.close(g.ctx)
	}
	closedOrLost(g.conn.Close())
	g.sleep(lull)
	late := make([]fabric.Completion, 1)
	ensure(must(g.queue.Wait(g.ctx, late, 0)) == 0, "after the final event came %+v", late[0])
	ensure(len(g.pending) == 0, "operations never ended: %+v", g.pending)
	for _, region := range g.regions {
		check(region.Close())
	}
	for _, memory := range g.untouched {
		ensure(bytes.Count(memory, []byte{guardByte}) == len(memory), "memory that was not lent was written: %x", memory)
	}
}

// deeds are the operations that a real peer performs to record the seed corpus, one list for
// each seed. The peer also answers the target's requests meanwhile.
var deeds = [][]fabric.Op{
	{},
	{{Kind: fabric.Recv, Buf: make([]byte, 8)}, {Kind: fabric.Recv, Buf: make([]byte, long)}},
	{{Kind: fabric.Send, Flags: fabric.WithData | fabric.Delivered, Data: 1, Buf: make([]byte, 20)}},
	{{Kind: fabric.Send}, {Kind: fabric.Send, Buf: make([]byte, long)}, {Kind: fabric.Send, Buf: make([]byte, 40)}},
	{{Kind: fabric.Send, Flags: fabric.Tagged, Tag: 1234, Buf: make([]byte, long)}},
	{{Kind: fabric.Send, Flags: fabric.Tagged | fabric.Expected | fabric.Delivered, Tag: 4321}},
	{{Kind: fabric.Send, Flags: fabric.Tagged, Tag: 4321, Buf: make([]byte, long)}},
	{{Kind: fabric.Read, Key: fabric.RawKey(0, readKey), Offset: regionSize, Buf: make([]byte, long)}},
	{{Kind: fabric.Write, Key: fabric.RawKey(0, openKey), Offset: regionSize, Buf: make([]byte, long)}},
	{{Kind: fabric.Write, Key: fabric.RawKey(0, openKey), Offset: regionSize + 1, Buf: make([]byte, long)}},
	{{Kind: fabric.Write, Key: fabric.RawKey(0, readKey), Buf: make([]byte, 8)}},
	{{Kind: fabric.Write, Flags: fabric.WithData, Data: 2, Key: fabric.RawKey(0, openKey), Buf: make([]byte, 8)}},
	{{Kind: fabric.CompareSwap, Key: fabric.RawKey(0, openKey), Offset: 8}, {Kind: fabric.Swap, Key: fabric.RawKey(0, readKey)}},
	flood(),
}

// flood returns more unexpected messages than a window holds.
func flood() (ops []fabric.Op) {
	for range 24 {
		ops = append(ops, fabric.Op{Kind: fabric.Send, Flags: fabric.Tagged, Tag: 9999, Buf: make([]byte, 32)})
	}
	return ops
}

// record returns the frames of a real peer that does ops, cancels them and says goodbye.
func record(t testing.TB, cfg fabric.Config, ops []fabric.Op) (frames []byte) {
	runTrial(t, "recording", fuzzingSeed, dialect{config: cfg}, func(r *trial) {
		g := newTarget(r)
		g.work()
		collecting := r.Go("collect", func() { g.collect(r.ctx) })
		queue := must(r.dialer.NewQueue(fabric.QueueOptions{}))
		for _, op := range ops {
			op.Conn, op.Buf = g.peer, bytes.Clone(op.Buf)
			_, _ = queue.Post(op) // a plain connection refuses some
		}
		r.sleep(lull)
		check(queue.Close())
		brief, cancel := r.WithTimeout(r.ctx, lull)
		defer cancel()
		_ = g.peer.Shutdown(brief) // only its frames matter
		g.relay.close(r.ctx)
		check(collecting.Wait(r.ctx))
		g.finish()
		frames = g.relay.fromDialer
	})
	return frames
}

func fuzzFrames(f *testing.F, cfg fabric.Config) {
	for i, ops := range deeds {
		frames := record(f, cfg, ops)
		f.Add(uint8(0), frames)
		f.Add(uint8(i+1), frames)
	}
	f.Fuzz(func(t *testing.T, how uint8, input []byte) {
		runTrial(t, "frames from a peer", fuzzingSeed, dialect{config: cfg}, func(r *trial) {
			g := newTarget(r)
			g.relay.halt(r.ctx)
			g.work()
			// The mock hangs up after the timeout at the latest, and the target must then
			// notice that it has gone.
			limited, cancel := r.WithTimeout(r.ctx, 2*peerTimeout+4*lull)
			defer cancel()
			collecting := r.Go("collect", func() { g.collect(limited) })
			speak(r.ctx, r.World, g.relay.listener, manner(how), input)
			buffered := r.served.Stats().BufferedBytes
			ensure(buffered <= int64(cfg.Window+beyondWindow), "%d bytes are buffered, in a window of %d", buffered, cfg.Window)
			if cfg.Plain {
				g.receiveAll(limited)
			}
			check(collecting.Wait(r.ctx))
			g.finish()
		})
	})
}

func FuzzGoFrames(f *testing.F) { fuzzFrames(f, tight) }

// cFrames are frames that libfabric sends and this library does not.
var cFrames = []string{
	"0301010000002000 2400000000000000 8877665544332211 d204000000000000 61626364",
	"0304050000024800 4e00000000000000 8877665544332211 1000000000000000 0400000000000000 7700000000000000" +
		"2000000000000000 0200000000000000 7700000000000000 616263646566",
	"0302000000024000 4000000000000000 1000000000000000 0400000000000000 7700000000000000" +
		"2000000000000000 0200000000000000 7800000000000000",
	"0302000000001000 1000000000000000",
	"0305040009002000 2000000000000000 d204000000000000 0400000000000000 0307000009001000 1400000000000000 61626364",
	"0306000002001000 1000000000000000",
	// Three messages for the posted receives, and one that is longer than the window.
	strings.Repeat("0300000000001000 1000000000000000", 3) + "0300040000001000 0010000000000000",
}

func FuzzPlainFrames(f *testing.F) {
	for _, text := range cFrames {
		f.Add(uint8(0), must(hex.DecodeString(strings.ReplaceAll(text, " ", ""))))
	}
	cfg := tight
	cfg.Plain = true
	fuzzFrames(f, cfg)
}
