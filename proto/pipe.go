package proto

import (
	"cmp"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/proto/internal/timer"
)

const (
	// maxPiece bounds the messages of a pipe. It is part of the wire format.
	maxPiece = 64 << 10
	// lingerTimeouts is for how many PeerTimeouts a closed pipe waits for a peer that
	// is alive and does not read.
	lingerTimeouts = 6
)

var errDeadline = &core.Error{Code: core.Timeout}

// A pipe is a byte stream over a conn. Each message is the next bytes, and an empty one
// is the end.
//
// The program's calls copy to and from the pipe's own buffers. So a deadline never has to
// cancel a message, which might be lost by that.
type pipe struct {
	engine  *engine
	conn    *conn
	in      pipeInput
	out     pipeOutput
	timer   timer.Timer
	settler task

	closed   bool
	node     list.Node[pipe] // among those that linger
	patience core.Time       // until when it lingers, unless output moves
	goodbye  errand
}

// An errand is an operation that a pipe posts for itself.
type errand struct {
	core.Op
	posted bool
}

func (e *errand) running() bool { return e.posted && !e.Done }

// A pipeHalf holds the program's calls in one direction.
type pipeHalf struct {
	first, last *core.Op // linked by Next
	deadline    core.Time
	err         *core.Error // why no more bytes will pass
}

// add puts a call behind the others.
func (h *pipeHalf) add(op *core.Op) {
	if h.first == nil {
		h.first = op
	} else {
		h.last.Next = op
	}
	h.last = op
}

// finish completes the oldest call.
func (h *pipeHalf) finish(e *engine, err *core.Error) {
	op := h.first
	h.first = op.Next
	if h.first == nil {
		h.last = nil
	}
	op.Next, op.Err = nil, err
	e.complete(op)
}

// lingerers are an engine's closed pipes whose connections live, and who waits for them.
type lingerers struct {
	pipes   list.List[pipe]
	waiters []*core.Op
	limit   core.Time // when they all give up, also those that close later; Never until somebody waits
}

func (e *engine) NewPipe(c core.Conn) core.Pipe {
	p := &pipe{engine: e, conn: c.(*conn)}
	p.in.deadline, p.out.deadline, p.out.piece = core.Never, core.Never, maxPiece
	if longest := p.conn.machine.Limits().Longest; longest > 0 {
		p.out.piece = min(maxPiece, longest)
	}
	p.settler.run, p.timer.Fire = p.settle, p.unsettle
	return p
}

func (e *engine) Linger(deadline core.Time, op *core.Op) {
	e.lingerers.waiters = append(e.lingerers.waiters, op)
	e.lingerers.limit = min(e.lingerers.limit, deadline)
	for p := e.lingerers.pipes.Front(); p != nil; p = p.node.Next() {
		p.unsettle()
	}
	e.lingered()
}

func (e *engine) lingered() {
	if l := &e.lingerers; l.pipes.Len() == 0 {
		for _, op := range l.waiters {
			e.complete(op)
		}
		l.waiters = nil
	}
}

func (p *pipe) SetDeadline(of core.Directions, at core.Time) *core.Error {
	if p.closed {
		return errClosed
	}
	if of&core.Input != 0 {
		p.in.deadline = at
	}
	if of&core.Output != 0 {
		p.out.deadline = at
	}
	p.unsettle()
	return nil
}

func (p *pipe) Close() *core.Error {
	if err := p.CloseWrite(); err != nil {
		return err
	}
	p.closed = true
	p.engine.lingerers.pipes.Push(&p.node, p)
	return nil
}

// barred returns why a call on h fails, whatever the state of the stream.
func (p *pipe) barred(h *pipeHalf) *core.Error {
	switch {
	case p.closed:
		return errClosed
	case p.engine.clock.Now >= h.deadline:
		return errDeadline
	}
	return nil
}

// post starts an errand. A refusal looks like any other failure.
func (p *pipe) post(e *errand, kind core.Kind, buf []byte) {
	*e = errand{Op: core.Op{Kind: kind, Buf: core.NewVec(buf, nil), Sink: p}, posted: true}
	if err := p.conn.Post(&e.Op); err != nil {
		e.Done, e.Err = true, err
	}
}

// Deliver implements core.Sink. Unlike other sinks, a pipe is told within the engine.
func (p *pipe) Deliver(int, *core.Op, *core.Op, int) bool {
	p.unsettle()
	return true
}

func (p *pipe) unsettle() { p.settler.queue(&p.engine.settling) }

func (p *pipe) settle() {
	p.serveReads()
	p.serveWrites()
	if p.closed {
		p.linger()
		return
	}
	// Only a call that waits needs the timer, which would keep a forgotten pipe's buffers.
	next := core.Never
	for _, h := range [...]*pipeHalf{&p.in.pipeHalf, &p.out.pipeHalf} {
		if h.first != nil {
			next = min(next, h.deadline)
		}
	}
	p.wakeAt(next)
}

func (p *pipe) wakeAt(at core.Time) {
	clock := &p.engine.clock
	if at == core.Never {
		clock.Stop(&p.timer)
	} else {
		clock.Set(&p.timer, at)
	}
}

// linger takes a closed pipe through the rest of its output, to a goodbye. It drops the
// input meanwhile, since the peer may read only once it has written.
func (p *pipe) linger() {
	e := p.engine
	p.discard()
	if p.out.moved || p.patience == 0 {
		p.out.moved, p.patience = false, e.clock.Now
		for range lingerTimeouts {
			p.patience = p.patience.Add(e.cfg.PeerTimeout)
		}
	}
	if p.out.ended && !p.out.send.posted && !p.goodbye.posted {
		p.goodbye = errand{Op: core.Op{Kind: core.Control, Sink: p}, posted: true}
		p.conn.Shutdown(&p.goodbye.Op)
	}
	if due := min(p.patience, e.lingerers.limit); e.clock.Now < due && cmp.Or(p.out.err, p.conn.err) == nil {
		p.wakeAt(due)
		return
	}
	p.wakeAt(core.Never)
	p.conn.Close()
	p.node.Remove()
	e.lingered()
}
