package transport

import (
	"slices"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/link"
	"github.com/fabric/fabric/proto/internal/link/secure"
	"github.com/fabric/fabric/proto/internal/wire"
)

const (
	// maxMessages bounds what a messageConn reads in one turn.
	maxMessages = 4
	// usualSize has room for most messages, so that one buffer takes both header and body.
	usualSize = 192
	// maxDrained bounds the bytes that a rejected dialer may still send.
	maxDrained = 64 << 10
)

// A byteConn is what a messageConn runs on.
type byteConn interface {
	link.Bytes
	Watch(events core.Events, h core.Handler) *core.Error
}

// A backlogger is a byteConn that can take output before the socket has room for it.
type backlogger interface{ Backlogged() bool }

// A closer closes the connection under a byteConn.
type closer interface {
	Close()
	CloseWrite()
}

// A format is how a messageConn's messages look as bytes.
type format interface {
	// size returns the size of the message that starts b, or a lower bound if b is too short to show it.
	size(b []byte) (int, *core.Error)
	parse(b []byte) (*wire.CM, *core.Error)
	append(b []byte, m *wire.CM) []byte
}

// libfabricFormat is the format of libfabric's handshake, which Go peers use too.
type libfabricFormat struct{}

func (libfabricFormat) size(b []byte) (int, *core.Error)       { return wire.CMSize(b) }
func (libfabricFormat) parse(b []byte) (*wire.CM, *core.Error) { return wire.ParseCM(b) }
func (libfabricFormat) append(b []byte, m *wire.CM) []byte     { return m.Append(b) }

type state uint8

const (
	opening   state = iota // there is no byteConn yet
	reading                // it delivers messages
	paused                 // it notices only a hang-up
	finishing              // likewise, until its output has gone
	rejecting              // it drops input, and closes its side once its output has gone
	draining               // it drops input until the peer closes
	ended                  // it has been closed, or has become a link
)

// A messageConn carries messages as a run of bytes. It reads exactly one at a time, because frames follow.
type messageConn struct {
	bytes       byteConn
	backlog     backlogger // the same as bytes, if that is a backlogger
	party       handler
	closer      closer
	foreign     format      // nil for libfabricFormat
	hangUps     core.Events // PeerClosed, if it is watched for all along because the messageConn will pause
	needsMarker bool        // every message must have our marker, since the peer has shown it to rdma_cm

	state     state
	vector    [1][]byte // kept, so that a read or write does not allocate
	in, out   []byte
	drained   int
	heard     bool
	marked    bool // its last message had our marker
	unread    bool // input has arrived while it was paused or finishing
	committed bool
	broken    *core.Error // the failure that came after Commit
}

func (s *messageConn) SetParty(p Party)  { s.party = p }
func (s *messageConn) Heard() bool       { return s.heard }
func (s *messageConn) Pause()            { s.state = paused }
func (s *messageConn) Send(m *wire.CM)   { s.sendAnd(m, reading) }
func (s *messageConn) Notify(m *wire.CM) { s.sendAnd(m, paused) }

func (s *messageConn) Commit(m *wire.CM) {
	s.committed = true
	s.Send(m)
}

func (s *messageConn) format() format {
	if s.foreign != nil {
		return s.foreign
	}
	return libfabricFormat{}
}

// Reject reads on, because closing with unread input would reset the connection, which could destroy m.
func (s *messageConn) Reject(m *wire.CM)    { s.sendAnd(m, rejecting) }
func (s *messageConn) Finish(last *wire.CM) { s.sendAnd(last, finishing) }

func (s *messageConn) Hint(m *wire.CM) {
	s.out = s.format().append(s.out, m)
	for n := 1; s.state == reading && n > 0 && len(s.out) > 0; s.out = s.out[n:] {
		s.vector[0] = s.out
		n, _ = s.bytes.Write(s.vector[:]) // the peer learns of the close in any case
	}
}

func (s *messageConn) sendAnd(m *wire.CM, next state) {
	if m != nil {
		s.out = s.format().append(s.out, m)
	}
	if s.state != ended {
		s.state = next
		s.flush()
	}
}

func (s *messageConn) Close() {
	if s.state != ended {
		s.state = ended
		s.closer.Close()
	}
}

func (s *messageConn) fail(err *core.Error) {
	if err == core.EOF {
		err = ErrHungUp
	}
	switch {
	case s.state == ended:
	case s.committed && (err.Code == core.Reset && err != ErrHungUp || err.Errno != 0):
		s.state, s.broken = ended, err
		s.party.HandleFinished()
	default:
		s.Close()
		s.party.HandleFailure(err)
	}
}

func (s *messageConn) deaf() bool { return s.state == paused || s.state == finishing }

// HandleReady implements core.Handler.
func (s *messageConn) HandleReady(events core.Events) {
	s.unread = s.deaf() && (s.unread || events&core.Readable != 0)
	readable := events&^core.Writable != 0
	for i := 0; readable && i < maxMessages && s.state == reading; i++ {
		readable = s.readMessage()
	}
	if s.deaf() && events&(core.PeerClosed|core.Broken) != 0 {
		s.fail(hangUp(events))
	}
	if readable && (s.state == rejecting || s.state == draining) {
		s.drain()
	}
	s.flush()
}

var errBroken = &core.Error{Code: core.Reset, Detail: "the connection broke during the handshake"}

// hangUp returns the error for a peer that has closed, or for a connection that was reset.
func hangUp(events core.Events) *core.Error {
	if events&core.Broken != 0 {
		return errBroken
	}
	return ErrHungUp
}

var errNotGo = &core.Error{Code: core.Protocol, Detail: "a handshake message without the marker that the peer has shown to rdma_cm"}

// readMessage reads one message, and reports whether it has given it to the Party.
func (s *messageConn) readMessage() bool {
	format := s.format()
	size, err := format.size(s.in)
	for ; err == nil && size > len(s.in); size, err = format.size(s.in) {
		if s.readUpTo(size) == 0 {
			return false
		}
	}
	if err != nil && !s.marked && s.foreign == nil && secure.Begins(s.in[0]) {
		s.refuseTLS()
		return false
	}
	m, err := format.parse(s.in)
	if err == nil && s.needsMarker && !m.Native {
		err = errNotGo
	}
	if err != nil {
		s.fail(err)
		return false
	}
	s.in, s.marked = s.in[:0], m.Native
	s.party.HandleMessage(m)
	return true
}

// checkPresent finds out whether a Go dialer has left while its request lay in the backlog, before the program sees
// the request. Reading is safe, because all that a Go dialer can send before it has been answered is its withdraw.
func (s *messageConn) checkPresent() {
	if s.state == paused && s.marked && len(s.in) == 0 && s.readUpTo(1) > 0 {
		s.fail(ErrHungUp)
	}
}

func (s *messageConn) drain() {
	s.in = s.in[:0]
	s.drained += s.readUpTo(wire.MaxCM)
	if s.drained > maxDrained {
		s.fail(ErrHungUp)
	}
}

// readUpTo makes one attempt to bring the input to size bytes.
func (s *messageConn) readUpTo(size int) int {
	have := len(s.in)
	s.in = slices.Grow(s.in, max(size, usualSize)-have)
	s.vector[0] = s.in[have:size]
	n, err := s.bytes.Read(s.vector[:])
	s.in = s.in[:have+n]
	s.heard = s.heard || n > 0
	if err != nil {
		s.fail(err)
	}
	return n
}

// flush writes what it can, and watches for what comes next.
func (s *messageConn) flush() {
	if len(s.out) > 0 && s.state != ended {
		s.vector[0] = s.out
		n, err := s.bytes.Write(s.vector[:])
		s.out = s.out[n:]
		if err != nil {
			s.fail(err)
		}
	}
	events := s.hangUps
	if s.deaf() {
		events = core.PeerClosed
	}
	if !s.deaf() || !s.unread { // a peer seldom speaks out of turn, so a pause need not change the watch
		events |= core.Readable
	}
	switch {
	case s.state == ended:
		return
	case len(s.out) > 0 || s.backlog != nil && s.backlog.Backlogged():
		events |= core.Writable
	case s.state == finishing:
		s.state = ended
		s.party.HandleFinished()
		return
	case s.state == rejecting:
		s.state = draining
		s.closer.CloseWrite()
	}
	if err := s.bytes.Watch(events, s); err != nil {
		s.fail(err)
	}
}
