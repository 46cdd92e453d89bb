package secure

import (
	"bytes"
	"cmp"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
)

const (
	// A burst is the records that share a system call. Sealed records cannot be taken back, so
	// those that the socket does not take are kept as a backlog. The burst grows while the socket
	// takes all of it. Beyond minBurst it is charged to Config.Kept.
	minBurst = 32 << 10
	maxBurst = 256 << 10
	// maxBacklog bounds the backlog together with TLS's own replies, which a peer can ask for without reading them.
	maxBacklog = 2 * maxBurst
)

type output struct {
	backlog  buffer // records that the socket has not taken
	burst    int
	charged  int
	writeErr *core.Error
	ended    bool // nothing more can be sealed
}

// Backlogged reports whether some of what Write has taken is not yet in the socket.
func (s *Records) Backlogged() bool { return s.backlog.len() > 0 }

// Unsent returns a copy of the records that the socket has not taken.
func (s *Records) Unsent() []byte { return bytes.Clone(s.backlog.bytes()) }

// Write implements link.Bytes.
func (s *Records) Write(bufs [][]byte) (int, *core.Error) {
	if s.Backlogged() {
		s.flush()
	}
	from := core.NewSharedVec(bufs) // some may be a region's
	written, intact := 0, true
	for from.Len() > 0 && intact && !s.Backlogged() && s.writeErr == nil && !s.ended {
		var n int
		n, intact = s.seal(&from)
		sealed := s.backlog.len()
		if s.flush() { // even if the watch has then failed, since the peer may get the bytes and resume behind them
			written += n
		}
		if s.Backlogged() {
			s.env.Marks.Hit(mark.RecordsBacklogged)
			s.burst = max(s.burst/2, minBurst)
		} else if 2*sealed > s.burst {
			s.burst = min(2*s.burst, maxBurst)
		}
	}
	switch {
	case written > 0:
		return written, nil
	case !intact:
		return 0, core.ErrFault
	case s.ended:
		return 0, cmp.Or(s.writeErr, s.readErr, core.EOF)
	}
	return 0, s.writeErr
}

// seal makes a burst of records. It returns how much text they have, and false if the next bytes fault.
//
// The text is copied first. So TLS never touches the program's memory, and short pieces share a record.
func (s *Records) seal(from *core.Vec) (n int, intact bool) {
	records := (from.Len() + core.MaxRecordText - 1) / core.MaxRecordText
	room := min(from.Len()+records*core.RecordOverhead, s.burst)
	if room > minBurst && s.env.Kept.Take(room) {
		s.charged = room
	} else {
		room = min(room, minBurst)
	}
	s.backlog.reserve(s.env, room)
	text := s.env.Buffers.Get(min(from.Len(), core.MaxRecordText))
	for intact = true; intact && from.Len() > 0 && room > core.RecordOverhead; {
		part := from.Take(min(len(text), room-core.RecordOverhead))
		piece := part.AppendTo(text[:0])
		intact = !part.Faulted()
		if intact {
			s.backlog.memory = s.tls.Seal(s.backlog.memory, piece)
			n, room = n+len(piece), room-len(piece)-core.RecordOverhead
		}
	}
	s.env.Buffers.Put(text)
	return n, intact
}

// flush gives the backlog to the socket. If some is left, it watches for the socket to have room.
// It reports whether the write itself has met no error.
func (s *Records) flush() (wrote bool) {
	if s.Backlogged() && s.writeErr == nil {
		s.vector[0] = s.backlog.bytes()
		n, err := s.socket.Write(s.vector[:])
		s.vector[0], s.writeErr = nil, err
		s.backlog.offset += n
		s.wear += int64(n)
	}
	wrote = s.writeErr == nil
	if !s.Backlogged() || !wrote {
		s.dropBacklog()
	}
	if err := s.watch(); err != nil { // no event would ever come now, so make the next read fail
		s.writeErr, s.readErr = cmp.Or(s.writeErr, err), cmp.Or(s.readErr, err)
		s.dropBacklog()
		s.notice()
	}
	return wrote
}

func (s *Records) dropBacklog() {
	s.backlog.clear(s.env)
	if s.charged > 0 {
		s.env.Kept.Give(s.charged)
		s.charged = 0
	}
}

var errReplies = &core.Error{Code: core.Protocol, Detail: "the peer asks for new TLS keys again and again, and does not read the answers"}

// reply sends records that TLS has made by itself.
func (s *Records) reply(records []byte) {
	if s.backlog.len()+len(records) > maxBacklog {
		s.readErr = cmp.Or(s.readErr, errReplies)
		return
	}
	s.backlog.add(s.env, records)
	s.flush()
}

// end makes one attempt to send the backlog, and the record that says that nothing follows.
func (s *Records) end() {
	if s.ready && !s.ended && s.writeErr == nil {
		s.backlog.add(s.env, s.tls.SealEnd(nil))
	}
	s.ended = true
	s.flush()
}
