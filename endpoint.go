package fabric

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"os"
	"slices"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/loop"
	"github.com/fabric/fabric/proto"
)

// The limits of an [Endpoint].
const (
	MaxLanes    = 256              // behind one address
	MaxDatagram = core.MaxDatagram // bytes that a datagram endpoint sends in one message: 1,472
)

// EndpointOptions configures [Fabric.Endpoint].
type EndpointOptions struct {
	// Advertise is the address by which peers know and reach the endpoint: a host, an
	// interface such as "eth1", or a prefix such as "10.0.0.0/8" that holds one of this
	// machine's addresses. A ":port" may follow. A peer that cannot confirm that the address
	// leads here takes this endpoint for a guest: see [Addr.Guest].
	//
	// The default is the bound address. For a wildcard it is the address of the default
	// route, or else the one outside address; with several, Advertise must be set.
	Advertise string

	// Datagram makes the endpoint unreliable: each message is one datagram, over UDP
	// or with an rdma:// address over an unreliable queue pair. It can be lost, repeated
	// or overtaken. It has only plain sends and receives, and no peers or lanes.
	Datagram bool

	// Lanes is the number of lanes behind the address, each with its own matching and,
	// up to [Config.Loops], its own loop. The default is 1.
	Lanes int

	// Queue, if set, gets the peers' [Closed] and [Notified] events.
	Queue *Queue

	// WaitForListener makes operations wait for a peer that is not up, or has gone, as
	// [DialOptions.WaitForListener] does. Each waits until its own context ends, and a posted
	// one until it is cancelled. A shutdown gives them one more [Config.PeerTimeout].
	WaitForListener bool

	// TLS, if set, takes the place of [Config.TLS]. An endpoint both listens and dials with it. It dials IP
	// addresses, so certificates must name the addresses, unless ServerName is set.
	TLS *tls.Config

	// Admit, if set, is asked about each peer that connects, and with TLS also about each that is
	// dialled, before any message passes. An error refuses the peer with [ErrAuth]. It is called
	// from several goroutines, with no lock held, and [Fabric.Close] waits for it.
	Admit func(Applicant) error

	// MaxPending is [ListenOptions.MaxPending].
	MaxPending int

	// File is [ListenOptions.File]. A datagram endpoint takes none.
	File *os.File
}

// An Endpoint receives from many peers through one set of posted buffers. With an
// address, it also reaches any peer by address, and manages the connections itself.
type Endpoint struct {
	fabric    *Fabric
	loop      *loop.Loop
	target    core.Target
	reliable  *proto.Endpoint // nil for datagrams
	datagrams *proto.Datagrams
	addr      Addr
	lanes     []*Endpoint
}

// Endpoint opens a connectionless endpoint on addr, which is host:port as for
// [Fabric.Listen]. It accepts every peer that [Config.Secret], TLS and
// [EndpointOptions.Admit] allow.
func (f *Fabric) Endpoint(ctx context.Context, addr string, opts EndpointOptions) (*Endpoint, error) {
	const op = "open endpoint"
	switch err := cmp.Or(f.checkQueue(opts.Queue), f.checkTransport(addr, false)); {
	case err != nil:
		return nil, newError(op, addr, err)
	case transportOf(addr) == core.DAPL:
		return nil, newError(op, addr, errDAPLEndpoint)
	case opts.Lanes < 0 || opts.Lanes > MaxLanes || opts.MaxPending < 0:
		return nil, invalid(op, addr, "EndpointOptions.Lanes is outside 0 to MaxLanes, %d, or MaxPending is negative", MaxLanes)
	case (opts.Datagram || f.config.Plain) && opts.Lanes > 1:
		return nil, invalid(op, addr, "there are no lanes with Datagram or Config.Plain")
	case opts.Datagram && f.config.Plain && transportOf(addr) == core.OnlyRDMA:
		return nil, invalid(op, addr, "there are no rdma:// datagrams with Config.Plain")
	case opts.Datagram && len(f.config.Secret) > 0:
		return nil, newError(op, addr, errDatagramSecret)
	case opts.Datagram && cmp.Or(opts.TLS, f.tls) != nil:
		return nil, newError(op, addr, errDatagramTLS)
	case opts.Datagram && opts.Admit != nil:
		return nil, invalid(op, addr, "a datagram endpoint has no peers for EndpointOptions.Admit to judge")
	case opts.Datagram && transportOf(addr) != core.OnlyRDMA && f.leftOut["udp"] != nil:
		return nil, newError(op, addr, f.leftOut["udp"])
	case opts.Datagram && opts.File != nil:
		return nil, invalid(op, addr, "a datagram endpoint takes no EndpointOptions.File")
	}
	secure, cause := f.newTLS(tlsUse{endpoint: true, config: opts.TLS, addr: addr, listens: true, admit: admitter(opts.Admit)})
	if cause != nil {
		return nil, newError(op, addr, cause)
	}
	files := core.Files{TCP: opts.File}
	binding, err := f.binding(ctx, op, addr, files)
	if err != nil {
		return nil, err
	}
	bind, err := f.home(ctx, op, addr, binding, opts.Advertise)
	if err != nil {
		return nil, err
	}
	bind.Transport, bind.Files, bind.MaxPending = transportOf(addr), files, cmp.Or(opts.MaxPending, defaultMaxPending)
	var ep *Endpoint
	if opts.Datagram {
		ep, cause = f.openDatagrams(ctx, bind)
	} else {
		ep, cause = f.openReliable(bind, opts, secure)
	}
	if cause != nil {
		return nil, newError(op, addr, cause)
	}
	return ep, nil
}

// SharedEndpoint returns an endpoint with no address, to be the Shared of
// [DialOptions] and [AcceptOptions].
func (f *Fabric) SharedEndpoint() (*Endpoint, error) {
	ep, err := f.newLane(EndpointOptions{}, nil)
	if err != nil {
		return nil, newError("open endpoint", "", err)
	}
	ep.lanes = []*Endpoint{ep}
	return ep, nil
}

func (f *Fabric) newLane(opts EndpointOptions, secure core.TLS) (*Endpoint, *core.Error) {
	l := f.group.Pick()
	engine := l.Lock()
	defer l.Unlock()
	reliable, err := engine.NewEndpoint(proto.EndpointConfig{
		Events: opts.Queue.sink(l), WaitForListener: opts.WaitForListener, TLS: secure, Admit: admitter(opts.Admit),
		NewHandle: func(c *proto.Conn) core.Handle {
			return &Conn{fabric: f, loop: l, conn: c, remote: Addr{c.Remote}}
		},
	})
	return &Endpoint{fabric: f, loop: l, target: reliable, reliable: reliable}, err
}

func (f *Fabric) openReliable(bind core.BindConfig, opts EndpointOptions, secure core.TLS) (*Endpoint, *core.Error) {
	lanes := make([]*Endpoint, max(opts.Lanes, 1))
	inner := make([]*proto.Endpoint, len(lanes))
	for i := range lanes {
		lane, err := f.newLane(opts, secure)
		if err != nil {
			return nil, err // the Fabric has closed, and the other lanes with it
		}
		lane.lanes, lanes[i], inner[i] = lanes, lane, lane.reliable
	}
	first := lanes[0]
	var id core.Identity
	port, err := f.cmListener(bind.Transport, bind.Bind)
	bind.Port = port
	if err == nil {
		first.loop.Lock()
		id, err = first.reliable.Listen(bind)
		first.loop.Unlock()
	}
	if err != nil {
		first.Abort()
		return nil, err
	}
	// Lane 0 comes last, since it then starts to pass requests to the others.
	for i := len(lanes) - 1; i >= 0; i-- {
		lanes[i].addr = AddrFrom(id.Name).WithLane(uint16(i))
		lanes[i].loop.Lock()
		inner[i].SetLanes(id, i, inner)
		lanes[i].loop.Unlock()
	}
	return first, nil
}

func (f *Fabric) openDatagrams(ctx context.Context, bind core.BindConfig) (*Endpoint, *core.Error) {
	l := f.group.Pick()
	var made *proto.Datagrams
	var err *core.Error
	if bind.Transport == core.OnlyRDMA {
		_, err = l.Control(ctx, func(e *proto.Engine, op *core.Op) { e.RDMADatagrams(bind, op, &made) })
	} else {
		made, err = l.Lock().Datagrams(bind)
		l.Unlock()
	}
	if err != nil {
		return nil, err
	}
	ep := &Endpoint{fabric: f, loop: l, target: made, datagrams: made, addr: AddrFrom(bind.Name(made.Bound()))}
	ep.lanes = []*Endpoint{ep}
	return ep, nil
}

// Addr returns the address to give to peers. It is never a wildcard.
func (ep *Endpoint) Addr() Addr { return ep.addr }

// Lanes returns all the lanes of ep's endpoint. Each is an Endpoint with its own
// address and peers, and the first is the one that was opened.
func (ep *Endpoint) Lanes() []*Endpoint { return slices.Clone(ep.lanes) }

var errNoPeers = &core.Error{Code: core.Unsupported, Detail: "a datagram endpoint has no peers; send to an address"}

// Peer returns the connection to addr, and adds it to ep's peers if need be. It connects on first use,
// and again after a break that could not be resumed. Such a break fails the operations in progress. If
// it may have lost messages, the next send without [Expected] fails with [ErrLost].
//
// A Conn stands for one incarnation of the peer. When the peer restarts, the Conn ends with
// [ErrRestarted] and Peer returns another. A peer for which Peer was never called is forgotten
// when its connection ends, so a server need not remove its clients.
//
// Name a peer by its own [Endpoint.Addr]. It keeps one connection to us, so a second
// spelling of its address fails with [ErrInvalid].
func (ep *Endpoint) Peer(addr Addr) (*Conn, error) {
	c, err := ep.peer(addr, true)
	if err != nil {
		return nil, newError("add peer", addr.String(), err)
	}
	return c, nil
}

// Lookup returns the connection to addr, if that is one of ep's peers.
func (ep *Endpoint) Lookup(addr Addr) (*Conn, bool) {
	c, _ := ep.peer(addr, false)
	return c, c != nil
}

// Remove closes the connection to addr and forgets the peer, as [Conn.Close] does. It drops the unreceived messages
// from addr, also those of peers that have gone, and reports whether there was a peer or a message. It does not keep
// the peer from connecting again. A loss is left for the next send to that address, or for [Endpoint.Close].
func (ep *Endpoint) Remove(addr Addr) bool {
	if ep.reliable == nil {
		return false
	}
	c, ok := ep.Lookup(addr)
	lost := ok && errors.Is(c.Close(), ErrLost)
	ep.loop.Lock()
	defer ep.loop.Unlock()
	if lost {
		c.conn.KeepLoss()
	}
	return ep.reliable.DiscardFormer(addr.addr) || ok
}

func (ep *Endpoint) peer(addr Addr, insert bool) (*Conn, *core.Error) {
	if ep.reliable == nil {
		return nil, errNoPeers
	}
	ep.loop.Lock()
	defer ep.loop.Unlock()
	c, err := ep.reliable.Peer(addr.addr, insert)
	if c == nil {
		return nil, err
	}
	return c.Handle().(*Conn), nil
}

// Do is [Conn.Do] with the peer at [Op.Addr], whichever incarnation that is. A
// receive with no Addr takes a message from anyone.
func (ep *Endpoint) Do(ctx context.Context, op Op) (Completion, error) {
	var done [1]Completion
	op.Endpoint = cmp.Or(op.Endpoint, ep)
	err := op.run(ctx, op.Endpoint == ep, &done)
	return done[0], err
}

// Send is [Conn.Send] to the peer at an address.
func (ep *Endpoint) Send(ctx context.Context, to Addr, msg []byte) error {
	var done [1]Completion
	return (&Op{Kind: Send, Endpoint: ep, Addr: to, Buf: msg}).run(ctx, true, &done)
}

// Recv is [Conn.Recv] from anyone, and also returns the sender's address.
func (ep *Endpoint) Recv(ctx context.Context, buf []byte) (int, Addr, error) {
	var done [1]Completion
	err := (&Op{Kind: Recv, Endpoint: ep, Buf: buf}).run(ctx, true, &done)
	return done[0].N, done[0].Addr, err
}

// Shutdown does [Conn.Shutdown] on every connection of every lane, and returns the
// first error. On any return the endpoint is closed.
func (ep *Endpoint) Shutdown(ctx context.Context) error {
	for _, lane := range ep.lanes {
		if lane.reliable != nil {
			lane.loop.Lock()
			lane.reliable.Leave()
			lane.loop.Unlock()
		}
	}
	var failure *core.Error
	for _, lane := range ep.lanes {
		if lane.reliable != nil {
			_, err := lane.loop.Control(ctx, func(_ *proto.Engine, op *core.Op) { lane.reliable.Shutdown(op) })
			failure = cmp.Or(failure, err)
		}
	}
	if failure != nil {
		return newError("shutdown", ep.addr.String(), withLoss(failure, ep.closeLanes((*proto.Endpoint).Abandon)))
	}
	return ep.Close()
}

// Close ends the receives of every lane, and does [Conn.Close] on all their connections side by side. It
// returns the first loss that no other call has reported. A second Close does nothing.
func (ep *Endpoint) Close() error {
	if ep.reliable == nil {
		ep.Abort()
		return nil
	}
	if err := ep.closeLanes((*proto.Endpoint).Close); err != nil {
		return newError("close", ep.addr.String(), err)
	}
	return nil
}

// closeLanes closes the lanes of a reliable endpoint side by side, and returns the first loss.
func (ep *Endpoint) closeLanes(start func(*proto.Endpoint, *core.Op)) *core.Error {
	loops := make([]*loop.Loop, len(ep.lanes))
	for i, lane := range ep.lanes {
		loops[i] = lane.loop
	}
	loss := loop.ControlAll(loops, func(i int, _ *proto.Engine, op *core.Op) { start(ep.lanes[i].reliable, op) })
	loops[0].Lock()
	defer loops[0].Unlock()
	ep.lanes[0].reliable.Unlisten()
	return loss
}

// Abort is like [Endpoint.Close], but does [Conn.Abort] on the connections.
func (ep *Endpoint) Abort() {
	for _, lane := range ep.lanes {
		lane.loop.Lock()
		if lane.reliable != nil {
			lane.reliable.Abort()
		} else {
			lane.datagrams.Close()
		}
		lane.loop.Unlock()
	}
	if ep.reliable != nil {
		_ = ep.Close() // Close only waits here for NICs to release memory; after an abort it returns no error
	}
}

// checkShared finds what is wrong with the Shared of an option struct.
func (f *Fabric) checkShared(ep *Endpoint) *core.Error {
	if ep != nil && (ep.fabric != f || ep.reliable == nil) {
		return core.Errorf(core.Invalid, "Shared is a datagram endpoint, or belongs to another Fabric")
	}
	return nil
}
