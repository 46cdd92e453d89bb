package proto

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/cm"
)

// reserve takes a connection from the budget.
func (e *engine) reserve() *core.Error {
	switch {
	case e.closed:
		return errClosed
	case !e.cfg.Conns.Take(1):
		return cm.ErrMaxConns
	}
	return nil
}

// mayOverdraw reports whether the budget of connections may go one below nothing, for
// a restarted peer whose old place is about to come free.
func (e *engine) mayOverdraw() bool { return e.cfg.Conns.Take(0) }

// handOff returns what completes a dial or an accept that has reserved its connection.
func (e *engine) handOff(op *core.Op) cm.Done {
	return func(made *cm.Established, err *core.Error) {
		if op.Err = err; err != nil {
			e.cfg.Conns.Give(1)
		} else {
			op.Handoff = made
		}
		e.complete(op)
	}
}

func (e *engine) Dial(cfg core.DialConfig, op *core.Op) {
	if err := e.reserve(); err != nil {
		e.fail(op, err)
		return
	}
	dial := cm.NewDial(&e.cm, cm.DialConfig{DialConfig: cfg}, e.handOff(op))
	op.Holder = holder(func(_ *core.Op, err *core.Error) { dial.Cancel(err) })
	dial.Start()
}

func (e *engine) Adopt(h core.Handoff, cfg core.ConnConfig) (core.Conn, *core.Error) {
	made := h.(*cm.Established)
	e.cm.Adopt(made.Socket)
	shared, _ := cfg.Shared.(*endpoint)
	if e.closed || shared != nil && shared.err != nil {
		made.Socket.Close()
		e.cfg.Conns.Give(1)
		return nil, errClosed
	}
	c := e.newConn(core.Addr{IP: made.Peer()}, shared, cfg.Events)
	c.handle, c.weaken = cfg.Handle, cfg.Weaken
	c.connect(made)
	return c, nil
}
