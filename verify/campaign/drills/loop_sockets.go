package drills

import (
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/workload"
)

// An oddSys does what Linux does now and then, and the simulated kernel never.
type oddSys struct {
	core.Sys
	mirrored  netip.AddrPort // if valid, the local address of every socket
	multicast bool           // datagrams come to a group's address
	badSource core.Errno     // of a send that names its source
	failing   []core.Errno   // of the next accepts
	resets    int            // sockets that are to be reset when they close
	noDelays  int            // since the last accept
}

func (s *oddSys) LocalAddr(fd core.FD) (netip.AddrPort, core.Errno) {
	if s.mirrored.IsValid() {
		return s.mirrored, 0
	}
	return s.Sys.LocalAddr(fd)
}

func (s *oddSys) SetOption(fd core.FD, option core.Option, value int) core.Errno {
	if option == core.ResetOnClose {
		s.resets++
	}
	if option == core.NoDelay {
		s.noDelays++
	}
	return s.Sys.SetOption(fd, option, value)
}

func (s *oddSys) Accept(fd core.FD) (core.FD, netip.AddrPort, core.Errno) {
	if len(s.failing) > 0 {
		errno := s.failing[0]
		s.failing = s.failing[1:]
		return 0, netip.AddrPort{}, errno
	}
	accepted, from, errno := s.Sys.Accept(fd)
	if errno == 0 {
		s.noDelays = 0
	}
	return accepted, from, errno
}

func (s *oddSys) ReadPackets(fd core.FD, packets []core.Packet) (int, core.Errno) {
	faults := func(p core.Packet) bool { return &p.Buf[0] == &workload.Inaccessible(1)[0] }
	require(!slices.ContainsFunc(packets[1:], faults), "a buffer that faults is in the middle of a batch")
	n, errno := s.Sys.ReadPackets(fd, packets)
	if n > 0 && s.multicast {
		packets[0].Local = netip.MustParseAddr("224.0.0.1")
	}
	return n, errno
}

func (s *oddSys) WritePackets(fd core.FD, packets []core.Packet) (int, core.Errno) {
	require(!packets[0].Local.IsMulticast(), "a datagram is sent from a group's address")
	if s.badSource != 0 && packets[0].Local.IsValid() {
		return 0, s.badSource
	}
	return s.Sys.WritePackets(fd, packets)
}

// oddMeter returns a meter whose Fabric makes its system calls through an oddSys.
func (d *drill) oddMeter() (*meter, *oddSys) {
	sys := new(oddSys)
	return d.meter(meterRig{Config: fabric.Config{Spin: -1}, tap: func(m *meter, seams *core.Host) {
		sys.Sys, seams.Sys = m, d.exported.Sys(sys)
	}}), sys
}

// oddConnects requires that a lack of ports is told from a lack of addresses, and that a socket which has reached itself is reset.
func (d *drill) oddConnects() {
	m, sys := d.oddMeter()
	dial := func(to netip.AddrPort) error { return errOf(m.f.Dial(d.ctx, to.String(), fabric.DialOptions{})) }
	v4, v6 := netip.AddrPortFrom(d.hosts[0].IPv4(), port), netip.AddrPortFrom(d.hosts[0].IPv6(), port)
	for _, c := range []struct {
		to     netip.AddrPort
		errnos []syscall.Errno // of the connect, and of that of a UDP socket
		kind   error
	}{
		{v6, []syscall.Errno{syscall.EADDRNOTAVAIL}, fabric.ErrLimit}, {v6, []syscall.Errno{syscall.EADDRNOTAVAIL, syscall.EADDRNOTAVAIL}, fabric.ErrUnreachable},
		{v4, []syscall.Errno{syscall.EADDRNOTAVAIL, syscall.EADDRNOTAVAIL}, fabric.ErrLimit}, {v6, []syscall.Errno{syscall.EIO, syscall.EADDRNOTAVAIL}, fabric.ErrSystem},
	} {
		var traps []*sim.Trap
		for i, errno := range c.errnos {
			traps = append(traps, d.hosts[1].FailCall("connect", i+1, errno))
		}
		fails(dial(c.to), c.kind)
		for _, trap := range traps {
			trap.Disarm()
		}
	}
	fails(dial(v4), fabric.ErrRefused)
	require(sys.resets == 0, "a socket that has reached nobody has been reset")
	mute := must(d.hosts[0].Listen(port))
	defer mute.Close()
	sys.mirrored = v4
	fails(dial(v4), fabric.ErrRefused)
	require(sys.resets == 1, "a socket that has reached itself has not been reset")
}

// oddAccepts requires that an accept which is interrupted, or whose dialer has left, is repeated at once, but not for ever.
// A listener that has inherited its socket sets the options of each connection.
func (d *drill) oddAccepts() {
	const repeats = 4
	m, sys := d.oddMeter()
	for _, errno := range []syscall.Errno{syscall.EINTR, syscall.ECONNABORTED} {
		for _, failures := range []int{repeats, repeats + 1} {
			sys.failing = slices.Repeat([]core.Errno{core.Errno(errno)}, failures)
			m.clear()
			socket := d.dialRaw(m.listener.Addr().AddrPort())
			d.sleep(idealTrip)
			require(m.f.Stats().PendingHandshakes == 1 && len(m.polls) == 1+failures-repeats, "after %d failures, an accept has taken %d polls", failures, len(m.polls))
			socket.Close()
			m.rest()
		}
	}
	file, _, err := m.listener.HandOver()
	succeeds(err)
	m.listener = must(m.f.Listen(d.ctx, "", fabric.ListenOptions{File: file}))
	d.exported.Close(file)
	m.connect()
	require(sys.noDelays == 1, "a connection from an inherited socket may be subject to Nagle's algorithm")
}

// oddDatagrams requires that a listener on the wildcard still answers if it cannot do so from the address that was asked.
// A buffer that faults is read into by a call of its own.
func (d *drill) oddDatagrams() {
	m, sys := d.oddMeter()
	l := must(m.f.Listen(d.ctx, fmt.Sprint("tcp://:", port), fabric.ListenOptions{UDP: true}))
	for _, errno := range []core.Errno{0, core.EINVAL, core.ENETUNREACH, core.EADDRNOTAVAIL, core.ENODEV, core.EPERM} {
		sys.multicast, sys.badSource = errno == 0, errno
		kind := fabric.ErrTimeout
		if errno != core.EPERM {
			kind = fabric.ErrRejected
			d.beside(func() { succeeds(must(l.Next(d.ctx)).Reject(nil)) })
		}
		fails(errOf(m.peer.Dial(d.ctx, d.at(1, port), fabric.DialOptions{UDP: true, Timeout: loopStandby})), kind)
	}
	opts, q := fabric.EndpointOptions{Datagram: true}, newQueue(m.f)
	ours, theirs := d.endpoint(m.f, d.at(1, 0), opts), d.endpoint(m.peer, d.at(0, 0), opts)
	for _, buf := range [][]byte{{0}, {0}, workload.Inaccessible(1), {0}} {
		must(q.Post(fabric.Op{Kind: fabric.Recv, Endpoint: ours, Buf: buf}))
	}
	for _, kind := range []error{nil, nil, fabric.ErrFault, nil} {
		succeeds(theirs.Send(d.ctx, ours.Addr(), []byte{1}))
		fails(d.next(q).Err, kind)
	}
}

// deadHost requires that the kernel's word is taken for the silence of a peer that sends no heartbeats.
func (d *drill) deadHost() {
	const timeout = 10 * drillTimeout // it outlasts several retransmissions
	m := d.meter(meterRig{Config: fabric.Config{Spin: -1, PeerTimeout: timeout}, plain: true})
	defer d.Partition(d.hosts[0], d.hosts[1])()
	succeeds(m.ours.Send(d.ctx, nil))
	d.takesUpTo(timeout*8/10, timeout+moment, func() { fails(errOf(m.ours.Recv(d.ctx, nil)), fabric.ErrUnreachable, "has not answered") })
}
