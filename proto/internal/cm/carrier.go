package cm

import (
	"net/netip"
	"slices"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/wire"
)

// A carrier moves one handshake's messages, reliably and in order.
type carrier interface {
	send(m *wire.CM)
	localIP() netip.Addr
	close()
}

// A party is told what its carrier brings.
type party interface {
	handleMessage(m *wire.CM)
	handleFailure(err *core.Error)
}

const (
	// maxMessages bounds what a stream carrier reads in one turn.
	maxMessages = 4
	// maxDrained bounds the bytes that a rejected dialer may still send.
	maxDrained = 64 << 10
)

// A streamCarrier reads exactly one message at a time, because frames follow.
type streamCarrier struct {
	socket     core.Stream
	party      party
	in, out    []byte
	connecting bool
	connected  func() // called when that ends
	deaf       bool   // it waits for the program, and notices only a hang-up
	draining   bool   // it has sent its last message, and waits for the peer's close
	drained    int    // bytes dropped meanwhile
	sent       func() // called once the output has gone
	closed     bool
}

func (c *streamCarrier) send(m *wire.CM) {
	c.out = m.Append(c.out)
	c.flush()
}

func (c *streamCarrier) localIP() netip.Addr { return c.socket.LocalAddr().Addr() }

// finish sends m, if there is one, and then gives up the socket.
func (c *streamCarrier) finish(m *wire.CM, done func(core.Stream)) {
	c.deaf = true
	c.sent = func() {
		c.closed = true
		c.socket.Watch(0, nil)
		done(c.socket)
	}
	if m != nil {
		c.out = m.Append(c.out)
	}
	c.flush()
}

// linger sends a last message. Closing with unread input would reset the connection
// and could destroy it, so the carrier reads on until the peer closes.
func (c *streamCarrier) linger(m *wire.CM) {
	c.deaf, c.draining, c.sent = false, true, c.socket.CloseWrite
	c.send(m)
}

func (c *streamCarrier) close() {
	if !c.closed {
		c.closed = true
		c.socket.Close()
	}
}

func (c *streamCarrier) fail(err *core.Error) {
	if !c.closed {
		c.close()
		c.party.handleFailure(err)
	}
}

var errHungUp = &core.Error{Code: core.Reset, Detail: "the peer closed the connection during the handshake"}

// HandleReady implements core.Handler.
func (c *streamCarrier) HandleReady(events core.Events) {
	if c.connecting {
		established, err := c.socket.Established()
		if err != nil {
			c.fail(err)
		}
		if !established {
			return
		}
		c.connecting, events = false, 0
		c.connected()
	}
	if c.deaf && events&(core.PeerClosed|core.Broken) != 0 {
		c.fail(errHungUp)
	}
	for range maxMessages {
		if events&^core.Writable == 0 || c.deaf || c.closed || !c.read() {
			break
		}
	}
	c.flush()
}

// read reports whether it has delivered a message.
func (c *streamCarrier) read() bool {
	for !c.draining {
		size, err := wire.CMSize(c.in)
		switch {
		case err != nil:
			c.fail(err)
			return false
		case size == len(c.in):
			m, _ := wire.ParseCM(c.in) // CMSize has checked it
			c.in = nil
			c.party.handleMessage(m)
			return true
		case c.readUpTo(size) == 0:
			return false
		}
	}
	c.in = c.in[:0]
	c.drained += c.readUpTo(wire.MaxCM)
	if c.drained > maxDrained {
		c.fail(errHungUp)
	}
	return false
}

// readUpTo makes one attempt to bring the input to size bytes.
func (c *streamCarrier) readUpTo(size int) int {
	have := len(c.in)
	c.in = slices.Grow(c.in, size-have)
	n, err := c.socket.Read([][]byte{c.in[have:size]})
	c.in = c.in[:have+n]
	if err == core.EOF {
		err = errHungUp
	}
	if err != nil {
		c.fail(err)
	}
	return n
}

// flush writes what it can, and watches for what comes next.
func (c *streamCarrier) flush() {
	if len(c.out) > 0 && !c.connecting && !c.closed {
		n, err := c.socket.Write([][]byte{c.out})
		c.out = c.out[n:]
		if err != nil {
			c.fail(err)
		}
	}
	if sent := c.sent; sent != nil && len(c.out) == 0 && !c.closed {
		c.sent = nil
		sent()
	}
	if c.closed {
		return
	}
	events := core.Readable | core.PeerClosed
	if c.deaf {
		events = core.PeerClosed
	}
	if c.connecting || len(c.out) > 0 {
		events |= core.Writable
	}
	if err := c.socket.Watch(events, c); err != nil {
		c.fail(err)
	}
}
