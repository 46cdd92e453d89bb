// Package bytestream is the machine behind a net.Conn: a byte stream over a connection's
// messages. Each message is the next bytes, and an empty one is the end.
package bytestream

import (
	"cmp"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/proto/internal/agenda"
	"github.com/fabric/fabric/proto/internal/timer"
)

const (
	// maxPiece bounds the messages of a stream. It is part of the wire format.
	maxPiece = 64 << 10
	// lingerTimeouts is for how many PeerTimeouts a closed stream waits for a peer that
	// is alive and does not read.
	lingerTimeouts = 6
)

var (
	errDeadline = &core.Error{Code: core.Timeout}
	errClosed   = &core.Error{Code: core.Closed}
)

// A Conn is the connection whose messages a Stream takes over.
type Conn interface {
	core.Target
	Shutdown(op *core.Op)
	Abort()
	Err() *core.Error
}

// Env is what the streams of one engine have in common.
type Env struct {
	*agenda.Agenda
	lingering list.List[Stream] // closed, with connections that live
	waiters   []*core.Op        // for the last of those
	limit     core.Time         // when they all give up, also those that close later; 0 until somebody waits
}

// A Stream is a byte stream. Its methods only take note, and leave the work to the engine's next
// flush. After Close they fail with Closed.
//
// The program's calls copy to and from the stream's own buffers. So a deadline never has to
// cancel a message, which might be lost by that.
type Stream struct {
	env   *Env
	conn  Conn
	in    input
	out   output
	timer timer.Timer
	task  core.Task

	closed   bool
	node     list.Node[Stream] // among those that linger
	patience core.Time         // until when it lingers, unless output moves
	goodbye  internalOp
}

// An internalOp is an operation that a stream posts for itself.
type internalOp struct {
	core.Op
	posted bool
}

func (e *internalOp) running() bool { return e.posted && !e.Done }

// A half holds the program's calls in one direction.
type half struct {
	calls    core.Ops
	deadline core.Time
	err      *core.Error // why no more bytes will pass
}

// finish completes the oldest call.
func (h *half) finish(env *Env, err *core.Error) { env.End(h.calls.Pop(), err) }

// New returns a Stream over conn, whose messages can be as long as maxMessage, or with 0 any length.
func New(env *Env, conn Conn, maxMessage int) *Stream {
	s := &Stream{env: env, conn: conn}
	s.in.deadline, s.out.deadline, s.out.piece = core.Never, core.Never, min(maxPiece, cmp.Or(maxMessage, maxPiece))
	s.task.Run, s.timer.Fire = s.serve, s.wake
	return s
}

// Linger completes op once no closed Stream has output left. Those that still have at the
// deadline are aborted, also if they were closed after this call.
func (env *Env) Linger(deadline core.Time, op *core.Op) {
	env.waiters, env.limit = append(env.waiters, op), min(cmp.Or(env.limit, core.Never), deadline)
	for s := env.lingering.Front(); s != nil; s = s.node.Next() {
		s.wake()
	}
	env.releaseWaiters()
}

func (env *Env) releaseWaiters() {
	if env.lingering.Len() == 0 {
		for _, op := range env.waiters {
			env.Complete(op)
		}
		env.waiters = nil
	}
}

// SetDeadline makes reads, writes or both fail with Timeout from a time on.
func (s *Stream) SetDeadline(reads, writes bool, at core.Time) *core.Error {
	if s.closed {
		return errClosed
	}
	if reads {
		s.in.deadline = at
	}
	if writes {
		s.out.deadline = at
	}
	s.wake()
	return nil
}

// Close drops the input, and shuts the connection down once the output has gone.
func (s *Stream) Close() *core.Error {
	if err := s.CloseWrite(); err != nil {
		return err
	}
	s.closed = true
	s.env.lingering.Push(&s.node, s)
	return nil
}

// barred returns why a call on h fails, whatever the state of the stream.
func (s *Stream) barred(h *half) *core.Error {
	switch {
	case s.closed:
		return errClosed
	case s.env.Clock.Now >= h.deadline:
		return errDeadline
	}
	return nil
}

// post starts an internalOp. A refusal looks like any other failure.
func (s *Stream) post(e *internalOp, kind core.Kind, buf []byte) {
	*e = internalOp{posted: true}
	e.Kind, e.Buf, e.Waker = kind, core.NewVec(buf, nil), &s.task
	if err := s.conn.Post(&e.Op); err != nil {
		e.Done, e.Err = true, err
	}
}

func (s *Stream) wake() { s.task.Queue(&s.env.Due) }

func (s *Stream) serve() {
	s.serveReads()
	s.serveWrites()
	if s.closed {
		s.linger()
		return
	}
	// Only a call that waits needs the timer, which would keep a forgotten stream's buffers.
	next := core.Never
	for _, h := range [...]*half{&s.in.half, &s.out.half} {
		if h.calls.First != nil {
			next = min(next, h.deadline)
		}
	}
	s.wakeAt(next)
}

func (s *Stream) wakeAt(at core.Time) {
	clock := &s.env.Clock
	if at == core.Never {
		clock.Stop(&s.timer)
	} else {
		clock.Set(&s.timer, at)
	}
}

// linger takes a closed stream through the rest of its output, to a goodbye. It drops the
// input meanwhile, since the peer may read only once it has written.
func (s *Stream) linger() {
	env := s.env
	s.discard()
	if s.out.moved || s.patience == 0 {
		s.out.moved, s.patience = false, env.Clock.Now
		for range lingerTimeouts {
			s.patience = s.patience.Add(env.PeerTimeout)
		}
	}
	if s.out.ended && !s.out.send.posted && !s.goodbye.posted {
		s.goodbye.posted, s.goodbye.Kind, s.goodbye.Waker = true, core.Control, &s.task
		s.conn.Shutdown(&s.goodbye.Op)
	}
	if due := min(s.patience, cmp.Or(env.limit, core.Never)); env.Clock.Now < due && cmp.Or(s.out.err, s.conn.Err()) == nil {
		s.wakeAt(due)
		return
	}
	s.wakeAt(core.Never)
	s.conn.Abort()
	s.node.Remove()
	env.releaseWaiters()
}
