package interop

import (
	"fmt"
	"slices"
	"testing"

	"github.com/fabric/fabric"
)

const (
	regionSize = 4 << 20
	someOffset = 13
	chosenKey  = 0x77
)

func TestWeReadAndWriteC(t *testing.T) {
	eachRelease(t, func(t *testing.T, r Release) {
		for _, mode := range []addressing{byOffset, byAddress} {
			t.Run(string(mode), func(t *testing.T) { weReadAndWrite(connected(t, r, mode), mode) })
		}
	})
}

func weReadAndWrite(p *pair, mode addressing) {
	want := random(regionSize)
	region := p.c.put(want)
	addr, id := p.c.register(region, mayRead|mayWrite, chosenKey)
	if chosen := addr == 0 && id == chosenKey; chosen != (mode == byOffset) {
		p.Fatalf("C registered address %#x and key %#x", addr, id)
	}
	key := fabric.RawKey(addr, id)
	for _, n := range transferSizes {
		data := random(n)
		copy(want[someOffset:], data)
		_, err := p.conn.Do(p.ctx, fabric.Op{Kind: fabric.Write, Key: key, Offset: someOffset, Buf: data[:n/3], Bufs: [][]byte{data[n/3:]}})
		must(p.T, err)
		wantBytes(p.T, "the region after a write", p.c.get(region), want)

		got := make([]byte, n)
		_, err = p.conn.Do(p.ctx, fabric.Op{Kind: fabric.Read, Key: key, Offset: 1, Buf: got[:n/2], Bufs: [][]byte{got[n/2:]}})
		must(p.T, err)
		wantBytes(p.T, "a read", got, want[1:][:n])
	}
	must(p.T, p.conn.WriteNotify(p.ctx, key, 0, random(1<<20), someData))
	p.c.completes(fmt.Sprintf("notified data=%#x", someData))
	p.stillWorks()
}

// expose registers random memory.
func (p *pair) expose(n int, opts fabric.RegionOptions) ([]byte, *fabric.Region) {
	p.Helper()
	memory := random(n)
	region, err := p.fabric.Register(memory, opts)
	must(p.T, err)
	return memory, region
}

const readWrite = fabric.RemoteRead | fabric.RemoteWrite

func partOf(key fabric.Key, offset, n int) part {
	addr, id := key.Raw()
	return part{addr + uint64(offset), uint64(n), id}
}

func TestCReadsAndWritesUs(t *testing.T) {
	eachPair(t, func(p *pair) {
		memory, region := p.expose(regionSize, fabric.RegionOptions{Access: readWrite, RawKey: new(uint64(chosenKey))})
		grant, err := region.Grant(p.conn, memory, readWrite)
		must(p.T, err)
		want := slices.Clone(memory)
		var writes uint64
		for _, key := range []fabric.Key{region.Key(), fabric.RawKey(0, chosenKey), grant} {
			for _, n := range transferSizes[1:] {
				data := random(n)
				copy(want[someOffset:], data)
				p.c.rma("write", p.c.put(data), delivered, 0, partOf(key, someOffset, n))
				p.c.completes("write")
				writes++
				must(p.T, region.WaitWrites(p.ctx, writes))
				wantBytes(p.T, "the region after a write", memory, want)

				buf := p.c.room(n)
				p.c.rma("read", buf, 0, 0, partOf(key, 1, n))
				p.c.completes("read")
				wantBytes(p.T, "a read", p.c.get(buf), want[1:][:n])
			}
		}
	})
}

func TestCGathersAndScatters(t *testing.T) {
	eachPair(t, func(p *pair) {
		a, regionA := p.expose(1<<20, fabric.RegionOptions{Access: readWrite})
		b, regionB := p.expose(100, fabric.RegionOptions{Access: readWrite})
		parts := []part{
			partOf(regionA.Key(), 500, 700_000), partOf(regionB.Key(), 90, 10),
			partOf(regionA.Key(), 0, 3), partOf(regionB.Key(), 1, 50),
		}
		gathered := func() []byte { return slices.Concat(a[500:][:700_000], b[90:], a[:3], b[1:][:50]) }

		data := random(len(gathered()))
		p.c.rma("write", p.c.put(data), withData|delivered, someData, parts...)
		if got := p.event(fabric.Notified); got.Data != someData || got.Conn != p.conn {
			p.Errorf("got %+v; want the data %#x", got, someData)
		}
		wantBytes(p.T, "the parts after a write", gathered(), data)
		p.c.completes("write")

		buf := p.c.room(len(data))
		p.c.rma("read", buf, 0, 0, parts...)
		p.c.completes("read")
		wantBytes(p.T, "a read of the parts", p.c.get(buf), data)
	})
}

// A trespass is an access that a region of 100 bytes must refuse.
type trespass struct {
	name     string
	kind     fabric.Kind
	offset   uint64
	keyError uint64 // added to the right key
	readOnly bool
}

var trespasses = []trespass{
	{name: "write with a bad key", kind: fabric.Write, keyError: 1},
	{name: "read with a bad key", kind: fabric.Read, keyError: 1},
	{name: "write past the end", kind: fabric.Write, offset: 95},
	{name: "write without the right", kind: fabric.Write, readOnly: true},
}

func eachTrespass(t *testing.T, test func(*pair, trespass)) {
	eachRelease(t, func(t *testing.T, r Release) {
		for _, bad := range trespasses {
			t.Run(bad.name, func(t *testing.T) { test(connected(t, r, byOffset), bad) })
		}
	})
}

// libfabric's protocol has no error reply, so the target ends the connection.
func TestCRefusesOurTrespass(t *testing.T) {
	eachTrespass(t, func(p *pair, bad trespass) {
		before, rights := random(200), mayRead|mayWrite
		if bad.readOnly {
			rights = mayRead
		}
		memory := p.c.put(before)
		addr, id := p.c.register(place{memory.at, 100}, rights, chosenKey)
		_, err := p.conn.Do(p.ctx, fabric.Op{Kind: bad.kind, Key: fabric.RawKey(addr, id+bad.keyError), Offset: bad.offset, Buf: random(10)})
		if err == nil {
			p.Fatal("it succeeded")
		}
		p.event(fabric.Closed)
		wantBytes(p.T, "C's memory", p.c.get(memory), before)
	})
}

func TestWeRefuseCsTrespass(t *testing.T) {
	eachTrespass(t, func(p *pair, bad trespass) {
		memory, access := random(200), readWrite
		if bad.readOnly {
			access = fabric.RemoteRead
		}
		before := slices.Clone(memory)
		_, err := p.fabric.Register(memory[:100], fabric.RegionOptions{Access: access, RawKey: new(uint64(chosenKey))})
		must(p.T, err)
		data := random(10)
		buf := p.c.put(data)
		p.c.rma(bad.kind.String(), buf, delivered, 0, part{bad.offset, buf.len, chosenKey + bad.keyError})
		p.event(fabric.Closed)
		p.c.event("shutdown")
		p.c.completes("canceled")
		wantBytes(p.T, "our memory", memory, before)
		wantBytes(p.T, "C's buffer", p.c.get(buf), data)
	})
}
