package proto

import (
	"cmp"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/usermem"
)

var (
	errWriteClosed = &core.Error{Code: core.System, Errno: core.EPIPE, Detail: "CloseWrite has been called"}
	errPeerClosed  = &core.Error{Code: core.Reset, Errno: core.EPIPE, Detail: "the peer has closed the stream"}
)

// A pipeOutput fills one piece while it sends another. With one send at a time, no
// message can pass an earlier one.
type pipeOutput struct {
	pipeHalf
	piece            int
	send             errand
	sending, filling []byte
	closing          bool // the program writes no more
	ended            bool // the empty message has been posted
	moved            bool // a send has succeeded
}

func (p *pipe) Write(op *core.Op) {
	p.out.add(op)
	p.unsettle()
}

func (p *pipe) TryWrite(b []byte) bool {
	out := &p.out
	if out.first != nil || len(out.filling)+len(b) > out.piece || p.unwritable() != nil || !p.buffer(b) {
		return false
	}
	p.unsettle()
	return true
}

func (p *pipe) CloseWrite() *core.Error {
	if p.closed {
		return errClosed
	}
	p.out.closing = true
	p.unsettle()
	return nil
}

// unwritable returns why the program's writes fail.
func (p *pipe) unwritable() *core.Error {
	switch err := cmp.Or(p.barred(&p.out.pipeHalf), p.out.err, p.conn.err); {
	case err == nil && p.out.closing:
		return errWriteClosed
	case err != nil && err.Code == core.Shutdown:
		return errPeerClosed // a write must not fail with the end of the stream
	default:
		return err
	}
}

// buffer takes all of b, for which there is room, or none of it if it faults.
func (p *pipe) buffer(b []byte) bool {
	out := &p.out
	if out.filling == nil && len(b) > 0 {
		out.filling = p.engine.data.Buffer(out.piece)[:0]
	}
	longer := out.filling[:len(out.filling)+len(b)]
	if !usermem.Copy(longer[len(out.filling):], b) {
		return false
	}
	out.filling = longer
	return true
}

func (p *pipe) serveWrites() {
	for out := &p.out; ; {
		for out.first != nil {
			op, err := out.first, p.unwritable()
			if err == nil {
				b := op.Buf.Next(out.piece - len(out.filling))
				if !p.buffer(b) {
					out.finish(p.engine, core.ErrFault)
					continue
				}
				op.N += len(b)
				if op.Buf.Len() > 0 {
					break
				}
			}
			out.finish(p.engine, err)
		}
		if !p.advance() {
			return
		}
	}
}

// advance takes the next step with the send, and reports whether there was one.
func (p *pipe) advance() bool {
	switch out := &p.out; {
	case out.err != nil || out.send.running():
		return false
	case out.send.posted:
		out.send.posted, out.err, out.moved = false, out.send.Err, true
		p.recycle(&out.sending)
	case len(out.filling) > 0:
		out.sending, out.filling = out.filling, nil
		p.post(&out.send, core.Send, out.sending)
	case out.closing && !out.ended:
		out.ended = true
		p.post(&out.send, core.Send, nil)
	default:
		return false
	}
	return true
}
