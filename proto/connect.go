package proto

import (
	"net/netip"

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
		op.Err = err
		if err != nil {
			e.cfg.Conns.Give(1)
		} else {
			op.Handoff = made
		}
		e.complete(op)
	}
}

// checkSource finds a source address that this host does not have. An attempt's own
// error would not tell that from a missing route, or from a lack of ports.
func (e *engine) checkSource(from netip.Addr) *core.Error {
	if !from.IsValid() || e.closed {
		return nil
	}
	socket, err := e.cfg.IO.Bind(netip.AddrPortFrom(from, 0))
	if err == nil {
		socket.Close()
		return nil
	}
	switch err.Errno {
	case core.EADDRNOTAVAIL, core.EAFNOSUPPORT, core.ENODEV, core.EINVAL:
		return &core.Error{Code: core.Invalid, Errno: err.Errno, Detail: "DialOptions.LocalAddr, " + from.String() + ", is not an address of this host"}
	default:
		return nil // the attempts will meet it too, if it lasts
	}
}

func (e *engine) Dial(cfg core.DialConfig, op *core.Op) {
	if err := e.checkSource(cfg.From); err != nil {
		e.fail(op, err)
		return
	}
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
