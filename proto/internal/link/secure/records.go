// Package secure carries frames, and the handshake before them, in the records of TLS 1.3. The
// cryptography is behind core.TLSConn. This package has the socket and the buffers.
package secure

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/link"
)

// Records gives access to the plaintext of a TLS connection over TCP. It acts as a socket does:
// what Write has taken is sent without further calls, and what has arrived is Readable until it has
// been read. It holds buffers only while there are bytes in them.
type Records struct {
	env    *link.Env
	socket core.TCPSocket
	tls    core.TLSConn
	wear   int64     // bytes that have crossed the socket since the link was last reported as worn
	vector [1][]byte // kept, so that a read or write does not allocate

	input
	output

	events   core.Events
	handler  core.Handler
	entry    link.PollEntry // in the poll set while buffered input remains, which the socket would not report
	detached bool
	ready    bool // the handshake has succeeded
	closed   bool
}

// A buffer holds the bytes from an offset to its length, in memory from an Env's pool.
type buffer struct {
	memory []byte
	offset int
}

func (b *buffer) bytes() []byte { return b.memory[b.offset:] }
func (b *buffer) len() int      { return len(b.memory) - b.offset }

// reserve makes room for n more bytes.
func (b *buffer) reserve(env *link.Env, n int) {
	if cap(b.memory)-len(b.memory) < n {
		b.resize(env, b.len()+n)
	}
}

// resize moves the bytes to memory of another size.
func (b *buffer) resize(env *link.Env, size int) {
	moved := env.Buffers.Get(size)[:b.len()]
	copy(moved, b.bytes())
	env.Buffers.Put(b.memory)
	*b = buffer{memory: moved}
}

func (b *buffer) add(env *link.Env, more []byte) {
	b.reserve(env, len(more))
	b.memory = append(b.memory, more...)
}

// skip passes n bytes, and gives the memory back after the last.
func (b *buffer) skip(env *link.Env, n int) {
	b.offset += n
	if b.len() == 0 {
		b.clear(env)
	}
}

func (b *buffer) clear(env *link.Env) {
	env.Buffers.Put(b.memory)
	*b = buffer{}
}

// NewRecords starts on a connected socket, from which the bytes in first have been read. A Handshake must follow.
func NewRecords(env *link.Env, socket core.TCPSocket, tls core.TLSConn, first []byte) *Records {
	s := &Records{env: env, socket: socket, tls: tls}
	s.entry.Source, s.burst = (*buffered)(s), minBurst
	s.records.add(env, first)
	return s
}

// Watch works like core.Socket.Watch.
func (s *Records) Watch(events core.Events, h core.Handler) *core.Error {
	s.events, s.handler, s.detached = events, h, false
	s.notice()
	return s.watch()
}

func (s *Records) watch() *core.Error {
	events := s.events
	if s.Backlogged() && !s.detached {
		events |= core.Writable
	}
	return s.socket.Watch(events, (*socketWatch)(s))
}

// notice keeps s in the poll set for as long as it has buffered input for its handler.
func (s *Records) notice() {
	if s.events&core.Readable != 0 && s.ready && s.hasInput() {
		s.env.PollSet.Add(&s.entry)
	} else {
		s.entry.Remove()
	}
}

// A socketWatch is a Records as its socket's core.Handler.
type socketWatch Records

func (w *socketWatch) HandleReady(events core.Events) {
	s := (*Records)(w)
	if s.Backlogged() && events&(core.Writable|core.Broken) != 0 {
		s.flush()
	}
	if s.readErr != nil && !s.ready { // the watch has failed, and a handshake is never in the poll set
		events |= core.Readable
	}
	if s.Backlogged() {
		events &^= core.Writable
	}
	events &= s.events | core.Broken
	if events != 0 && s.events != 0 {
		s.handler.HandleReady(events)
	}
}

// buffered is a Records as a link.Source.
type buffered Records

func (b *buffered) Poll() bool {
	b.env.Marks.Hit(mark.RecordsWaited)
	b.handler.HandleReady(core.Readable)
	return true
}

func (*buffered) Arm() {}

// Detach takes s from its engine, and MoveTo gives it to another. It is idle until the next Watch.
func (s *Records) Detach() {
	s.events, s.handler, s.detached = 0, nil, true
	s.entry.Remove()
	s.socket.Watch(0, nil)
}

// MoveTo gives s to another engine, after Detach.
func (s *Records) MoveTo(env *link.Env) {
	s.env = env
	env.IO.Adopt(s.socket)
}

// CloseWrite ends the output of a Records that is not Backlogged.
func (s *Records) CloseWrite() {
	s.end()
	s.socket.CloseWrite()
}

// Close sends what the socket still takes, and closes the socket.
func (s *Records) Close() {
	if s.closed {
		return
	}
	s.Detach()
	s.end()
	s.Leave().Close()
}

// Leave ends TLS without a closing alert, and returns the unwatched socket.
func (s *Records) Leave() core.TCPSocket {
	s.Detach()
	s.closed = true
	s.records.clear(s.env)
	s.text.clear(s.env)
	s.dropBacklog()
	return s.socket
}
