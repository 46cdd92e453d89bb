package drills

import (
	"crypto/tls"
	"errors"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

// crowdedLoop fills a loop with C peers that it has closed, and that do not close. Beyond 512 connections its heartbeats become rarer,
// and beyond 1,024 that linger it drops the oldest. That takes long, so it is done only in few worlds, and is not audited.
func (d *drill) crowdedLoop() {
	const crowd, mostLingering = 512, 1024
	if d.Buffer <= mostCloggedBuffer || d.Latency > 10*time.Microsecond {
		return
	}
	f := must(fabric.Open(fabric.Config{Host: d.hosts[1], PeerTimeout: drillTimeout, Loops: 1, Spin: -1}))
	d.fabrics = append(d.fabrics, f)
	d.perform(f, puppetAct{run: func(p *puppet) {
		var sockets []*sim.Socket
		before := d.hosts[1].Descriptors()
		grow := func(to, stay int) {
			for len(sockets) < to {
				sockets = append(sockets, d.dialRaw(p.listener.Addr().AddrPort()))
				succeeds(sockets[len(sockets)-1].Write(d.ctx, speech(cmRequest, unmarked)))
				conn := must(d.accept(p.listener, fabric.AcceptOptions{}))
				succeeds(errors.Join(conn.Send(d.ctx, nil), conn.Close()))
			}
			require(d.hosts[1].Descriptors()-before == stay, "of %d closed connections, %d linger", to, d.hosts[1].Descriptors()-before)
		}
		grow(crowd-1, crowd-1)
		require(p.await(opBeat).flags == 0, "a loop with %d connections is crowded", crowd)
		grow(crowd, crowd)
		p.beat(beatCrowded) // two that are crowded do not answer each other
		require(p.await(opBeat).flags == beatCrowded, "a loop with %d connections is not crowded", crowd+1)
		p.beatsAre(drillTimeout / 7)
		if d.dice.OneIn(2) {
			grow(mostLingering+1, mostLingering)
		}
		for _, socket := range sockets {
			socket.Close()
		}
		p.sleep(instant)
		require(p.await(opBeat).flags == 0, "a loop is crowded after its connections have gone")
	}})
}

// wornLink cannot be renewed, since its listener has closed. The dialer tries only while the other side surely counts it as worn
// too, and then uses it until it is worn again.
func (d *drill) wornLink() {
	const keyLife = 16 << 10
	if d.Buffer <= mostCloggedBuffer { // its handshake takes long, so it is done only in few worlds
		return
	}
	var dials []time.Duration
	worn := observing(tappedHost{d.hosts[0], func(seams *core.Host) { seams.KeyLife = keyLife }}, func(o core.Observation) {
		if o.Step == core.Dialing {
			dials = append(dials, d.Now())
		}
	})
	secure := drillTLS().Clone()
	secure.InsecureSkipVerify, secure.ClientAuth = true, tls.NoClientCert //nolint:gosec // only the keys' wear matters here
	l := d.listen(d.open(1, fabric.Config{TLS: secure}), fabric.ListenOptions{})
	near, far := d.connect(d.open(0, fabric.Config{TLS: secure, Host: worn}), "", l, fabric.AcceptOptions{})
	succeeds(l.Close())
	for range 2 {
		succeeds(far.Send(d.ctx, make([]byte, keyLife)))
		must(near.Recv(d.ctx, make([]byte, keyLife)))
		began := d.Now()
		dials = nil
		d.sleep(drillTimeout + 3*beatGap/2)
		require(len(dials) > 0, "a link that is worn is not renewed")
		first, last := dials[0]-began, dials[len(dials)-1]-began
		require(first > beatGap-instant && first <= 2*beatGap && last > 4*beatGap && last <= 7*beatGap, "a renewal has been tried from %v to %v", first, last)
	}
	d.exchange(near, far)
}
