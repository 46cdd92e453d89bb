package drills

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/tlstest"
	"github.com/fabric/fabric/verify/workload"
)

// drillTLS is for both sides, and has the name "drill".
var drillTLS = sync.OnceValue(func() *tls.Config {
	cfg := tlstest.NewAuthority("drill").Config("drill")
	cfg.CurvePreferences = []tls.CurveID{tls.CurveP256} // its hello is short
	return cfg
})

// mismatches has two sides meet that cannot talk. The dialer must learn why at once, and the listener's program nothing.
func (d *drill) mismatches() {
	type config = fabric.Config
	secured, plain, noTCP := config{TLS: drillTLS()}, config{Plain: true}, config{Transports: []string{"shm", "verbs"}}
	for _, m := range []struct {
		dialer, listener config
		kind             error
		words            string
	}{
		{secured, config{}, fabric.ErrAuth, "the peer does not speak it"},
		{config{}, secured, fabric.ErrAuth, "the listener needs TLS"},
		{plain, secured, fabric.ErrRejected, ""},
		{plain, noTCP, fabric.ErrRejected, ""},
	} {
		a, b := d.open(0, m.dialer), d.open(1, m.listener)
		l := d.listen(b, fabric.ListenOptions{})
		d.takes(0, func() { fails(d.dial(a, l, fabric.DialOptions{WaitForListener: true}), m.kind, m.words) })
		fails(errOf(l.Next(d.within(moment))), fabric.ErrTimeout)
		require(b.Stats().RefusedHandshakes == 1 && b.Stats().PendingHandshakes == 0, "the listener has %+v", b.Stats())
	}

	// TLS keeps nothing from shared memory, which does not leave the host.
	machine := d.witness(0, config{Host: d.AddHost("machine", sim.HostConfig{Machine: "machine"}), TLS: drillTLS(), MaxSharedMemory: 1 << 20})
	machine.resolve = func() []netip.Addr { return []netip.Addr{netip.MustParseAddr("127.0.0.1")} }
	own := must(machine.Listen(d.ctx, ":1", fabric.ListenOptions{}))
	accepted := d.beside(func() { must(d.accept(own, fabric.AcceptOptions{})) })
	info := must(machine.Dial(d.ctx, "drill:1", fabric.DialOptions{})).Info()
	require(info.Transport == "shm", "a connection with TLS within a host has %+v", info)
	accepted()

	sides, words := [2]config{}, [...]string{"Transports", "the peer's transports"}
	side := d.dice.Below(2)
	sides[side] = noTCP
	l := d.listen(d.open(1, sides[1]), fabric.ListenOptions{})
	wait := d.beside(func() {
		require(errOf(d.accept(l, fabric.AcceptOptions{})) != nil, "a connection is on TCP, which is left out")
	})
	fails(d.dial(d.open(0, sides[0]), l, fabric.DialOptions{}), errors.ErrUnsupported, words[side], "no other transport can be had: ")
	wait()

	a, b, c := d.open(0, config{}), d.open(1, config{}), d.open(0, plain)
	l = d.listen(b, fabric.ListenOptions{})
	ours := must(a.Endpoint(d.ctx, d.at(0, 0), fabric.EndpointOptions{Lanes: 2}))
	theirs := must(b.Endpoint(d.ctx, d.at(1, 0), fabric.EndpointOptions{Admit: func(fabric.Applicant) error { return syscall.EPERM }}))
	inC := must(c.Endpoint(d.ctx, d.at(0, 0), fabric.EndpointOptions{}))
	d.takesUpTo(0, 3*moment, func() {
		fails(errOf(a.Dial(d.ctx, theirs.Addr().String(), fabric.DialOptions{})), fabric.ErrRejected, "different kinds")
		fails(errOf(c.Dial(d.ctx, theirs.Addr().String(), fabric.DialOptions{})), fabric.ErrRejected)
		fails(ours.Send(d.ctx, l.Addr(), nil), fabric.ErrRejected, "different kinds")
		fails(ours.Send(d.ctx, theirs.Addr().WithLane(1), nil), fabric.ErrRejected, "no such lane")
		fails(ours.Send(d.ctx, theirs.Addr(), nil), fabric.ErrAuth, "Admit")
		fails(ours.Send(d.ctx, inC.Addr().WithLane(1), nil), errors.ErrUnsupported, "lane 0")
		fails(ours.Lanes()[1].Send(d.ctx, inC.Addr(), nil), errors.ErrUnsupported, "lane 0")
	})
	require(b.Stats().RefusedHandshakes == 5, "the endpoint's Fabric has %+v", b.Stats())

	// libfabric's ofi_rxm is known by its private data, and is told what to use instead.
	var refusal *fabric.Error
	rxm := append([]byte{1, 1, 4, 3}, make([]byte, 20)...)
	err := errOf(c.Dial(d.ctx, theirs.Addr().String(), fabric.DialOptions{Data: rxm}))
	require(errors.As(err, &refusal) && bytes.Contains(refusal.Data, []byte("not ofi_rxm")), "ofi_rxm has been answered with: %v", err)
	l = d.listen(d.open(1, plain), fabric.ListenOptions{})
	for _, data := range [][]byte{{1, 0}, {2, 0}, {1}} {
		d.beside(func() { succeeds(must(l.Next(d.ctx)).Reject(data)) })
		err = inC.Send(d.ctx, l.Addr(), nil)
		fails(err, fabric.ErrRejected)
		require(strings.Contains(err.Error(), "ofi_rxm") == bytes.Equal(data, []byte{1, 0}), "a reject with %v has been taken for: %v", data, err)
	}
}

// errnos requires that each failure of a system call gets the kind that docs/limits.md gives it, and keeps its errno.
func (d *drill) errnos() {
	a, b := d.open(0, fabric.Config{NoResume: true}), d.open(1, fabric.Config{})
	l := d.listen(b, fabric.ListenOptions{})
	datagrams := must(a.Endpoint(d.ctx, d.at(0, 0), fabric.EndpointOptions{Datagram: true}))
	dial := func() error { return d.dial(a, l, fabric.DialOptions{}) }
	listen := func() error { return errOf(a.Listen(d.ctx, d.at(0, 0), fabric.ListenOptions{})) }
	send := func() error { return datagrams.Send(d.ctx, l.Addr(), nil) }
	for _, e := range []struct {
		try   func() error
		call  sim.Call
		errno syscall.Errno
		kind  error
		words string
	}{
		{dial, "connect", syscall.EACCES, fabric.ErrUnreachable, "firewall"}, {dial, "connect", syscall.EINVAL, fabric.ErrUnreachable, "blackhole"},
		{dial, "connect", syscall.EADDRNOTAVAIL, fabric.ErrLimit, "local ports"}, {dial, "connect", syscall.EADDRINUSE, fabric.ErrLimit, "local ports"},
		{dial, "connect", syscall.EAGAIN, fabric.ErrLimit, "local ports"}, {dial, "connect", syscall.ENOBUFS, fabric.ErrLimit, "out of memory"},
		{dial, "connect", syscall.EIO, fabric.ErrSystem, "connect"}, {dial, "connect", syscall.ETIMEDOUT, fabric.ErrTimeout, ""},
		{dial, "socket", syscall.EAFNOSUPPORT, fabric.ErrUnreachable, "no address"}, {dial, "socket", syscall.ENOMEM, fabric.ErrLimit, "out of memory"},
		{listen, "socket", syscall.EAFNOSUPPORT, errors.ErrUnsupported, "version of IP"}, {listen, "socket", syscall.EINVAL, fabric.ErrSystem, ": socket"},
		{listen, "socket", syscall.EACCES, fabric.ErrSystem, ": socket"}, {listen, "bind", syscall.EACCES, fabric.ErrSystem, "reserved"},
		{listen, "bind", syscall.EINVAL, fabric.ErrInvalid, "multicast"}, {listen, "bind", syscall.EADDRINUSE, fabric.ErrLimit, "local ports"},
		{listen, "bind", syscall.ENOMEM, fabric.ErrLimit, "out of memory"}, {listen, "listen", syscall.ENOMEM, fabric.ErrLimit, "out of memory"},
		{listen, "listen", syscall.EINVAL, fabric.ErrSystem, ": listen"},
		{send, "sendmmsg", syscall.EMSGSIZE, fabric.ErrLimit, "too long"}, {send, "sendmmsg", syscall.EPERM, fabric.ErrUnreachable, "firewall"},
		{send, "sendmmsg", syscall.EADDRNOTAVAIL, fabric.ErrUnreachable, "no address"},
	} {
		trap := d.hosts[0].FailCall(e.call, 1, e.errno).Repeat()
		var err error
		d.takes(0, func() { err = e.try() })
		trap.Disarm()
		fails(err, e.kind, e.words)
		fails(err, e.errno)
	}

	// A listener looks for another port only if it may choose, and if the one that TCP has got is taken for UDP.
	for _, e := range []struct {
		port  int
		errno syscall.Errno
		end   error
	}{{0, syscall.EADDRINUSE, nil}, {0, syscall.EACCES, syscall.EACCES}, {port, syscall.EADDRINUSE, syscall.EADDRINUSE}} {
		trap := d.hosts[0].FailCall("bind", 2, e.errno)
		fails(errOf(a.Listen(d.ctx, d.at(0, e.port), fabric.ListenOptions{UDP: true})), e.end)
		require(trap.Sprung(), "a listener has bound no socket for UDP")
	}
	call := workload.Pick[sim.Call](d.dice, "read", "write")
	near, far := d.connect(a, "", l, fabric.AcceptOptions{})
	d.hosts[0].FailCall(call, 1, syscall.EPERM)
	_, _ = far.Send(d.ctx, nil), near.Send(d.ctx, nil) // the end of the connection says more
	d.sleep(moment)
	fails(near.Info().Err, fabric.ErrUnreachable, "firewall")
}

// silences requires that a dial which gets no answer ends at its time, and says how far it has come.
func (d *drill) silences() {
	const timeout = 6 * moment
	a, b := d.open(0, fabric.Config{}), d.open(1, fabric.Config{})
	timesOut := func(addr string, opts fabric.DialOptions, words string) {
		opts.Timeout = timeout
		d.takes(timeout, func() { fails(errOf(a.Dial(d.ctx, addr, opts)), fabric.ErrTimeout, words) })
	}
	l := d.listen(b, fabric.ListenOptions{})
	addr, patient := l.Addr().String(), d.dice.OneIn(2)
	byName := fmt.Sprint(d.hosts[1], ":", l.Addr().AddrPort().Port()) // its other address refuses
	timesOut(workload.Pick(d.dice, addr, byName), fabric.DialOptions{WaitForListener: patient}, "did not accept or reject")
	timesOut(addr, fabric.DialOptions{UDP: true, WaitForListener: patient}, "no answer over UDP")
	timesOut(d.at(1, port), fabric.DialOptions{WaitForListener: true}, "refused")
	timesOut("nowhere:1", fabric.DialOptions{WaitForListener: true}, "name")
	ctx, cancel := d.WithCancel(d.ctx)
	d.beside(func() { d.sleep(moment); cancel() })
	fails(errOf(a.Dial(ctx, d.at(1, port), fabric.DialOptions{WaitForListener: true})), fabric.ErrCanceled, "refused")

	mute := must(d.hosts[1].Listen(port))
	timesOut(d.at(1, port), fabric.DialOptions{TLS: drillTLS(), WaitForListener: patient}, "did not finish the TLS handshake")
	mute.Close()

	l = d.listen(b, fabric.ListenOptions{UDP: true})
	defer d.hosts[1].DropConnects()()
	timesOut(l.Addr().String(), fabric.DialOptions{WaitForListener: patient}, "no answer from the host")
	wait := d.beside(func() {
		d.takes(drillTimeout, func() { fails(errOf(d.accept(l, fabric.AcceptOptions{})), fabric.ErrTimeout) })
	})
	timesOut(l.Addr().String(), fabric.DialOptions{UDP: true}, "does not answer over TCP")
	wait()
}

// screening fills a listener that has a session to resume, so that it looks into its backlog. A C dialer cannot be told to
// come back, so its request is held until there is room. One that says nothing is dropped for a newcomer, but only after its grace.
func (d *drill) screening() {
	const mostScreened = 64
	a, b, c := d.open(0, fabric.Config{}), d.open(1, fabric.Config{Host: d.exportingHost()}), d.open(0, fabric.Config{Plain: true})
	l := d.listen(b, fabric.ListenOptions{MaxPending: 1})
	silent := d.dialRaw(l.Addr().AddrPort())
	d.sleep(moment)
	d.connect(a, "", l, fabric.AcceptOptions{})
	mockPeer{silent, d}.isDropped()
	require(b.Stats().RefusedHandshakes == 1, "a silent dialer has kept its place")

	var waits []func()
	for i := range byte(3) {
		waits = append(waits, d.beside(func() { fails(d.dial(c, l, fabric.DialOptions{Data: []byte{i}}), fabric.ErrRejected) }))
		d.sleep(moment)
	}
	pending := b.Stats().PendingHandshakes
	require(pending == 3, "a listener that screens has %d handshakes", pending)
	fails(d.dial(a, l, fabric.DialOptions{Timeout: moment}), fabric.ErrTimeout, "MaxPending")
	var crowd []*sim.Socket
	if d.dice.OneIn(2) {
		for range mostScreened {
			crowd = append(crowd, d.dialRaw(l.Addr().AddrPort()))
		}
		for _, evicted := range []uint64{0, 2} {
			d.sleep(2 * moment)
			stats := b.Stats()
			require(stats.PendingHandshakes == 1+mostScreened && stats.RefusedHandshakes == 1+evicted, "a listener that screens a crowd has %+v", stats)
		}
		for _, socket := range crowd {
			socket.Close()
		}
	}

	// It goes on with the requests that it has, also after a hand-over.
	file, _, err := l.HandOver()
	succeeds(err)
	d.exported.Close(file)
	_, _, err = l.HandOver()
	fails(err, fabric.ErrClosed)
	for i, wait := range waits {
		request := must(l.Next(d.within(moment)))
		require(request.Data()[0] == byte(i), "request %d was shown in place of %d", request.Data()[0], i)
		fails(errOf(l.Next(d.within(moment/10))), fabric.ErrTimeout)
		succeeds(request.Reject(nil))
		wait()
	}
	d.takes(0, func() { fails(errOf(l.Next(d.ctx)), fabric.ErrClosed, "handed over") })
}

// answers has a listener with no Fabric answer a dial, and a dialer with none send each of the forgeries.
func (d *drill) answers() {
	a, listener := d.open(0, fabric.Config{}), must(d.hosts[1].Listen(port))
	inC, keyed := d.open(0, fabric.Config{Plain: true}), d.open(0, fabric.Config{Secret: []byte("sesame")})
	defer listener.Close()
	accept, pending, challenge := speech(cmAccept), speech(cmPending), speech(cmChallenge, withField(secretField, 1))
	for _, answer := range []struct {
		dialer *fabric.Fabric
		bytes  []byte
		kind   error
		words  string
	}{
		{a, accept, nil, ""}, {a, slices.Concat(pending, accept), nil, ""}, {inC, speech(cmAccept, withVersions(1, 1)), nil, ""},
		{a, speech(cmAccept, withVersions(1, 1)), fabric.ErrVersion, "upgrade the listener"}, {a, speech(cmAccept, withVersions(3, 3)), fabric.ErrVersion, "upgrade this side"},
		{a, refusal(forVersion), fabric.ErrVersion, "upgrade this side"},
		{a, speech(cmAccept, withField(eagerField, 0)), fabric.ErrProtocol, "limits"}, {a, speech(cmLinked), fabric.ErrProtocol, "out of turn"},
		{a, slices.Concat(pending, challenge), fabric.ErrProtocol, "out of turn"}, {a, slices.Concat(pending, pending), fabric.ErrProtocol, "out of turn"},
		{a, slices.Concat(pending, speech(cmAccept, unmarked)), fabric.ErrProtocol, "out of turn"},
		{a, refusal(forLimit), fabric.ErrLimit, "MaxConns"}, {a, refusal(forSession), fabric.ErrProtocol, "out of turn"},
		{a, refusal(99), fabric.ErrRejected, ""}, {a, refusal(forResolved), fabric.ErrRejected, ""}, {inC, refusal(forLimit), fabric.ErrRejected, ""},
		{a, []byte{8}, fabric.ErrVersion, "first byte is 0x8"}, {a, []byte{9}, fabric.ErrVersion, "does not speak"}, {a, []byte{0}, fabric.ErrVersion, "does not speak"},
		{a, []byte{21}, fabric.ErrAuth, "speaks TLS"}, {a, append(slices.Clone(pending), 21), fabric.ErrVersion, "does not speak"},
		{a, challenge, fabric.ErrAuth, "none is set"}, {keyed, speech(cmChallenge), fabric.ErrAuth, "has no secret"},
		{keyed, accept, fabric.ErrAuth, "has no secret"}, {keyed, refusal(forLimit), fabric.ErrAuth, "has no secret"}, {keyed, pending, fabric.ErrProtocol, "out of turn"},
		{keyed, slices.Concat(challenge, accept), fabric.ErrAuth, "differ"}, {keyed, slices.Concat(challenge, refusal(forLimit)), fabric.ErrAuth, "differ"},
	} {
		dialled := d.beside(func() {
			var err error
			d.takes(0, func() { err = errOf(answer.dialer.Dial(d.ctx, d.at(1, port), fabric.DialOptions{})) })
			fails(err, answer.kind, answer.words)
			e, _ := errors.AsType[*fabric.Error](err)
			require(!errors.Is(err, fabric.ErrRejected) || string(e.Data) == "why", "a reject has lost its private data: %v", err)
		})
		d.answerDial(listener, 32, answer.bytes)
		dialled()
	}

	// The listener takes each of its secrets, and no other.
	secrets := [][]byte{[]byte("sesame"), []byte("old"), []byte("new")}
	l := d.listen(d.open(1, fabric.Config{Secret: secrets[2], AcceptSecrets: secrets[:2]}), fabric.ListenOptions{})
	d.connect(keyed, "", l, fabric.AcceptOptions{})
	for i, f := range Forgeries() {
		m := d.dialRaw(l.Addr().AddrPort())
		_ = m.Write(d.ctx, f.Bytes) // the listener may hang up first
		if f.HalfClose {
			m.CloseWrite()
		}
		n, err := m.Read(d.within(moment), make([]byte, 1))
		require(f.Answered == (n > 0) && !errors.Is(err, context.DeadlineExceeded), "forgery %d was answered with %d bytes and %v", i, n, err)
		m.Close()
	}
}
