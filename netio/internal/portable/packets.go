package portable

import (
	"net"
	"net/netip"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/usermem"
	"github.com/fabric/fabric/netio/internal/pktinfo"
)

const (
	// maxQueued bounds the datagrams that have been read ahead. Others wait in the kernel.
	maxQueued   = 2 * core.MaxPackets
	maxDatagram = 64 << 10
)

// packets is a UDP socket.
type packets struct {
	conn          *net.UDPConn
	ring          [maxQueued]datagram
	first, queued int
}

func (p *packets) pop() { p.first, p.queued = (p.first+1)%maxQueued, p.queued-1 }

// A datagram is the result of one read.
type datagram struct {
	data []byte
	from netip.AddrPort
	to   netip.Addr
	err  error
}

func (k *socket) bindPackets(network string, addr netip.AddrPort) error {
	conn, err := net.ListenUDP(network, net.UDPAddrFromAddrPort(addr))
	if err == nil {
		k.startPackets(conn)
	}
	return err
}

// findRoute stands in for a UDP socket's connect, which the driver uses only to test for a route.
func findRoute(to netip.AddrPort) core.Errno {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to))
	if err == nil {
		conn.Close()
	}
	return errnoOf(err)
}

func (k *socket) startPackets(conn *net.UDPConn) {
	if raw, err := conn.SyscallConn(); err == nil && conn.LocalAddr().(*net.UDPAddr).IP.IsUnspecified() {
		// Where these fail, the kernel picks the source of each answer.
		_ = raw.Control(func(fd uintptr) { _, _ = pktinfo.Enable(fd, false), pktinfo.Enable(fd, true) })
	}
	if size := k.options[core.ReceiveBuffer]; size > 0 {
		_ = conn.SetReadBuffer(size) // it works without
	}
	k.packets, k.local = &packets{conn: conn}, conn.LocalAddr().(*net.UDPAddr).AddrPort()
	go k.receivePackets()
}

func (k *socket) receivePackets() {
	p, buf := k.packets, make([]byte, maxDatagram)
	var control pktinfo.Buffer
	for closed := false; !closed; {
		if k.unblock != nil {
			k.unblock()
		}
		n, controlSize, _, from, err := p.conn.ReadMsgUDPAddrPort(buf, control.Bytes())
		k.mu.Lock()
		d := &p.ring[(p.first+p.queued)%maxQueued]
		*d = datagram{append(d.data[:0], buf[:max(n, 0)]...), from, control.Destination(max(controlSize, 0)), err}
		p.queued++
		for k.stir(); p.queued == maxQueued && !k.closed; {
			k.changed.Wait()
		}
		closed = k.closed
		k.mu.Unlock()
	}
}

func (s *sys) ReadPackets(fd core.FD, into []core.Packet) (n int, _ core.Errno) {
	k := s.lock(fd)
	defer k.mu.Unlock()
	defer k.stir()
	p := k.packets
	for ; n < len(into) && p.queued > 0 && p.ring[p.first].err == nil; n++ {
		d := &p.ring[p.first]
		if !usermem.Copy(into[n].Buf, d.data) {
			d.err = core.EFAULT.System()
			break
		}
		into[n].Addr, into[n].Local, into[n].Len = d.from, d.to, len(d.data)
		p.pop()
	}
	switch {
	case n > 0:
		return n, 0
	case p.queued == 0:
		return 0, core.EAGAIN
	}
	err := p.ring[p.first].err
	p.pop()
	return 0, errnoOf(err)
}

// WritePackets can block, though only until the interface has room.
func (s *sys) WritePackets(fd core.FD, from []core.Packet) (int, core.Errno) {
	k := s.lock(fd)
	conn := k.packets.conn
	k.mu.Unlock()
	for n, packet := range from {
		switch err := writePacket(conn, packet); {
		case err != nil && n == 0:
			return 0, errnoOf(err)
		case err != nil:
			return n, 0
		}
	}
	return len(from), 0
}

func writePacket(conn *net.UDPConn, packet core.Packet) (err error) {
	var control pktinfo.Buffer
	if size := control.SetSource(packet.Local); size > 0 {
		_, _, err = conn.WriteMsgUDPAddrPort(packet.Buf, control.Bytes()[:size], packet.Addr)
	} else {
		_, err = conn.WriteToUDPAddrPort(packet.Buf, packet.Addr)
	}
	return err
}
