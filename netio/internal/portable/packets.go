package portable

import (
	"net"
	"net/netip"

	"github.com/fabric/fabric/internal/core"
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
	err  error
}

func (k *socket) bindPackets(network string, addr netip.AddrPort) error {
	conn, err := net.ListenUDP(network, net.UDPAddrFromAddrPort(addr))
	if err != nil {
		return err
	}
	if size := k.options[core.ReceiveBuffer]; size > 0 {
		_ = conn.SetReadBuffer(size) // it works without
	}
	k.packets, k.local = &packets{conn: conn}, conn.LocalAddr().(*net.UDPAddr).AddrPort()
	go k.receivePackets()
	return nil
}

func (k *socket) receivePackets() {
	p, buf := k.packets, make([]byte, maxDatagram)
	for closed := false; !closed; {
		n, from, err := p.conn.ReadFromUDPAddrPort(buf)
		k.mu.Lock()
		d := &p.ring[(p.first+p.queued)%maxQueued]
		*d = datagram{append(d.data[:0], buf[:max(n, 0)]...), from, err}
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
		copy(into[n].Buf, d.data)
		into[n].Addr, into[n].Len = d.from, len(d.data)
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
		switch _, err := conn.WriteToUDPAddrPort(packet.Buf, packet.Addr); {
		case err != nil && n == 0:
			return 0, errnoOf(err)
		case err != nil:
			return n, 0
		}
	}
	return len(from), 0
}
