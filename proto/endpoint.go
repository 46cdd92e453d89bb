package proto

import (
	"net/netip"
	"slices"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/proto/internal/cm"
	"github.com/fabric/fabric/proto/internal/data"
	"github.com/fabric/fabric/proto/internal/wire"
)

// An endpoint is an Inbox that connections share. With an identity, it is also a
// table of peers over ordinary connections.
type endpoint struct {
	engine *engine
	cfg    core.EndpointConfig
	inbox  *data.Inbox
	conns  list.List[conn] // with those that have ended and still have messages
	live   int
	closer task
	err    *core.Error // set once it takes no new peers

	shutdowns []*core.Op
	failure   *core.Error // of the first connection that did not shut down cleanly

	id           core.Identity
	self         core.Addr
	members      map[core.Addr]*member
	incarnations map[incarnation]*member // those that have been connected
	former       map[core.Addr][]*conn   // members that have ended and still have messages
	listener     *cm.Listener            // of a lane other than 0, it only bounds the handshakes
	lanes        []core.Endpoint
}

func (e *engine) NewEndpoint(cfg core.EndpointConfig) (core.Endpoint, *core.Error) {
	if e.closed {
		return nil, errClosed
	}
	ep := &endpoint{
		engine: e, cfg: cfg, inbox: data.NewInbox(&e.data),
		members: map[core.Addr]*member{}, incarnations: map[incarnation]*member{}, former: map[core.Addr][]*conn{},
	}
	ep.closer.run = ep.Close
	ep.closer.queue(&e.open)
	return ep, nil
}

func (ep *endpoint) Listen(home core.Home) (core.Identity, *core.Error) {
	if ep.err != nil {
		ep.engine.discard(home.Port)
		return core.Identity{}, ep.err
	}
	id := core.Identity{Transport: home.Transport, From: home.From, Instance: ep.engine.cfg.Random() | 1}
	listener, err := cm.Listen(&ep.engine.cm, cm.ListenConfig{
		ListenConfig: core.ListenConfig{Transport: home.Transport, Port: home.Port, Files: home.Files, Addr: home.Bind, MaxPending: home.MaxPending},
		Endpoint:     wire.Hello{Instance: id.Instance},
		Requested:    ep.route,
		Failed:       ep.lose,
	})
	if err != nil {
		return core.Identity{}, err
	}
	ep.listener, id.Name = listener, home.Name(listener.Addr())
	listener.SetName(id.Name)
	return id, nil
}

func (ep *endpoint) Join(id core.Identity, lane int, lanes []core.Endpoint) {
	ep.id, ep.self, ep.lanes = id, core.Addr{IP: id.Name, Lane: uint16(lane)}, lanes
	if lane == 0 && ep.err != nil {
		ep.lose(ep.err) // the others were not known then
	}
}

// lose ends every lane, since all are reached through the listener of lane 0.
func (ep *endpoint) lose(err *core.Error) {
	ep.end(err)
	for _, lane := range ep.lanes {
		to := lane.(*endpoint)
		ep.engine.forwarded = append(ep.engine.forwarded, forward{to.engine, func() {
			if to.closer.node.Linked() {
				to.end(err)
			}
		}})
	}
}

// pid stands for the instance towards libfabric. It is above every real process id.
func (ep *endpoint) pid() uint32 { return uint32(ep.id.Instance>>33) | 1<<30 }

var (
	errNoAddress = &core.Error{Code: core.Invalid, Detail: "a shared endpoint has no address, and no peers of its own"}
	errNoPeer    = &core.Error{Code: core.Invalid, Detail: "the address is not set, is a wildcard, or has port 0"}
)

func dialable(addr netip.AddrPort) bool {
	return addr.IsValid() && !addr.Addr().IsUnspecified() && addr.Port() != 0
}

func (ep *endpoint) Peer(addr core.Addr, insert bool) (core.Conn, *core.Error) {
	m, err := ep.member(addr, insert)
	if m == nil {
		return nil, err
	}
	m.inserted = m.inserted || insert
	return m.conn, nil
}

// member returns the one at addr. If there is none, it makes one or returns nil.
func (ep *endpoint) member(addr core.Addr, create bool) (*member, *core.Error) {
	switch m := ep.members[addr]; {
	case ep.id.Instance == 0:
		return nil, errNoAddress
	case ep.err != nil:
		return nil, ep.err
	case m != nil || !create:
		return m, nil
	case !dialable(addr.IP):
		return nil, errNoPeer
	}
	if err := ep.engine.reserve(); err != nil {
		return nil, err
	}
	return ep.newMember(addr), nil
}

func (ep *endpoint) Post(op *core.Op) *core.Error {
	if op.Kind.Receives() && !op.Addr.IP.IsValid() {
		if !ep.closer.node.Linked() {
			return ep.err
		}
		ep.inbox.Post(op, nil)
		return nil
	}
	for _, c := range ep.former[op.Addr] {
		if op.Kind.Receives() && ep.inbox.Has(op, &c.peer) {
			return c.Post(op)
		}
	}
	m, err := ep.member(op.Addr, true)
	if err != nil {
		return err
	}
	m.addressed = true
	return m.conn.Post(op)
}

// forget drops a former member that has no messages left.
func (ep *endpoint) forget(c *conn) {
	addr := c.member.addr
	if ep.former[addr] = slices.DeleteFunc(ep.former[addr], func(other *conn) bool { return other == c }); len(ep.former[addr]) == 0 {
		delete(ep.former, addr)
	}
}

// route takes a request to its lane.
func (ep *endpoint) route(r *cm.Request) {
	lane := r.Agreed().Hello.ToLane
	switch {
	case ep.lanes == nil: // it has not been joined yet
		r.Reject(wire.Crossed, r.Agreed().Data)
	case lane >= uint64(len(ep.lanes)):
		r.Refuse(wire.NoLane, nil)
	case lane == 0:
		ep.requested(r)
	default:
		to, arrive := ep.lanes[lane].(*endpoint), r.Move()
		maxPending := ep.listener.MaxPending()
		ep.engine.forwarded = append(ep.engine.forwarded, forward{to.engine, func() {
			if to.listener == nil {
				to.listener = cm.NewAnnex(&to.engine.cm, maxPending, to.requested)
			}
			arrive(to.listener)
		}})
	}
}

// These words go to the peer, whose libfabric hands them to the program.
const (
	rxmRefusal = "this endpoint speaks libfabric's tcp protocol for FI_EP_RDM, not ofi_rxm; use the tcp provider of 1.18 or later, or net"
	msgRefusal = "this is a connectionless endpoint, FI_EP_RDM"
)

func (ep *endpoint) requested(r *cm.Request) {
	agreed := r.Agreed()
	rdm, ok := wire.ParseRDM(agreed.Data)
	from := core.Addr{IP: netip.AddrPortFrom(r.Peer().Addr(), rdm.Port)}
	hello := &agreed.Hello
	if agreed.Version > 0 {
		from = core.Addr{IP: hello.Name, Lane: uint16(hello.Lane)}
		// A hello has no zone, since only we know our name for the link that it came by.
		if ip := from.IP.Addr(); ip.IsLinkLocalUnicast() {
			from.IP = netip.AddrPortFrom(ip.WithZone(r.Peer().Addr().Zone()), from.IP.Port())
		}
	}
	m := ep.members[from]
	switch {
	// While it shuts down, a peer or another of its lanes may have operations to finish.
	case ep.err != nil && m == nil && (agreed.Hello.Instance != ep.id.Instance || !ep.closer.node.Linked()):
		r.Abort(ep.err)
	case wire.IsRxmRequest(agreed.Data):
		r.Refuse(wire.WrongKind, []byte(rxmRefusal))
	case !ok || !dialable(from.IP):
		r.Refuse(wire.WrongKind, []byte(msgRefusal))
	case m != nil:
		m.requested(r, rdm)
	case ep.engine.reserve() != nil:
		r.Refuse(wire.AtLimit, nil)
	default:
		ep.newMember(from).requested(r, rdm)
	}
}

// instance tells the peer from others that have had its address.
func instance(agreed *cm.Agreed) uint64 {
	if agreed.Version > 0 {
		return agreed.Hello.Instance
	}
	rdm, _ := wire.ParseRDM(agreed.Data)
	return uint64(rdm.PID)<<1 + 2 // even, and so unlike any of ours
}

func (ep *endpoint) Leave() {
	ep.err = errClosed
	for c := ep.conns.Front(); c != nil; c = c.inShared.Next() {
		c.leave()
	}
}

func (ep *endpoint) Shutdown(op *core.Op) {
	op.Holder = holder(func(op *core.Op, err *core.Error) {
		ep.shutdowns = slices.DeleteFunc(ep.shutdowns, func(other *core.Op) bool { return other == op })
		ep.engine.fail(op, err)
	})
	ep.shutdowns = append(ep.shutdowns, op)
	ep.finishShutdown()
}

// ended is told of each connection's end.
func (ep *endpoint) ended(c *conn) {
	ep.live--
	switch {
	case ep.failure != nil:
	case c.leaving && ep.err != nil:
		ep.failure = c.failure()
	case c.member != nil && !c.member.inserted && c.peer.Events == nil: // nothing else tells the program
		ep.failure = c.info.Lost
	}
	ep.finishShutdown()
}

func (ep *endpoint) finishShutdown() {
	if ep.live > 0 {
		return
	}
	for _, op := range ep.shutdowns {
		op.Err = ep.failure
		ep.engine.complete(op)
	}
	ep.shutdowns = nil
}

func (ep *endpoint) Close() { ep.end(errClosed) }

func (ep *endpoint) end(err *core.Error) {
	ep.closer.cancel()
	ep.err = err
	if ep.listener != nil {
		ep.listener.Close(err)
	}
	for c := ep.conns.Front(); c != nil; c = c.inShared.Next() {
		c.end(err)
		c.Close()
	}
	ep.inbox.FailReceives(nil, err)
}
