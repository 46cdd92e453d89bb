package stream

import (
	"bytes"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/data"
	"github.com/fabric/fabric/proto/internal/wire"
)

const (
	// directLimit is the shortest payload that is read straight into place.
	// Below it, a copy costs less than a system call.
	directLimit = 16 << 10
	// How far to read ahead into the staging buffer. It grows while short frames fill
	// it, and falls back after a long one so that the next is not copied.
	minReadAhead = 512
	maxReadAhead = 256 << 10
	// From minPaced posted receives on, a read takes about as many messages. More would
	// have to be kept, which costs more than leaving them in the kernel.
	minPaced = 16
	// maxReads bounds one turn, so that other connections get theirs.
	maxReads = 8
	// maxDrain bounds the reads that look for a dead connection's last bytes.
	maxDrain = 1 << 16
)

func (l *Link) receive() *core.Error {
	for range maxReads {
		if l.paused || l.err != nil {
			break
		}
		if n, full, err := l.read(); err != nil || n == 0 || !full {
			return err
		}
	}
	return nil
}

// drain reads to the end after a write has failed.
func (l *Link) drain() *core.Error {
	for range maxDrain {
		n, _, err := l.read()
		switch {
		case err != nil || l.paused:
			return err
		case n == 0 || l.err != nil:
			return l.sendErr
		}
	}
	return l.sendErr
}

// read makes one system call, and reports whether it filled all that it was given.
func (l *Link) read() (n int, full bool, err *core.Error) {
	s := l.shared
	if len(s.staging) < l.readAhead {
		s.staging = make([]byte, l.readAhead)
	}
	vectors, direct := l.directVectors()
	ahead, paced := s.staging[:l.readAhead], false
	if receives := l.machine.Receives(); receives >= minPaced && l.stride > 0 && receives <= len(ahead)/l.stride {
		ahead, paced = ahead[:receives*l.stride], true
	}
	if direct == 0 || uint64(direct) == l.unread {
		vectors = append(vectors, ahead)
	} else {
		ahead = nil
	}
	n, err = l.socket.Read(vectors)
	if direct > 0 {
		clear(vectors) // keep no caller's buffer alive
	}
	if direct > 0 && err != nil && err.Errno == core.EFAULT {
		l.machine.Sink().Fault() // the bytes are still in the socket, and will now be dropped
		return l.read()
	}
	if n == 0 {
		return 0, false, l.explain(err)
	}
	l.Heard = true
	s.Stats.BytesReceived += uint64(n)
	full = n == direct+len(ahead)
	s.Marks.HitIf(full && paced, mark.ReadPaced)
	full = full && !paced
	if placed := min(n, direct); placed > 0 {
		l.machine.Sink().Skip(placed)
		l.machine.Took()
		l.unread -= uint64(placed)
	} else if full {
		l.readAhead = min(16*l.readAhead, maxReadAhead)
	}
	return n, full, l.parse(ahead[:max(n-direct, 0)])
}

// directVectors returns the memory that the rest of a long payload goes to.
func (l *Link) directVectors() (vectors [][]byte, size int) {
	vectors = l.shared.vectors[:0]
	if !l.inFrame || !l.direct {
		return vectors, 0
	}
	sink := *l.machine.Sink()
	sink = sink.Take(int(min(l.unread, uint64(sink.Len()))))
	for size = sink.Len(); sink.Len() > 0 && len(vectors) < core.MaxVectors-1; {
		vectors = append(vectors, sink.Next(sink.Len()))
	}
	if size > 0 {
		l.readAhead = minReadAhead
	}
	return vectors, size - sink.Len()
}

// explain says what the end of the input means.
func (l *Link) explain(err *core.Error) *core.Error {
	switch {
	case err != core.EOF:
		return err
	case l.sendErr != nil && l.sendErr.Errno != core.EPIPE && l.sendErr.Errno != 0:
		l.shared.Marks.Hit(mark.WriteTookTheError)
		return l.sendErr // a write took the error, so the read saw none
	case l.codec.Dialect != wire.Native && !l.inFrame && l.headerLen == 0 && !l.machine.HoldsReceive():
		return data.ErrShutdown // libfabric has no other goodbye
	}
	return err
}

// resume goes on where the machine paused. It leaves the socket to the poller, or a
// peer that pauses it again and again would keep the loop to itself.
func (l *Link) resume() *core.Error {
	err := l.consume(&l.backlog)
	if !l.paused {
		l.backlog = nil
	}
	return err
}

// parse handles bytes in the staging buffer, which the next link will overwrite.
func (l *Link) parse(b []byte) *core.Error {
	err := l.consume(&b)
	if l.paused {
		l.shared.Marks.Hit(mark.InputPaused)
		l.backlog = bytes.Clone(b)
		l.wake()
	}
	return err
}

// consume handles *rest, until that is empty or the machine pauses.
func (l *Link) consume(rest *[]byte) *core.Error {
	m, b := l.machine, *rest
	for l.err == nil {
		l.paused = m.Paused()
		if l.paused {
			break
		}
		if l.inFrame {
			n := int(min(l.unread, uint64(len(b))))
			m.Sink().Fill(b[:n])
			b, l.unread = b[n:], l.unread-uint64(n)
			if l.unread > 0 {
				m.Took()
				break
			}
			l.inFrame = false
			m.End()
			continue
		}
		if len(b) == 0 {
			return nil
		}
		var err *core.Error
		header, n := l.nextHeader(b)
		b = b[n:]
		if header != nil {
			b, err = l.begin(header, b)
		}
		if err != nil || header == nil {
			return err
		}
	}
	*rest = b
	return nil
}

// nextHeader returns the next header once it is whole, and how much of b it used.
func (l *Link) nextHeader(b []byte) (header []byte, used int) {
	had := l.headerLen
	if had > 0 {
		l.shared.Marks.Hit(mark.HeaderCut)
		b = l.header[:had+copy(l.header[had:], b)]
	}
	if len(b) >= wire.MinHeader {
		size := wire.HeaderSize(b)
		if len(b) >= size {
			l.headerLen = 0
			return b[:size], size - had
		}
	}
	l.headerLen = copy(l.header[:], b)
	return nil, len(b) - had
}

// begin handles a header, and returns what it leaves of the bytes that follow.
func (l *Link) begin(header, b []byte) ([]byte, *core.Error) {
	f := &l.shared.frame
	if err := l.codec.Decode(header, f); err != nil {
		return nil, err
	}
	if l.codec.Dialect != wire.Native {
		if err := l.plain.incoming(f); err != nil {
			return nil, err
		}
	}
	if l.shared.Observer != nil {
		l.observe(core.FrameReceived, &l.received, f)
	}
	l.stride = 0
	if f.Type == wire.Message && f.Size < directLimit {
		l.stride = len(header) + int(f.Size)
	}
	if f.Size <= uint64(len(b)) && l.machine.Deliver(f, b[:f.Size]) {
		return b[f.Size:], nil
	}
	l.inFrame, l.unread, l.direct = true, f.Size, f.Size >= directLimit
	return b, l.machine.Begin(f)
}
