package cm

import (
	"net/netip"
	"time"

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
	expires  core.Time
	due      core.Time // of the last wakeAfter
	screened bool      // it has come in beyond MaxPending

	state     requestState
	handshake handshake
	transport cmTransport    // nil while it waits for a dialer whose connection has broken
	udp       *udpAttempt    // the transport, until the dialer has come over TCP
	conn      transport.Conn // the transport otherwise
	merged    *merged        // nil for libfabric and for endpoints
	event     Event          // its arrival, and later its end
	accepted  Handler
	err       *core.Error // why it has ended, or lost its transport
}

func (l *Listener) newRequest(peer netip.AddrPort) *Request {
	r := &Request{listener: l, peer: peer, handshake: newHandshake(l.env, l.cfg.Endpoint, l.cfg.Transport, peer)}
	r.handshake.acceptOthers()
	r.enter(l.env)
	r.queue(&l.silent)
	return r
}

var (
	errExpired  = &core.Error{Code: core.Timeout, Detail: "the handshake took longer than PeerTimeout"}
	errAnswered = &core.Error{Code: core.Invalid, Detail: "the request has been answered already"}
)

func (r *Request) enter(env *Env) {
	r.env, r.timer.Fire, r.expires = env, r.handleTimer, env.Clock.Now.Add(env.PeerTimeout)
	env.requests.Push(&r.node, r)
	env.Stats.PendingHandshakes++
	env.Clock.Set(&r.timer, r.expires)
}

// wakeAfter has the timer fire before r expires.
func (r *Request) wakeAfter(d time.Duration) {
	r.due = min(r.env.Clock.Now.Add(d), r.expires)
	r.env.Clock.Set(&r.timer, r.due)
}

// readyTicks is how often in a PeerTimeout an accepted request checks whether this process has been running.
const readyTicks = 10

// awaitReady expires an accepted request whose dialer stays silent. Time in which this process has not run does not count,
// since the dialer may have our accept and believe that it is connected. A late timer reveals such time.
func (r *Request) awaitReady() {
	period := r.env.PeerTimeout / readyTicks
	if late := r.env.Clock.Now.Sub(r.due); late > period/2 {
		r.expires = r.expires.Add(late)
	}
	r.collectReady()
	switch {
	case r.state == ended:
	case r.env.Clock.Now >= r.expires:
		r.fail(errExpired)
	default:
		r.wakeAfter(period)
	}
}

// pendingAfter is how long a program may take before a dialer that has heard nothing is told that the
// request has arrived. The dialer would otherwise take a slow program for a silent proxy.
const pendingAfter = 100 * time.Millisecond

func (r *Request) handleTimer() {
	switch {
	case r.transport == nil:
		r.drop(r.err)
	case r.state == accepting:
		r.awaitReady()
	case r.env.Clock.Now >= r.expires:
		r.fail(errExpired)
	default:
		r.env.Clock.Set(&r.timer, r.expires)
		if r.state == undecided && !r.handshake.introduced {
			r.conn.Notify(r.handshake.pending())
		}
	}
}

// retire ends r, and takes it off its listener's books.
func (r *Request) retire() {
	r.state = ended
	r.node.Remove()
	r.pending.Remove()
	r.env.Stats.PendingHandshakes--
	r.env.Clock.Stop(&r.timer)
	if r.listener.retries[r.handshake.dial] == r {
		delete(r.listener.retries, r.handshake.dial)
	}
	r.listener.unmerge(r)
	r.listener.checkDrained()
}

func (r *Request) queue(in *list.List[Request]) {
	if r.screened {
		in = &r.listener.screened
	}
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
	case r.state == ended && r.err != nil:
		return r.err
	}
	return errAnswered
}

// CheckAnswer is like Err, and also checks the answer's private data. If only the data is wrong, r can still be answered.
func (r *Request) CheckAnswer(data []byte) *core.Error {
	if r.state == undecided && r.handshake.Dialect == wire.DAPL && len(data) > core.MaxDAPLData {
		return core.ErrLongDAPLData
	}
	return r.Err()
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
		r.fail(err)
	case reply != nil:
		r.queue(&r.listener.talking)
		r.transport.Send(reply)
	case r.state == greeting:
		r.proved()
	case m.Type == wire.LinkOffer && r.handshake.offerer == nil:
		r.answerOffer()
	case m.Type == wire.LinkOffer:
		r.handshake.prepareOffer(false, func() { r.handshake.connectOffer(r.answerOffer) })
	case r.conn == nil:
		r.fail(outOfTurn(m)) // ready must come over TCP
	default:
		r.handshake.finish(r.conn, r, r.handshake.linked())
	}
}

// handOver ends r, and gives its TCP connection to the handshake over UDP that has invited it.
func (r *Request) handOver(invited *Request) {
	r.retire()
	invited.transport.Close()
	invited.use(r.conn)
}

// proved is called when the dialer's request is complete and authenticated. From then on r waits for an answer.
func (r *Request) proved() {
	r.state = undecided
	if r.conn != nil {
		r.conn.Pause()
	}
	switch {
	case r.handshake.epoch != 0:
		r.resume()
	case r.listener.state == retired:
		r.drop(nil)
	case r.screened:
		r.listener.putOff(r)
	default:
		r.admit()
	}
}

// admit gives an undecided request its place under MaxPending.
func (r *Request) admit() {
	l, h := r.listener, &r.handshake
	r.screened = false
	r.queue(&l.waiting)
	if h.Dialect == wire.Native && !h.introduced {
		r.wakeAfter(pendingAfter)
	}
	theirs, ours := &h.Hello, &l.cfg.Endpoint
	otherKind := (theirs.Instance == 0) != (ours.Instance == 0) || theirs.Datagram != ours.Datagram
	switch {
	case h.Dialect == wire.Native && otherKind:
		r.Refuse(wire.WrongKind, nil)
	case h.Dialect == wire.LibfabricTCP && r.env.NoTCP != nil:
		r.noteRefusal(r.env.NoTCP)
		r.Reject(wire.ByProgram, []byte("this listener takes no data over TCP"))
	case !l.merge(r):
		r.show()
	}
}

// show leaves an Event that announces r to the listener's owner.
func (r *Request) show() {
	if earlier := r.listener.retries[r.handshake.dial]; earlier != nil {
		earlier.drop(earlier.err)
	}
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
	if m := r.merged; m != nil && m.shown != nil {
		r.handshake.adopter = m.shown.handshake.adopter
	}
	r.state = accepting
	if r.transport == nil { // the dial's next attempt gets the answer
		r.queue(&r.listener.awaitingRedial)
		return
	}
	r.awaitDialer()
	r.wakeAfter(r.env.PeerTimeout / readyTicks)
	var fields wire.Hello
	if r.udp != nil {
		fields = r.listener.udp.invite(r)
	}
	m := r.handshake.accept(data, fields)
	r.list()
	if r.handshake.Dialect == wire.Native {
		r.transport.Send(m)
	} else {
		r.conn.Finish(m)
	}
}

// endAccept reports how an accepted request has ended.
func (r *Request) endAccept(made *Established, err *core.Error) {
	switch {
	case r.handshake.epoch != 0:
		r.endResume(made)
	case r.merged != nil:
		r.merged.decide(made, err)
	default:
		r.env.report(&r.event, r.accepted, made, err)
	}
}

// awaitDialer queues an accepted request so that it is not evicted during the time that its dialer's next step can take.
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
	r.retire()
	made := r.handshake.established(r.conn)
	made.listed = r.unlist()
	r.endAccept(made, nil)
}

// HandleFailure implements transport.Party.
func (r *Request) HandleFailure(err *core.Error) {
	switch err = r.handshake.collect(err, wire.Ready, r.handshake.handleFromDialer); {
	case err == nil:
		r.HandleFinished()
	case r.expectsReturn(err):
		r.park(err)
	default:
		r.fail(err)
	}
}

// fail drops r, and counts it as refused if it never became a request.
func (r *Request) fail(err *core.Error) {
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
	r.retire()
	r.handshake.close()
	if r.unlist() {
		r.env.Sessions.Delete(r.handshake.session)
	}
	if r.transport != nil {
		r.transport.Close()
	}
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

// Move takes a Go peer's undecided request from its engine. The function that it returns gives the request
// to a lane's Listener, and must be called under the lock of that Listener's engine.
func (r *Request) Move() func(lane *Listener) {
	conn, moved := r.conn, &Request{peer: r.peer, state: undecided, handshake: r.handshake}
	r.retire()
	r.listener.resumable = r.listener.resumable || r.handshake.resumable()
	conn.Detach()
	return func(lane *Listener) {
		to := lane.env
		conn.MoveTo(to.Env)
		to.Marks.Hit(mark.RequestMoved)
		resumes := moved.handshake.epoch != 0
		room := resumes || !lane.full(0) || lane.evict(0)
		moved.listener, moved.handshake.env = lane, to
		moved.use(conn)
		moved.enter(to)
		switch {
		case resumes && !to.Closed:
			moved.resume()
		case room && !resumes:
			moved.queue(&lane.waiting) // it keeps its place while a hook or a claim is checked
			moved.show()
			conn.Start()
		default:
			moved.Reject(wire.Crossed, nil) // which has the dialer try again
			moved.Abort(nil)
		}
	}
}

// SetAdopter names the loop that is to have the connection. It is called before Accept.
func (r *Request) SetAdopter(loop int) { r.handshake.adopter = &loop }
