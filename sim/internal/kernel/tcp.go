package kernel

import (
	"time"

	"github.com/fabric/fabric/internal/core"
)

// Linux's timers and bounds.
const (
	synTimeout    = time.Second
	minTimeout    = 200 * time.Millisecond
	maxTimeout    = 120 * time.Second
	maxBackoff    = 10 // doublings, after which any timeout is maxTimeout
	synRetries    = 6
	synAckRetries = 5
	dataRetries   = 15
	finTimeout    = time.Minute // how long an orphan waits for the peer's FIN
)

// end returns the offset after all that c has to send.
func (c *conn) end() int64 {
	if c.finQueued {
		return c.out.written + 1
	}
	return c.out.written
}

// finished reports whether both FINs have arrived.
func (c *conn) finished() bool { return c.finReceived && c.finQueued && c.acked == c.end() }

// push sends what the peer's window allows.
func (c *conn) push() {
	for limit := min(c.out.written, c.edge); c.sent < limit; {
		n := int(min(limit-c.sent, maxSegment))
		split := n > 1 && c.link.suffers(Fragment)
		if split {
			n = c.link.luck[Fragment].Scale(1, n-1)
		}
		c.transmit(data, c.sent, c.sent+int64(n))
		c.sent += int64(n)
		if split {
			c.lastArrival = c.lastArrival.Add(c.link.luck[Fragment].Within(c.latency))
		}
	}
	if c.finQueued && c.sent == c.out.written {
		c.transmit(fin, c.sent, c.sent)
		c.sent++
	}
	switch {
	case c.retry.Pending():
	case c.acked < c.end():
		c.startTimer(minTimeout + 2*c.latency)
	case c.orphan:
		c.startTimer(finTimeout)
	}
}

func (c *conn) startTimer(base time.Duration) {
	net := c.machine.net
	net.Clock.Set(&c.retry, net.after(min(base<<min(c.backoff, maxBackoff), maxTimeout)))
}

var maxRetries = [...]int{synSent: synRetries, synReceived: synAckRetries, established: dataRetries}

// timedOut sends again what is not acknowledged, or probes a closed window.
func (c *conn) timedOut() {
	if c.retries >= maxRetries[c.state] || c.orphan && c.acked == c.end() {
		c.finish(core.ETIMEDOUT)
		return
	}
	c.retries++
	c.backoff++
	if c.state != established {
		c.sendSyn()
		return
	}
	if c.sent == c.acked {
		c.transmit(probe, 0, 0)
	}
	c.sent = c.acked
	c.push()
}

// got takes a segment from the peer.
func (c *conn) got(g *segment) {
	if c.machine.net.Clock.Now() < c.deafUntil || c.state == synReceived && !c.parent.admit(c) {
		return
	}
	c.heard, c.retries = c.machine.net.Clock.Now(), 0
	if reopened := c.sent == c.acked && c.sent < c.out.written && g.edge > c.edge; reopened || g.ack > c.acked {
		c.backoff = 0
		c.machine.net.Clock.Stop(&c.retry)
	}
	c.acked, c.sent, c.edge = max(c.acked, g.ack), max(c.sent, g.ack), max(c.edge, g.edge)
	switch {
	case g.kind == data && g.start <= c.received && g.end > c.received:
		if !c.gotData(int(g.end - c.received)) {
			return
		}
	case g.kind == fin && g.start == c.received:
		c.finReceived = true
	}
	if g.kind != ack {
		c.transmit(ack, 0, 0)
	}
	if c.finished() {
		c.finish(0)
		return
	}
	c.push()
	c.changed()
}

// gotData takes n new bytes, and reports whether the connection survives.
func (c *conn) gotData(n int) bool {
	if c.orphan {
		c.abort(0)
		return false
	}
	n, reset, trap := c.peer.link.carry(n)
	c.received += int64(n)
	switch {
	case reset:
		c.abort(core.ECONNRESET)
	case trap == nil:
	case trap.late:
		c.peer.lateBy, c.peer.lateUntil = trap.blackout, c.machine.net.after(trap.blackout)
	default:
		c.deafUntil = c.machine.net.after(trap.blackout)
	}
	return !reset
}

func (c *conn) gotReset() {
	switch {
	case c.state == synSent:
		c.finish(core.ECONNREFUSED)
	case c.finReceived && !c.finQueued:
		c.finish(core.EPIPE)
	default:
		c.finish(core.ECONNRESET)
	}
}

func (c *conn) startKeepAlive() {
	clock := c.machine.net.Clock
	if !c.keepAlive || c.state != established {
		clock.Stop(&c.keep)
		return
	}
	c.keep.Fire = c.keepAliveDue
	clock.Set(&c.keep, c.heard.Add(time.Duration(c.keepIdle)*time.Second))
}

func (c *conn) keepAliveDue() {
	net, idle := c.machine.net, time.Duration(c.keepIdle)*time.Second
	switch {
	case c.acked < c.end(): // retransmission is asking already
		net.Clock.Set(&c.keep, net.after(idle))
	case c.heard.Add(idle) > net.Clock.Now():
		net.Clock.Set(&c.keep, c.heard.Add(idle))
	case c.retries >= c.keepCount:
		c.abort(core.ETIMEDOUT)
	default:
		c.retries++
		c.transmit(probe, 0, 0)
		net.Clock.Set(&c.keep, net.after(time.Duration(c.keepInterval)*time.Second))
	}
}
