package workload

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/fabric/fabric"
)

const (
	// idSize is the start of a letter, which names it.
	idSize = 8

	// probeAttempts lets a probe meet a connection that died unnoticed at either end.
	probeAttempts = 3

	// maxBarren is how many receives in a row may fail with no message, a retryPause apart.
	maxBarren = 2000

	// stationBuffers is how many receives fit into a station's arena.
	stationBuffers = 16
)

// A station is one life of a [Station].
type station struct {
	Station
	node    *node
	lanes   []*fabric.Endpoint
	addrs   []fabric.Addr // by lane
	counter *area
	shelf   *area // is only read
	arena   arena
	peers   map[route]*fabric.Conn // handles that are kept across losses and restarts
	writers int                    // tasks that still send
	letters []*letter

	opened      moment
	shutdownErr error
}

// A route leads from one of a station's lanes to a lane of a host.
type route struct{ lane, to, toLane int }

// A letter is the record of one operation on an endpoint.
type letter struct {
	Letter
	id      uint64
	from    *station
	client  int
	target  *station     // the host's latest, when it began
	conn    *fabric.Conn // if it went by a handle
	anyone  bool         // a receive from any peer
	buffer  buffer
	expired bool

	began, ended moment
	result       fabric.Completion
	got          []byte
}

func (l *letter) String() string {
	return fmt.Sprintf("letter %d (%v of %d bytes, flags %#x, at %v) on lane %d of %v, with lane %d of host %d",
		l.id, l.Kind, l.Size, uint16(l.Flags), l.began.at, l.Lane, l.from.node, l.ToLane, l.To)
}

func (l *letter) route() route { return route{l.Lane, l.To, l.ToLane} }

func (l *letter) succeeded() bool { return l.ended.came() && l.result.Err == nil }

func (l *letter) payload() []byte {
	return append(binary.LittleEndian.AppendUint64(nil, l.id), noise(l.id, l.Size-idSize)...)
}

func (n *node) openStation() (err error) {
	r := n.run
	s := &station{Station: n.Station, node: n, peers: map[route]*fabric.Conn{}}
	opts := fabric.EndpointOptions{Datagram: r.plan.Datagrams, Lanes: s.Lanes, WaitForListener: s.Patient}
	addr := r.address(n.index, endpointService)
	r.call(func() {
		var ep *fabric.Endpoint
		if ep, err = n.lib.Endpoint(n.fabric, context.Background(), addr, opts); err == nil {
			s.lanes = n.lib.Lanes(ep)
		}
		for _, lane := range s.lanes {
			s.addrs = append(s.addrs, n.lib.EndpointAddr(lane))
		}
	})
	if err != nil {
		return err
	}
	s.counter = n.expose(Loan{Size: wordSize, Access: fabric.RemoteAtomic}, nil)
	s.shelf = n.expose(Loan{Size: max(s.Room, idSize), Access: fabric.RemoteRead}, nil)
	if s.Registered {
		s.arena = n.newArena(stationBuffers * s.Room)
	}
	s.opened, n.station, r.latest[n.index] = r.now(), s, s
	r.stations = append(r.stations, s)
	for lane := range s.lanes {
		for _, class := range s.classes() {
			n.spawn("postbox", func() { s.receive(lane, class) })
		}
	}
	for client, letters := range s.Writers {
		s.spawn(func() { s.write(client, letters) })
	}
	return nil
}

func (s *station) classes() []fabric.Flags {
	if s.node.run.plan.Datagrams {
		return []fabric.Flags{0}
	}
	return []fabric.Flags{0, fabric.Tagged}
}

func (s *station) spawn(task func()) {
	s.writers++
	s.node.spawn("writer", func() {
		task()
		s.writers--
		s.node.run.changed.Broadcast()
	})
}

func (s *station) busy() bool { return s.writers > 0 && !s.node.crashed.came() }

// receive takes whatever comes to a lane, until the endpoint is closed.
func (s *station) receive(lane int, class fabric.Flags) {
	r := s.node.run
	plan := Letter{Kind: fabric.Recv, Flags: class, Lane: lane, Size: s.Room}
	for failures := 0; ; {
		l := s.newLetter(plan, ownClient)
		l.anyone = true
		l.do()
		if s.node.endedBy(l.result.Err) {
			if !r.plan.Datagrams {
				s.node.noteEnd(s.opened, l.result.Err)
			}
			return
		}
		failures++
		if l.took() || l.blind() {
			failures = 0
		} else if failures == maxBarren {
			r.violate(Cause, "%v fails again and again: %v", l, l.result.Err)
			return
		} else if failures > 1 {
			r.sleep(retryPause)
		}
		r.sleep(s.Lag)
	}
}

func (s *station) write(client int, letters []Letter) {
	r := s.node.run
	for _, plan := range letters {
		r.sleep(plan.Delay)
		// The address is known once the host's first endpoint is open.
		if r.awaitFor(quiet, r.changed, func() bool { return r.latest[plan.To] != nil }) && !s.node.leaving() {
			s.newLetter(plan, client).do()
		}
	}
}

// probe proves that each route of the plan works again.
func (s *station) probe() {
	r := s.node.run
	tried := map[route]bool{}
	for _, letters := range s.Writers {
		for _, plan := range letters {
			way := route{plan.Lane, plan.To, plan.ToLane}
			if !tried[way] && !r.plan.Datagrams {
				tried[way] = true
				if s.peers[way] != nil { // the handle may have outlived its peer
					s.newLetter(Letter{Kind: fabric.Send, Flags: fabric.Delivered, Lane: way.lane, To: way.to, ToLane: way.toLane, ByHandle: true}, ownClient).do()
				}
				for _, class := range s.classes() {
					s.insist(Letter{Kind: fabric.Send, Flags: class | fabric.Delivered, Lane: way.lane, To: way.to, ToLane: way.toLane})
				}
			}
		}
	}
}

func (s *station) insist(plan Letter) {
	var l *letter
	for range probeAttempts {
		l = s.newLetter(plan, ownClient)
		l.do()
		if l.succeeded() {
			return
		}
	}
	s.node.run.violate(Timely, "%v still fails after all faults have ended: %v", l, l.result.Err)
}

func (s *station) newLetter(plan Letter, client int) *letter {
	r := s.node.run
	l := &letter{Letter: plan, id: uint64(len(r.letters) + 1), from: s, client: client, target: r.latest[plan.To]}
	l.Size = max(l.Size, idSize)
	r.letters, s.letters = append(r.letters, l), append(s.letters, l)
	return l
}

// request returns l as the library takes it.
func (l *letter) request() fabric.Op {
	op := fabric.Op{Kind: l.Kind, Flags: l.Flags, ID: l.id}
	if l.Kind == fabric.FetchAdd {
		op.Key, op.Operand = l.target.counter.key, l.id
		return op
	}
	if l.Kind == fabric.Read {
		op.Key, l.Size = l.target.shelf.key, min(l.Size, l.target.shelf.Size)
	}
	l.buffer = l.from.arena.newBuffer(l.from.node.lib, l.Size, 0, l.id)
	op.Buf, _ = l.buffer.lend()
	if l.Kind == fabric.Send {
		l.buffer.fill(l.payload())
	} else if l.Flags&fabric.Tagged != 0 {
		op.Ignore = ^uint64(0)
	}
	return op
}

func (l *letter) do() {
	s, r, lib := l.from, l.from.node.run, l.from.node.lib
	ep, op := s.lanes[l.Lane], l.request()
	var addr fabric.Addr
	if !l.anyone {
		addr = l.target.addrs[l.ToLane]
	}
	if l.Forget {
		l.began = r.now()
		r.call(func() { lib.Remove(ep, addr) })
	}
	conn := s.peers[l.route()]
	ctx, cancel := r.within(context.Background(), l.Timeout)
	r.mark(&l.began)
	r.giveCue(l.Kind, true, s.node.index, l.To)
	r.narrate(s.node, l, nil)
	var c fabric.Completion
	r.call(func() {
		if l.ByHandle && conn == nil {
			conn, _ = lib.Peer(ep, addr) // if it fails, so does the operation, and says why
		}
		if l.ByHandle && conn != nil {
			c, _ = lib.Do(conn, ctx, op) // the error is the completion's
		} else {
			op.Addr, conn = addr, nil
			c, _ = lib.EndpointDo(ep, ctx, op)
		}
	})
	l.result, l.ended, l.expired, l.conn = c, r.now(), ctx.Err() != nil, conn
	cancel()
	if isAny(c.Err, fabric.ErrRestarted, fabric.ErrClosed) {
		delete(s.peers, l.route())
	} else if conn != nil {
		s.peers[l.route()] = conn
	}
	if l.Kind == fabric.Recv || l.Kind == fabric.Read {
		l.got = l.buffer.bytes(0, c.N)
	}
	s.node.checkReturned(l, l.buffer.whole)
	l.buffer.poison()
	r.narrate(s.node, l, &l.result)
}

func (s *station) shutdown() {
	r := s.node.run
	var err error
	r.call(func() { err = s.node.lib.ShutdownEndpoint(s.lanes[0], context.Background()) })
	s.shutdownErr = err
}
