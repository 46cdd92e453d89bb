package proto

import (
	"cmp"
	"net/netip"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/proto/internal/cm"
	"github.com/fabric/fabric/proto/internal/session"
	"github.com/fabric/fabric/proto/internal/wire"
)

// An Endpoint is an Inbox that connections share. With an identity, it is also a
// table of peers over ordinary connections.
type Endpoint struct {
	engine *Engine
	cfg    EndpointConfig
	inbox  *session.Inbox
	conns  list.List[Conn] // including those that have ended and still have messages
	live   int
	closer core.Task
	err    *core.Error // set once it takes no new peers

	inEngine list.Node[Endpoint]

	shutdowns []*core.Op
	failure   *core.Error // of the first connection that did not shut down cleanly

	id           core.Identity
	self         core.Addr
	peers        map[core.Addr]*peer
	incarnations map[incarnation]*peer          // the peers that have been connected
	former       map[core.Addr]*list.List[peer] // peers that have ended, and still have messages or a goodbye to finish
	claims       map[claim]bool                 // of the dials in progress
	gaps         gaps
	listener     *cm.Listener // on a lane other than 0 it has no socket, and only bounds the handshakes
	lanes        []*Endpoint
}

// EndpointConfig configures an Endpoint.
type EndpointConfig struct {
	Events          core.Sink
	WaitForListener bool
	TLS             core.TLS                  // for its listener and its dials; may be nil
	Admit           core.Admit                // may be nil
	NewHandle       func(c *Conn) core.Handle // for a peer
}

// NewEndpoint returns a receive context with no address.
func (e *Engine) NewEndpoint(cfg EndpointConfig) (*Endpoint, *core.Error) {
	if e.env.Closed {
		return nil, errClosed
	}
	ep := &Endpoint{
		engine: e, cfg: cfg, inbox: session.NewInbox(&e.env),
		peers: map[core.Addr]*peer{}, incarnations: map[incarnation]*peer{},
		former: map[core.Addr]*list.List[peer]{}, claims: map[claim]bool{},
	}
	ep.closer.Run = ep.Abort
	ep.closer.Queue(&e.env.Open)
	e.endpoints.Push(&ep.inEngine, ep)
	return ep, nil
}

// Listen gives lane 0 an address, and returns its identity. SetLanes must pass the identity
// to every lane before the endpoint is used.
func (ep *Endpoint) Listen(bind core.BindConfig) (core.Identity, *core.Error) {
	if ep.err != nil {
		ep.engine.discard(bind.Port)
		return core.Identity{}, ep.err
	}
	random := ep.engine.cfg.Random
	id := core.Identity{Transport: bind.Transport, From: bind.From, Instance: random() | 1, Key: [2]uint64{random(), random()}}
	listener, err := cm.Listen(&ep.engine.cm, cm.ListenConfig{
		ListenConfig: core.ListenConfig{Transport: bind.Transport, Port: bind.Port, Files: bind.Files, Addr: bind.Bind, MaxPending: bind.MaxPending, TLS: ep.cfg.TLS},
		Endpoint:     wire.Hello{Instance: id.Instance},
		Requested:    ep.route,
		Ended:        func(end cm.Event) { ep.lose(end.Err) },
	})
	if err != nil {
		return core.Identity{}, err
	}
	bound := core.Binding{Addr: listener.Addr()}
	ep.listener, id.Name, id.Inherited = listener, bind.Name(bound.Addr), bind.Files.TCP != nil
	id.Bound = bound.Covers(id.Name.Addr()) && bound.Addr.Port() == id.Name.Port()
	listener.SetName(id.Name)
	return id, nil
}

// SetLanes makes ep one of the lanes behind an address.
func (ep *Endpoint) SetLanes(id core.Identity, lane int, lanes []*Endpoint) {
	ep.id, ep.self, ep.lanes = id, core.Addr{IP: id.Name, Lane: uint16(lane)}, lanes
	if lane == 0 && ep.err != nil {
		ep.lose(ep.err) // it failed before it knew the other lanes
	}
}

// lose ends every lane, since all are reached through the listener of lane 0.
func (ep *Endpoint) lose(err *core.Error) {
	ep.end(err)
	for _, to := range ep.lanes {
		ep.engine.forward(to.engine.cfg.Loop, func(*Engine) {
			if to.closer.Queued() {
				to.end(err)
			}
		})
	}
}

// pid derives from the instance id the process id that we report to libfabric. It is above every real process id.
func (ep *Endpoint) pid() uint32 { return uint32(ep.id.Instance>>33) | 1<<30 }

var (
	errNoAddress = &core.Error{Code: core.Invalid, Detail: "a shared endpoint has no address, and no peers of its own"}
	errNoPeer    = &core.Error{Code: core.Invalid, Detail: "the address is not set, is a wildcard, or has port 0"}
)

func dialable(addr netip.AddrPort) bool {
	return addr.IsValid() && !addr.Addr().IsUnspecified() && addr.Port() != 0
}

// Peer returns the peer at addr. If there is none, it adds one when insert is set, and returns nil otherwise.
func (ep *Endpoint) Peer(addr core.Addr, insert bool) (*Conn, *core.Error) {
	p, err := ep.find(addr, insert)
	if p == nil {
		return nil, err
	}
	if !insert {
		return p.conn, nil
	}
	if err := p.takePlace(); err != nil {
		return nil, err
	}
	p.explicit = true
	return p.conn, nil
}

// find returns the peer at addr. If there is none, it adds one when create is set, and returns nil otherwise.
func (ep *Endpoint) find(addr core.Addr, create bool) (*peer, *core.Error) {
	switch p := ep.peers[addr]; {
	case ep.id.Instance == 0:
		return nil, errNoAddress
	case ep.err != nil:
		return nil, ep.err
	case p != nil || !create:
		return p, nil
	case !dialable(addr.IP):
		return nil, errNoPeer
	}
	if err := ep.engine.reserve(); err != nil {
		return nil, err
	}
	return ep.newPeer(addr), nil
}

// Post implements core.Target.
func (ep *Endpoint) Post(op *core.Op) *core.Error {
	if op.Kind.Receives() && !op.Addr.IP.IsValid() {
		if !ep.closer.Queued() {
			return ep.err
		}
		ep.inbox.Post(op, nil)
		return nil
	}
	if former := ep.former[op.Addr]; former != nil && op.Kind.Receives() {
		for p := former.Front(); p != nil; p = p.inFormer.Next() {
			if ep.inbox.Has(op, &p.conn.account) {
				return p.conn.Post(op)
			}
		}
	}
	p, err := ep.find(op.Addr, true)
	if err != nil {
		return err
	}
	p.addressed = true
	return p.conn.Post(op)
}

// remember lists a peer that has ended under addr, so that receives from that address still find its messages.
func (ep *Endpoint) remember(p *peer, addr core.Addr) {
	if ep.former[addr] == nil {
		ep.former[addr] = new(list.List[peer])
	}
	p.formerAt = &addr
	ep.former[addr].Push(&p.inFormer, p)
}

// forget undoes remember.
func (ep *Endpoint) forget(p *peer) {
	if !p.inFormer.Linked() {
		return
	}
	p.inFormer.Remove()
	if ep.former[*p.formerAt].Len() == 0 {
		delete(ep.former, *p.formerAt)
	}
}

// DiscardFormer drops the unreceived messages of the peers at addr that have ended, and reports whether there were any.
func (ep *Endpoint) DiscardFormer(addr core.Addr) (found bool) {
	if former := ep.former[addr]; former != nil {
		for p := former.Front(); p != nil; p = p.inFormer.Next() {
			if p.conn.account.Unexpected() > 0 {
				p.conn.discard()
				found = true
			}
		}
	}
	return found
}

// route takes a request to its lane.
func (ep *Endpoint) route(arrival cm.Event) {
	r := arrival.Request
	lane := r.Agreed().Hello.ToLane
	switch {
	case ep.lanes == nil: // SetLanes has not been called yet
		r.Reject(wire.Crossed, r.Agreed().Data)
	case lane >= uint64(len(ep.lanes)):
		r.Refuse(wire.NoLane, nil)
	case lane == 0:
		ep.requested(arrival)
	default:
		to, arrive := ep.lanes[lane], r.Move()
		maxPending := ep.listener.MaxPending()
		ep.engine.forward(to.engine.cfg.Loop, func(*Engine) {
			if to.listener == nil {
				to.listener = cm.NewLaneListener(&to.engine.cm, maxPending, to.requested)
			}
			arrive(to.listener)
		})
	}
}

// These words go to the peer, whose libfabric hands them to the program.
const (
	rxmRefusal = "this endpoint speaks libfabric's tcp protocol for FI_EP_RDM, not ofi_rxm; use the tcp provider of 1.18 or later, or net"
	msgRefusal = "this is a connectionless endpoint, FI_EP_RDM"
)

func (ep *Endpoint) requested(arrival cm.Event) {
	r := arrival.Request
	agreed := r.Agreed()
	request, ok := wire.ParseRDM(agreed.Data)
	native := agreed.Dialect == wire.Native
	from := core.Addr{IP: netip.AddrPortFrom(r.Peer().Addr(), request.Port)}
	if native {
		from = claimedBy(&agreed.Hello, r.Peer().Addr())
	}
	switch {
	case !ep.closer.Queued():
		r.Abort(ep.err)
	case wire.IsRxmRequest(agreed.Data):
		r.Refuse(wire.WrongKind, []byte(rxmRefusal))
	case !ok || !dialable(from.IP):
		r.Refuse(wire.WrongKind, []byte(msgRefusal))
	default:
		ep.ask(r, from, func() { ep.serve(r, from) })
	}
}

// serve handles a request that the program has not refused.
func (ep *Endpoint) serve(r *cm.Request, from core.Addr) {
	switch agreed := r.Agreed(); {
	case agreed.Hello.Verify != 0:
		ep.vouch(r)
	case agreed.Dialect == wire.Native:
		ep.identify(r, from)
	default:
		ep.admit(r, from)
	}
}

// admit passes a request to the peer of the given name, which it creates if need be.
func (ep *Endpoint) admit(r *cm.Request, name core.Addr) {
	p := ep.peers[name]
	switch {
	case p != nil:
		p.requested(r)
	case ep.err != nil && r.Agreed().Hello.Instance != ep.id.Instance: // its other lanes may have operations to finish
		r.Abort(ep.err)
	case ep.engine.reserve() != nil:
		r.Refuse(wire.AtLimit, nil)
	default:
		ep.newPeer(name).requested(r)
	}
}

// instance returns an id that distinguishes the peer from others that have had its address.
func instance(agreed *cm.Agreed) uint64 {
	if agreed.Dialect == wire.Native {
		return agreed.Hello.Instance
	}
	rdm, _ := wire.ParseRDM(agreed.Data)
	return uint64(rdm.PID)<<1 + 2 // even, whereas a Go endpoint's id is odd
}

// Leave starts to shut every connection down.
func (ep *Endpoint) Leave() {
	ep.err = errClosed
	for c := ep.conns.Front(); c != nil; c = c.inEndpoint.Next() {
		c.leave()
	}
}

// Shutdown is called after Leave, and completes op once every connection has ended.
func (ep *Endpoint) Shutdown(op *core.Op) {
	ep.engine.await(&ep.shutdowns, op)
	ep.finishShutdown()
}

// ended is called when one of ep's connections ends.
func (ep *Endpoint) ended(c *Conn, wasClosing bool) {
	ep.live--
	if ep.failure == nil && wasClosing && ep.err != nil {
		ep.failure = cmp.Or(c.shutdownLoss(), c.failure)
	}
	ep.finishShutdown()
}

func (ep *Endpoint) finishShutdown() {
	if ep.live > 0 {
		return
	}
	for _, op := range ep.shutdowns {
		op.Err = ep.failure
		ep.engine.env.Complete(op)
	}
	ep.shutdowns = nil
}

// Close ends every connection and receive, and completes op as Conn.Close does. The listener stays open, so that the
// connections can be resumed meanwhile. Call Unlisten once every lane's Close has completed.
func (ep *Endpoint) Close(op *core.Op) { ep.closeBy((*Conn).Close, op) }

// Abandon is like Close, but calls Conn.Abandon on the connections.
func (ep *Endpoint) Abandon(op *core.Op) { ep.closeBy((*Conn).Abandon, op) }

func (ep *Endpoint) closeBy(closeConn func(*Conn, *core.Op), op *core.Op) {
	ep.stop(errClosed)
	op.Err = ep.gaps.drain()
	var conns []closeFunc
	for c := ep.conns.Front(); c != nil; c = c.inEndpoint.Next() {
		conns = append(conns, func(op *core.Op) { closeConn(c, op) })
	}
	ep.engine.closeAll(conns, op)
	ep.inbox.FailReceives(nil, errClosed)
}

// Abort ends every connection and receive at once.
func (ep *Endpoint) Abort() {
	ep.end(errClosed)
	ep.gaps.drain()
}

func (ep *Endpoint) stop(err *core.Error) {
	ep.closer.Cancel()
	ep.inEngine.Remove()
	ep.err = err
	if ep.listener != nil {
		ep.listener.Retire(err)
	}
}

// Unlisten gives up the address of an endpoint that has been closed.
func (ep *Endpoint) Unlisten() {
	if ep.listener != nil {
		ep.listener.Close(ep.err)
	}
}

func (ep *Endpoint) end(err *core.Error) {
	ep.stop(err)
	ep.Unlisten()
	for c := ep.conns.Front(); c != nil; c = c.inEndpoint.Next() {
		c.abort(err)
		c.Abort()
	}
	ep.inbox.FailReceives(nil, err)
}
