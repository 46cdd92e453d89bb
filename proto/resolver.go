package proto

import (
	"net/netip"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/proto/internal/cm"
	"github.com/fabric/fabric/proto/internal/rdma"
	"github.com/fabric/fabric/proto/internal/wire"
)

// maxLookups bounds the addresses that one endpoint is resolving.
const maxLookups = 256

// A resolver finds the queue pairs behind the addresses that a datagram endpoint on a
// NIC sends to. It asks by the handshake over UDP, and answers such questions itself.
type resolver struct {
	owner    *Datagrams
	packets  *rdma.Packets
	listener *cm.Listener
	lookups  map[netip.AddrPort]*lookup
	order    list.List[lookup]
}

// A lookup holds the sends to one address, so that they do not hold up others.
type lookup struct {
	node  list.Node[lookup]
	dial  *cm.Dial // nil once it has ended
	sends list.List[datagram]
}

var (
	datagramHello = wire.Hello{Datagram: 1}
	errMaxLookups = core.Errorf(core.Limit, "%d addresses are being resolved already", maxLookups)
	errNoAnswer   = &core.Error{Code: core.Protocol, Detail: "a datagram endpoint has accepted a connection"}
)

// RDMADatagrams completes op, and has then made an unreliable endpoint on a NIC unless it has failed.
func (e *Engine) RDMADatagrams(bind core.BindConfig, op *core.Op, into **Datagrams) {
	abandoned := false
	op.Canceler = core.CancelFunc(func(op *core.Op, err *core.Error) {
		abandoned = true
		e.env.Refuse(op, err)
	})
	finish := func(packets *rdma.Packets, err *core.Error) {
		if err == nil && (abandoned || e.closed) {
			err = errClosed
		}
		if err == nil {
			err = e.answerFor(packets, bind, into)
		}
		if err != nil && packets != nil {
			packets.Close()
		}
		if !abandoned {
			op.Err = err
			e.env.Complete(op)
		}
	}
	e.cfg.RDMA.NewPair(bind.From, core.UD, func(pair core.Pair, err *core.Error) {
		if err != nil {
			finish(nil, err)
			return
		}
		var packets *rdma.Packets
		packets = rdma.NewPackets(&e.links, pair, func(err *core.Error) { finish(packets, err) })
	})
}

// answerFor makes an endpoint of packets.
func (e *Engine) answerFor(packets *rdma.Packets, bind core.BindConfig, into **Datagrams) *core.Error {
	listener, err := cm.Listen(&e.cm, cm.ListenConfig{
		ListenConfig: core.ListenConfig{Transport: core.OnlyTCP, Addr: bind.Bind, MaxPending: bind.MaxPending, UDP: true},
		Endpoint:     datagramHello,
		Requested:    func(r *cm.Request) { r.Reject(wire.Resolved, wire.AppendPair(nil, packets.Addr())) },
	})
	if err != nil {
		return err
	}
	packets.SetName(bind.Name(listener.Addr()))
	d := e.newDatagrams(packets)
	d.resolver = &resolver{owner: d, packets: packets, listener: listener, lookups: map[netip.AddrPort]*lookup{}}
	*into = d
	return nil
}

// hold takes a send if its address has no route yet.
func (r *resolver) hold(g *datagram) bool {
	to := g.op.Addr.IP
	if r.packets.Routed(to) {
		return false
	}
	if l := r.lookups[to]; l != nil {
		l.sends.Push(&g.node, g)
		return true
	}
	if len(r.lookups) == maxLookups {
		g.Cancel(g.op, errMaxLookups)
		return true
	}
	e, l := r.owner.engine, new(lookup)
	r.lookups[to] = l
	r.order.Push(&l.node, l)
	l.sends.Push(&g.node, g)
	cfg := cm.DialConfig{Endpoint: datagramHello}
	cfg.Transport, cfg.UDP, cfg.Addrs, cfg.Deadline = core.OnlyTCP, true, []netip.AddrPort{to}, e.env.Clock.Now.Add(e.cfg.PeerTimeout)
	l.dial = cm.NewDial(&e.cm, cfg, func(made *cm.Established, outcome *core.Error) {
		if made != nil {
			made.Socket.Close()
			outcome = errNoAnswer
		}
		peer, err := l.dial.Resolution(outcome)
		l.dial = nil
		if err != nil {
			r.finish(to, l, err)
		} else {
			r.packets.Route(to, peer, func(err *core.Error) { r.finish(to, l, err) })
		}
	})
	l.dial.Start()
	return true
}

func (r *resolver) finish(to netip.AddrPort, l *lookup, err *core.Error) {
	delete(r.lookups, to)
	l.node.Remove()
	for g := l.sends.Front(); g != nil; g = l.sends.Front() {
		if err != nil {
			g.Cancel(g.op, err)
		} else {
			r.owner.sends.Push(&g.node, g)
			r.owner.Wake()
		}
	}
}

func (r *resolver) close() {
	r.listener.Close(errClosed)
	for l := r.order.Pop(); l != nil; l = r.order.Pop() {
		if l.dial != nil {
			l.dial.Cancel(errClosed)
		} else {
			r.finish(netip.AddrPort{}, l, errClosed)
		}
	}
}
