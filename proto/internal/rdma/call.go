package rdma

import (
	"bytes"
	"cmp"
	"net/netip"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/timer"
	"github.com/fabric/fabric/proto/internal/wire"
)

// libfabric's private data is a length byte and up to maxBareData bytes. Go peers put
// their marker behind that, where libfabric sees only padding.
const (
	maxBareData = core.MaxConnectData - 1
	marker      = "GOFB"
)

var errBareData = core.Errorf(core.Limit, "a libfabric peer on verbs takes at most %d bytes of private data, and a dial %d", maxBareData, maxBareData-len(marker))

func packData(data []byte, marked bool) []byte {
	b := append([]byte{byte(len(data))}, data...)
	if marked {
		b = append(b, marker...)
	}
	return b
}

func unpackData(b []byte) (data []byte, marked bool) {
	if len(b) == 0 {
		return nil, false
	}
	end := min(1+int(b[0]), len(b))
	return b[1:end], bytes.HasPrefix(b[end:], []byte(marker))
}

// A Call is a core.Stream over rdma_cm, on which the handshake runs as over TCP.
//
// With a Go peer it connects at once and becomes a Channel. With libfabric it turns
// the handshake's messages into rdma_cm's, and back, and then becomes a bare link.
type Call struct {
	env     *Env
	call    core.Call
	active  bool
	pair    core.Pair
	pairing bool
	inner   Movable // has taken over the pair
	base    *base   // of inner
	primed  bool    // inner has its receives posted
	open    bool    // everything goes to inner

	outgoing *wire.CM // the engine's first message
	marked   bool
	answered bool   // we have called Connect, Accept or Reject
	input    []byte // a message made up for the engine

	events  core.Events
	handler core.Handler
	timer   timer.Timer
	err     *core.Error
	closed  bool
}

func newCall(env *Env, call core.Call) *Call {
	c := &Call{env: env, call: call}
	c.timer.Fire = c.changed
	return c
}

// Dial starts a Call.
func Dial(env *Env, from netip.Addr, to netip.AddrPort) *Call {
	c := newCall(env, env.RDMA.Dial(from, to))
	c.active = true
	return c
}

// An Acceptor is a core.Acceptor over rdma_cm.
type Acceptor struct {
	core.CallPort
	Env *Env
}

// Accept implements core.Acceptor.
func (a Acceptor) Accept() (core.Stream, *core.Error) {
	call, err := a.CallPort.Accept()
	if call == nil {
		return nil, err
	}
	c := newCall(a.Env, call)
	data, marked := unpackData(call.State().Data)
	c.marked = marked && !a.Env.Plain
	if !c.marked {
		c.input = (&wire.CM{Type: wire.Request, Data: data}).Append(nil)
	}
	return c, nil
}

// Unwrap returns what an established Call has become, and any other stream as it is.
func Unwrap(s core.Stream) core.Stream {
	if c, ok := s.(*Call); ok {
		return c.inner
	}
	return s
}

// Bare reports whether the peer is libfabric.
func (c *Call) Bare() bool { return !c.marked }

// HandleReady implements core.Handler.
func (c *Call) HandleReady(core.Events) { c.changed() }

// changed takes the next steps, and tells the handler what it can do.
func (c *Call) changed() {
	if c.closed || c.open {
		return
	}
	c.advance()
	if events := c.ready(); events != 0 && c.events != 0 && !c.open {
		c.handler.HandleReady(events)
	}
}

func (c *Call) advance() {
	switch state := c.call.State(); {
	case c.err != nil:
	case state.Phase == core.CallEnded:
		c.err = state.Err
		if c.err.Code == core.Rejected {
			c.rejected(unpackData(c.err.Data))
		}
	case state.Phase == core.CallIdle && (c.active || c.marked || c.outgoing != nil) && !c.pairing:
		c.pairing = true
		c.call.NewPair(c.paired)
	case c.pair == nil:
	case c.active:
		c.advanceDial(state)
	case c.inner == nil:
		c.become()
	case c.primed && !c.answered:
		c.answered = true
		if c.marked {
			c.call.Accept(packData(nil, true))
		} else {
			c.call.Accept(packData(c.outgoing.Data, false))
		}
	case state.Phase == core.CallEstablished && c.marked:
		c.handOver()
	}
}

// rejected takes a reject of rdma_cm's. A Go listener's program rejects over the Channel,
// so a marked one comes from setUpFailed.
func (c *Call) rejected(data []byte, marked bool) {
	if marked {
		c.err = core.Errorf(core.Limit, "the listener says: %q", data)
	} else {
		c.input, c.err = (&wire.CM{Type: wire.Reject, Data: data}).Append(nil), core.EOF
	}
}

// setUpFailed tells a Go dialer of a limit that the listener has reached, since the
// listener's own program never sees this request.
func (c *Call) setUpFailed(err *core.Error) {
	if c.err == nil && !c.active && c.marked && err.Code == core.Limit {
		const room = core.MaxRejectData - 1 - len(marker)
		c.call.Reject(packData([]byte(err.Detail[:min(len(err.Detail), room)]), true))
	}
	c.err = cmp.Or(c.err, err)
}

func (c *Call) advanceDial(state core.CallState) {
	fits := c.outgoing != nil && len(packData(c.outgoing.Data, c.outgoing.Marked)) <= core.MaxConnectData
	switch {
	case c.outgoing != nil && !c.answered:
		c.answered = true
		if fits { //nolint:gocritic // each branch tests another value
			c.call.Connect(packData(c.outgoing.Data, c.outgoing.Marked))
		} else if c.outgoing.Marked {
			c.call.Connect(packData(nil, true))
		} else {
			c.err = errBareData
		}
	case state.Phase != core.CallEstablished:
	case c.inner == nil:
		if _, c.marked = unpackData(state.Data); c.marked || fits {
			c.become()
		} else {
			c.err = errBareData
		}
	case c.primed && c.marked:
		c.inner.Write([][]byte{c.outgoing.Append(nil)}) // a new Channel has room, and a failure shows again
		c.handOver()
	case c.primed:
		data, _ := unpackData(state.Data)
		c.base.announce(&wire.CM{Type: wire.Accept, Data: data})
		c.handOver()
	}
}

// announce puts a message ahead of a bare link's input.
func (l *base) announce(m *wire.CM) {
	b := l.protocol.(*bare)
	b.input = append([]input{{header: m.Append(nil), slot: -1}}, b.input...)
}

func (c *Call) paired(pair core.Pair, err *core.Error) {
	switch {
	case err != nil:
		c.setUpFailed(err)
	case c.closed:
		pair.Close(func() {})
	default:
		c.pair = pair
	}
	c.changed()
}

// become gives the pair to the kind of link that the peer needs.
func (c *Call) become() {
	primed := func(err *core.Error) {
		c.primed = err == nil
		if !c.primed {
			c.setUpFailed(err)
		}
		c.changed()
	}
	if c.marked {
		channel := NewChannel(c.env, c.pair, primed)
		c.inner, c.base = channel, &channel.base
	} else {
		b := newBare(c.env, c.pair, primed)
		c.inner, c.base = b, &b.base
	}
}

func (c *Call) handOver() {
	c.open = true
	c.env.Clock.Stop(&c.timer)
	c.base.call, c.base.local, c.base.remote = c.call, c.call.LocalAddr(), c.call.PeerAddr()
	if c.active && c.pair.Info().IWARP {
		c.base.nudges = maxNudges
	}
	c.call.Watch(nil)
	c.base.fail(c.inner.Watch(c.events, c.handler))
}

// accepted reports whether a libfabric dialer has confirmed our accept.
func (c *Call) accepted() bool {
	return !c.active && !c.marked && c.call.State().Phase == core.CallEstablished
}

func (c *Call) ready() (events core.Events) {
	if c.err != nil {
		return core.Broken | core.PeerClosed | c.events
	}
	if len(c.input) > 0 {
		events = core.Readable
	}
	if c.active && c.pair != nil && c.outgoing == nil || c.accepted() {
		events |= core.Writable
	}
	return events & c.events
}

// Watch implements core.Socket.
func (c *Call) Watch(events core.Events, h core.Handler) *core.Error {
	if c.open {
		return c.inner.Watch(events, h)
	}
	c.events, c.handler = events, h
	if events == 0 || c.closed {
		c.env.Clock.Stop(&c.timer)
		return c.call.Watch(nil)
	}
	c.advance()
	if c.open {
		return nil
	}
	if c.ready() != 0 {
		c.env.Clock.Set(&c.timer, c.env.Clock.Now+1)
	}
	return c.call.Watch(c)
}

// Established implements core.Stream. It is true once a request can be written.
func (c *Call) Established() (bool, *core.Error) { return c.pair != nil && c.err == nil, c.err }

// Read implements core.Stream.
func (c *Call) Read(bufs [][]byte) (int, *core.Error) {
	if c.open {
		return c.inner.Read(bufs)
	}
	if n := copy(bufs[0], c.input); n > 0 {
		c.input = c.input[n:]
		return n, nil
	}
	return 0, c.err
}

// Write implements core.Stream. Until c is open, it is given whole messages.
func (c *Call) Write(bufs [][]byte) (int, *core.Error) {
	switch {
	case c.open:
		return c.inner.Write(bufs)
	case c.err != nil:
		return 0, c.err
	case c.accepted():
		c.handOver()
		return len(bufs[0]), nil
	case c.outgoing != nil:
		return 0, nil
	}
	m, err := wire.ParseCM(bytes.Clone(bufs[0]))
	switch {
	case err != nil:
		return 0, err
	case m.Type == wire.Reject:
		c.call.Reject(packData(m.Data[:min(len(m.Data), maxBareData)], false))
	case m.Type == wire.Accept && len(m.Data) > maxBareData:
		return 0, errBareData
	case m.Type == wire.Accept: // it counts as written when the dialer has confirmed
		c.outgoing = m
		return 0, nil
	default:
		c.outgoing = m
	}
	return len(bufs[0]), nil
}

// Close implements core.Socket.
func (c *Call) Close() {
	if c.closed {
		return
	}
	c.closed = true
	c.env.Clock.Stop(&c.timer)
	if !c.open {
		c.call.Close()
	}
	if c.inner != nil {
		c.inner.Close()
	} else if c.pair != nil {
		c.pair.Close(func() {})
	}
}

// MoveTo implements Movable. Only a Call that is open ever moves.
func (c *Call) MoveTo(env *Env) { c.inner.MoveTo(env) }

// Where implements Movable.
func (c *Call) Where() core.Place { return c.inner.Where() }

// LocalAddr implements core.Socket.
func (c *Call) LocalAddr() netip.AddrPort { return c.call.LocalAddr() }

// RemoteAddr implements core.Stream.
func (c *Call) RemoteAddr() netip.AddrPort { return c.call.PeerAddr() }

// CloseWrite implements core.Stream. Like KeepAlive and Silence, it matters only after Unwrap.
func (*Call) CloseWrite() {}

// KeepAlive has nothing to do.
func (*Call) KeepAlive(time.Duration) bool { return true }

// Silence reports none.
func (*Call) Silence() core.Silence { return core.Silence{} }
