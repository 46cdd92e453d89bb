package nic_test

import (
	"net/netip"
	"strings"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

const resolveTime = 2 * time.Second

// An agent is a side with an event channel, and the ID that the script follows.
type agent struct {
	*side
	events  core.CMChannel
	id      core.CMID
	closeID func()
}

func (s *side) agent() *agent {
	s.Helper()
	events, errno := s.device.NewCMChannel()
	s.ok("new event channel", errno)
	s.atEnd(events.Close)
	return &agent{side: s, events: events}
}

func (g *agent) follow(id core.CMID) { g.id, g.closeID = id, g.own("an ID", id) }

func (g *agent) newID() core.CMID {
	g.Helper()
	id, errno := g.events.NewID()
	g.ok("new ID", errno)
	g.follow(id)
	return id
}

func (g *agent) hears(kind core.CMEventKind) core.CMEvent {
	g.Helper()
	if !g.readable(g.events.FD(), patience) {
		g.Fatalf("no event came, want %v", kind)
	}
	event, errno := g.events.NextEvent()
	g.ok("next event", errno)
	about := event.ID
	if event.Kind == core.CMRequest {
		about = event.Listener
		defer g.follow(event.ID)
	}
	if event.Kind != kind || about != g.id {
		g.Fatalf("got %+v, want %v of %v", event, kind, g.id)
	}
	return event
}

func (g *agent) listen() netip.AddrPort {
	g.Helper()
	g.ok("bind", g.newID().Bind(netip.AddrPortFrom(g.addr, 0)))
	g.ok("listen", g.id.Listen(4))
	return g.id.LocalAddr()
}

func (g *agent) move(states ...core.QPState) {
	g.Helper()
	for _, state := range states {
		attr, errno := g.id.QPAttr(state)
		g.ok("QP attributes", errno)
		g.ok("modify", g.qp.Modify(&attr))
	}
}

func (g *agent) params(data string) core.CMParams {
	return core.CMParams{Data: []byte(data), QP: g.qp.Number(), ResponderReads: 4, InitiatorReads: 4, Retries: 6, RNRRetries: 7}
}

func (g *agent) resolve(to netip.AddrPort) {
	g.Helper()
	g.ok("resolve address", g.newID().ResolveAddr(g.addr, to, resolveTime))
	g.hears(core.CMAddrResolved)
	g.ok("resolve route", g.id.ResolveRoute(resolveTime))
	g.hears(core.CMRouteResolved)
	g.newQP(core.RC)
	g.move(core.QPInit)
}

func (g *agent) dial(to netip.AddrPort) {
	g.Helper()
	g.resolve(to)
	g.ok("connect", g.id.Connect(g.params("")))
}

func (g *agent) accept(data string) {
	g.Helper()
	g.newQP(core.RC)
	g.move(core.QPInit)
	if g.kind != sim.IWARP {
		g.move(core.QPReadyToReceive, core.QPReadyToSend)
	}
	g.ok("accept", g.id.Accept(g.params(data)))
}

// answered takes the active side to where it can send, short of Establish.
func (g *agent) answered() core.CMEvent {
	g.Helper()
	if g.kind == sim.IWARP {
		return g.hears(core.CMEstablished)
	}
	event := g.hears(core.CMResponse)
	g.move(core.QPInit, core.QPReadyToReceive, core.QPReadyToSend)
	return event
}

func (g *agent) confirm(server *agent) {
	g.Helper()
	if g.kind != sim.IWARP {
		g.ok("establish", g.id.Establish())
	}
	server.hears(core.CMEstablished)
}

func establish(a, z *side) (client, server *agent) {
	a.Helper()
	client, server = a.agent(), z.agent()
	client.dial(server.listen())
	server.hears(core.CMRequest)
	server.accept("")
	client.answered()
	client.confirm(server)
	return client, server
}

func (b *bench) agents() (client, server *agent) { return b.side(0).agent(), b.side(1).agent() }

// carries wants private data to be text, padded to size except on iWARP.
func (b *bench) carries(event core.CMEvent, text string, size int) {
	b.Helper()
	if b.kind != sim.IWARP {
		text += strings.Repeat("\x00", size-len(text))
	}
	same(b, "private data", string(event.Params.Data), text)
}

func connects(b *bench) {
	client, server := b.agents()
	addr := server.listen()
	client.resolve(addr)
	params := client.params("hello")
	params.ResponderReads = 5
	b.ok("connect", client.id.Connect(params))
	request := server.hears(core.CMRequest)
	b.carries(request, "hello", core.MaxConnectData)
	same(b, "reads", [...]uint8{request.Params.InitiatorReads, request.Params.ResponderReads}, [...]uint8{5, 4})
	same(b, "the server's address", server.id.LocalAddr(), addr)
	same(b, "the client's address", server.id.PeerAddr(), client.id.LocalAddr())
	for i, g := range []*agent{client, server} {
		name, port := g.id.NIC()
		same(b, "NIC", name, b.nics[i])
		same(b, "port", port, 1)
	}
	server.accept("welcome")
	b.carries(client.answered(), "welcome", core.MaxAcceptData)

	server.receive(1, server.at(0, 8))
	client.post(send(2, client.at(0, 8)))
	server.did(1, core.DidReceive) // before it has heard that it is established
	client.did(2, core.DidSend)
	client.confirm(server)
	client.post(server.work(3, core.VerbRead, 0, client.at(0, 8)))
	client.did(3, core.DidRead)
	server.post(client.work(4, core.VerbRead, 0, server.at(0, 8)))
	server.did(4, core.DidRead)
}

func listensEverywhere(b *bench) {
	client, server := b.agents()
	b.ok("bind", server.newID().Bind(netip.AddrPortFrom(netip.IPv4Unspecified(), 0)))
	b.ok("listen", server.id.Listen(1))
	name, _ := server.id.NIC()
	same(b, "the listener's NIC", name, "")
	addr := netip.AddrPortFrom(server.addr, server.id.LocalAddr().Port())
	client.dial(addr)
	server.hears(core.CMRequest)
	name, _ = server.id.NIC()
	same(b, "the request's NIC", name, b.nics[1])
	same(b, "the request's address", server.id.LocalAddr(), addr)
}

func (b *bench) rejection(event core.CMEvent, reason core.RejectReason, onIWARP core.Errno) {
	b.Helper()
	if b.kind == sim.IWARP {
		b.fails("status", event.Errno, onIWARP)
	} else {
		same(b, "reason", event.Reason, reason)
	}
}

func rejects(b *bench) {
	client, server := b.agents()
	client.dial(server.listen())
	server.hears(core.CMRequest)
	b.ok("reject", server.id.Reject([]byte("no")))
	event := client.hears(core.CMRejected)
	b.rejection(event, core.RejectByPeer, core.ECONNRESET)
	b.carries(event, "no", core.MaxRejectData)
}

func dropsRequest(b *bench) {
	client, server := b.agents()
	client.dial(server.listen())
	server.hears(core.CMRequest)
	server.closeID()
	b.rejection(client.hears(core.CMRejected), core.RejectByPeer, core.ECONNRESET)
}

func nobodyListens(b *bench) {
	client := b.side(0).agent()
	client.resolve(netip.AddrPortFrom(b.addrs[1], 7471))
	errno := client.id.Connect(client.params(""))
	if b.kind == sim.IWARP && errno == core.ECONNREFUSED { // Soft-iWARP waits for TCP's answer
		return
	}
	b.ok("connect", errno)
	b.rejection(client.hears(core.CMRejected), core.RejectNoListener, core.ECONNREFUSED)
}

func callerGivesUp(b *bench) {
	client, server := b.agents()
	client.dial(server.listen())
	server.hears(core.CMRequest)
	client.closeID()
	same(b, "an event for an ID that has not accepted", server.readable(server.events.FD(), 3*quiet), false)
	_, errno := server.id.QPAttr(core.QPReadyToReceive)
	b.fails("QP attributes", errno, core.EINVAL)
}

func callerGivesUpLate(b *bench) {
	client, server := b.agents()
	client.dial(server.listen())
	server.hears(core.CMRequest)
	server.accept("")
	client.hears(core.CMResponse)
	client.closeID()
	same(b, "reason", server.hears(core.CMRejected).Reason, core.RejectByPeer)
}

func disconnects(b *bench) {
	client, server := establish(b.sides())
	server.receive(1, server.at(0, 8))
	b.ok("disconnect", client.id.Disconnect())
	server.hears(core.CMDisconnected)
	if b.kind == sim.IWARP {
		server.ends(1, core.WorkFlushed)
	} else {
		server.idle()
		b.ok("disconnect in reply", server.id.Disconnect())
	}
	client.hears(core.CMDisconnected)
}

func closeDisconnects(b *bench) {
	client, server := establish(b.sides())
	client.closeID()
	server.hears(core.CMDisconnected)
}

func refusesCallsOutOfTurn(b *bench) {
	client, server := b.agents()
	addr := server.listen()
	b.fails("a port in use", server.newID().Bind(addr), core.EADDRINUSE)

	id := client.newID()
	client.newQP(core.RC)
	_, errno := id.QPAttr(core.QPInit)
	b.fails("QP attributes", errno, core.EINVAL)
	b.fails("resolve route", id.ResolveRoute(resolveTime), core.EINVAL)
	b.fails("connect", id.Connect(client.params("")), core.EINVAL)
	b.fails("accept", id.Accept(client.params("")), core.EINVAL)
	b.fails("reject", id.Reject(nil), core.EINVAL)
	b.fails("establish", id.Establish(), core.EINVAL)
	b.fails("disconnect", id.Disconnect(), core.EINVAL)
	_, errno = client.events.NextEvent()
	b.fails("no event", errno, core.EAGAIN)

	client.resolve(addr)
	b.fails("disconnect before connect", client.id.Disconnect(), core.EINVAL)
	if b.kind != sim.IWARP {
		b.fails("too much data", client.id.Connect(client.params(strings.Repeat("x", core.MaxConnectData+1))), core.EINVAL)
	}
}

// Only iWARP's ports are TCP's.
func sharesPorts(b *bench) {
	server := b.side(1).agent()
	sys := server.host.Sys
	fd, errno := sys.Socket(core.IPv4, core.TCP)
	b.ok("socket", errno)
	defer sys.Close(fd)
	addr := netip.AddrPortFrom(server.addr, 7472)
	b.ok("bind the socket", sys.Bind(fd, addr))
	b.ok("listen on the socket", sys.Listen(fd, 1))
	b.ok("bind", server.newID().Bind(addr))
	errno = server.id.Listen(1)
	if b.kind == sim.IWARP {
		b.fails("listen", errno, core.EADDRINUSE)
	} else {
		b.ok("listen", errno)
	}
}

func migrates(b *bench) {
	client, server := establish(b.sides())
	other := server.agent()
	b.ok("disconnect", client.id.Disconnect())
	same(b, "an event waits", server.readable(server.events.FD(), patience), true)
	b.ok("migrate", server.id.Migrate(other.events))
	other.id = server.id
	b.atEnd(server.closeID) // before its new channel
	other.hears(core.CMDisconnected)
	same(b, "an event stayed behind", server.readable(server.events.FD(), 0), false)
}
