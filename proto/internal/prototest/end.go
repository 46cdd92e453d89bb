package prototest

import (
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/link/tcp"
	"github.com/fabric/fabric/proto/internal/session"
	"github.com/fabric/fabric/proto/internal/wire"
)

var errClosed = &core.Error{Code: core.Closed}

// An End is one session, with as much of a connection around it as that needs.
type End struct {
	*Host
	Session *session.Session
	In, Out *Pipe

	other    *End
	peer     session.Peer
	socket   *socket
	shutdown *core.Op
	err      *core.Error
}

// Pair returns the two ends of a link between two new hosts.
func Pair(t T, cfg Config) (a, b *End) {
	h := NewHost(t, cfg)
	return h.Connect(h.NewHost(cfg))
}

// Connect links h to another Host of the same dialect.
func (h *Host) Connect(to *Host) (near, far *End) {
	out, in := h.newPipe(), to.newPipe()
	ours, theirs := h.hello(), to.hello()
	near, far = h.start(in, out, ours, theirs, true), to.start(out, in, theirs, ours, false)
	near.other, far.other = far, near
	return near, far
}

func (h *Host) hello() wire.Hello {
	env := &h.Env
	return wire.Hello{
		Incarnation: env.Incarnation, Timeout: uint64(PeerTimeout), Credit: uint64(env.Reserve()),
		Eager: uint64(env.EagerLimit), Requests: uint64(env.MaxRequests),
	}
}

func (h *Host) codec() wire.Codec {
	if h.config.Libfabric {
		return wire.Codec{Dialect: wire.LibfabricTCP}
	}
	return wire.Codec{Dialect: wire.Native}
}

func (h *Host) start(in, out *Pipe, ours, hello wire.Hello, dialer bool) *End {
	e := &End{Host: h, In: in, Out: out, socket: &socket{host: h, in: in, out: out}}
	h.ends = append(h.ends, e)
	e.peer.ID, e.peer.Inbox, e.peer.Events, e.peer.Changed.Run = uint64(len(h.ends)), h.inbox, noSink{}, e.advance
	if h.config.Libfabric {
		hello = wire.Hello{}
	}
	e.Session = session.New(&h.Env, &e.peer)
	with := session.Agreement{Hello: hello, Granted: int(ours.Credit), Dialer: dialer, Connectionless: true, Rendezvous: true}
	if !h.config.NoResume {
		with.News = &core.Task{Run: func() {}}
	}
	e.Session.Start(tcp.New(&h.Env.Env, e.socket, h.codec()), with)
	return e
}

// Relink gives both ends a new link, as a dial would. In and Out are then its pipes.
func (e *End) Relink() {
	e.Run()
	in, out := e.other.newPipe(), e.newPipe()
	in.resumed, out.resumed = true, true
	e.resume(in, out)
	e.other.resume(out, in)
}

func (e *End) resume(in, out *Pipe) {
	e.In, e.Out, e.socket = in, out, &socket{host: e.Host, in: in, out: out}
	if e.Session.Closed() {
		e.socket.Close()
		return
	}
	e.Session.Resume(tcp.New(&e.Env.Env, e.socket, e.codec()))
}

// noSink makes a session raise events. The Host takes them from the agenda itself.
type noSink struct{}

func (noSink) Deliver(int, core.Ops) bool { return true }

// Post implements core.Target. A receive matches only this peer's messages.
func (e *End) Post(op *core.Op) *core.Error {
	op.Conn = &e.peer.Account
	switch {
	case op.Kind.Receives() && (e.err == nil || e.inbox.Has(op, &e.peer)):
		e.inbox.Post(op, &e.peer)
		return nil
	case e.err != nil:
		return e.err
	}
	e.peer.Active++
	err := e.Session.Post(op)
	if err != nil {
		e.peer.Active--
	}
	return err
}

// Shutdown says goodbye after the last operation, and completes op when the session has ended.
func (e *End) Shutdown(op *core.Op) {
	e.shutdown, e.peer.State = op, core.ConnClosing
	e.peer.Changed.Queue(&e.Env.Due)
}

// Close ends the session, which goes on to deliver what it has reported as sent.
func (e *End) Close() {
	e.end(errClosed)
	e.peer.Discard()
}

// Abort ends the session at once, and drops its unexpected messages.
func (e *End) Abort() {
	e.Session.Abort(errClosed)
	e.Close()
}

// Verdict reports whether it is known what became of the messages that were reported as sent,
// and why some may be lost.
func (e *End) Verdict() (settled bool, loss *core.Error) {
	e.Run()
	return e.peer.Unsettled == 0, e.peer.Loss
}

// Watch sets the Watcher of the session's Peer.
func (e *End) Watch(task *core.Task) { e.peer.Watcher = task }

// Err returns why the session has ended, or nil.
func (e *End) Err() *core.Error { return e.err }

func (e *End) advance() {
	if lost := e.Session.Lost(); lost != nil {
		e.end(lost)
	}
	switch {
	case e.shutdown == nil || e.shutdown.Done:
	case e.err == session.ErrShutdown:
		e.Env.Complete(e.shutdown)
	case e.err != nil:
		e.Env.End(e.shutdown, e.err)
	case e.peer.Active == 0:
		e.Session.Leave()
	}
}

func (e *End) end(err *core.Error) {
	if e.err == nil {
		e.err = err
		e.Session.Close(err)
		e.inbox.FailReceives(&e.peer, err)
		e.peer.Changed.Queue(&e.Env.Due)
	}
}

// Grant adds a key to a region, for this peer alone.
func (e *End) Grant(region core.Key, memory []byte) core.Key {
	return e.expose(core.Exposure{Region: region.ID, Memory: memory}, &e.peer.Grantee)
}

// Cut resets the link. What is in flight is lost.
func (e *End) Cut() { e.In.reset, e.Out.reset = true, true }

// CutBehindProxy is Cut through a proxy, which shows both ends only the end of their streams.
func (e *End) CutBehindProxy() {
	for _, p := range [...]*Pipe{e.In, e.Out} {
		p.inFlight.Reset()
		p.ended, p.drained = true, true
		p.Release()
	}
}

// Partition holds both directions, and keeps each host from answering the other's kernel.
func (e *End) Partition() {
	for _, p := range [...]*Pipe{e.In, e.Out} {
		p.Hold()
		p.partitionedAt = e.now
	}
}

// Works checks that a message passes each way, with no help from the clock.
func (e *End) Works(peer *End) {
	e.t.Helper()
	const tag = 1 << 63 // leaves the test's own messages alone
	for _, way := range [...][2]*End{{e, peer}, {peer, e}} {
		recv := way[1].RecvTagged(tag, 8)
		way[0].SendTagged(tag, []byte("hello")).Succeeds()
		recv.Holds([]byte("hello"))
	}
}

// Lives checks that the session has not ended.
func (e *End) Lives() {
	e.t.Helper()
	e.Run()
	if e.err != nil {
		e.t.Fatalf("at %v the session has ended with %v: %s", e.Now(), e.err.Code, e.err.Detail)
	}
}

// EndsWithin checks that the session ends with a kind of error, after sleeping at most d.
func (e *End) EndsWithin(d time.Duration, want core.Code) {
	e.t.Helper()
	e.Sleep(d)
	if e.err == nil || e.err.Code != want {
		e.t.Fatalf("at %v the session's error is %v, want %v", e.Now(), e.err, want)
	}
}

// A Raw is a peer whose frames the test writes. It reads whatever comes.
type Raw struct {
	In, Out *Pipe
	codec   wire.Codec
	sent    uint64
}

// ConnectRaw links h to a Raw that has h's own limits, and claims to have the given timeout.
func (h *Host) ConnectRaw(timeout time.Duration) (*End, *Raw) {
	r, ours := h.newRaw(), h.hello()
	hello := ours
	hello.Timeout = uint64(timeout)
	return h.start(r.Out, r.In, ours, hello, false), r
}

// RelinkRaw resumes e over a link to a new Raw.
func (e *End) RelinkRaw() *Raw {
	e.Run()
	r := e.newRaw()
	r.In.resumed = true
	e.resume(r.Out, r.In)
	return r
}

func (h *Host) newRaw() *Raw {
	r := &Raw{In: h.newPipe(), Out: h.newPipe(), codec: h.codec()}
	r.In.drained = true
	return r
}

// Send puts a frame in flight. Its Size is the payload's.
func (r *Raw) Send(f wire.Frame, payload []byte) {
	var header [wire.MaxHeader]byte
	f.Size = uint64(len(payload))
	r.Out.push(header[:r.codec.Encode(header[:], &f, r.sent)])
	r.Out.push(payload)
	r.sent++
}
