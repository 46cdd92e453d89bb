package campaign

import (
	"crypto/tls"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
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
				succeeds(sockets[len(sockets)-1].Write(d.ctx, (&request{first: 3}).bytes()))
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
		grow(mostLingering+1, mostLingering)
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
	if d.Buffer < mostCloggedBuffer {
		return
	}
	var dials []time.Duration
	worn := tappedHost{d.hosts[0], func(seams *core.Host) {
		seams.KeyLife = keyLife
		seams.Life = seams.Life.And(func(o core.Observation) {
			if o.Step == core.Dialing {
				dials = append(dials, d.Now())
			}
		})
	}}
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

// gapsPassOn requires that the first message after a loss has Gap, and no other, even if whole sessions lie between.
func (d *drill) gapsPassOn() {
	if d.Buffer < leastPuppetBuffer { // the send that is lost must have succeeded
		return
	}
	a, b := d.open(0, fabric.Config{NoResume: true}), d.open(1, fabric.Config{})
	near, far := d.endpoint(a, d.at(0, 0), fabric.EndpointOptions{}), d.endpoint(b, d.at(1, 0), fabric.EndpointOptions{})
	must(far.Peer(near.Addr()))
	send := func(flags fabric.Flags) error {
		return errOf(near.Do(d.ctx, fabric.Op{Kind: fabric.Send, Addr: far.Addr(), Flags: flags}))
	}
	part := func() {
		d.sleep(moment / 10)
		near.Remove(far.Addr())
		d.sleep(moment / 10)
	}
	receives := func(flags fabric.Flags) {
		c := must(far.Do(d.within(moment), fabric.Op{Kind: fabric.Recv}))
		require(c.Flags == flags, "a message should have the flags %v, and has %v", flags, c.Flags)
	}
	succeeds(send(0))
	receives(0)
	for _, between := range []func(){
		func() { fails(send(fabric.Expected|fabric.Delivered), fabric.ErrUnexpected) }, // the sender knows that the gap has not been seen
		func() { succeeds(send(fabric.Expected)) },                                     // only the receiver knows
	} {
		d.ResetAfter(d.hosts[0], d.hosts[1], 0)
		succeeds(send(0))
		d.sleep(moment / 10)
		fails(send(0), fabric.ErrLost)
		between()
		part()
		for range 2 { // the first message waits while its session ends
			succeeds(send(0))
			part()
		}
		receives(fabric.Gap)
		receives(0)
		succeeds(send(0))
		receives(0)
	}
}

// supersededC has a C peer restart while its old connection is still open. What was sent on that may be lost.
func (d *drill) supersededC() {
	c, ep := d.open(0, fabric.Config{Plain: true}), d.endpoint(d.open(1, fabric.Config{}), d.at(1, 0), fabric.EndpointOptions{})
	addr := fabric.AddrFrom(netip.AddrPortFrom(d.hosts[0].IPv4(), port))
	for pid, want := range []error{nil, fabric.ErrLost} {
		data := append(binary.BigEndian.AppendUint16([]byte{1, 0}, port), 0, 0, 0, byte(1+pid))
		must(c.Dial(d.ctx, ep.Addr().String(), fabric.DialOptions{Data: data}))
		d.sleep(moment / 10)
		fails(ep.Send(d.ctx, addr, nil), want)
	}
}

// tracedFrames requires that both ends observe each frame, with its tag and the bytes that it is about, also once one has closed.
func (d *drill) tracedFrames() {
	type traced struct {
		name   string
		tag, n uint64
	}
	var frames [2][]traced
	var configs [2]fabric.Config
	for host := range configs {
		configs[host] = fabric.Config{EagerLimit: 4, ChunkSize: 4, Host: tappedHost{d.hosts[host], func(seams *core.Host) {
			seams.Observer = seams.Observer.And(func(o core.Observation) {
				if (o.Step == core.FrameSent || o.Step == core.FrameReceived) && o.Name != "heartbeat" && o.Name != "credit" {
					frames[host] = append(frames[host], traced{o.Name, o.Tag, o.N})
				}
			})
		}}}
	}
	_, b, near, far := d.pair(configs[0], configs[1])
	buf := make([]byte, 6)
	key := must(b.Register(make([]byte, 6), fabric.RegionOptions{Access: readWrite})).Key()
	must(newQueue(b).Post(fabric.Op{Kind: fabric.Recv, Conn: far, Flags: fabric.Tagged, Tag: 8, Buf: make([]byte, 6)}))
	succeeds(near.Send(d.ctx, buf[:1]))
	succeeds(errors.Join(near.SendTagged(d.ctx, 7, buf[:2]), near.SendTagged(d.ctx, 8, buf), near.Write(d.ctx, key, 0, buf[:3]), near.Read(d.ctx, key, 0, buf), near.Close()))
	d.sleep(moment / 2)
	want := []traced{
		{"message", 0, 1}, {"message", 7, 2}, {"offer", 8, 6}, {"proceed", 0, 6}, {"chunk", 0, 4}, {"chunk", 0, 2}, {"reply", 0, 0},
		{"write", 0, 3}, {"reply", 0, 0}, {"read", 0, 6}, {"data", 0, 4}, {"data", 0, 2}, {"goodbye", 0, 0}, {"goodbye", 0, 0},
	}
	require(slices.Equal(frames[0], want) && slices.Equal(frames[1], want), "the two ends have observed %v", frames)
}
