//go:build linux

package conformance

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/fabric/fabric"
)

var readAndWrite = fabric.RegionOptions{Access: fabric.RemoteRead | fabric.RemoteWrite}

func TestFileIsFilledAndServed(t *testing.T) {
	bothSizes(t, func(t *testing.T, cfg fabric.Config, size int) {
		const offset = 4099
		ctx, file, data, back := testContext(t), tempFile(t, nil), pattern(1, size), make([]byte, size)
		client, server := connect(t, cfg)
		region := must(server.fabric.RegisterFile(file, int64(offset+size), readAndWrite))

		check(t, client.WriteNotify(ctx, region.Key(), offset, data, 7))
		if event := server.next(t); event.Kind != fabric.Notified || event.N != size || event.Data != 7 {
			t.Errorf("the event is %+v", event)
		}
		wantEqual(t, "writes", region.Writes(), 1)
		wantSame(t, "file", must(os.ReadFile(file.Name()))[offset:], data)
		check(t, client.Read(ctx, region.Key(), offset, back))
		wantSame(t, "read", back, data)
		check(t, client.Read(ctx, region.Key(), offset, nil))

		grant := must(region.GrantRange(server.Conn, offset+10, 20, fabric.RemoteRead))
		check(t, client.Read(ctx, grant, 5, back[:15]))
		wantSame(t, "read through the grant", back[:15], data[15:30])
	})
}

func TestFileErrorFailsOneOperation(t *testing.T) {
	faultySizes(t, func(t *testing.T, size int) {
		ctx, buf := testContext(t), make([]byte, size)
		client, server := connect(t, fabric.Config{})
		keyOf := func(file *os.File) fabric.Key {
			t.Cleanup(func() { file.Close() })
			return must(server.fabric.RegisterFile(file, int64(size), readAndWrite)).Key()
		}
		short := tempFile(t, buf[1:])
		wantNamed(t, client.Read(ctx, keyOf(short), 0, buf), fabric.ErrFile, "ends before")
		wantErr(t, client.Write(ctx, keyOf(must(os.OpenFile("/dev/full", os.O_WRONLY, 0))), 0, buf), fabric.ErrFile, syscall.ENOSPC)
		wantErr(t, client.Write(ctx, keyOf(must(os.Open(short.Name()))), 0, buf), fabric.ErrFile)
		check(t, client.Read(ctx, keyOf(short), 0, buf[1:]))
		wantWorking(t, client.Conn, server.Conn)
	})
}

func TestFileRefusesWhatItCannotDo(t *testing.T) {
	ctx, file := testContext(t), tempFile(t, make([]byte, 16))
	client, server := connect(t, fabric.Config{})
	f := server.fabric
	wantErr(t, errOf(f.RegisterFile(nil, 16, readAndWrite)), fabric.ErrInvalid)
	wantErr(t, errOf(f.RegisterFile(file, -1, readAndWrite)), fabric.ErrInvalid)
	wantErr(t, errOf(f.RegisterFile(file, 16, fabric.RegionOptions{Access: allAccess})), errors.ErrUnsupported)

	region := must(f.RegisterFile(file, 8, readAndWrite))
	wantErr(t, errOf(client.FetchAdd(ctx, region.Key(), 0, 1)), fabric.ErrAccess)
	wantErr(t, client.Read(ctx, region.Key(), 1, make([]byte, 8)), fabric.ErrRange)
	wantErr(t, errOf(region.GrantRange(server.Conn, 0, 8, fabric.RemoteAtomic)), errors.ErrUnsupported)
	wantErr(t, errOf(region.GrantRange(server.Conn, 1, 8, fabric.RemoteRead)), fabric.ErrInvalid)
	wantNamed(t, errOf(region.Grant(server.Conn, make([]byte, 8), fabric.RemoteRead)), fabric.ErrInvalid, "GrantRange")
}
