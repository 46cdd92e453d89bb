package drills

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"syscall"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
)

const (
	evictionGrace = 250 * time.Millisecond // for which a dialer that has spoken keeps its place
	redialWait    = drillTimeout / 5       // for which a request outlives its connection
)

// requestLives requires that a request ends as soon as its dialer cannot come back, that the program sees the attempts of a dial as one, and
// that only a new link of its own dialer resumes a session.
func (d *drill) requestLives() {
	b := d.witness(1, fabric.Config{})
	var l *fabric.Listener
	var cancel func()
	says := func(message []byte) func(mockPeer) { return func(m mockPeer) { m.say(message) } }
	for _, c := range []struct {
		flags byte
		then  func(mockPeer) // after the accept
		takes time.Duration
		kind  error
	}{
		{0, mockPeer.Close, redialWait, fabric.ErrReset}, {0, mockPeer.Abort, redialWait, fabric.ErrReset}, {resumableFlag, mockPeer.Abort, 0, fabric.ErrReset},
		{0, says(nil), drillTimeout, fabric.ErrTimeout}, {0, says(speech(cmWithdraw)), 0, fabric.ErrReset}, {0, func(mockPeer) { cancel() }, 0, fabric.ErrCanceled},
		{0, says([]byte{9}), 0, fabric.ErrVersion}, {0, says(speech(cmReady, paddedTo(maxExtension+1))[:32]), 0, fabric.ErrProtocol},
		{0, says(speech(cmReady, withField(offeredField, 1))), 0, fabric.ErrProtocol}, {0, says(speech(cmReady, withField(requestsField, 0))), 0, fabric.ErrProtocol},
		{0, says(speech(cmOffer)), 0, fabric.ErrProtocol}, {mayOfferFlag, says(speech(cmProof)), 0, fabric.ErrProtocol}, {0, says(speech(cmAccept)), 0, fabric.ErrProtocol},
		{0, says(speech(cmReady, unmarked)), 0, fabric.ErrProtocol}, {0, says(speech(cmWithdraw, unmarked)), 0, fabric.ErrProtocol},
		{0, func(m mockPeer) { succeeds(l.Close()); m.Abort() }, 0, fabric.ErrReset},
		{0, func(m mockPeer) { m.Abort(); d.sleep(moment / 10); succeeds(l.Close()) }, 0, fabric.ErrClosed},
		{0, func(m mockPeer) { succeeds(l.Close()); m.say(speech(cmReady)) }, 0, nil},
	} {
		var ctx context.Context
		ctx, cancel = d.WithCancel(d.ctx)
		l = d.listen(b.Fabric, fabric.ListenOptions{})
		m := d.mockDial(l.Addr(), speech(cmRequest, withFlags(c.flags)))
		accepted := d.accepting(ctx, d.shown(l))
		m.hear(cmAccept)
		d.takesUpTo(max(c.takes-moment/5, 0), c.takes+moment, func() { c.then(m); fails(errOf(accepted()), c.kind) })
		m.Close()
		if c.kind != nil {
			b.rests()
		}
	}

	l = d.listen(b.Fabric, fabric.ListenOptions{})
	attempt := func(changes ...func(*request)) mockPeer {
		return d.mockDial(l.Addr(), speech(cmRequest, append(changes, ofDial(1))...))
	}
	leave := func(how func(mockPeer), m mockPeer) { how(m); d.sleep(moment / 20) }
	leave(mockPeer.Close, attempt())
	d.showsNothing(l)
	first, second, third, other := attempt(), attempt(), attempt(), attempt(withData(1))
	r := must(l.Next(d.ctx))
	succeeds(d.shown(l).Reject(nil))
	other.isRefused(forProgram)
	leave(mockPeer.Abort, third)
	b.hasPending(2)
	leave(mockPeer.Close, first)
	fails(r.Reject(nil), fabric.ErrReset)
	r, third = d.shown(l), attempt()
	leave(mockPeer.Abort, second) // the third takes its place
	d.sleep(redialWait)
	leave(mockPeer.Abort, third) // and so does the next to come
	var attempts []mockPeer
	for range 16 {
		attempts = append(attempts, attempt())
	}
	attempt().isDropped()
	d.sleep(redialWait)
	d.showsNothing(l)
	accepted := d.accepting(d.ctx, r)
	attempts[0].hear(cmAccept)
	attempts[1].hear(cmAccept)
	attempts[1].say(speech(cmReady))
	must(accepted()).Abort()
	for _, m := range attempts {
		m.isDropped()
	}

	// The first link breaks before ready. The hello on which the program has decided still holds.
	m := attempt(withFlags(wantsChallengeFlag))
	m.hear(cmChallenge)
	m.say(speech(cmProof, withField(eagerField, 64)))
	accepted = d.accepting(d.ctx, d.shown(l))
	session := echoing(m.hear(cmAccept), sessionField)
	resume := func(epoch uint64) mockPeer {
		m := attempt(session, withField(epochField, epoch))
		m.hear(cmAccept)
		m.say(speech(cmReady))
		return m
	}
	defer resume(2).Close()
	m.isDropped()
	conn := must(accepted())
	attempt(session, withField(epochField, 3), withFlags(resumableFlag)).isRefused(forSession)
	resume(2).isDropped()
	require(conn.Info().EagerLimit == 64 && conn.Info().Resumptions == 0 && conn.Info().Err == nil, "the connection has %+v", conn.Info())

	// What a dialer says out of turn waits, and does not keep the loop busy.
	m = d.mockDial(l.Addr(), speech(cmRequest))
	m.say([]byte{9})
	fails(errOf(d.shown(l).Accept(d.ctx, fabric.AcceptOptions{})), fabric.ErrVersion)
	m.isDropped()
	d.endpointRequests(b)
}

// endpointRequests requires an endpoint to agree with libfabric on rendezvous, and to turn a peer away only while it accepts another request of it.
func (d *drill) endpointRequests(b *witness) {
	e := must(b.Endpoint(d.ctx, d.at(1, 0), fabric.EndpointOptions{Lanes: 2}))
	hasRendezvous := func(m mockPeer, want bool) {
		d.sleep(moment / 10)
		conns := slices.DeleteFunc(b.Conns(), func(c fabric.ConnInfo) bool { return c.Version != 0 || c.Err != nil })
		require(len(conns) == 1 && conns[0].EagerLimit > 0 == want, "rendezvous should be %t in %+v", want, conns)
		m.Close()
		d.sleep(moment / 10)
	}
	for asked, answered := range []byte{0, 0x81} {
		m := d.mockDial(e.Addr(), speech(cmRequest, unmarked, withData(byte(asked), 0, 0, 1, 0, 0, 0, 0)))
		data := m.hear(cmAccept).data
		require(data[0] == answered && binary.BigEndian.Uint32(data[4:]) != 0, "version %d is answered with %x", asked, data)
		hasRendezvous(m, asked == 1)
	}
	listener := must(d.hosts[0].Listen(port))
	defer listener.Close()
	for _, answered := range []byte{1, 0x81} {
		sent := d.beside(func() { succeeds(e.Send(d.ctx, must(b.Resolve(d.ctx, d.at(0, port))), nil)) })
		m := mockPeer{must(listener.Accept(d.ctx)), d}
		m.hear(cmRequest)
		m.say(speech(cmAccept, unmarked, withData(answered, 0, 0, 1, 0, 0, 0, 1)))
		_ = m.skip(d.within(moment / 10)) // the message
		sent()
		hasRendezvous(m, answered == 0x81)
	}

	guest := func(dial byte) mockPeer {
		m := d.mockDial(e.Addr(), speech(cmRequest, ofDial(dial), withData(1, 0, 0, 1, 0, 0, 0, 0)))
		name := binary.BigEndian.AppendUint16(append([]byte{addressField, 6}, d.hosts[1].IPv4().AsSlice()...), e.Addr().AddrPort().Port())
		require(bytes.HasPrefix(m.hear(cmChallenge).tail, name), "an endpoint's hello does not have its address")
		m.say(speech(cmProof, withField(instanceField, 1), withField(toLaneField, 1), withTail(addressField, 6, 10, 0, 0, 1, 0, 1)))
		return m
	}
	m := guest(1)
	m.hear(cmAccept)
	guest(2).isRefused(forCrossing)
	m.Abort()
	m = guest(3)
	m.hear(cmAccept)
	m.Close()
}

// places fills a listener with each kind of handshake, and requires that a newcomer gets the place just when docs/limits.md says.
func (d *drill) places() {
	b := d.witness(1, fabric.Config{Host: d.exportingHost()})
	var l *fabric.Listener
	asking, talking := speech(cmRequest, ofDial(1)), speech(cmRequest, withFlags(wantsChallengeFlag))
	for _, c := range []struct {
		says  []byte
		then  func(mockPeer)
		keeps time.Duration
	}{
		{nil, func(mockPeer) {}, 0}, {talking, func(mockPeer) {}, evictionGrace}, {asking, func(mockPeer) { d.shown(l) }, drillTimeout},
		{asking, func(mockPeer) { succeeds(d.shown(l).Reject(nil)) }, 0}, {asking, func(m mockPeer) { d.shown(l); m.Abort() }, 0},
	} {
		l = d.listen(b.Fabric, fabric.ListenOptions{MaxPending: 1})
		d.takes(c.keeps, func() {
			m := d.mockDial(l.Addr(), c.says)
			defer m.Close()
			c.then(m)
			defer d.mockDial(l.Addr(), speech(cmRequest)).Close()
			must(l.Next(d.ctx))
			b.hasPending(1)
		})
		succeeds(l.Close())
	}

	if d.Buffer > 4<<10 { // a dialer that is rejected may say 64 KiB more
		l = d.listen(b.Fabric, fabric.ListenOptions{})
		m := d.mockDial(l.Addr(), speech(cmRequest, withVersions(1, 1)))
		for i, n := range []int{64 << 10, 1} {
			m.say(make([]byte, n))
			b.hasPending(int64(1 - i))
		}
		m.Close()
	}

	// A dialer gains no time by sending its TLS a piece at a time.
	l = d.listen(b.Fabric, fabric.ListenOptions{MaxPending: 1, TLS: drillTLS()})
	d.takes(evictionGrace, func() {
		m := d.mockDial(l.Addr(), []byte{22, 3, 1, 0, 1, 1})
		d.sleep(2 * moment)
		m.say([]byte{22, 3, 1, 0, 1, 0})
		next := d.mockDial(l.Addr(), []byte{22, 3, 1, 0, 4, 99, 0, 0, 0})
		const tlsAlert = 21
		require(must(next.read(d.ctx, 1))[0] == tlsAlert, "a bad hello gets no alert")
		next.isDropped()
		m.isDropped()
	})

	// A request that ends in a Queue keeps its place until it is collected, and one that ends later does not.
	q := newQueue(b.Fabric)
	l = d.listen(b.Fabric, fabric.ListenOptions{MaxPending: 1, Queue: q})
	d.mockDial(l.Addr(), asking).Close()
	for _, events := range []int{2, 1, 1} {
		d.sleep(moment / 10)
		m := d.mockDial(l.Addr(), asking)
		d.sleep(moment / 2)
		b.hasPending(int64(2 - events))
		for range events {
			d.next(q)
		}
		m.Close()
	}
	if d.Buffer > len(asking) { // nor is a request shown whose dialer has left the backlog
		resume := d.hosts[1].Pause()
		d.mockDial(l.Addr(), asking).Close()
		d.sleep(moment / 10)
		resume()
		fails(errOf(q.Wait(d.within(moment), make([]fabric.Completion, 1), 1)), fabric.ErrTimeout)
	}

	// With no descriptor left, a silent dialer makes way after its grace. Each failed accept is counted and logged.
	l = d.listen(b.Fabric, fabric.ListenOptions{UDP: true})
	d.sleep(moment)
	d.hosts[1].SetDescriptors(d.hosts[1].Descriptors() + 1)
	d.takes(evictionGrace, func() {
		defer d.mockDial(l.Addr(), nil).Close()
		defer d.mockDial(l.Addr(), asking).Close()
		must(l.Next(d.ctx))
	})
	d.hosts[1].SetDescriptors(1 << 16)
	failed := b.Stats().AcceptErrors
	require(failed > 0 && failed < 40 && int(failed) == len(b.told(core.AcceptFailed)), "%d accepts have failed", failed)
	d.sleep(moment)
	d.hosts[1].FailCall("accept", 1, syscall.EAGAIN) // which is no error, and so no reason to pause
	silent := d.mockDial(l.Addr(), nil)
	b.hasPending(1)

	// A listener that is handed over ends with the last of its handshakes.
	stalled, waiting := d.mockDial(l.Addr(), talking), d.mockDial(l.Addr(), speech(cmRequest))
	r := d.shown(l)
	tcp, udp, err := l.HandOver()
	require(err == nil && udp != nil, "a hand-over has given %v and %v", udp, err)
	d.exported.Close(tcp)
	d.exported.Close(udp)
	for _, m := range []mockPeer{silent, stalled} {
		m.Close()
		fails(errOf(l.Next(d.within(moment))), fabric.ErrTimeout)
	}
	succeeds(r.Reject(nil))
	waiting.isRefused(forProgram)
	fails(errOf(l.Next(d.within(moment))), fabric.ErrClosed)

	// A listener with a session looks into its backlog after a twentieth of PeerTimeout. What it finds gets a place that has come free.
	l = d.listen(b.Fabric, fabric.ListenOptions{MaxPending: 1})
	d.connect(d.open(0, fabric.Config{}), "", l, fabric.AcceptOptions{})
	occupant := d.mockDial(l.Addr(), asking)
	d.shown(l)
	inGo, inC, busy := d.mockDial(l.Addr(), nil), d.mockDial(l.Addr(), nil), d.mockDial(l.Addr(), nil)
	b.hasPending(1)
	d.sleep(moment / 2)
	b.hasPending(4)
	busy.say(speech(cmRequest))
	busy.isRefused(forBusy)
	occupant.Close()
	d.sleep(moment / 10)
	inGo.say(speech(cmRequest))
	inC.say(speech(cmRequest, unmarked))
	for _, m := range []mockPeer{inGo, inC} {
		succeeds(d.shown(l).Reject(nil))
		m.isRefused(forProgram)
	}
}
