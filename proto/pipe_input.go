package proto

import "github.com/fabric/fabric/internal/core"

var (
	errEndOfStream = &core.Error{Code: core.Shutdown}
	errCutShort    = &core.Error{Code: core.Reset, Detail: "the peer shut the connection down before the end of the stream"}
)

// A pipeInput waits for each message with a peek, so that an idle pipe holds no buffer.
type pipeInput struct {
	pipeHalf
	receive errand
	buf     []byte // the current message
	unread  []byte // what the program has not had of it
}

func (p *pipe) Read(op *core.Op) {
	p.in.add(op)
	p.unsettle()
}

func (p *pipe) serveReads() {
	for in := &p.in; in.first != nil; {
		op, err := in.first, p.barred(&in.pipeHalf)
		if err == nil && op.Buf.Len() > 0 {
			err = p.fill(op)
			if op.N == 0 && err == nil {
				return
			}
		}
		in.finish(p.engine, err)
	}
}

// fill gives op the bytes that can be had without waiting. If there are none, it returns
// why none will come. Bytes that op's buffer cannot take stay for the next read.
func (p *pipe) fill(op *core.Op) *core.Error {
	in := &p.in
	for op.Buf.Len() > 0 && p.fetch() {
		n := min(op.Buf.Len(), len(in.unread))
		op.Buf.Fill(in.unread[:n])
		if op.Buf.Faulted() {
			return core.ErrFault
		}
		op.N, in.unread = op.N+n, in.unread[n:]
		if len(in.unread) == 0 {
			p.recycle(&in.buf)
		}
	}
	if op.N > 0 {
		return nil
	}
	return in.err
}

// fetch works towards the next bytes, and reports whether there are any.
func (p *pipe) fetch() bool {
	in := &p.in
	for r := &in.receive; len(in.unread) == 0; {
		switch {
		case in.err != nil || r.running():
			return false
		case !r.posted:
			p.post(r, core.Peek, nil)
		case r.Err != nil && r.Err.Code == core.Shutdown:
			in.err = errCutShort // with libfabric's protocol, a crash looks like this too
		case r.Err != nil:
			in.err = r.Err
		case r.Len > maxPiece:
			in.err = core.Errorf(core.Protocol, "a message of %d bytes in a stream, where the most is %d", r.Len, maxPiece)
		case r.Kind == core.Peek:
			in.buf = p.engine.data.Buffer(r.Len)
			p.post(r, core.Recv, in.buf)
		case r.Len == 0:
			in.err = errEndOfStream
		default:
			in.unread, r.posted = in.buf, false
		}
	}
	return true
}

// discard drops the input that has come, and waits for more.
func (p *pipe) discard() {
	for in := &p.in; p.fetch(); {
		in.unread = nil
		p.recycle(&in.buf)
	}
}

func (p *pipe) recycle(buf *[]byte) {
	p.engine.data.Recycle(*buf)
	*buf = nil
}
