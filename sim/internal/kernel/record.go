package kernel

import (
	"hash/crc32"
	"slices"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim/internal/dice"
)

// A Call is a method of core.Sys or core.Poller that can fail.
type Call uint8

const (
	callSocket Call = iota
	callSetOption
	callBind
	callListen
	callAccept
	callConnect
	callSocketError
	callLocalAddr
	callPeerAddr
	callSilence
	callRead
	callWrite
	callReadPackets
	callWritePackets
	callCloseWrite
	callClose
	callNewPoller
	callAdd
	callModify
	callRemove
	callPoll
	numCalls
)

var callNames = [numCalls]string{
	"socket", "setsockopt", "bind", "listen", "accept", "connect", "so_error", "getsockname", "getpeername",
	"tcp_info", "read", "write", "recvmmsg", "sendmmsg", "shutdown", "close", "epoll_create", "epoll_add",
	"epoll_mod", "epoll_del", "epoll_wait",
}

func (c Call) String() string { return callNames[c] }

// CallNamed is the inverse of String.
func CallNamed(name string) (Call, bool) {
	i := slices.Index(callNames[:], name)
	return Call(max(i, 0)), i >= 0
}

// An Event is one entry of the trace. Package sim documents its fields.
type Event struct {
	Time                core.Time
	Host, Peer          string
	Call, Packet, Fault string
	FD                  core.FD
	N                   int
	Errno               string
}

// A Record sums up the events so far.
type Record struct {
	Events, Packets int
	Calls           [numCalls]int
	Faults          [numFaults]int
	Hash            uint64
}

// Record returns the sums.
func (n *Network) Record() Record { return n.record }

// The classes of event, as the hash tells them apart.
const (
	classCall = iota << 8
	classPacket
	classFault
)

func (m *Machine) count(kind int, detail uint64) {
	r := &m.net.record
	r.Events++
	r.Hash = dice.Mix(dice.Mix(r.Hash+uint64(m.net.Clock.Now()), uint64(m.id)<<16|uint64(kind)), detail)
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (n *Network) hashBytes(data []byte) {
	n.record.Hash = dice.Mix(n.record.Hash, uint64(crc32.Checksum(data, castagnoli)))
}

func (m *Machine) noteCall(c Call, fd core.FD, n int, errno core.Errno) {
	m.net.record.Calls[c]++
	m.count(classCall|int(c), uint64(fd)<<40^uint64(errno)<<28^uint64(n))
	if trace := m.net.Trace; trace != nil {
		e := Event{Time: m.net.Clock.Now(), Host: m.name, Call: c.String(), FD: fd, N: n}
		if errno != 0 {
			e.Errno = errno.Name()
		}
		trace(e)
	}
}

func (l *link) notePacket(kind packetKind, n int) {
	net := l.to.net
	net.record.Packets++
	l.to.count(classPacket|int(kind), uint64(l.from.id)<<32|uint64(n))
	if net.Trace != nil {
		net.Trace(Event{Time: net.Clock.Now(), Host: l.to.name, Peer: l.from.name, Packet: packetNames[kind], FD: noFD, N: n})
	}
}

// Note records a fault that happens outside the kernel.
func (m *Machine) Note(f Fault) { m.noteFault(f, "") }

func (m *Machine) noteFault(f Fault, peer string) {
	m.net.record.Faults[f]++
	m.count(classFault|int(f), 0)
	if trace := m.net.Trace; trace != nil {
		trace(Event{Time: m.net.Clock.Now(), Host: m.name, Peer: peer, Fault: f.String(), FD: noFD})
	}
}
