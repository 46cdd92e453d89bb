package kernel

import (
	"net/netip"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/sim/internal/clock"
)

// A state is a TCP state, without the closing ones. The flags of a conn stand for those.
type state uint8

const (
	synSent state = iota
	synReceived
	established
	closed
)

// A conn is one end of a TCP connection. It can outlive its descriptor.
//
// This file has what the program sees of it. Offsets count bytes from 0, and a FIN
// takes one more, as in TCP.
type conn struct {
	*socket
	state  state
	remote netip.AddrPort
	link   *link
	peer   *conn     // the end whose segments it takes
	parent *listener // until the handshake is done
	answer *conn     // the end that its SYN made
	err    core.Errno

	latency     time.Duration
	lastArrival core.Time // of its segments, which stay in order
	doomed      bool      // all its SYNs vanish
	deafUntil   core.Time // segments that come to it vanish until then
	lateUntil   core.Time // those that it sends take lateBy longer until then
	lateBy      time.Duration
	orphan      bool // its descriptor is closed

	out               pipe
	sendBuffer        int
	acked, sent, edge int64 // edge is where the peer's window ends
	finQueued         bool
	records           records

	receiveWindow     int
	received, offered int64 // offered is the last edge that it told the peer
	finReceived       bool

	retry, keep      clock.Timer
	backoff, retries int // doublings of the timeout, and tries since the last answer
	heard            core.Time

	inMachine, inListener list.Node[conn]
}

func newConn(s *socket, l *link, remote netip.AddrPort, latency time.Duration) *conn {
	c := &conn{
		socket: s, link: l, remote: remote, latency: latency,
		sendBuffer: l.buffer(), receiveWindow: l.buffer(), heard: s.machine.net.Clock.Now(),
	}
	if s.receiveBuffer > 0 {
		c.receiveWindow = min(c.receiveWindow, s.receiveBuffer)
	}
	c.retry.Fire = c.timedOut
	s.conn = c
	s.machine.conns.Push(&c.inMachine, c)
	return c
}

func (s *socket) connect(addr netip.AddrPort) core.Errno {
	l, source, remote, errno := s.machine.route(s, s.local.Addr(), addr)
	if errno != 0 {
		return errno
	}
	s.local = netip.AddrPortFrom(source, s.local.Port())
	if errno := s.autobind(); errno != 0 {
		return errno
	}
	c := newConn(s, l, remote, l.latency())
	c.doomed = l.suffers(ConnectTimeout)
	c.sendSyn()
	return 0
}

func (c *conn) events() core.Events {
	if c.state == synSent {
		return 0
	}
	noInput, noOutput := c.finReceived || c.state == closed, c.finQueued || c.state == closed
	// Linux wakes a writer once a third of the buffer is free.
	roomy := c.room() >= max(1, int(c.out.written-c.acked)/2)
	return when(noInput, core.Readable|core.PeerClosed) | when(c.unread() > 0, core.Readable) |
		when(noOutput || roomy, core.Writable) | when(noInput && noOutput, core.Broken)
}

func (c *conn) takeError() core.Errno {
	errno := c.err
	c.err = 0
	return errno
}

func (c *conn) unread() int {
	if c.peer == nil {
		return 0
	}
	return int(c.received - c.peer.out.read)
}

// whyNoInput returns the result of a read that finds no data. Zero means EOF.
func (c *conn) whyNoInput() core.Errno {
	switch {
	case c.finReceived:
		return 0
	case c.state == closed:
		return c.takeError()
	default:
		return core.EAGAIN
	}
}

func (c *conn) read(bufs [][]byte, n int) {
	c.peer.out.take(bufs, n)
	// A window is announced once it has opened by half.
	if c.state == established && !c.finReceived && c.window()-c.offered >= int64(c.receiveWindow+1)/2 {
		c.transmit(ack, 0, 0)
	}
}

// window returns the offset up to which c has room.
func (c *conn) window() int64 { return c.received + int64(c.receiveWindow-c.unread()) }

// room returns how many bytes a write can take.
func (c *conn) room() int {
	if c.unsentLimit > 0 && c.out.written-c.sent >= int64(c.unsentLimit) {
		return 0
	}
	return c.sendBuffer - int(c.out.written-c.acked)
}

// whyNoOutput returns the error of a write, or zero if it can take a byte.
func (c *conn) whyNoOutput() core.Errno {
	switch {
	case c.err != 0:
		return c.takeError()
	case c.state == closed || c.finQueued:
		return core.EPIPE
	case c.state != established || c.room() <= 0:
		return core.EAGAIN
	default:
		return 0
	}
}

func (c *conn) write(bufs [][]byte, n int) {
	if data := c.out.put(bufs, n); !c.inspect(data) {
		c.machine.net.hashBytes(data)
	}
	c.push()
}

func (c *conn) closeWrite() {
	if c.state == synSent {
		c.finish(core.ECONNRESET)
		return
	}
	c.finQueued = true
	c.push()
	c.changed()
}

// close is what closing the descriptor does.
func (c *conn) close() {
	c.orphan = true
	if c.state != established || c.unread() > 0 || c.resetOnClose {
		c.abort(0)
	} else {
		c.closeWrite()
	}
}

// abort ends c, and tells the peer.
func (c *conn) abort(errno core.Errno) {
	if c.state == established || c.state == synReceived {
		c.transmit(rst, 0, 0)
	}
	c.finish(errno)
}

// finish ends c without telling the peer. What c has received stays readable.
func (c *conn) finish(errno core.Errno) {
	if c.state == closed {
		return
	}
	if c.state == synReceived {
		c.inListener.Remove()
	}
	c.state, c.err = closed, errno
	c.machine.net.Clock.Stop(&c.retry)
	c.machine.net.Clock.Stop(&c.keep)
	c.inMachine.Remove()
	c.changed()
}

func (c *conn) silence() core.Silence {
	return core.Silence{For: c.machine.net.Clock.Now().Sub(c.heard).Truncate(time.Millisecond), Retries: c.retries}
}
