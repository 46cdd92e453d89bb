package drills

import (
	"errors"
	"fmt"
	"net/netip"
	"syscall"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/verify/workload"
)

// datagrams covers, over UDP or on a NIC, what the endpoint refuses, and how it finds a peer that has moved.
func (d *drill) datagrams() {
	a, b := d.open(0, fabric.Config{}), d.open(1, fabric.Config{})
	scheme, opts := workload.Pick(d.dice, "", "rdma://"), fabric.EndpointOptions{Datagram: true}
	if scheme != "" {
		if abandoned, err := a.Endpoint(d.within(workload.Scale(d.dice, moment/200)), scheme+d.at(0, port), opts); err == nil {
			succeeds(abandoned.Close())
		} else {
			fails(err, fabric.ErrTimeout)
		}
		d.sleep(moment)
	}
	near, far := d.endpoint(a, scheme+d.at(0, port), opts), d.endpoint(b, scheme+d.at(1, port), opts)
	to, two := far.Addr(), [][]byte{{1}, {2}}
	for _, op := range []fabric.Op{
		{Kind: fabric.Send, Addr: to, Flags: fabric.Tagged}, {Kind: fabric.Send, Addr: to, Bufs: two}, {Kind: fabric.Peek}, {Kind: fabric.Recv, Addr: to},
	} {
		fails(errOf(near.Do(d.ctx, op)), errors.ErrUnsupported, "a datagram endpoint")
	}
	fails(near.Send(d.ctx, to.WithLane(1), nil), fabric.ErrInvalid)
	fails(near.Send(d.ctx, to, make([]byte, fabric.MaxDatagram+1)), fabric.ErrLimit, "MaxDatagram")
	fails(near.Send(d.ctx, to, workload.Inaccessible(8)), fabric.ErrFault)

	// A buffer that faults costs only its own datagram, also in the middle of a batch.
	q, bufs := newQueue(b), [][]byte{make([]byte, 1), workload.Inaccessible(1), make([]byte, 1)}
	var receives []fabric.Op
	for _, buf := range bufs {
		receives = append(receives, fabric.Op{Kind: fabric.Recv, Endpoint: far, Buf: buf})
	}
	if scheme == "" && d.Buffer <= 1<<10 { // the socket cannot hold them all
		receives = receives[must(q.Post(receives...)):]
	}
	for i := range bufs {
		succeeds(near.Send(d.ctx, to, []byte{byte(i)}))
		d.sleep(moment / 10)
	}
	must(q.Post(receives...))
	succeeds(d.next(q).Err)
	fails(d.next(q).Err, fabric.ErrConsumed)
	require(d.next(q).Addr == near.Addr() && bufs[2][0] == 2, "datagram %d has come third", bufs[2][0])

	succeeds(near.Send(d.ctx, to, []byte("too long")))
	cut, err := far.Do(d.ctx, fabric.Op{Kind: fabric.Recv, Buf: bufs[0]})
	require(cut.N == 1 && errors.Is(err, fabric.ErrTruncated) && errors.Is(err, fabric.ErrConsumed), "a long datagram has come as %+v", cut)
	d.Audits.Audit(near, far)

	succeeds(far.Close())
	fails(far.Send(d.ctx, near.Addr(), nil), fabric.ErrClosed)
	d.sleep(drillTimeout + moment)
	far = d.endpoint(b, scheme+d.at(1, port), opts)
	succeeds(near.Send(d.ctx, to, []byte("moved")))
	d.receives(far, fabric.Addr{}, "moved")

	// An endpoint on a wildcard answers each peer from the address that the peer has used.
	both := d.endpoint(b, fmt.Sprint(":", endpointPort), fabric.EndpointOptions{Datagram: true, Advertise: d.at(1, endpointPort)})
	asker := d.endpoint(a, fmt.Sprint(":", endpointPort), fabric.EndpointOptions{Datagram: true, Advertise: d.at(0, endpointPort)})
	d.hosts[0].FailCall("epoll_add", 1, syscall.ENOMEM) // this costs one receive, and the next tries again
	fails(errOf(asker.Do(d.within(moment), fabric.Op{Kind: fabric.Recv})), syscall.ENOMEM)
	for _, ip := range []netip.Addr{d.hosts[1].IPv6(), d.hosts[1].IPv4()} {
		asked := fabric.AddrFrom(netip.AddrPortFrom(ip, endpointPort))
		succeeds(asker.Send(d.ctx, asked, []byte("who?")))
		succeeds(both.Send(d.ctx, d.receives(both, fabric.Addr{}, "who?"), []byte("me")))
		require(d.receives(asker, fabric.Addr{}, "me") == asked, "the answer has not come from %v", asked)
	}
	d.datagramSources()
}

// A mailbox is a kernel whose datagrams a drill puts in and takes out. It tells no poller of them.
type mailbox struct {
	core.Sys
	in, out core.Packet
}

func (m *mailbox) ReadPackets(fd core.FD, packets []core.Packet) (int, core.Errno) {
	if !m.in.Addr.IsValid() {
		return m.Sys.ReadPackets(fd, packets)
	}
	packets[0].Addr, packets[0].Local, packets[0].Len, m.in = m.in.Addr, m.in.Local, 0, core.Packet{}
	return 1, 0
}

func (m *mailbox) WritePackets(_ core.FD, packets []core.Packet) (int, core.Errno) {
	m.out = packets[0]
	return 1, 0
}

// datagramSources requires that an endpoint on a wildcard sends from the address that a peer has last used, or else from the
// advertised one if that can reach the peer. Its queue polls, and so must read the socket without being told to.
func (d *drill) datagramSources() {
	box := new(mailbox)
	f := d.open(1, fabric.Config{Host: tappedHost{d.hosts[1], func(seams *core.Host) { box.Sys, seams.Sys = seams.Sys, box }}})
	q, own := must(f.NewQueue(fabric.QueueOptions{BusyPoll: true})), d.hosts[1].IPv4().String()
	endpoints := map[string]*fabric.Endpoint{}
	for _, c := range []struct{ advertised, peer, used, source string }{
		{own, "10.9.0.1", "", own}, {own, "127.0.0.2", "", own}, {own, "fd09::1", "", ""}, {own, "224.0.0.1", "", ""},
		{own, "10.9.0.1", "10.8.0.1", "10.8.0.1"}, {own, "10.9.0.2", "10.8.0.2", "10.8.0.2"}, {own, "10.9.0.3", "10.8.0.3", "10.8.0.3"},
		{own, "10.9.0.1", "", "10.8.0.1"}, {own, "10.9.0.1", "10.8.0.1", "10.8.0.1"}, {own, "10.9.0.1", "0.0.0.0", "10.8.0.1"},
		{own, "10.9.0.1", own, own}, {own, "fe80::2%sim9", "fe80::1%sim9", "fe80::1%sim9"},
		{"127.0.0.1", "127.0.0.2", "", "127.0.0.1"}, {"127.0.0.1", "10.9.0.1", "", ""},
		{d.hosts[1].IPv6().String(), "fe80::2%sim9", "", ""},
	} {
		if endpoints[c.advertised] == nil {
			endpoints[c.advertised] = d.endpoint(f, ":0", fabric.EndpointOptions{Datagram: true, Advertise: c.advertised})
		}
		ep, peer := endpoints[c.advertised], netip.AddrPortFrom(netip.MustParseAddr(c.peer), port)
		if c.used != "" {
			must(q.Post(fabric.Op{Kind: fabric.Recv, Endpoint: ep}))
			box.in = core.Packet{Addr: peer}
			if used := netip.MustParseAddr(c.used); !used.IsUnspecified() { // the kernel may not say
				box.in.Local = used
			}
			var done [1]fabric.Completion
			must(q.Wait(d.within(moment/1000), done[:], 1))
			require(done[0].Addr.AddrPort() == peer, "a datagram from %v has come from %v", peer, done[0].Addr)
		}
		succeeds(ep.Send(d.ctx, fabric.AddrFrom(peer), nil))
		source, _ := netip.ParseAddr(c.source) // an empty one leaves the choice to the kernel
		require(box.out.Local == source, "in the case %v, a datagram has gone from %v", c, box.out.Local)
	}
}
