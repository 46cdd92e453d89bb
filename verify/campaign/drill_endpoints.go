package campaign

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
)

var _ = addDrills(drillTable{
	"departures": {anyTransport, (*drill).departures},
	"removals":   {onlyTCP, (*drill).removals},
	"aliases":    {onlyTCP, (*drill).aliases},
	"claims":     {onlyTCP, (*drill).claims},
})

func (d *drill) endpoint(f *fabric.Fabric, addr string, opts fabric.EndpointOptions) *fabric.Endpoint {
	return must(f.Endpoint(d.ctx, addr, opts))
}

// receives requires a message, from one peer unless from is zero. It returns the sender.
func (d *drill) receives(ep *fabric.Endpoint, from fabric.Addr, text string) fabric.Addr {
	buf := make([]byte, 16)
	c := must(ep.Do(d.within(5*moment), fabric.Op{Kind: fabric.Recv, Addr: from, Buf: buf}))
	require(string(buf[:c.N]) == text, "%q has arrived in place of %q", buf[:c.N], text)
	return c.Addr
}

// departures follows the peers of an endpoint as they leave and come back: their slots, their messages and what waits for them.
func (d *drill) departures() {
	a, b := d.open(0, fabric.Config{}), d.open(1, fabric.Config{MaxConns: 1})
	events := newQueue(b)
	ep := d.endpoint(b, d.at(1, 0), fabric.EndpointOptions{Queue: events, WaitForListener: true})
	var peers [3]*fabric.Endpoint
	for i := range peers {
		peers[i] = d.endpoint(a, d.at(0, port+i), fabric.EndpointOptions{})
	}
	send := func(from int, text string) error { return peers[from].Send(d.ctx, ep.Addr(), []byte(text)) }
	closed := func(peer int, kind error) {
		c := d.next(events)
		require(c.Kind == fabric.Closed && c.Conn.RemoteAddr() == peers[peer].Addr(), "the queue has a %v of %v", c.Kind, c.Conn)
		fails(c.Err, kind)
	}

	// A peer has its slot until its final event has been collected.
	succeeds(send(0, "first"))
	d.receives(ep, fabric.Addr{}, "first")
	fails(errOf(ep.Peer(peers[1].Addr())), fabric.ErrLimit, "MaxConns")
	succeeds(peers[0].Close())
	d.sleep(moment)
	fails(send(1, "refused"), fabric.ErrLimit, "MaxConns")
	closed(0, fabric.ErrShutdown)

	// One that has left messages has none. It stays in the table for a PeerTimeout, and its messages for good.
	succeeds(errors.Join(send(1, "early"), send(1, "late"), peers[1].Close()))
	d.sleep(moment)
	succeeds(send(2, "other"))
	d.receives(ep, peers[2].Addr(), "other")
	fails(errOf(ep.Peer(peers[1].Addr())), fabric.ErrLimit, "MaxConns")
	fails(ep.Send(d.ctx, peers[1].Addr(), nil), fabric.ErrLimit, "MaxConns")
	d.receives(ep, peers[1].Addr(), "early")
	d.sleep(drillTimeout - 4*moment)
	_, before := ep.Lookup(peers[1].Addr())
	d.sleep(4 * moment)
	_, after := ep.Lookup(peers[1].Addr())
	require(before && !after, "a peer that has left was in the table: %t, and then: %t", before, after)
	closed(1, fabric.ErrShutdown)
	d.receives(ep, peers[1].Addr(), "late")

	// What waits for an address goes to its next life, and what waits for a Conn does not.
	addr := peers[2].Addr()
	handle := must(ep.Peer(addr))
	succeeds(peers[2].Close())
	d.sleep(moment)
	require(handle.Info().State == fabric.StateIdle, "a peer with nothing to do is %s", handle.Info().State)
	stale := d.beside(func() { fails(errOf(handle.Recv(d.ctx, nil)), fabric.ErrRestarted) })
	moved := d.beside(func() { d.receives(ep, addr, "again") })
	sent := d.beside(func() { succeeds(ep.Send(d.ctx, addr, []byte("welcome"))) })
	d.sleep(moment / 10)
	require(handle.Info().State == fabric.StateConnecting, "a peer that is being dialled is %s", handle.Info().State)
	peers[2] = d.endpoint(a, addr.String(), fabric.EndpointOptions{})
	succeeds(send(2, "again"))
	d.receives(peers[2], fabric.Addr{}, "welcome")
	stale()
	moved()
	sent()
	d.run.Audit()
	closed(2, fabric.ErrRestarted)
}

// removals takes peers from an endpoint at awkward moments: with messages in doubt or unreceived, and in mid-handshake.
func (d *drill) removals() {
	a, b := d.open(0, fabric.Config{}), d.open(1, fabric.Config{})
	near, far := d.endpoint(a, d.at(0, port), fabric.EndpointOptions{WaitForListener: true}), d.endpoint(b, d.at(1, port), fabric.EndpointOptions{})
	if d.Buffer >= 64 { // a socket must take a message beside a heartbeat, with no acknowledgment
		d.loseByRemoval(newQueue(a), near, far)
	}

	// Remove discards the messages of a peer that has left, also once that is out of the table.
	succeeds(errors.Join(near.Send(d.ctx, far.Addr(), nil), near.Close()))
	d.sleep(drillTimeout + moment)
	require(b.Stats().BufferedBytes > 0 && far.Remove(near.Addr()), "a peer's message has gone with the peer")
	require(b.Stats().BufferedBytes == 0 && !far.Remove(near.Addr()), "a peer's message has outlived Remove")

	// An abort ends the accept that is under way.
	near = d.endpoint(a, d.at(0, port+1), fabric.EndpointOptions{})
	handle := must(far.Peer(near.Addr()))
	heal := d.Delay(d.hosts[1], d.hosts[0], moment/10)
	sent := d.beside(func() { _ = near.Send(d.within(5*moment), far.Addr(), nil) }) // it may be dialled again
	for began := d.Now(); handle.Info().State != fabric.StateConnecting; d.sleep(moment / 30) {
		require(d.Now()-began < 5*moment, "a peer that is being accepted is %s", handle.Info().State)
	}
	handle.Abort()
	require(b.Stats().PendingHandshakes == 0, "an accept has outlived its peer")
	heal()
	sent()

	// A libfabric peer that says that it is behind a firewall is never dialled.
	const firewall = 1
	hidden := fabric.AddrFrom(netip.AddrPortFrom(d.hosts[0].IPv4(), port+2))
	handle = must(far.Peer(hidden))
	data := append(binary.BigEndian.AppendUint16([]byte{1, firewall}, port+2), 0, 0, 0, 9)
	must(d.open(0, fabric.Config{Plain: true}).Dial(d.ctx, far.Addr().String(), fabric.DialOptions{Data: data})).Abort()
	d.sleep(moment)
	d.takes(0, func() { fails(handle.Send(d.ctx, nil), fabric.ErrUnreachable, "firewall") })
}

// loseByRemoval requires that sends wait until the fate of earlier ones is known. Then the first that can tell of the loss does so, and no other.
func (d *drill) loseByRemoval(q *fabric.Queue, near, far *fabric.Endpoint) {
	succeeds(near.Send(d.ctx, far.Addr(), []byte("first")))
	d.receives(far, near.Addr(), "first")
	d.sleep(moment / 4)
	heal := d.Partition(d.hosts[0], d.hosts[1])
	succeeds(near.Send(d.ctx, far.Addr(), nil))
	removed := d.beside(func() { near.Remove(far.Addr()) })
	d.sleep(drillTimeout / 2)
	send := func(id uint64, flags fabric.Flags, text string) fabric.Op {
		return fabric.Op{Kind: fabric.Send, ID: id, Endpoint: near, Addr: far.Addr(), Flags: flags, Buf: []byte(text)}
	}
	if d.dice.OneIn(3) { // they come afterwards
		removed()
	}
	must(q.Post(send(0, fabric.Expected, "reply"), send(1, 0, "refused"), send(2, 0, "next")))
	removed()
	c := d.next(q)
	require(c.ID == 1 && errors.Is(c.Err, fabric.ErrLost) && errors.Is(c.Err, fabric.ErrNotExecuted), "after a loss, send %d has ended with: %v", c.ID, c.Err)
	heal()
	c = must(far.Do(d.within(2*drillTimeout), fabric.Op{Kind: fabric.Recv, Buf: make([]byte, 8)}))
	require(c.N == len("reply") && c.Flags == fabric.Gap, "after a loss, %d bytes have come with the flags %v", c.N, c.Flags)
	d.receives(far, near.Addr(), "next")
}

// aliases has an endpoint meet one peer under two names.
func (d *drill) aliases() {
	natted := tappedHost{d.hosts[1], func(seams *core.Host) { seams.Sys = natSys{seams.Sys, map[core.FD]uint16{}} }}
	a, b := d.open(0, fabric.Config{}), d.open(1, fabric.Config{Host: natted})
	wildcard := fmt.Sprint(":", endpointPort)
	near := d.endpoint(a, wildcard, fabric.EndpointOptions{Advertise: d.at(0, endpointPort)})
	far := d.endpoint(b, wildcard, fabric.EndpointOptions{Advertise: d.at(1, endpointPort)})

	// An owner that cannot be reached in an eighth of PeerTimeout is taken for a guest. A later dial sets that right.
	heal := d.hosts[0].DropConnects()
	d.takes(drillTimeout/8, func() { succeeds(near.Send(d.ctx, far.Addr(), []byte("as a guest"))) })
	succeeds(near.Send(d.ctx, far.Addr(), []byte("taken over")))
	require(d.receives(far, fabric.Addr{}, "as a guest").Guest(), "a claim that could not be checked has been believed")
	heal()
	d.receives(far, near.Addr(), "taken over")
	succeeds(near.Send(d.ctx, far.Addr(), []byte("as the owner")))
	require(d.receives(far, fabric.Addr{}, "as the owner") == near.Addr(), "an owner is still a guest")

	for i, host := range d.hosts {
		alias := fabric.AddrFrom(netip.AddrPortFrom(host.IPv6(), endpointPort))
		d.takesUpTo(0, 2*moment, func() {
			err := near.Send(d.ctx, alias, nil)
			fails(err, fabric.ErrInvalid, "another address", "the endpoint "+d.at(i, endpointPort))
			fails(err, fabric.ErrNotExecuted)
		})
	}

	// A claim is checked once, and not again for each session.
	must(far.Peer(near.Addr()))
	for range 2 {
		near.Remove(far.Addr())
		succeeds(near.Send(d.within(moment), far.Addr(), []byte("once more")))
		require(d.receives(far, fabric.Addr{}, "once more") == near.Addr(), "an owner has become a guest")
		d.hosts[0].DropConnects()
	}
}

// An onNetwork is a kernel that shows one address as that of its connections' far ends, or of their near ends.
type onNetwork struct {
	core.Sys
	near, far *netip.Addr
}

func (s onNetwork) Accept(fd core.FD) (core.FD, netip.AddrPort, core.Errno) {
	accepted, from, errno := s.Sys.Accept(fd)
	return accepted, netip.AddrPortFrom(cmp.Or(*s.far, from.Addr()), from.Port()), errno
}

func (s onNetwork) LocalAddr(fd core.FD) (netip.AddrPort, core.Errno) {
	addr, errno := s.Sys.LocalAddr(fd)
	if !addr.Addr().IsUnspecified() {
		addr = netip.AddrPortFrom(cmp.Or(*s.near, addr.Addr()), addr.Port())
	}
	return addr, errno
}

// claims requires that a dialer cannot aim an endpoint's dials at an address which it could not reach by itself, unless it is
// trusted. A claim that its connection makes evident costs no dial.
func (d *drill) claims() {
	var secret []byte
	if d.dice.OneIn(4) {
		secret = []byte("sesame")
	}
	var source, unchanged netip.Addr
	dials := 0
	watched := tappedHost{d.hosts[1], func(seams *core.Host) {
		seams.Sys = onNetwork{seams.Sys, &unchanged, &source}
		seams.Life = func(o core.Observation) {
			if o.Step == core.Dialing {
				dials++
			}
		}
	}}
	moved := tappedHost{d.hosts[0], func(seams *core.Host) { seams.Sys = onNetwork{seams.Sys, &source, &unchanged} }}
	a := d.open(0, fabric.Config{Host: moved, Secret: secret})
	far := d.endpoint(d.open(1, fabric.Config{Host: watched, Secret: secret}), d.at(1, 0), fabric.EndpointOptions{})
	nameOf := func(advertised string) fabric.Addr {
		near := d.endpoint(a, ":0", fabric.EndpointOptions{Advertise: advertised})
		defer near.Abort()
		dials = 0
		succeeds(near.Send(d.ctx, far.Addr(), []byte("hello")))
		return d.receives(far, fabric.Addr{}, "hello")
	}
	const inserted, linkLocal = "192.168.0.2:7472", "fe80::1%sim9"
	must(far.Peer(fabric.AddrFrom(netip.MustParseAddrPort(inserted))))
	libfabric := d.endpoint(d.open(0, fabric.Config{Plain: true}), d.at(0, port), fabric.EndpointOptions{})
	for _, claim := range []struct {
		source, addr string
		checked      bool
	}{
		{"", d.at(0, 1024), true}, {"", d.at(0, 1023), false}, {"", "10.99.0.1:7472", true}, {"", "[fd99::1]:7472", true},
		{"", inserted, true}, {"", libfabric.Addr().String(), true}, {"", "192.168.0.1:7472", false}, {"", "203.0.113.1:7472", false},
		{"", "[fe80::2%sim9]:7472", false}, {linkLocal, "[fe80::2%sim9]:7472", true}, {"169.254.1.2", "169.254.1.1:7472", false},
		{"203.0.113.1", "203.0.113.1:7472", true}, {"203.0.113.1", "[fd99::1]:7472", false},
		{"127.0.0.1", "127.0.0.2:7473", true}, {"127.0.0.1", "203.0.113.1:7472", true}, {"127.0.0.1", "169.254.1.1:7472", false},
	} {
		source, _ = netip.ParseAddr(claim.source) // an empty one leaves the host's own
		from := nameOf(claim.addr)
		require(from.Guest() && (dials > 0) == (claim.checked || secret != nil), "the claim %v has led to %d dials, and the name %v", claim, dials, from)
	}
	source = netip.MustParseAddr(linkLocal)
	from := nameOf(linkLocal)
	require(!from.Guest() && from.AddrPort().Addr() == source && dials == 0, "an evident claim has led to %d dials, and the name %v", dials, from)
}
