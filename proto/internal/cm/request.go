package cm

import (
	"net/netip"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/cm/transport"
	"github.com/fabric/fabric/proto/internal/timer"
	"github.com/fabric/fabric/proto/internal/wire"
)

type requestState uint8

const (
	greeting  requestState = iota // the dialer has yet to prove itself
	undecided                     // it is the owner's turn
	accepting                     // until the link has been agreed
	rejecting                     // until the dialer has closed
	ended
)

// A Request is the listener's side of a handshake.
type Request struct {
	// Gone, if set, gets an Event if the request ends before it is answered.
	Gone Handler

	env      *Env
	listener *Listener
	peer     netip.AddrPort
	node     list.Node[Request]
	pending  list.Node[Request]
	timer    timer.Timer
	since    core.Time

	state     requestState
	handshake handshake
	transport cmTransport
	udp       *udpAttempt    // the transport, until the dialer has come over TCP
	conn      transport.Conn // the transport otherwise
	merged    *merged        // nil for libfabric and for endpoints
	event     Event          // its arrival, and later its end
	accepted  Handler
	err       *core.Error
}

func (l *Listener) newRequest(peer netip.AddrPort) *Request {
	r := &Request{listener: l, peer: peer, handshake: newHandshake(l.env, l.cfg.Endpoint, l.cfg.Transport, peer)}
	r.enter(l.env)
	r.queue(&l.silent)
	return r
}

var (
	errExpired  = &core.Error{Code: core.Timeout, Detail: "the handshake took longer than PeerTimeout"}
	errAnswered = &core.Error{Code: core.Invalid, Detail: "the request has been answered already"}
)

func (r *Request) enter(env *Env) {
	r.env, r.timer.Fire = env, func() { r.HandleFailure(errExpired) }
	env.requests.Push(&r.node, r)
	env.Stats.PendingHandshakes++
	env.Clock.Set(&r.timer, env.Clock.Now.Add(env.PeerTimeout))
}

func (r *Request) leave() {
	r.node.Remove()
	r.pending.Remove()
	r.env.Stats.PendingHandshakes--
	r.env.Clock.Stop(&r.timer)
	r.listener.unmerge(r)
	r.listener.checkDrained()
}

func (r *Request) queue(in *list.List[Request]) {
	r.since = r.env.Clock.Now
	in.Push(&r.pending, r)
}

// Peer returns the dialer's address.
func (r *Request) Peer() netip.AddrPort { return r.peer }

// Agreed returns what the dialer has said.
func (r *Request) Agreed() *Agreed { return &r.handshake.Agreed }

// Err returns why r cannot be answered, or nil if it can.
func (r *Request) Err() *core.Error {
	switch {
	case r.state == undecided:
		return nil
	case r.err != nil:
		return r.err
	}
	return errAnswered
}

// use makes conn r's transport.
func (r *Request) use(conn transport.Conn) {
	r.transport, r.conn, r.udp = conn, conn, nil
	conn.SetParty(r)
}

// HandleConnected implements transport.Party. It is only for dialers.
func (*Request) HandleConnected() {}

// HandleMessage implements transport.Party.
func (r *Request) HandleMessage(m *wire.CM) {
	if m.Type == wire.Ready && r.state == greeting && r.conn != nil {
		if invited := r.listener.udp.invited(m); invited != nil {
			r.handOver(invited)
			r = invited
		}
	}
	if r.state == undecided || r.state == rejecting {
		return // only a datagram can come now
	}
	switch reply, err := r.handshake.handleFromDialer(m); {
	case err != nil && reply != nil:
		r.noteRefusal(err)
		r.sendReject(reply)
	case err != nil:
		r.HandleFailure(err)
	case reply != nil:
		r.queue(&r.listener.talking)
		r.transport.Send(reply)
	case r.state == greeting:
		r.proved()
	case m.Type == wire.PairOffer:
		r.handshake.prepareOffer(r.transport, false, func() { r.handshake.connectOffer(r.answerOffer) })
	case r.conn == nil:
		r.HandleFailure(outOfTurn(m)) // ready must come over TCP
	default:
		r.conn.Finish(r.handshake.linked())
	}
}

// handOver ends r, and gives its TCP connection to the handshake over UDP that has invited it.
func (r *Request) handOver(invited *Request) {
	r.state = ended
	r.leave()
	invited.transport.Close()
	invited.use(r.conn)
}

// proved makes r wait for an answer.
func (r *Request) proved() {
	l := r.listener
	r.state = undecided
	r.queue(&l.waiting)
	if r.conn != nil {
		r.conn.Pause()
	}
	theirs, ours := &r.handshake.Hello, &l.cfg.Endpoint
	otherKind := (theirs.Instance == 0) != (ours.Instance == 0) || theirs.Datagram != ours.Datagram
	switch {
	case r.handshake.Dialect == wire.Native && otherKind:
		r.Refuse(wire.WrongKind, nil)
	case !l.merge(r):
		r.show()
	}
}

// show tells the listener's owner of r.
func (r *Request) show() {
	r.event = Event{Handler: r.listener.cfg.Requested, Request: r}
	r.env.arrivals.Push(&r.event.node, &r.event)
}

// Accept answers an undecided request. Its one outcome is an Event for done.
func (r *Request) Accept(data []byte, done Handler) {
	r.accepted = done
	if r.merged != nil {
		r.merged.accept(r, data)
	} else {
		r.accept(data)
	}
}

func (r *Request) accept(data []byte) {
	r.state = accepting
	r.awaitDialer()
	switch {
	case r.handshake.Dialect != wire.Native:
		r.conn.Finish(r.handshake.accept(data, wire.Hello{}))
	case r.conn != nil:
		r.conn.Send(r.handshake.accept(data, wire.Hello{}))
	default:
		r.udp.Send(r.handshake.accept(data, r.listener.udp.invite(r)))
	}
}

// endAccept reports how an accepted request has ended.
func (r *Request) endAccept(made *Established, err *core.Error) {
	if r.merged != nil {
		r.merged.decide(made, err)
	} else {
		r.env.report(&r.event, r.accepted, made, err)
	}
}

// awaitDialer gives an accepted request the time that its dialer's next step can take.
func (r *Request) awaitDialer() {
	switch {
	case !r.handshake.offering():
		r.queue(&r.listener.talking)
	case r.conn == nil:
		r.queue(&r.listener.probing)
	default:
		r.pending.Remove() // it has its socket, and an offer can take long, so it is never evicted
		r.listener.checkDrained()
	}
}

func (r *Request) answerOffer() {
	r.awaitDialer()
	r.transport.Send(r.handshake.answer())
}

// HandleFinished implements transport.Party.
func (r *Request) HandleFinished() {
	r.state = ended
	r.leave()
	r.endAccept(r.handshake.established(r.conn), nil)
}

// Reject answers an undecided request.
func (r *Request) Reject(reason wire.Reason, data []byte) {
	for _, each := range r.all() {
		each.sendReject(each.handshake.reject(reason, data))
	}
}

// Refuse is Reject for a request that the program never sees.
func (r *Request) Refuse(reason wire.Reason, data []byte) {
	r.noteRefusal(refusals[reason])
	r.Reject(reason, data)
}

// refusals explain each reason to our own observer, as rejections does to the dialer.
var refusals = map[wire.Reason]*core.Error{
	wire.AtLimit:   {Code: core.Limit, Detail: "Config.MaxConns is reached, or the dialer's earlier messages fill its window"},
	wire.Crossed:   {Code: core.Rejected, Detail: "the endpoint has dialled itself by another address"},
	wire.WrongKind: rejections[wire.WrongKind],
	wire.NoLane:    rejections[wire.NoLane],
}

func (r *Request) noteRefusal(why *core.Error) {
	r.env.Stats.RefusedHandshakes++
	r.env.Life.Tell(core.Observation{Step: core.Refusing, Peer: r.peer, Err: why})
}

func (r *Request) sendReject(m *wire.CM) {
	r.state = rejecting
	r.listener.unmerge(r)
	r.merged = nil
	if r.conn == nil {
		r.transport.Send(m)
		r.drop(nil)
		return
	}
	r.queue(&r.listener.rejected)
	r.conn.Reject(m)
}

// HandleFailure implements transport.Party.
func (r *Request) HandleFailure(err *core.Error) {
	if r.state == greeting && !r.wasHealthCheck(err) {
		r.noteRefusal(err)
	}
	r.drop(err)
}

// wasHealthCheck reports whether err is the peer's leaving without having sent a byte, as
// a load balancer's or an orchestrator's probe does.
func (r *Request) wasHealthCheck(err *core.Error) bool {
	return err.Code == core.Reset && r.conn != nil && !r.conn.Heard()
}

// Abort drops r and the requests that are merged with it. It also takes back a connection that
// has not been collected.
func (r *Request) Abort(err *core.Error) {
	for _, each := range r.all() {
		each.drop(err)
	}
	r.env.revoke(&r.event, err)
}

// drop ends r, if it has not ended.
func (r *Request) drop(err *core.Error) {
	was, heir := r.state, r.heir()
	if was == ended {
		return
	}
	r.state = ended
	r.leave()
	r.handshake.closeOffer()
	r.transport.Close()
	switch was {
	case accepting:
		r.endAccept(nil, err)
	case undecided:
		r.err, r.merged = err, nil
		r.event.node.Remove() // an owner that has not seen it never will
		if r.Gone != nil {
			r.env.report(&r.event, r.Gone, nil, err)
		}
		if heir != nil {
			heir.show()
		}
	}
}

// Move takes a Go peer's undecided request from its engine. The function that it returns gives
// the request to a lane's Listener, and must be called under the lock of that one's engine.
func (r *Request) Move() func(lane *Listener) {
	conn, moved := r.conn, &Request{peer: r.peer, state: undecided, handshake: r.handshake}
	r.state = ended
	r.leave()
	conn.Detach()
	return func(lane *Listener) {
		to := lane.env
		conn.MoveTo(to.Env)
		to.Marks.Hit(mark.RequestMoved)
		room := !lane.full(0) || lane.evict(0)
		moved.listener, moved.handshake.env = lane, to
		moved.use(conn)
		moved.enter(to)
		if room {
			moved.show()
			conn.Start()
			return
		}
		moved.Reject(wire.Crossed, nil) // which has the dialer try again
		moved.Abort(nil)
	}
}
