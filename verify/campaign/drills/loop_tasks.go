package drills

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"reflect"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/verify/tap"
)

// A guestHost adds the seams that core.Host has for goroutines which the simulator did not start.
type guestHost struct {
	*meter
	held, entries, slowCalls int
	atEntry                  func()
	crash                    func()
}

func (g *guestHost) tap(m *meter, seams *core.Host) {
	gate, slowGate := seams.Gate, seams.SlowGate
	g.meter = m
	seams.Runtime, seams.Sys, seams.Kernel, seams.Enter, seams.Opened = g, g, g, g.enter, func(crash func()) { g.crash = crash }
	seams.Gate = func() { g.enter(); gate() }
	seams.SlowGate = func() { g.slowCalls++; slowGate() }
	wrapDevice(seams, func(device core.Device) core.Device {
		return tap.QueuePairs(device, func(domain core.Domain, config core.QPConfig) (core.QP, core.Errno) {
			require(g.held > 0 && g.slowCalls > 0, "a worker has not waited for the kernel")
			return domain.NewQP(config)
		})
	})
}

// enter is called whenever a task waits for its turn.
func (g *guestHost) enter() {
	require(g.held == 0, "a task waits for its turn while it holds the kernel")
	g.entries++
	if check := g.atEntry; check != nil {
		g.atEntry = nil
		check()
	}
}

func (g *guestHost) Lock()   { g.held++ }
func (g *guestHost) Unlock() { g.held-- }

func (g *guestHost) NewPoller() (core.Poller, core.Errno) {
	require(g.held > 0, "a poller is made without the kernel's lock")
	return g.meter.NewPoller()
}

func (g *guestHost) Write(fd core.FD, bufs [][]byte) (int, core.Errno) {
	require(g.held > 0, "a socket is written without the kernel's lock")
	return g.meter.Write(fd, bufs)
}

// At takes any date for now, since package time is not simulated here.
func (g *guestHost) At(time.Time) core.Time { return g.Now() }

// guests requires what sim.Run relies on. A call touches nothing that others can see before it has its turn, and holds the kernel's
// lock for system calls. Those calls of a stream that may be made under a mutex wait for no turn, and still take effect.
func (d *drill) guests() {
	g := new(guestHost)
	m := d.meter(meterRig{Config: fabric.Config{Spin: -1}, offTCP: true, tap: g.tap})
	q, region, ready := newQueue(m.f), must(m.f.Register(make([]byte, 8), fabric.RegionOptions{Access: readWrite})), newQueue(m.f)
	succeeds(ready.Close())
	shared := func() string {
		inner := func(outer any, field string) reflect.Value {
			return reflect.ValueOf(outer).Elem().FieldByName(field).Elem()
		}
		return fmt.Sprint(inner(m.f, "group"), inner(q, "queue"), inner(region, "region"), m.readings)
	}
	inOrder := func(i int, call func()) {
		before := shared()
		g.atEntry = func() { require(shared() == before, "call %d has touched shared state before its turn", i) }
		call()
		require(g.atEntry == nil, "call %d has had no turn", i)
	}
	ended, cancel := d.WithCancel(d.ctx)
	cancel()
	send, recv := fabric.Op{Kind: fabric.Send, Conn: m.ours}, unmatched(m.ours)
	for i, call := range []func(){
		func() { newQueue(m.f) }, func() { must(m.f.Register(make([]byte, 8), fabric.RegionOptions{})) }, func() { must(m.f.SharedEndpoint()) },
		func() { must(region.GrantRange(m.ours, 0, 8, readWrite)) }, func() { succeeds(region.WaitWrites(d.ctx, 0)) },
		func() { q.Cancel(1) }, func() { m.poll(q) }, func() { must(q.Post(recv)) }, func() { succeeds(q.Close()) }, func() { must(fabric.WaitAny(d.ctx, ready)) },
		func() { fails(m.ours.Send(ended, nil), fabric.ErrCanceled) }, func() { fails(errOf(m.ours.SendRecv(ended, send, recv)), fabric.ErrCanceled) },
		func() { fails(errOf(m.listener.Next(ended)), fabric.ErrCanceled) }, func() { fails(errOf(m.f.Dial(d.ctx, d.at(0, port), fabric.DialOptions{})), fabric.ErrRefused) },
	} {
		inOrder(i, call)
	}

	l := must(m.f.ListenStream(d.ctx, d.at(1, port), fabric.ListenOptions{}))
	var theirs, ours [2]net.Conn
	for i := range ours {
		theirs[i], ours[i] = must(m.peer.DialStream(d.ctx, "tcp://"+d.at(1, port), fabric.DialOptions{})), must(l.Accept())
	}
	for i, end := range []func() error{ours[0].(*fabric.Stream).CloseWrite, ours[1].Close} {
		m.rest()
		entries := g.entries
		succeeds(errors.Join(ours[i].SetDeadline(time.Time{}), errOf(ours[i].Write([]byte("prompt"))), end()))
		require(g.entries == entries, "a call of a stream has waited for its turn")
		d.takes(0, func() { require(string(must(io.ReadAll(theirs[i]))) == "prompt", "a stream has lost bytes") })
	}
	entries := g.entries
	fails(ours[1].Close(), net.ErrClosed)
	succeeds(l.Close())
	require(g.entries == entries, "a Close has waited for its turn")
	m.rest()
	fails(errOf(m.peer.Dial(d.ctx, d.at(1, port), fabric.DialOptions{})), fabric.ErrRefused)

	require(g.crash != nil, "the host has not been told how to end a Fabric")
	inOrder(-1, g.crash)
	fails(errOf(m.ours.Recv(d.ctx, nil)), fabric.ErrClosed)
	require(g.held == 0 && m.tasks == 0, "a Fabric has left %d tasks, and holds the kernel's lock %d times", m.tasks, g.held)
}

// slowHooks requires that four calls of Admit run at once, and four more for every 10 ms that they block. They go before the first step of a
// TLS handshake, and a dialer that has left costs none. Abort waits for the calls that run, and leaves no task behind.
func (d *drill) slowHooks() {
	const places, overdue = 4, 10 * time.Millisecond
	m := d.meter(meterRig{Config: fabric.Config{Spin: -1}})
	begun, running, blocks := 0, 0, time.Duration(0)
	hub := d.endpoint(m.f, d.at(1, 0), fabric.EndpointOptions{Admit: func(fabric.Applicant) error {
		begun++
		running++
		d.sleep(blocks)
		running--
		return errors.ErrUnsupported
	}})
	q := newQueue(m.peer)
	apply := func(dialers int, each time.Duration) (last *fabric.Endpoint) {
		blocks = each
		for range dialers {
			last = d.endpoint(m.peer, "tcp://"+d.at(0, 0), fabric.EndpointOptions{})
			must(q.Post(fabric.Op{Kind: fabric.Send, Endpoint: last, Addr: hub.Addr()}))
			d.sleep(3 * idealTrip)
		}
		return last
	}
	after := func(wait time.Duration, calls int) {
		d.sleep(wait)
		require(begun == calls, "%d calls of Admit have begun, in place of %d", begun, calls)
		begun = 0
	}
	apply(places, 5*overdue/2)
	mute := must(d.hosts[0].Listen(port))
	defer mute.Close()
	d.beside(func() {
		fails(errOf(m.f.Dial(d.within(4*overdue), d.at(0, port), fabric.DialOptions{TLS: drillTLS()})), fabric.ErrTimeout)
	})
	secured := must(mute.Accept(d.ctx))
	defer secured.Close()
	d.sleep(idealTrip)
	leaver := apply(places+2, 5*overdue/2)
	after(overdue*7/10, places)
	succeeds(leaver.Close())
	after(overdue/2, places)
	require(errOf(secured.Read(d.within(overdue/2), make([]byte, 1))) != nil, "a TLS handshake has begun ahead of one that was under way")
	after(4*overdue, 1)
	apply(places+1, overdue/5)
	after(overdue/10, places)
	after(overdue/5, 1)
	d.sleep(overdue)
	apply(places+1, overdue/2)
	m.f.Abort()
	require(begun == places && running == 0 && m.tasks == 0, "a Fabric has closed with %d calls of Admit running, and %d tasks", running, m.tasks)
}

// closeUnderCalls requires that Fabric.Close ends every call at once, and takes nothing new, while it waits for a stream's reader.
func (d *drill) closeUnderCalls() {
	m := d.meter(meterRig{Config: fabric.Config{EagerLimit: 16, PeerTimeout: drillTimeout}})
	f, text, q := m.f, "more than can be sent at once", newQueue(m.f)
	streams, ep := must(f.ListenStream(d.ctx, d.at(1, 0), fabric.ListenOptions{})), d.endpoint(f, d.at(1, 0), fabric.EndpointOptions{})
	readers := must(m.peer.ListenStream(d.ctx, "tcp://"+d.at(0, 0), fabric.ListenOptions{}))
	stream, reader := must(f.DialStream(d.ctx, readers.Addr().String(), fabric.DialOptions{})), must(readers.Accept())
	must(stream.Write([]byte(text)))
	_, ours := d.connect(m.peer, "tcp://", m.listener, fabric.AcceptOptions{Queue: q})
	idle, region := newQueue(f), must(f.Register(make([]byte, 8), fabric.RegionOptions{Access: readWrite}))
	listener, blocked := d.listen(f, fabric.ListenOptions{}), 0
	for _, calls := range []struct {
		kind error
		each []func() error
	}{
		{fabric.ErrClosed, []func() error{
			func() error { return errOf(listener.Next(d.ctx)) }, func() error { return errOf(f.Dial(d.ctx, d.at(0, port), fabric.DialOptions{WaitForListener: true})) },
			func() error { return errOf(ours.Recv(d.ctx, nil)) }, func() error { return errOf(ep.Do(d.ctx, fabric.Op{Kind: fabric.Recv})) },
			func() error { return waitOn(idle)(d.ctx) }, func() error { return region.WaitWrites(d.ctx, 1) },
		}},
		{net.ErrClosed, []func() error{func() error { return errOf(streams.Accept()) }, func() error { return errOf(stream.Read(make([]byte, 1))) }}},
	} {
		for _, call := range calls.each {
			blocked++
			d.beside(func() { fails(call(), calls.kind); blocked-- })
		}
	}
	m.rest()
	closed := false
	wait := d.beside(func() { succeeds(f.Close()); closed = true })
	m.rest()
	require(blocked == 0, "%d calls go on while their Fabric closes", blocked)
	fails(d.next(q).Err, fabric.ErrClosed)
	fails(errOf(f.NewQueue(fabric.QueueOptions{})), fabric.ErrClosed)
	fails(errOf(f.Register(make([]byte, 8), fabric.RegionOptions{})), fabric.ErrClosed)
	for _, addr := range []net.Addr{streams.Addr(), ep.Addr(), listener.Addr()} {
		fails(errOf(m.peer.Dial(d.ctx, addr.String(), fabric.DialOptions{})), fabric.ErrRefused)
	}
	d.sleep(drillTimeout / 2)
	require(!closed, "Fabric.Close has not waited for a stream")
	got, err := io.ReadAll(reader)
	fails(err, fabric.ErrReset) // the program never ended it
	require(string(got) == text, "a stream has delivered %q", got)
	d.takes(0, wait)
}

// streamBacklog requires that a dial waits while a stream listener's backlog is full, and that streams go to the callers of Accept in turn.
func (d *drill) streamBacklog() {
	m := d.meter(meterRig{Config: fabric.Config{Spin: -1}})
	l := must(m.f.ListenStream(d.ctx, d.at(1, port), fabric.ListenOptions{MaxPending: 2}))
	dialled, accepted := 0, 0
	dial := func(n int) {
		for range n {
			d.beside(func() { must(m.peer.DialStream(d.ctx, "tcp://"+d.at(1, port), fabric.DialOptions{})); dialled++ })
		}
		m.rest()
	}
	dial(3)
	require(dialled == 2, "%d dials have succeeded ahead of Accept", dialled)
	for range 3 {
		must(l.Accept())
	}
	d.sleep(moment) // a listener that has been full rests
	for i := range 3 {
		m.sleeper(func(context.Context) error {
			_, err := l.Accept()
			require(accepted == i && (err == nil) == (i < 2), "caller %d of Accept has returned as number %d: %v", i, accepted, err)
			accepted++
			return nil
		})
	}
	m.drowsy = 10 * idealTrip // so that both streams are there before the first caller runs
	dial(2)
	m.drowsy = 0
	m.rest()
	require(accepted == 2, "%d of two streams have been accepted", accepted)
	succeeds(l.Close())
}
