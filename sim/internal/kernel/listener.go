package kernel

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
)

// maxHalfOpen bounds the handshakes that a listener has answered and not finished.
const maxHalfOpen = 1 << 16

// A listener holds the connections that the program has not accepted.
type listener struct {
	*socket
	backlog         int
	halfOpen, queue list.List[conn]
}

func (s *socket) listen(backlog int) core.Errno {
	if s.kind != core.TCP || s.conn != nil {
		return core.EINVAL
	}
	if errno := s.autobind(); errno != 0 {
		return errno
	}
	if s.machine.taken(s, s.local) {
		return core.EADDRINUSE
	}
	if s.listener == nil {
		s.listener = &listener{socket: s}
	}
	s.listener.backlog = min(backlog, s.machine.maxBacklog)
	return 0
}

// full reports whether the accept queue is full. As on Linux, it holds one more than the
// backlog.
func (l *listener) full() bool { return l.queue.Len() > l.backlog }

// sendSyn sends this end's part of the handshake, first or again.
func (c *conn) sendSyn() {
	if c.state == synReceived {
		c.transmit(synAck, 0, 0)
	} else if !c.doomed {
		c.transmit(syn, 0, 0)
	}
	c.startTimer(synTimeout)
}

func (m *Machine) gotSyn(g *segment) {
	dialer := g.from
	s := m.receiver(core.TCP, dialer.remote)
	switch {
	case m.deaf > 0:
	case dialer.answer != nil && dialer.answer.state != closed:
		dialer.answer.transmit(synAck, 0, 0)
	case dialer.local == dialer.remote && dialer.state == synSent:
		dialer.gotSynAck(g) // its ephemeral port is the one it dialled
	case s == nil || m.hostile > 0:
		g.refuse()
	case !s.listener.full() && s.listener.halfOpen.Len() < maxHalfOpen:
		accepted := &socket{machine: m, family: s.family, kind: core.TCP, local: dialer.remote, options: s.options}
		c := newConn(accepted, m.linkTo(g.link.from), dialer.local, dialer.latency)
		c.state, c.parent, c.peer, c.edge = synReceived, s.listener, dialer, g.edge
		dialer.answer = c
		s.listener.halfOpen.Push(&c.inListener, c)
		c.sendSyn()
	}
}

func (c *conn) gotSynAck(g *segment) {
	c.peer, c.edge = g.from, g.edge
	c.establish()
	c.transmit(ack, 0, 0)
	c.changed()
}

func (c *conn) establish() {
	c.state, c.parent, c.retries, c.backoff = established, nil, 0, 0
	c.heard = c.machine.net.Clock.Now()
	c.machine.net.Clock.Stop(&c.retry)
	c.startKeepAlive()
}

// admit finishes c's handshake, if there is room. If not, the dialer believes that it
// is connected, and what it sends is ignored for now.
func (l *listener) admit(c *conn) bool {
	if l.full() {
		return false
	}
	c.establish()
	l.queue.Push(&c.inListener, c)
	l.changed()
	return true
}

// drop resets a connection that waits to be accepted.
func (l *listener) drop(c *conn) {
	c.inListener.Remove()
	c.abort(0)
}

func (l *listener) close() {
	for l.queue.Len() > 0 {
		l.drop(l.queue.Front())
	}
	for l.halfOpen.Len() > 0 {
		l.halfOpen.Front().finish(0)
	}
}
