// Package data moves messages and remote memory over one connection.
//
// A Link drives the Machine. To send, it calls Next for as long as it has room. To
// receive, it calls Begin with a header, puts the payload into Sink, and calls End.
// The Machine knows neither the framing nor the kind of peer, only its Limits.
package data

import (
	"slices"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/region"
	"github.com/fabric/fabric/proto/internal/wire"
)

const (
	// MaxAwaited bounds the messages and notifying writes that await a reply.
	MaxAwaited = 1024
	// MaxIDs bounds the ids of exchanges.
	MaxIDs = MaxAwaited + core.MaxRequests
	// crowd is the most connections that an engine gives frequent heartbeats.
	crowd = 512
)

// Limits are what the two ends have agreed on.
type Limits struct {
	Eager       int    // the longest payload that may go in an exchange's first frame
	Chunk       int    // the longest that we put in any other
	Requests    int    // reads, writes and atomics in flight
	Credit      int    // the window that the peer starts us with; 0 if it knows no credits
	Incarnation uint64 // the peer's; 0 if it has none

	// Offers bounds the offers that are open. A peer that knows no credits gets one only
	// for a long tagged message, and with 0 never.
	Offers int

	Longest int // the most that one operation may move; 0 if there is no bound
	NIC     NIC // nil if the link has none

	NoData bool // Op.Data cannot be carried

	Tags, Atomics bool
	// Refusals is whether an exchange can be refused, cut short or abandoned.
	// Without, the only way out of one is to end the connection.
	Refusals bool
}

// A Link carries frames for a Machine. None of its methods calls back.
type Link interface {
	// Wake asks it to call Next soon, and to look at Paused again.
	Wake()
	// Release makes it let go, now, of the payloads that it holds for l.
	Release(l Lender)
	// Fail makes it take no more input, and end the connection soon.
	Fail(err *core.Error)
}

// A Lender owns a payload.
type Lender interface {
	// Returned is called once for each frame, when the Link has sent all of it.
	Returned()
	// Faulted is called in its place if the payload's memory has faulted, so that zeros
	// went instead. Only a payload that Out.Fragile marks can do that.
	Faulted()
}

// An Out is a frame to send.
type Out struct {
	wire.Frame
	Payload core.Vec
	Lender  Lender // may be nil
	// Buffer, if set, is Shared's and holds the payload. The Link recycles it once it is sent.
	Buffer []byte
	// Fragile marks a payload that may fault while it is being sent. The Link must not call
	// Next again until it has told the Lender how that went.
	Fragile bool
}

// Shared is what the machines of one engine have in common.
type Shared struct {
	Complete    func(op *core.Op)
	Fenced      func() // what Reachable reports may have changed
	Regions     region.Table
	Budget      core.Budget
	MaxWindow   int
	PlainWindow int             // the most that a peer without credits gets, as its fair share allows
	Offload     core.Background // for file I/O
	EagerLimit  int
	Stats       core.Stats
	Marks       *mark.Counts
	Life        core.Observer
	Events      list.Pool[core.Op]

	requests  list.Pool[request]
	inbounds  list.Pool[inbound]
	accesses  list.Pool[access]
	receives  list.Pool[receive]
	directs   list.Pool[direct]
	buffers   buffers
	fences    list.List[window]    // whose keys have been revoked
	fileLoads map[uint64]*fileLoad // by region
	orphans   list.List[fileIO]    // still running, though their exchanges have ended
}

// Crowded reports whether there are so many connections that heartbeats must be rare.
func (s *Shared) Crowded() bool { return s.Stats.Conns > crowd }

// NewEvent returns an event for sink.
func (s *Shared) NewEvent(kind core.Kind, sink core.Sink) *core.Op {
	event := s.Events.Get()
	event.Kind, event.Sink, event.Event = kind, sink, true
	return event
}

func (s *Shared) fail(op *core.Op, err *core.Error, untouched bool) {
	op.Err, op.Untouched = err, untouched
	s.Complete(op)
}

// A Machine is the data protocol of one connection. Operations can be posted before
// it starts.
type Machine struct {
	shared  *Shared
	peer    *Peer
	link    Link
	limits  Limits
	err     *core.Error // why it ended
	sendErr *core.Error // why it can only receive

	// What we have started.
	live               list.List[request]
	messages, requests list.List[request] // not yet sent
	streams            list.List[request]
	signals            list.List[request] // an Abort or an Exposed is due
	ids                []*request
	freeIDs            []uint16
	awaited, inFlight  int
	offers             int
	canceledBytes      int // in the copies of offers that libfabric may still ask for
	allowance          allowance

	// What the peer has started.
	inbounds       list.List[inbound]
	replies, reads list.List[inbound]
	open           []*inbound
	served         int
	window         creditWindow
	acks           ackQueue
	files          files
	accesses       uint64 // reads, writes and atomics so far

	// What goes through the NIC.
	directs, unleased list.List[direct]
	windows           list.List[window]
	registering       int                // windows
	pins              map[uint64]*window // by region
	leases            leases
	pulls             int

	// The frame whose payload is arriving belongs to at most one of these.
	arriving *inbound
	filling  *request
	void     core.Vec

	turn, sinceChunk                int
	unconfirmed                     bool
	fed                             bool // a transfer's bytes have come since the last tick
	took, taking                    bool // payload has come since the last tick; the peer is to be told
	bulkTurn, peerCrowded           bool
	beat, progressed, leaving, gone bool
}

// NewMachine returns a Machine that has not started.
func NewMachine(shared *Shared, peer *Peer) *Machine {
	m := &Machine{shared: shared, peer: peer}
	m.window.base = shared.BaseWindow()
	m.window.size = m.window.base
	return m
}

// Start sends what has been posted, or fails what the peer cannot do.
func (m *Machine) Start(link Link, limits Limits) {
	m.link, m.limits = link, limits
	m.allowance = allowance{credit: limits.Credit, window: limits.Credit, base: limits.Credit}
	for r := m.live.Front(); r != nil; {
		next := r.live.Next()
		if err := m.check(r.op); err != nil {
			r.Cancel(r.op, err)
		}
		r = next
	}
	if m.live.Len() > 0 {
		link.Wake()
	}
}

// Limits returns what Start was given.
func (m *Machine) Limits() Limits { return m.limits }

// Leave says goodbye once the replies that are due have gone. Nothing follows it.
func (m *Machine) Leave() {
	if !m.leaving {
		m.leaving = true
		m.link.Wake()
	}
}

// Heartbeat sends one, unless something else goes first.
func (m *Machine) Heartbeat() {
	m.beat = true
	m.link.Wake()
}

// Paced reports whether the peer is crowded and we are not. We then answer its
// heartbeats, so that it takes all of its peers' in one wake-up, and TCP's
// acknowledgments ride along.
func (m *Machine) Paced() bool { return m.peerCrowded && !m.shared.Crowded() }

// Moved tells m that a part of a frame has gone.
func (m *Machine) Moved() { m.progressed = true }

// Took tells m that a part of a payload has come.
func (m *Machine) Took() { m.progressed, m.fed, m.took = true, true, true }

// Tick does the periodic work, and reports whether m is stuck: waiting for something
// that needs no help from the peer's program, with no progress since the last Tick.
// With blocked set, the Link's output is such a thing.
func (m *Machine) Tick(blocked bool) (stuck bool) {
	m.tickCredit()
	m.tickNIC()
	m.tickFiles()
	if m.took && m.credited() {
		// Once its bytes are in the kernel, the peer has no other sign that they move.
		m.took, m.taking = false, true
		m.link.Wake()
	}
	stuck = !m.progressed && (blocked || m.expectsProgress()) || !m.fed && m.HoldsReceive()
	m.progressed, m.fed = false, false
	return stuck
}

// HoldsReceive reports whether the peer has matched a receive and owes its bytes. Other
// peers may need that receive, so only bytes count as progress, not other frames.
func (m *Machine) HoldsReceive() bool {
	return slices.ContainsFunc(m.open, func(in *inbound) bool { return in != nil && in.op != nil })
}

func (m *Machine) expectsProgress() bool {
	if m.leaving || m.directs.Len() > 0 {
		return true
	}
	for _, r := range m.ids {
		if r != nil && (r.op == nil || r.kind != core.Send || r.matched) {
			return true
		}
	}
	for _, in := range m.open {
		if in != nil && !in.match.Waiting() {
			return true
		}
	}
	return false
}

// Waiting says what holds up traffic, if anything does.
func (m *Machine) Waiting() string {
	switch {
	case m.files.busy() && m.Paused():
		return "the peer is held back until its reads and writes of a file are done"
	case m.Paused() || m.window.urgent && m.window.capped && m.peer.Kept() > 0:
		return "the peer is held back until its messages are received"
	case m.messages.Len() > 0 && (m.allowance.asked || m.awaited == MaxAwaited || m.offers > 0 && m.offers == m.limits.Offers):
		return "sends wait for the peer to receive earlier messages"
	case m.requests.Len() > 0 && m.inFlight == m.limits.Requests:
		return "requests wait for one of MaxRequests to end"
	}
	return ""
}

// Receives returns how many are posted that the peer's messages might match.
func (m *Machine) Receives() int { return m.peer.Receives() + m.peer.Inbox.anyone.Len() }

// Accesses returns how many reads, writes and atomics the peer has begun.
func (m *Machine) Accesses() uint64 { return m.accesses }

// Buffered returns the credit that the peer's messages hold.
func (m *Machine) Buffered() int { return m.window.held }

// StopSending fails everything that we started. What the peer has sent still arrives.
func (m *Machine) StopSending(err *core.Error) {
	if m.sendErr != nil {
		return
	}
	m.sendErr = err
	for r := m.live.Front(); r != nil; r = m.live.Front() {
		r.Cancel(r.op, err)
	}
	for d := m.directs.Front(); d != nil; d = m.directs.Front() {
		d.Cancel(d.op, err)
	}
}

// Fail ends m. Messages that have arrived whole stay in the Inbox.
func (m *Machine) Fail(err *core.Error) {
	if m.err != nil {
		return
	}
	m.err = err
	m.StopSending(err)
	for in := m.inbounds.Front(); in != nil; in = m.inbounds.Front() {
		in.sever(err)
	}
	for m.windows.Len() > 0 {
		m.windows.Front().close()
	}
	m.shrink()
	if m.window.held > 0 {
		m.peer.ended = append(m.peer.ended, m)
	}
}

// Unconfirmed reports whether a send has succeeded that the peer did not acknowledge.
func (m *Machine) Unconfirmed() bool { return m.unconfirmed }

func violation(format string, args ...any) *core.Error {
	return core.Errorf(core.Protocol, format, args...)
}
