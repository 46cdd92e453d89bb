//go:build linux

package conformance

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/cmdtest"
)

func tempFile(t testing.TB, content []byte) *os.File {
	t.Helper()
	file := must(os.Create(filepath.Join(t.TempDir(), "file")))
	t.Cleanup(func() { file.Close() })
	check(t, errOf(file.Write(content)))
	return file
}

func mapFile(t testing.TB, file *os.File, size, protection int) []byte {
	t.Helper()
	memory := must(unix.Mmap(int(file.Fd()), 0, size, protection, unix.MAP_SHARED))
	t.Cleanup(func() { check(t, unix.Munmap(memory)) })
	return memory
}

// truncated returns a mapping whose file ends about half-way through it. If it is a single
// page, the file is empty.
func truncated(t testing.TB, size int) []byte {
	page := os.Getpagesize()
	return mapFile(t, tempFile(t, pattern(1, size/2/page*page)), size, unix.PROT_READ|unix.PROT_WRITE)
}

func readOnly(t testing.TB, size int) []byte {
	return mapFile(t, tempFile(t, make([]byte, size)), size, unix.PROT_READ)
}

// faultySizes take the paths of a copied payload, one that is read straight into place, and several chunks.
func faultySizes(t *testing.T, test func(t *testing.T, size int)) {
	for _, size := range []int{700, 40 << 10, longSize} {
		t.Run(fmt.Sprint(size), func(t *testing.T) { test(t, size) })
	}
}

func TestFaultInARegionFailsOneOperation(t *testing.T) {
	faultySizes(t, func(t *testing.T, size int) {
		gone, protected := truncated(t, size), readOnly(t, size)
		var log bytes.Buffer
		ctx, buf := testContext(t), make([]byte, size)
		client, server := join(t, newSide(t, fabric.Config{}), newSide(t, fabric.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}))
		goneKey, protectedKey := server.expose(t, gone).Key(), server.expose(t, protected).Key()
		lastWord := uint64(size-8) &^ 7

		wantErr(t, client.Read(ctx, goneKey, 0, buf), fabric.ErrFault)
		wantErr(t, client.Write(ctx, goneKey, 0, buf), fabric.ErrFault)
		wantErr(t, client.WriteNotify(ctx, protectedKey, 0, buf, 1), fabric.ErrFault)
		wantErr(t, errOf(client.Load(ctx, goneKey, lastWord)), fabric.ErrFault, fabric.ErrNotExecuted)
		wantErr(t, errOf(client.FetchAdd(ctx, protectedKey, lastWord, 1)), fabric.ErrFault, fabric.ErrNotExecuted)

		check(t, client.Read(ctx, protectedKey, 0, buf))
		check(t, errOf(client.Load(ctx, protectedKey, lastWord)))
		wantWorking(t, client.Conn, server.Conn)
		server.wantQuiet(t)
		check(t, server.fabric.Close())
		wantEqual(t, "failures in the owner's log", strings.Count(log.String(), "remote access failed"), 5)
	})
}

func TestFaultInOwnBufferFailsOneOperation(t *testing.T) {
	faultySizes(t, func(t *testing.T, size int) {
		bad, ctx, memory := truncated(t, size), testContext(t), pattern(2, size)
		client, server := connect(t, fabric.Config{})
		key := server.expose(t, memory).Key()
		client.expose(t, bad) // so that a NIC is asked to register it

		wantErr(t, client.Read(ctx, key, 0, bad), fabric.ErrFault)
		copy(bad, pattern(1, size/2/os.Getpagesize()*os.Getpagesize()))
		wantErr(t, client.Write(ctx, key, 0, bad), fabric.ErrFault)
		wantWorking(t, client.Conn, server.Conn)
		written, old := pattern(1, size), pattern(2, size)
		for i, b := range memory {
			if b != written[i] && b != old[i] {
				t.Fatalf("byte %d of the region is neither the old one nor the one that was written", i)
			}
		}

		server.post(t, fabric.Op{Kind: fabric.Recv, Buf: make([]byte, size)})
		sent := errOf(client.Do(ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered, Buf: bad}))
		if size == longSize { // the receive had matched
			wantErr(t, sent, fabric.ErrFault)
			wantErr(t, server.next(t).Err, fabric.ErrFault, fabric.ErrConsumed)
		} else {
			wantErr(t, sent, fabric.ErrFault, fabric.ErrNotExecuted)
			check(t, client.Send(ctx, nil))
			wantEqual(t, "length of the next message", server.next(t).Len, 0)
		}

		client.post(t, fabric.Op{Kind: fabric.Recv, Buf: bad})
		wantErr(t, errOf(server.Do(ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered, Buf: memory})), fabric.ErrFault)
		wantErr(t, client.next(t).Err, fabric.ErrFault, fabric.ErrConsumed)
		wantWorking(t, client.Conn, server.Conn)
	})
}

func TestFaultyReceiveLeavesAWholeMessage(t *testing.T) {
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		bad, ctx, msg := readOnly(t, 100), testContext(t), pattern(1, 100)
		client, server := connect(t, cfg)
		check(t, client.Send(ctx, msg))
		server.do(t, fabric.Op{Kind: fabric.Peek})
		err := errOf(server.Recv(ctx, bad))
		wantErr(t, err, fabric.ErrFault)
		wantNot(t, err, fabric.ErrConsumed)
		server.wantMessage(t, msg)

		server.post(t, fabric.Op{Kind: fabric.Recv, Flags: fabric.Multi, Buf: readOnly(t, 1000)})
		check(t, client.Send(ctx, msg))
		for _, done := range server.take(t, 2) { // the buffer takes no second message
			wantErr(t, done.Err, fabric.ErrFault)
		}
		wantWorking(t, client.Conn, server.Conn)
	})
}

// The file shrinks and grows while reads of it are on their way, so faults strike at any byte.
func TestMappingShrinksUnderReads(t *testing.T) {
	const size = 4 << 20
	content := bytes.Repeat([]byte{7}, size)
	file := tempFile(t, content)
	memory, ctx := mapFile(t, file, size, unix.PROT_READ), testContext(t)
	client, server := connect(t, fabric.Config{})
	key, buf := server.expose(t, memory).Key(), make([]byte, size)
	for range 20 {
		check(t, errOf(file.WriteAt(content, 0)))
		before := server.fabric.Stats().BytesSent
		reading := start(func() (err error) {
			for err == nil {
				clear(buf)
				err = client.Read(ctx, key, 0, buf)
				if err == nil && !bytes.Equal(buf, content) {
					return io.ErrUnexpectedEOF
				}
			}
			return err
		})
		eventually(t, "bytes flow", func() bool { return server.fabric.Stats().BytesSent > before })
		check(t, file.Truncate(0))
		wantErr(t, <-reading, fabric.ErrFault)
	}
	wantWorking(t, client.Conn, server.Conn)
}

// libfabric's protocol cannot fail a frame that has begun, nor refuse a request.
func TestFaultEndsOnlyAPlainConnection(t *testing.T) {
	faultySizes(t, func(t *testing.T, size int) {
		for _, kind := range []fabric.Kind{fabric.Read, fabric.Write} {
			bad := truncated(t, size)
			client, server := connect(t, fabric.Config{Plain: true})
			other, _ := join(t, newSide(t, fabric.Config{}), sideOn(server.fabric))
			_, err := client.Do(testContext(t), fabric.Op{Kind: kind, Key: server.expose(t, bad).Key(), Buf: make([]byte, size)})
			wantOneOf(t, err, fabric.ErrReset, fabric.ErrShutdown)
			if err := server.awaitEnd(t); !strings.Contains(err.Error(), "fault") {
				t.Errorf("the connection ended with %q, which does not tell of the fault", err)
			}
			check(t, other.Write(testContext(t), server.expose(t, make([]byte, 1)).Key(), 0, []byte{1}))
		}
	})
}

func TestFaultInAStreamLosesNothing(t *testing.T) {
	bad, msg := truncated(t, 100), pattern(1, 100)
	client, server := connectStreams(t, fabric.Config{})
	wantErr(t, errOf(client.Write(bad)), fabric.ErrFault)
	check(t, errOf(client.Write(msg)))
	check(t, client.CloseWrite())
	wantErr(t, errOf(server.Read(bad)), fabric.ErrFault)
	wantRest(t, server, msg)
}

func TestFaultInPrivateDataIsRefused(t *testing.T) {
	bad, f := truncated(t, 100), open(t, fabric.Config{})
	l := listen(t, f, fabric.ListenOptions{})
	wantErr(t, errOf(dial(testContext(t), f, l.Addr().String(), fabric.DialOptions{Data: bad})), fabric.ErrFault)
}

func TestProtectedHeapPageFailsOneReceive(t *testing.T) {
	client, server := connect(t, fabric.Config{})
	page := make([]byte, 1<<20)[:os.Getpagesize()] // so large an object starts on a page
	check(t, unix.Mprotect(page, unix.PROT_READ))
	defer func() { check(t, unix.Mprotect(page, unix.PROT_READ|unix.PROT_WRITE)) }()
	check(t, client.Send(testContext(t), make([]byte, 64)))
	wantErr(t, errOf(server.Recv(testContext(t), page)), fabric.ErrFault)
	wantEqual(t, "the message that is left", must(server.Recv(testContext(t), make([]byte, 64))), 64)
}

func TestFaultInADatagramFailsOneOperation(t *testing.T) {
	bad := truncated(t, 100)
	a, b := datagramStation(t), datagramStation(t)
	wantErr(t, a.Send(a.ctx, b.Addr(), bad), fabric.ErrFault, fabric.ErrNotExecuted)
	b.post(fabric.Op{Kind: fabric.Recv, Buf: make([]byte, 8)}, fabric.Op{Kind: fabric.Recv, Buf: bad})
	send := fabric.Op{Kind: fabric.Send, Addr: b.Addr(), Buf: []byte("hello")}
	a.post(send, send)
	done := b.collect(b.queue, 2)
	check(t, done[0].Err)
	wantErr(t, done[1].Err, fabric.ErrFault, fabric.ErrConsumed)
	b.tell(a, "it still sends")
	a.tell(b, "and receives")
}

// A coldMemory has pages that do not come until it is thawed, as from a stalled disk.
type coldMemory struct {
	bytes  []byte
	faults *os.File // a userfaultfd
	holder *exec.Cmd
}

// newColdMemory gives the userfaultfd to a child too, whose end thaws the memory even if this process is frozen.
func newColdMemory(t *testing.T, size int) *coldMemory {
	const api, ioctlAPI, ioctlRegister, modeMissing = 0xaa, 0xc018aa3f, 0xc020aa00, 1
	fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, unix.O_CLOEXEC, 0, 0)
	if errno != 0 {
		cmdtest.Skip(t, fmt.Errorf("userfaultfd: %w", errno))
	}
	c := &coldMemory{faults: os.NewFile(fd, "userfaultfd"), holder: exec.CommandContext(t.Context(), "sleep", "30")}
	c.bytes = must(unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON))
	t.Cleanup(func() { check(t, unix.Munmap(c.bytes)) })
	for _, call := range []struct {
		request uintptr
		words   [4]uint64
	}{{ioctlAPI, [4]uint64{api}}, {ioctlRegister, [4]uint64{uint64(uintptr(unsafe.Pointer(&c.bytes[0]))), uint64(size), modeMissing}}} {
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, fd, call.request, uintptr(unsafe.Pointer(&call.words))); errno != 0 {
			t.Fatal(errno)
		}
	}
	c.holder.ExtraFiles = []*os.File{c.faults}
	check(t, c.holder.Start())
	return c
}

// awaitFault returns once a thread waits for a page, and leaves the child as the only holder.
func (c *coldMemory) awaitFault(t *testing.T) {
	check(t, errOf(c.faults.Read(make([]byte, 32))))
	check(t, c.faults.Close())
}

// thaw fails the test if the child had already gone by itself.
func (c *coldMemory) thaw(t *testing.T) {
	check(t, c.holder.Process.Kill())
	if c.holder.Wait() == nil {
		t.Error("the collector waited for the page")
	}
}

func TestSlowPageDoesNotHoldUpTheCollector(t *testing.T) {
	const size = 64 << 10
	accesses := map[string]func(t *testing.T, cold []byte) func() error{
		"datagram": func(t *testing.T, cold []byte) func() error {
			a, b := datagramStation(t), datagramStation(t)
			return func() error { return a.Send(a.ctx, b.Addr(), cold[:100]) }
		},
	}
	for _, kind := range []fabric.Kind{fabric.Read, fabric.Write, fabric.FetchAdd} {
		for _, n := range []int{8, size} {
			accesses[fmt.Sprint(kind, " of ", n)] = func(t *testing.T, cold []byte) func() error {
				client, server := connect(t, fabric.Config{})
				op := fabric.Op{Kind: kind, Key: server.expose(t, cold).Key(), Buf: make([]byte, n), Operand: 1}
				return func() error { return errOf(client.Do(testContext(t), op)) }
			}
		}
	}
	for name, prepare := range accesses {
		t.Run(name, func(t *testing.T) {
			cold := newColdMemory(t, size)
			done := start(prepare(t, cold.bytes))
			cold.awaitFault(t)
			runtime.GC()
			cold.thaw(t)
			check(t, <-done)
		})
	}
}
