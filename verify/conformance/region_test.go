//go:build linux

package conformance

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric"
)

// wantMemory reads the start of what key covers, which must be want.
func (s side) wantMemory(t testing.TB, key fabric.Key, want []byte) {
	t.Helper()
	got := make([]byte, len(want))
	check(t, s.Read(testContext(t), key, 0, got))
	wantSame(t, "remote memory", got, want)
}

func TestReadAndWriteAtAnOffset(t *testing.T) {
	bothSizes(t, func(t *testing.T, cfg fabric.Config, size int) {
		ctx := testContext(t)
		client, server := connect(t, cfg)
		memory, data, got := make([]byte, 3+size+5), pattern(1, size), make([]byte, size-1)
		region := server.expose(t, memory)
		var key fabric.Key
		check(t, key.UnmarshalBinary(must(region.Key().MarshalBinary())))
		wantEqual(t, "the key after its travels", key, region.Key())
		if n, ok := key.Len(); !ok || n != uint64(len(memory)) {
			t.Errorf("Len is %d, %v for a region of %d bytes", n, ok, len(memory))
		}

		check(t, client.Write(ctx, key, 3, data))
		check(t, client.Read(ctx, key, 4, got))
		check(t, region.Close())
		wantSame(t, "read", got, data[1:])
		wantSame(t, "memory", memory, slices.Concat(make([]byte, 3), data, make([]byte, 5)))
		server.wantQuiet(t)
	})
}

func TestRefusedAccessFailsAloneAndSaysWhy(t *testing.T) {
	client, server := connect(t, fabric.Config{})
	_, other := join(t, sideOn(client.fabric), sideOn(server.fabric))
	memory := pattern(1, 2*longSize)
	size, region := uint64(len(memory)), server.expose(t, memory)
	only := func(access fabric.Access) fabric.Key {
		return must(server.fabric.Register(memory, fabric.RegionOptions{Access: access})).Key()
	}
	closed := server.expose(t, memory)
	check(t, closed.Close())
	accesses := []fabric.Op{
		{Kind: fabric.Read, Buf: make([]byte, 8)}, {Kind: fabric.Read, Buf: make([]byte, longSize)},
		{Kind: fabric.Write, Buf: make([]byte, 8)}, {Kind: fabric.Write, Buf: make([]byte, longSize)},
		{Kind: fabric.Write, Flags: fabric.WithData, Buf: make([]byte, 8)}, {Kind: fabric.Swap},
	}
	lacking := map[fabric.Kind]fabric.Key{
		fabric.Read: only(allAccess &^ fabric.RemoteRead), fabric.Write: only(allAccess &^ fabric.RemoteWrite), fabric.Swap: only(allAccess &^ fabric.RemoteAtomic),
	}
	for _, op := range accesses {
		for _, c := range []struct {
			key    fabric.Key
			offset uint64
			want   error
		}{
			{fabric.RawKey(0, 12345), 0, fabric.ErrBadKey},
			{closed.Key(), 0, fabric.ErrBadKey},
			{must(region.Grant(other.Conn, memory, allAccess)), 0, fabric.ErrBadKey},
			{client.expose(t, memory).Key(), 0, fabric.ErrStaleKey},
			{lacking[op.Kind], 0, fabric.ErrAccess},
			{only(0), 0, fabric.ErrAccess},
			{region.Key(), size - 7, fabric.ErrRange},
			{region.Key(), size + 8, fabric.ErrRange},
			{region.Key(), math.MaxUint64 - 7, fabric.ErrRange},
			{must(region.Grant(server.Conn, memory[8:15], allAccess)), 0, fabric.ErrRange},
		} {
			op.Key, op.Offset = c.key, c.offset
			client.post(t, op, fabric.Op{Kind: fabric.Load, Key: region.Key(), ID: 1})
			for _, done := range client.take(t, 2) {
				if done.ID == 1 {
					check(t, done.Err)
				} else {
					wantErr(t, done.Err, c.want, fabric.ErrNotExecuted)
				}
			}
		}
	}
	client.wantMemory(t, region.Key(), pattern(1, len(memory)))
	wantEqual(t, "writes counted", region.Writes(), 0)
	server.wantQuiet(t)
}

func TestRefusedAccessEndsAPlainConnection(t *testing.T) {
	client, server := connect(t, fabric.Config{Plain: true})
	memory := make([]byte, 8)
	err := client.Write(testContext(t), server.expose(t, memory).Key(), 1, pattern(1, 8))
	wantNot(t, err, fabric.ErrNotExecuted, fabric.ErrTimeout)
	wantNamed(t, server.awaitEnd(t), fabric.ErrProtocol, "range")
	wantSame(t, "memory", memory, make([]byte, 8))
}

func TestGrantCoversItsPartWithItsOwnRights(t *testing.T) {
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		client, server := connect(t, cfg)
		memory := []byte("0123456789")
		region := must(server.fabric.Register(memory, fabric.RegionOptions{}))
		grant := must(region.Grant(server.Conn, memory[4:8], fabric.RemoteRead|fabric.RemoteWrite))
		check(t, client.Write(testContext(t), grant, 1, []byte("ab")))
		client.wantMemory(t, grant, []byte("4ab7"))
		check(t, region.Revoke(testContext(t), grant))
		wantEqual(t, "memory", string(memory), "01234ab789")
	})
}

func TestGrantEnds(t *testing.T) {
	ctx := testContext(t)
	client, server := connect(t, fabric.Config{})
	memory := make([]byte, 8)
	region := server.expose(t, memory)
	revoked, kept := must(region.Grant(server.Conn, memory, allAccess)), must(region.Grant(server.Conn, memory, allAccess))

	check(t, region.Revoke(ctx, revoked))
	check(t, region.Revoke(ctx, revoked))
	wantErr(t, client.Write(ctx, revoked, 0, []byte("x")), fabric.ErrBadKey, fabric.ErrNotExecuted)
	client.wantMemory(t, kept, make([]byte, 8))

	check(t, region.Close())
	wantErr(t, client.Write(ctx, kept, 0, []byte("x")), fabric.ErrBadKey, fabric.ErrNotExecuted)
	check(t, region.Revoke(ctx, kept))
}

func TestOnceGrantServesOneOperation(t *testing.T) {
	for _, size := range []int{8, longSize} {
		client, server := connect(t, fabric.Config{})
		memory := make([]byte, size)
		region := server.expose(t, memory)
		grant := must(region.Grant(server.Conn, memory, fabric.RemoteWrite|fabric.Once))
		wantErr(t, client.Read(testContext(t), grant, 0, make([]byte, 1)), fabric.ErrAccess)

		client.post(t, fabric.Op{Kind: fabric.Write, Key: grant, Buf: pattern(0, size)}, fabric.Op{Kind: fabric.Write, ID: 1, Key: grant, Buf: pattern(1, size)})
		done := client.take(t, 2)
		if done[0].Err != nil {
			slices.Reverse(done)
		}
		check(t, done[0].Err)
		wantErr(t, done[1].Err, fabric.ErrBadKey, fabric.ErrNotExecuted)
		client.wantMemory(t, region.Key(), pattern(int(done[0].ID), size))
	}
}

func TestRawKeys(t *testing.T) {
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		client, server := connect(t, cfg)
		for _, chosen := range []uint64{0, 0x77} {
			opts := fabric.RegionOptions{Access: fabric.RemoteRead, RawKey: &chosen}
			first := must(server.fabric.Register([]byte("first"), opts))
			client.wantMemory(t, fabric.RawKey(0, chosen), []byte("first"))
			client.wantMemory(t, fabric.RawKey(first.Key().Raw()), []byte("first"))

			wantNamed(t, errOf(server.fabric.Register(nil, opts)), fabric.ErrInvalid, "in use")
			client.wantMemory(t, fabric.RawKey(2, chosen), []byte("rst"))
			check(t, first.Close())
			must(server.fabric.Register([]byte("second"), opts))
			client.wantMemory(t, fabric.RawKey(0, chosen), []byte("second"))
		}
	})
}

func TestRegionFromMmap(t *testing.T) {
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		client, server := connect(t, cfg)
		file := must(os.Create(filepath.Join(t.TempDir(), "region")))
		defer file.Close()
		check(t, file.Truncate(longSize))
		writable := must(unix.Mmap(int(file.Fd()), 0, longSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
		readOnly := must(unix.Mmap(int(file.Fd()), 0, longSize, unix.PROT_READ, unix.MAP_SHARED))
		in, out := server.expose(t, writable), must(server.fabric.Register(readOnly, fabric.RegionOptions{Access: fabric.RemoteRead}))

		check(t, client.Write(testContext(t), in.Key(), 0, pattern(1, longSize)))
		client.wantMemory(t, out.Key(), pattern(1, longSize))
		check(t, errors.Join(in.Close(), out.Close(), unix.Munmap(writable), unix.Munmap(readOnly)))
		wantSame(t, "file", must(os.ReadFile(file.Name())), pattern(1, longSize))
		wantWorking(t, client.Conn, server.Conn)
	})
}

func TestNotificationFollowsTheBytes(t *testing.T) {
	bothSizes(t, func(t *testing.T, cfg fabric.Config, size int) {
		client, server := connect(t, cfg)
		memory := make([]byte, size)
		client.post(t, fabric.Op{Kind: fabric.Write, Flags: fabric.WithData, Key: server.expose(t, memory).Key(), Buf: pattern(1, size), Data: 42})
		wantEqual(t, "event", server.next(t), fabric.Completion{
			Kind: fabric.Notified, Flags: fabric.WithData, Conn: server.Conn, Addr: server.RemoteAddr(), N: size, Len: size, Data: 42,
		})
		wantSame(t, "memory", memory, pattern(1, size))
		client.takeOK(t, 1)
	})
}

func TestNotificationNeedsAQueue(t *testing.T) {
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		client, server := join(t, newSide(t, cfg), side{fabric: open(t, cfg)})
		key := server.expose(t, []byte("old")).Key()
		err := client.WriteNotify(testContext(t), key, 0, []byte("new"), 1)
		if cfg.Plain { // which cannot refuse
			check(t, err)
			wantEqual(t, "notifications dropped", server.fabric.Stats().DroppedMessages, 1)
			client.wantMemory(t, key, []byte("new"))
			return
		}
		wantErr(t, err, errors.ErrUnsupported, fabric.ErrNotExecuted)
		client.wantMemory(t, key, []byte("old"))
	})
}

func TestWaitWrites(t *testing.T) {
	bothSizes(t, func(t *testing.T, cfg fabric.Config, size int) {
		ctx := testContext(t)
		client, server := connect(t, cfg)
		memory, want := make([]byte, 2*size), pattern(1, 2*size)
		region := server.expose(t, memory)
		check(t, region.WaitWrites(ctx, 0))
		client.wantMemory(t, region.Key(), make([]byte, 1))
		wantErr(t, region.WaitWrites(soon(t), 1), fabric.ErrTimeout)

		client.post(t,
			fabric.Op{Kind: fabric.Write, Key: region.Key(), Buf: want[:size]},
			fabric.Op{Kind: fabric.Write, Key: must(region.Grant(server.Conn, memory[size:], fabric.RemoteWrite)), Buf: want[size:]},
		)
		check(t, region.WaitWrites(ctx, 2))
		wantSame(t, "memory", memory, want)
		wantEqual(t, "writes", region.Writes(), 2)

		closed := start(region.Close)
		wantErr(t, region.WaitWrites(ctx, 3), fabric.ErrClosed)
		check(t, <-closed)
	})
}
