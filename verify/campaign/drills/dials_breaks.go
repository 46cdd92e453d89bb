package drills

import (
	"fmt"
	"strings"
	"syscall"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
)

// cutHandshakes cuts a handshake at each of its last messages. The dial must still end with a connection that works, and the
// program must see one request. An accept must not wait for a dialer that has given up.
func (d *drill) cutHandshakes() {
	cfg := fabric.Config{MaxSharedMemory: 1 << 20, Secret: []byte("sesame")}
	a, b := d.witness(0, cfg), d.witness(1, cfg)
	cfg.NoResume = true
	once, l := d.witness(0, cfg), must(b.Listen(d.ctx, fmt.Sprint(":", port), fabric.ListenOptions{UDP: true}))
	require(len(b.entries) == 1 && b.entries[0].Step == core.Listening && b.entries[0].Local.Port() == port, "a new listener has logged %v", b.entries)
	reset := func() { d.Reset(d.hosts[0], d.hosts[1]) }
	block := func() {
		if d.Buffer > 256 { // or the dial would wait for room in its socket
			d.BlockAfter(d.hosts[0], d.hosts[1], 0, drillTimeout)
		}
	}
	lag := func() {
		heal := d.Delay(d.hosts[1], d.hosts[0], 3*moment/2)
		d.beside(func() { d.sleep(moment); heal() })
	}
	lose := func() { d.ResetAfter(d.hosts[1], d.hosts[0], 0) }
	deny := func() { d.hosts[0].FailCall("read", 1, syscall.EPERM) }
	for i, c := range []struct {
		dialer    *witness
		transport string
		udp       bool
		message   string
		fault     func()
	}{
		{a, "shm", true, "", nil},
		{a, "tcp", true, "ready", reset}, {a, "tcp", true, "linked", lose}, {a, "tcp", true, "ready", deny}, {once, "tcp", true, "ready", reset},
		{a, "shm", false, "answer", reset}, {a, "shm", false, "answer", lag}, {a, "shm", false, "ready", reset}, {a, "shm", false, "ready", block},
		{a, "shm", true, "ready", reset}, {a, "shm", true, "linked", reset},
	} {
		var far *fabric.Conn
		requests := 0
		ctx, cancel := d.WithCancel(d.ctx)
		d.beside(func() {
			for r, err := l.Next(ctx); err == nil; r, err = l.Next(ctx) {
				requests++
				d.beside(func() {
					if conn, err := r.Accept(d.ctx, fabric.AcceptOptions{}); err == nil {
						far = conn
					}
				})
			}
		})
		onMessage(c.dialer, b, c.message, c.fault)
		addr := map[string]string{"tcp": "tcp://"}[c.transport] + d.at(1, port)
		near := must(c.dialer.Dial(d.within(3*moment), addr, fabric.DialOptions{UDP: c.udp, Data: []byte("hi")}))
		d.sleep(2 * moment)
		cancel()
		require(c.fault == nil || b.onStep == nil, "case %d has sent no %s, and so was not cut", i, c.message)
		require(far != nil && requests == 1 && far.Info().Transport == c.transport, "case %d has made %d requests, and the connection %v", i, requests, far)
		require(c.transport != "tcp" || c.dialer == once || len(a.told(core.DialFailed)) == 0, "case %d has dialled anew, and not resumed", i)
		d.exchange(near, far)
		if c.fault == nil {
			const talk = "request challenge proof confirm disclose accept offer answer ready linked"
			require(a.dialogue(core.HandshakeSent) == talk && b.dialogue(core.HandshakeReceived) == talk, "the logs have %v and %v", a.entries, b.entries)
		}
		near.Abort()
		far.Abort()
		a.entries = nil
	}

	most := moment
	if d.Buffer < 1<<10 { // a dialer whose socket is full cannot say that it gives up
		most += redialWait
	}
	for _, message := range []string{"accept", "answer"} {
		d.sleep(moment)
		ctx, cancel := d.WithCancel(d.ctx)
		var heal func()
		held := d.hosts[0].Descriptors() + d.hosts[1].Descriptors()
		onMessage(a, b, message, func() { heal = d.Delay(d.hosts[1], d.hosts[0], moment/10); cancel() })
		d.beside(func() { fails(errOf(a.Dial(ctx, d.at(1, port), fabric.DialOptions{})), fabric.ErrCanceled) })
		r := d.shown(l)
		d.takesUpTo(0, most, func() { fails(errOf(r.Accept(d.ctx, fabric.AcceptOptions{})), fabric.ErrReset) })
		require(d.hosts[0].Descriptors()+d.hosts[1].Descriptors() == held, "a dial that gave up at the %s has left descriptors", message)
		a.rests()
		heal()
	}

	// A connection whose shared endpoint closes under its handshake is discarded, and its dialer is told that it is not to come back.
	shared := must(b.SharedEndpoint())
	onMessage(a, b, "accept", func() { d.beside(func() { succeeds(shared.Close()) }) })
	d.beside(func() { fails(errOf(d.accept(l, fabric.AcceptOptions{Shared: shared})), fabric.ErrClosed) })
	defer d.Delay(d.hosts[0], d.hosts[1], moment/100)()
	near := must(a.Dial(d.ctx, fmt.Sprint("tcp://[", d.hosts[1].IPv6(), "]:", port), fabric.DialOptions{UDP: true}))
	d.takes(0, func() { fails(errOf(near.Recv(d.ctx, nil)), fabric.ErrReset) })

	// A Fabric's Close ends its dials.
	dialled := d.dialing(a.Fabric, d.at(1, port), fabric.DialOptions{}, fabric.ErrClosed)
	r := d.shown(l)
	d.takes(0, func() { _ = a.Close(); dialled() }) // it may report the connection that was discarded
	d.sleep(moment)
	if d.Buffer > 256 { // or the end of the stream waits behind the withdraw
		fails(r.Reject(nil), fabric.ErrReset)
	}
}

// smallPlain keeps the buffers of queue pairs with C peers small.
var smallPlain = fabric.RDMAConfig{MaxPlainMessage: 1 << 10}

// rdmaHandshakes requires that rdma_cm takes just the private data that fits, and that a listener which fails, leaves or stalls on
// a NIC is reported with its true cause.
func (d *drill) rdmaHandshakes() {
	const mostData, marker = 55, 4
	a, b := d.witness(0, fabric.Config{PeerTimeout: 8 * drillTimeout, RDMA: smallPlain}), d.witness(1, fabric.Config{RDMA: smallPlain})
	c, inC := d.open(0, fabric.Config{Plain: true, RDMA: smallPlain}), d.open(1, fabric.Config{Plain: true, RDMA: smallPlain})
	keyed := d.open(0, fabric.Config{Secret: []byte("sesame")})
	listen := func(f *fabric.Fabric, scheme string) (*fabric.Listener, string) {
		l := must(f.Listen(d.ctx, scheme+d.at(1, 0), fabric.ListenOptions{}))
		return l, scheme + l.Addr().String()
	}
	l, addr := listen(inC, "rdma://")
	dial := func(f *fabric.Fabric, data int, kind error, words ...string) (wait func()) {
		return d.dialing(f, addr, fabric.DialOptions{Data: make([]byte, data)}, kind, words...)
	}
	accept := func(data int) error { return errOf(d.accept(l, fabric.AcceptOptions{Data: make([]byte, data)})) }
	dial(c, mostData+1, fabric.ErrLimit, "private data")()
	dialled := dial(c, mostData, fabric.ErrRejected)
	fails(accept(mostData+1), fabric.ErrLimit, "private data")
	dialled()
	dialled = dial(a.Fabric, mostData-marker+1, fabric.ErrLimit, "private data")
	_ = accept(mostData) // the dialer may hang up first
	dialled()

	// An empty reject is also what the kernel sends for a listener that has gone.
	dialled = dial(a.Fabric, 0, fabric.ErrRejected)
	succeeds(d.shown(l).Reject(nil))
	dialled()
	dialled = dial(keyed, 0, fabric.ErrRefused)
	succeeds(d.shown(l).Reject(nil))
	succeeds(l.Close())
	dialled()

	l, addr = listen(b.Fabric, "rdma://")
	trap := d.hosts[1].FailCall("ibv_create_qp", 1, syscall.ENOMEM).Repeat()
	dial(a.Fabric, 0, fabric.ErrLimit, "the listener says")()
	dialled = dial(c, 0, fabric.ErrRejected)
	fails(accept(0), fabric.ErrLimit)
	dialled()
	trap.Disarm()

	// The probe of a path ends in time for the shorter PeerTimeout.
	l, addr = listen(b.Fabric, "")
	heal := d.BlockRDMA(d.hosts[0], d.hosts[1])
	d.takes(drillTimeout/4, func() { d.connect(a.Fabric, "", l, fabric.AcceptOptions{}) })
	heal()

	// A kind of link is tried once, and each offer gets an answer.
	m := d.mockDial(l.Addr(), speech(cmRequest, withFlags(mayOfferFlag)))
	accepted := d.accepting(d.ctx, d.shown(l))
	m.hear(cmAccept)
	for i, kind := range []uint64{1, 1, 64} {
		m.say(speech(cmOffer, withField(linksField, 65), withField(offeredField, kind)))
		excuse := string(m.hear(cmAnswer).data)
		require(excuse != "" && strings.Contains(excuse, "does not have") == (i > 0), "offer %d is declined with %q", i, excuse)
	}
	m.say(speech(cmReady, withField(offeredField, 1)))
	fails(errOf(accepted()), fabric.ErrProtocol, "not agreed")
	m.isDropped()

	// A request that may be probing keeps its place for that long too.
	l = must(b.Listen(d.ctx, d.at(1, 0), fabric.ListenOptions{UDP: true, MaxPending: 1}))
	u := d.mockUDP(c, l.Addr(), 1)
	u.greet(withFlags(mayOfferFlag|resumableFlag), withField(linksField, 1)) // with a session, the listener would screen its backlog
	accepted = d.accepting(d.ctx, d.shown(l))
	d.takes(drillTimeout/4+evictionGrace, func() {
		defer d.mockDial(l.Addr(), speech(cmRequest)).Close()
		defer d.mockDial(l.Addr(), nil).Close()
		fails(errOf(accepted()), fabric.ErrLimit, "MaxPending")
	})
	d.daplHandshakes(c)
}

// daplHandshakes has a DAPL peer with no Fabric speak in and out of turn.
func (d *drill) daplHandshakes(dialer *fabric.Fabric) {
	const request, ready, header = 1, 5, 148
	message := func(op byte, rest ...byte) []byte {
		b := make([]byte, header)
		b[1], b[3], b[17], b[32], b[43], b[63] = 9, op, 1, 3, 1, 2
		return append(b, append(rest, 'x')...)
	}
	f := d.open(1, fabric.Config{MaxConns: 1, RDMA: smallPlain})
	l := must(f.Listen(d.ctx, "dapl://"+d.at(1, port), fabric.ListenOptions{}))
	socket := fabric.AddrFrom(core.DAPL.Socket(l.Addr().AddrPort()))
	near, far := d.connect(dialer, "dapl://", l, fabric.AcceptOptions{})
	require(near.RemoteAddr() == l.Addr() && far.Info().Local == l.Addr() && near.Info().Local == far.RemoteAddr(), "the ends are %+v and %+v", near.Info(), far.Info())
	dialled := d.dialing(dialer, "dapl://"+d.at(1, port), fabric.DialOptions{}, fabric.ErrRefused, "DAPL library")
	fails(errOf(d.accept(l, fabric.AcceptOptions{})), fabric.ErrLimit)
	dialled()
	for _, first := range [][]byte{message(ready)[:4], {22, 3, 1, 0}} {
		d.mockDial(socket, first).isDropped()
	}
	if d.Buffer > 2*header { // a C dialer's retry has padding, and comes in one piece
		m := d.mockDial(socket, message(request, 0, 0))
		r := d.shown(l)
		require(string(r.Data()) == "x", "a padded request has the data %q", r.Data())
		succeeds(r.Reject(nil))
		m.isDropped()
	}
	succeeds(l.Close())
	listener := must(d.hosts[1].Listen(socket.AddrPort().Port()))
	defer listener.Close()
	for _, answer := range [][]byte{message(request), message(ready)[:4]} {
		dialled = d.dialing(dialer, "dapl://"+d.at(1, port), fabric.DialOptions{}, fabric.ErrProtocol, "out of turn")
		d.answerDial(listener, header, answer)
		dialled()
	}
}
