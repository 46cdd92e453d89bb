package proto

import (
	"net/netip"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/proto/internal/cm"
	"github.com/fabric/fabric/proto/internal/wire"
)

// A listener shows requests to the program.
type listener struct {
	engine   *engine
	cm       *cm.Listener
	addr     netip.AddrPort
	events   core.Sink
	closer   task
	err      *core.Error // why it has ended
	draining bool        // it has been handed over
	unseen   list.List[request]
	callers  list.List[caller]
}

// A caller is a Next that waits.
type caller struct {
	node list.Node[caller]
	op   *core.Op
}

func (e *engine) Listen(cfg core.ListenConfig) (core.Listener, *core.Error) {
	if e.closed {
		e.discard(cfg.Port)
		return nil, errClosed
	}
	l := &listener{engine: e, events: cfg.Events}
	var err *core.Error
	if l.cm, err = cm.Listen(&e.cm, cm.ListenConfig{ListenConfig: cfg, Requested: l.requested, Failed: l.end}); err != nil {
		return nil, err
	}
	l.addr, l.closer.run = l.cm.Addr(), l.Close
	l.closer.queue(&e.open)
	return l, nil
}

// discard closes a listener of rdma_cm, if there is one, that has come too late.
func (e *engine) discard(port core.CallPort) {
	if port != nil {
		e.cfg.RDMA.Adopt(port)
		port.Close()
	}
}

func (l *listener) Addr() netip.AddrPort { return l.addr }

func (l *listener) requested(inbound *cm.Request) {
	e := l.engine
	r := &request{engine: e, cm: inbound, listener: l.addr, peer: inbound.Peer(), data: inbound.Agreed().Data}
	if l.events == nil {
		inbound.Gone = r.node.Remove
		l.unseen.Push(&r.node, r)
		l.pair()
		return
	}
	// A request that expires in a Queue keeps its place until it is collected.
	event, queued, gone := e.data.NewEvent(core.Requested, l.events), true, false
	inbound.Gone = func() {
		gone = queued
		if gone {
			l.cm.Unseen++
		}
	}
	event.Addr.IP = r.peer
	event.Request, event.Holder = r, holder(func(*core.Op, *core.Error) {
		queued = false
		if gone {
			l.cm.Unseen--
		}
	})
	e.complete(event)
}

var errNextWithQueue = &core.Error{Code: core.Invalid, Detail: "this listener's requests go to its Queue"}

func (l *listener) Next(op *core.Op) {
	switch {
	case l.err != nil:
		l.engine.fail(op, l.err)
	case l.events != nil && !l.draining:
		l.engine.fail(op, errNextWithQueue)
	default:
		c := &caller{op: op}
		op.Holder = holder(func(op *core.Op, err *core.Error) {
			c.node.Remove()
			l.engine.fail(op, err)
		})
		l.callers.Push(&c.node, c)
		l.pair()
	}
}

func (l *listener) pair() {
	if l.callers.Len() > 0 && l.unseen.Len() > 0 {
		op := l.callers.Pop().op
		op.Request = l.unseen.Pop()
		l.engine.complete(op)
	}
}

func (l *listener) HandOver() (core.Files, *core.Error) {
	if l.err != nil {
		return core.Files{}, l.err
	}
	files, err := l.cm.HandOver(l.end)
	l.draining = l.draining || err == nil
	return files, err
}

func (l *listener) Close() { l.end(errClosed) }

func (l *listener) end(err *core.Error) {
	l.err = err
	l.closer.cancel()
	l.cm.Close(err)
	for l.callers.Len() > 0 {
		l.engine.fail(l.callers.Pop().op, err)
	}
}

type request struct {
	engine         *engine
	cm             *cm.Request
	node           list.Node[request]
	listener, peer netip.AddrPort
	data           []byte
}

func (r *request) Listener() netip.AddrPort { return r.listener }
func (r *request) Peer() netip.AddrPort     { return r.peer }
func (r *request) Data() []byte             { return r.data }

func (r *request) Accept(data []byte, op *core.Op) {
	e := r.engine
	err := r.cm.Err()
	if err == nil {
		if err = e.reserve(); err != nil {
			r.cm.Refuse(wire.AtLimit, nil)
		}
	}
	if err != nil {
		e.fail(op, err)
		return
	}
	op.Holder = holder(func(_ *core.Op, err *core.Error) { r.cm.Abort(err) })
	r.cm.Accept(data, e.handOff(op))
}

func (r *request) Reject(data []byte) *core.Error {
	err := r.cm.Err()
	if err == nil {
		r.cm.Reject(wire.ByProgram, data)
	}
	return err
}
