package cm

import (
	"net/netip"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/timer"
	"github.com/fabric/fabric/proto/internal/wire"
)

type requestState uint8

const (
	greeting requestState = iota // the program has not seen it
	undecided
	accepting
	rejecting
	ended
)

// A Request is the listener's side of a handshake.
type Request struct {
	// Gone, if set, is called if the request ends before it is answered.
	Gone func()

	env      *Env
	listener *Listener
	peer     netip.AddrPort
	node     list.Node[Request]
	pending  list.Node[Request]
	timer    timer.Timer
	since    core.Time

	state     requestState
	spoken    bool // a whole message has come, or a request of rdma_cm
	handshake handshake
	carrier   carrier
	stream    *streamCarrier // the carrier, if that is TCP
	upgrade   *upgrade
	merged    *merged // nil for libfabric and for endpoints
	done      Done
	err       *core.Error
}

func (l *Listener) newRequest(peer netip.AddrPort) *Request {
	r := &Request{listener: l, peer: peer, handshake: newHandshake(l.env, l.cfg.Endpoint, l.cfg.Transport, peer)}
	r.timer.Fire = func() { r.handleFailure(errExpired) }
	r.enter(l.env)
	r.queue(&l.silent)
	return r
}

var (
	errExpired  = &core.Error{Code: core.Timeout, Detail: "the handshake took longer than PeerTimeout"}
	errAnswered = &core.Error{Code: core.Invalid, Detail: "the request has been answered already"}
)

func (r *Request) enter(env *Env) {
	r.env = env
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

func (r *Request) handleMessage(m *wire.CM) {
	r.spoken = true
	if m.Type == wire.Ready && r.state == greeting && r.stream != nil {
		if owner := r.listener.udp.owner(m); owner != nil {
			r.handOver(owner)
			r = owner
		}
	}
	if r.state == undecided || r.state == rejecting {
		return // only a datagram can come now
	}
	switch reply, err := r.handshake.handleCall(m); {
	case err != nil && reply != nil:
		r.noteRefusal(err)
		r.sendReject(reply)
	case err != nil:
		r.handleFailure(err)
	case reply != nil:
		r.queue(&r.listener.talking)
		r.carrier.send(reply)
	case r.state == greeting:
		r.request()
	case m.Type == wire.PairOffer:
		r.answerPair()
	case r.stream == nil:
		r.handleFailure(outOfTurn(m)) // ready belongs on the link
	default:
		r.stream.finish(r.handshake.linked(), r.establish)
	}
}

// handOver ends r, and makes its connection the carrier of the request that offered it.
func (r *Request) handOver(owner *Request) {
	r.state = ended
	r.leave()
	owner.carrier.close()
	owner.carrier, owner.stream, r.stream.party = r.stream, r.stream, owner
}

// request shows r to the listener's owner.
func (r *Request) request() {
	l := r.listener
	r.state = undecided
	r.queue(&l.waiting)
	if r.stream != nil {
		r.stream.deaf = true
	}
	if theirs, ours := &r.handshake.Hello, &l.cfg.Endpoint; r.handshake.Version > 0 &&
		((theirs.Instance == 0) != (ours.Instance == 0) || theirs.Datagram != ours.Datagram) {
		r.Refuse(wire.WrongKind, nil)
		return
	}
	if !l.merge(r) {
		l.cfg.Requested(r)
	}
}

// Accept answers an undecided request. The outcome may come before it returns.
func (r *Request) Accept(data []byte, done Done) {
	if r.merged != nil {
		r.merged.accept(data, done)
	} else {
		r.accept(data, done)
	}
}

func (r *Request) accept(data []byte, done Done) {
	r.state, r.done = accepting, done
	r.awaitDialer()
	switch {
	case r.handshake.Version == 0:
		r.stream.finish(r.handshake.accept(data, wire.Hello{}), r.establish)
	case r.stream != nil:
		r.stream.deaf = false
		r.stream.send(r.handshake.accept(data, wire.Hello{}))
	default:
		r.carrier.send(r.handshake.accept(data, r.listener.udp.offer(r)))
	}
}

// awaitDialer gives an accepted request the time that its dialer's next step can take.
func (r *Request) awaitDialer() {
	switch {
	case !r.handshake.triesVerbs():
		r.queue(&r.listener.talking)
	case r.stream == nil:
		r.queue(&r.listener.probing)
	default:
		r.pending.Remove() // it has its link, and a NIC can be slow
		r.listener.checkDrained()
	}
}

func (r *Request) answerPair() {
	r.upgrade = &upgrade{handshake: &r.handshake, decided: func() {
		r.awaitDialer()
		r.carrier.send(r.handshake.answer(r.upgrade.addr()))
	}}
	r.upgrade.prepare(r.handshake.localIP(r.carrier), r.upgrade.join)
}

func (r *Request) establish(socket core.Stream) {
	r.state = ended
	r.leave()
	r.done(r.handshake.established(socket, r.upgrade), nil)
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

// refusals say in our words what rejections say in the dialer's.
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
	if r.stream == nil {
		r.carrier.send(m)
		r.drop(nil)
		return
	}
	r.queue(&r.listener.rejected)
	r.stream.linger(m)
}

func (r *Request) handleFailure(err *core.Error) {
	if r.state == greeting && !r.wasHealthCheck(err) {
		r.noteRefusal(err)
	}
	r.drop(err)
}

// wasHealthCheck reports whether err is the peer's leaving without having sent a byte, as
// a load balancer's or an orchestrator's probe does.
func (r *Request) wasHealthCheck(err *core.Error) bool {
	return err.Code == core.Reset && !r.spoken && len(r.stream.in) == 0
}

// Abort drops r and the requests that are merged with it.
func (r *Request) Abort(err *core.Error) {
	for _, each := range r.all() {
		each.drop(err)
	}
}

// drop ends r, if it has not ended.
func (r *Request) drop(err *core.Error) {
	was, heir := r.state, r.heir()
	if was == ended {
		return
	}
	r.state = ended
	r.leave()
	r.upgrade.close()
	r.carrier.close()
	switch was {
	case accepting:
		r.done(nil, err)
	case undecided:
		r.err, r.merged = err, nil
		if r.Gone != nil {
			r.Gone()
		}
		if heir != nil {
			r.listener.cfg.Requested(heir)
		}
	}
}

// Move takes an undecided request over a stream from its engine. The function that it
// returns gives the request to an annex, under the lock of that one's engine.
func (r *Request) Move() func(annex *Listener) {
	socket, moved := r.stream.socket, &Request{peer: r.peer, state: undecided, handshake: r.handshake}
	r.state, r.stream.closed = ended, true
	r.leave()
	socket.Watch(0, nil)
	return func(annex *Listener) {
		to := annex.env
		to.Adopt(socket)
		to.Marks.Hit(mark.RequestMoved)
		room := !annex.full(0) || annex.evict(0)
		moved.stream = &streamCarrier{socket: socket, party: moved, deaf: true}
		moved.listener, moved.carrier, moved.handshake.env = annex, moved.stream, to
		moved.timer.Fire = func() { moved.handleFailure(errExpired) }
		moved.enter(to)
		if room {
			annex.cfg.Requested(moved)
			return
		}
		moved.Reject(wire.Crossed, nil) // which has the dialer try again
		moved.Abort(nil)
	}
}
