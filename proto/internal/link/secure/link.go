package secure

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/link"
	"github.com/fabric/fabric/proto/internal/wire"
)

// A secured link leads to a Go peer. Its frames are those of TCP, and positions count plaintext, so
// a session can go on over a connection with other keys.
type secured struct {
	link.Framing
	stream *Records
}

// New makes a link of s, once both the TLS handshake and ours are over.
func New(s *Records) link.Link {
	l := &secured{stream: s}
	l.Init(s.env, s, wire.Codec{Dialect: wire.Native})
	s.readAhead, s.heard = true, false
	return l
}

func (l *secured) Info() link.Info {
	socket := l.stream.socket
	return link.Info{Transport: link.TCP, Dialect: wire.Native, Local: socket.LocalAddr(), Remote: socket.RemoteAddr(), DataBits: 64, Framing: &l.Framing}
}

func (l *secured) Fill(sink *core.Vec) (done bool) {
	l.stream.shared = sink.Shared()
	done = l.Reader.Fill(sink)
	l.stream.shared = false
	return done
}

// EndInput counts a part of a record as hearing the peer, since on a slow path a whole one takes long.
func (l *secured) EndInput() (heard bool, err *core.Error) {
	heard, err = l.Reader.EndInput()
	l.stream.trim()
	l.InRecord = l.stream.inLongRecord()
	if l.stream.wear >= l.stream.env.KeyLife {
		l.Worn, l.stream.wear = true, 0
	}
	return l.stream.Heard() || heard, err
}

func (l *secured) Watch(events core.Events, h core.Handler) *core.Error {
	return l.stream.Watch(events, h)
}

func (l *secured) Silence() core.Silence { return l.stream.socket.Silence() }

func (l *secured) Close() {
	l.Writer.Close()
	l.stream.Close()
}
