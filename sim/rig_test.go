package sim_test

import (
	"context"
	"net/netip"
	"testing"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/sim/internal/kernel"
)

const (
	in  = core.Readable
	out = core.Writable
	eof = core.PeerClosed
	hup = core.Broken

	rigPatience = 5 * time.Second
)

var (
	local4 = netip.MustParseAddrPort("127.0.0.1:0")
	local6 = netip.MustParseAddrPort("[::1]:0")
	any4   = netip.MustParseAddrPort("0.0.0.0:0")
	any6   = netip.MustParseAddrPort("[::]:0")
)

// run runs main in w, and fails the test if the run fails.
func run(t testing.TB, w *sim.World, main func(context.Context)) {
	t.Helper()
	if err := w.Run(main); err != nil {
		t.Fatal(err)
	}
}

// A rig makes raw system calls, on a real kernel or a simulated one, and fails the
// test if a result is not the one wanted.
type rig struct {
	*testing.T
	core.Sys
	runtime core.Runtime
	poller  core.Poller
	open    map[core.FD]bool
	// exhaust leaves the process no free descriptor, until restore.
	exhaust func() (restore func())
	// linger makes the close of fd send an RST, which core.Sys has no option for.
	linger func(fd core.FD)
}

func newRig(t *testing.T, host core.Host) *rig {
	poller, errno := host.Sys.NewPoller()
	r := &rig{T: t, Sys: host.Sys, runtime: host.Runtime, poller: poller, open: map[core.FD]bool{}}
	r.want("epoll_create", errno, 0)
	return r
}

func newModelRig(t *testing.T, h *sim.Host) *rig {
	r := newRig(t, h.Seams())
	r.linger = r.Sys.(*kernel.Process).Abort
	r.exhaust = func() func() {
		h.SetDescriptors(h.Descriptors())
		return func() { h.SetDescriptors(100) }
	}
	return r
}

func (r *rig) finish() {
	for fd := range r.open {
		r.close(fd)
	}
	r.poller.Close()
}

func (r *rig) want(what string, got, want core.Errno) {
	r.Helper()
	if got != want {
		r.Fatalf("%s: got %s, want %s", what, got.Name(), want.Name())
	}
}

func (r *rig) socket(like netip.AddrPort, kind core.SocketKind) core.FD {
	r.Helper()
	family := core.IPv4
	if like.Addr().Is6() {
		family = core.IPv6
	}
	fd, errno := r.Socket(family, kind)
	r.want("socket", errno, 0)
	r.open[fd] = true
	return fd
}

func (r *rig) close(fd core.FD) {
	r.Helper()
	delete(r.open, fd)
	r.want("close", r.Close(fd), 0)
}

func (r *rig) bound(addr netip.AddrPort, kind core.SocketKind) (core.FD, netip.AddrPort) {
	r.Helper()
	fd := r.socket(addr, kind)
	r.want("bind", r.Bind(fd, addr), 0)
	addr, errno := r.LocalAddr(fd)
	r.want("getsockname", errno, 0)
	return fd, addr
}

// listen listens on loopback with a backlog of 1.
func (r *rig) listen() (core.FD, netip.AddrPort) {
	r.Helper()
	fd, addr := r.bound(local4, core.TCP)
	r.want("listen", r.Listen(fd, 1), 0)
	return fd, addr
}

func (r *rig) connect(addr netip.AddrPort) core.FD {
	r.Helper()
	fd := r.socket(addr, core.TCP)
	r.want("connect", r.Connect(fd, addr), core.EINPROGRESS)
	return fd
}

func (r *rig) accept(listener core.FD) (core.FD, netip.AddrPort) {
	r.Helper()
	r.expect(listener, in, in)
	fd, peer, errno := r.Accept(listener)
	r.want("accept", errno, 0)
	r.open[fd] = true
	return fd, peer
}

// pair returns the two ends of a connection over loopback.
func (r *rig) pair() (client, server core.FD) {
	r.Helper()
	listener, addr := r.listen()
	client = r.connect(addr)
	server, _ = r.accept(listener)
	r.close(listener)
	return client, server
}

// wait sleeps until fd has one of the events, or for patience, and reports which.
func (r *rig) wait(fd core.FD, events core.Events, patience time.Duration) bool {
	r.Helper()
	r.want("epoll_add", r.poller.Add(fd, events&^hup, 1), 0)
	defer r.poller.Remove(fd)
	deadline := r.runtime.Now().Add(patience)
	r.poller.SetAlarm(deadline)
	r.poller.Arm(true)
	for r.poll() == 0 {
		if r.runtime.Now() >= deadline {
			return false
		}
		r.poller.Sleep()
	}
	return true
}

// settle lets packets arrive whose arrival no event shows.
func (r *rig) settle(d time.Duration) {
	deadline := r.runtime.Now().Add(d)
	for r.poller.SetAlarm(deadline); r.runtime.Now() < deadline; {
		r.poller.Sleep()
	}
}

func (r *rig) poll() core.Events {
	r.Helper()
	var ready [1]core.Event
	_, errno := r.poller.Poll(ready[:])
	r.want("epoll_wait", errno, 0)
	return ready[0].Events
}

func (r *rig) events(fd core.FD) core.Events {
	r.Helper()
	r.want("epoll_add", r.poller.Add(fd, in|out|eof, 1), 0)
	defer r.poller.Remove(fd)
	return r.poll()
}

// expect waits for one of the events in after, and then wants exactly state.
func (r *rig) expect(fd core.FD, after, state core.Events) {
	r.Helper()
	if !r.wait(fd, after, rigPatience) {
		r.Fatalf("none of the events %04b came", after)
	}
	if got := r.events(fd); got != state {
		r.Fatalf("the events (hup, eof, out, in) are %04b, want %04b", got, state)
	}
}

func (r *rig) write(fd core.FD, text string, want core.Errno) {
	r.Helper()
	n, errno := r.Write(fd, [][]byte{[]byte(text)})
	r.want("write", errno, want)
	if errno == 0 && n != len(text) {
		r.Fatalf("wrote %d bytes of %q", n, text)
	}
}

func (r *rig) read(fd core.FD, text string, want core.Errno) {
	r.Helper()
	buf := make([]byte, 64)
	n, errno := r.Read(fd, [][]byte{buf[:2], buf[2:]})
	r.want("read", errno, want)
	if string(buf[:n]) != text {
		r.Fatalf("read %q, want %q", buf[:n], text)
	}
}

// fill writes until fd has stayed full for a while, and returns how much that took.
func (r *rig) fill(fd core.FD) (total int) {
	r.Helper()
	chunk := [][]byte{make([]byte, 64<<10)}
	for {
		n, errno := r.Write(fd, chunk)
		total += n
		if errno != 0 {
			r.want("write", errno, core.EAGAIN)
			if !r.wait(fd, out, 30*time.Millisecond) {
				return total
			}
		}
	}
}

// drain reads until the stream ends, and returns how much that gave and how it ended.
func (r *rig) drain(fd core.FD) (total int, _ core.Errno) {
	chunk := [][]byte{make([]byte, 64<<10)}
	for r.wait(fd, in, rigPatience) {
		n, errno := r.Read(fd, chunk)
		total += n
		if n == 0 {
			return total, errno
		}
	}
	return total, core.EAGAIN
}

// reset closes server with input unread, which resets client.
func (r *rig) reset(client, server core.FD) {
	r.Helper()
	r.write(client, "unread", 0)
	r.expect(server, in, in|out)
	r.close(server)
	r.expect(client, hup, in|out|eof|hup)
}

func (r *rig) send(fd core.FD, to netip.AddrPort, size int, want core.Errno) {
	r.Helper()
	_, errno := r.WritePackets(fd, []core.Packet{{Buf: make([]byte, size), Addr: to}})
	r.want("sendmmsg", errno, want)
}
