package secure

import (
	"encoding/binary"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
)

// One read of the socket asks for between minRead and maxRead bytes.
const (
	minRead = 32 << 10
	maxRead = 256 << 10
)

// longRecord is more than a record has that carries only a heartbeat and credit.
const longRecord = 128

type input struct {
	records buffer      // that have been read and not opened; the last may be incomplete
	text    buffer      // the unread plaintext of the last record that was opened
	readErr *core.Error // returned once the text has been read
	heard   bool
	shared  bool // the memory that is read into may be a region's, which takes a slower copy
	// readAhead is off until s is a link. What follows the handshake may not be records, if the
	// frames take another link.
	readAhead bool
}

// The types of record.
const (
	changeCipherSpec = 20
	alert            = 21
	handshake        = 22
	applicationData  = 23
)

// Begins reports whether a connection whose first byte is given speaks TLS.
func Begins(first byte) bool { return first == handshake || first == alert }

var errNoRecord = &core.Error{Code: core.Reset, Detail: "the peer's bytes are no TLS record"}

// recordSize returns the size of the record that starts b, or the size of a header if b is shorter than that.
func recordSize(b []byte) (int, *core.Error) {
	if len(b) < core.RecordHeader {
		return core.RecordHeader, nil
	}
	size := core.RecordHeader + int(binary.BigEndian.Uint16(b[3:]))
	if b[0] < changeCipherSpec || b[0] > applicationData || size > core.MaxRecord {
		return 0, errNoRecord
	}
	return size, nil
}

// hasInput reports whether a Read would return something without the socket.
func (s *Records) hasInput() bool {
	size, _ := recordSize(s.records.bytes())
	return s.text.len() > 0 || s.readErr != nil || size <= s.records.len()
}

// Read implements link.Bytes. No byte reaches bufs before its whole record has proved genuine.
func (s *Records) Read(bufs [][]byte) (int, *core.Error) {
	to := core.NewVec(nil, bufs)
	if s.shared {
		to = core.NewSharedVec(bufs)
	}
	read, more := 0, true
	for to.Len() > 0 {
		if s.text.len() > 0 {
			n := min(s.text.len(), to.Len())
			to.Fill(s.text.bytes()[:n])
			if to.Faulted() {
				break
			}
			read += n
			s.text.skip(s.env, n)
			continue
		}
		if s.readErr != nil {
			break
		}
		size, err := recordSize(s.records.bytes())
		if err != nil {
			s.readErr = err
			break
		}
		if size <= s.records.len() {
			s.open(size)
			continue
		}
		n := 0
		if more || read == 0 {
			n, more = s.receive(size-s.records.len(), to.Len())
		}
		if n == 0 {
			break
		}
	}
	s.notice()
	switch {
	case read > 0:
		return read, nil
	case to.Faulted():
		return 0, core.ErrFault
	}
	return 0, s.readErr
}

// open turns the next record into text.
func (s *Records) open(size int) {
	text := s.env.Buffers.Get(core.MaxRecordText)
	n, reply, err := s.tls.Open(text, s.records.bytes()[:size])
	s.text, s.readErr = buffer{memory: text[:n]}, err
	s.text.skip(s.env, 0)
	s.records.skip(s.env, size)
	if len(reply) > 0 {
		s.reply(reply)
	}
	if err != nil && err != core.EOF {
		s.env.Marks.Hit(mark.RecordRefused)
		s.ended = true // TLS takes no more output either
	}
}

// receive reads the socket once. The next record needs lacking more bytes, and the caller has
// room for wanted bytes of text. It reports whether the socket may have more.
func (s *Records) receive(lacking, wanted int) (n int, more bool) {
	b, size := &s.records, lacking
	if s.readAhead {
		size = min(max(wanted+core.MaxRecord, minRead), maxRead) - b.len()
	}
	b.reserve(s.env, size)
	s.vector[0] = b.memory[len(b.memory):][:size]
	n, err := s.socket.Read(s.vector[:])
	s.vector[0] = nil
	b.memory = b.memory[:len(b.memory)+n]
	b.skip(s.env, 0)
	s.wear += int64(n)
	// The kernel reports a reset only once, so a read that follows a failed write sees a clean end.
	if failed := s.writeErr; err == core.EOF && failed != nil && failed.Errno != core.EPIPE && failed.Errno != 0 {
		err = failed
	}
	s.readErr, s.heard = err, s.heard || n > 0
	return n, n == size
}

// Heard reports whether any byte has come since the last call, even if no record is whole yet.
func (s *Records) Heard() bool {
	heard := s.heard
	s.heard = false
	return heard
}

// inLongRecord reports whether a part of a long record has come, and the rest has not.
func (s *Records) inLongRecord() bool {
	size, _ := recordSize(s.records.bytes())
	return size > max(longRecord, s.records.len())
}

// trim keeps a peer that stops in the middle of a record from holding a large buffer.
func (s *Records) trim() {
	if b := &s.records; cap(b.memory) > minRead && b.len() < core.MaxRecord {
		b.resize(s.env, b.len())
	}
}
