package drills

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/netip"
	"sync"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/verify/campaign/internal/graft"
	"github.com/fabric/fabric/verify/tlstest"
)

// aliases has an endpoint meet one peer under two names.
func (d *drill) aliases() {
	natted := tappedHost{d.hosts[1], func(seams *core.Host) { seams.Sys = graft.NAT(seams.Sys, endpointPort) }}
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

	succeeds(near.Send(d.ctx, near.Addr(), []byte("unharmed")))
	d.receives(near, near.Addr(), "unharmed")

	// A claim is checked once, and not again for each session.
	must(far.Peer(near.Addr()))
	again := func() {
		near.Remove(far.Addr())
		succeeds(near.Send(d.within(moment), far.Addr(), []byte("once more")))
		require(d.receives(far, fabric.Addr{}, "once more") == near.Addr(), "an owner has become a guest")
	}
	again()
	defer d.hosts[0].DropConnects()()
	again()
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
	relabelled := tappedHost{d.hosts[1], func(seams *core.Host) { seams.Sys = onNetwork{seams.Sys, &unchanged, &source} }}
	watched := observing(relabelled, func(o core.Observation) {
		if o.Step == core.Dialing {
			dials++
		}
	})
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
		{"", "[2001:db8::1]:7472", false}, {"", "127.0.0.2:7473", false},
		{"", "[fe80::2%sim9]:7472", false}, {linkLocal, "[fe80::2%sim9]:7472", true}, {"169.254.1.2", "169.254.1.1:7472", false},
		{"203.0.113.1", "203.0.113.1:7472", true}, {"203.0.113.1", "[fd99::1]:7472", false},
		{"127.0.0.1", "127.0.0.2:7473", true}, {"127.0.0.1", "203.0.113.1:7472", true}, {"127.0.0.1", "169.254.1.1:7472", false},
	} {
		source, _ = netip.ParseAddr(claim.source) // an empty one leaves the host's own
		from := nameOf(claim.addr)
		named := from.AddrPort().Addr().WithZone("") == netip.MustParseAddrPort(claim.addr).Addr().WithZone("")
		require(from.Guest() && named && (dials > 0) == (claim.checked || secret != nil), "the claim %v has led to %d dials, and the name %v", claim, dials, from)
	}
	source = netip.Addr{}
	d.silentClaim(a, far, &dials)
	source = netip.MustParseAddr(linkLocal)
	from := nameOf(linkLocal)
	require(!from.Guest() && from.AddrPort().Addr() == source && dials == 0, "an evident claim has led to %d dials, and the name %v", dials, from)
}

// silentClaim claims an address that takes connections, and never answers. That check lasts half of PeerTimeout, is made once for
// a guest that the program has inserted, and does not outlast its dialer.
func (d *drill) silentClaim(a *fabric.Fabric, far *fabric.Endpoint, dials *int) {
	defer must(d.hosts[0].Listen(port + 2)).Close()
	opts := fabric.EndpointOptions{Advertise: d.at(0, port+2)}
	near := d.endpoint(a, ":0", opts)
	d.takes(drillTimeout/2, func() { succeeds(near.Send(d.ctx, far.Addr(), []byte("first"))) })
	guest := d.receives(far, fabric.Addr{}, "first")
	must(far.Peer(guest))
	near.Remove(far.Addr())
	*dials = 0
	succeeds(near.Send(d.ctx, far.Addr(), []byte("second")))
	d.receives(far, guest, "second")
	succeeds(far.Send(d.ctx, guest, []byte("reply")))
	d.receives(near, far.Addr(), "reply")
	succeeds(near.Close())
	d.settleAndAudit()
	fails(far.Send(d.ctx, guest, nil), fabric.ErrUnreachable, "not known to listen")
	require(*dials == 0, "a guest that is known has cost %d dials", *dials)

	if d.Buffer < roomyBuffer { // the dialer may have no room to say that it gives up
		return
	}
	idle := d.hosts[1].Descriptors()
	near = d.endpoint(a, ":0", opts)
	fails(near.Send(d.within(moment), far.Addr(), nil), fabric.ErrTimeout)
	near.Abort()
	d.settleAndAudit()
	require(d.hosts[1].Descriptors() <= idle, "the check of a claim has outlasted its dialer")
}

// peerCertificates has a hub's certificate, and two of different subjects for its peer. Making them takes longer than a drill.
var peerCertificates = sync.OnceValue(func() (issued [3]tls.Certificate) {
	for i, name := range []string{"hub", "peer", "other"} {
		issued[i] = tlstest.NewAuthority("drills").Issue(name, "cluster")
	}
	return issued
})

// certifiedNames requires that with TLS a name, and a Conn, belong to one certificate. Handshakes are dear, so the dice choose one case.
func (d *drill) certifiedNames() {
	issued := peerCertificates()
	config := func(listensAs int, dialsAs *int) *tls.Config {
		pool := x509.NewCertPool()
		for _, c := range issued { // this spares the check of their signatures
			pool.AddCert(c.Leaf)
		}
		return &tls.Config{
			Certificates:         issued[listensAs : listensAs+1],
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &issued[*dialsAs], nil },
			RootCAs:              pool, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert, ServerName: "cluster",
			CurvePreferences: []tls.CurveID{tls.CurveP256}, // the quickest
		}
	}
	const renamed, anonymous, impostor = 0, 1, 2
	story, dialsAs := d.dice.Below(3), 1
	hub, peer := fabric.EndpointOptions{TLS: config(0, new(0))}, fabric.EndpointOptions{TLS: config(1, &dialsAs)}
	switch story {
	case anonymous:
		hub.TLS.ClientAuth = tls.NoClientCert
	case impostor:
		dialsAs, peer.Advertise = 2, d.hosts[1].IPv6().String()
	}
	p := d.endpointPair(fabric.Config{NoResume: true})
	p.near, p.far = d.endpoint(p.a, d.at(0, 0), hub), d.endpoint(p.b, ":0", peer)
	first := p.insert()
	got := p.pass(p.far, p.near)
	require(got.Addr.Guest() == (story == impostor), "in case %d, a message has come from %v", story, got.Addr)
	p.reset()
	d.settleAndAudit()
	switch story {
	case renamed:
		dialsAs = 2
		require(p.pass(p.far, p.near).Conn != first, "a peer with another certificate has the same Conn")
	case anonymous:
		p.pass(p.near, p.far)
		require(p.insert() == first, "a peer that was not asked for its certificate has got another Conn by showing it")
	}
}
