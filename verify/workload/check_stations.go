package workload

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/linearizability"
)

// A ledger has what the stations' receives have shown.
type ledger struct {
	judge
	receiver  map[*letter]*letter       // of each send
	standsFor map[*fabric.Conn]*station // the life of the peer behind each handle
}

func (j judge) checkStations() {
	g := ledger{j, map[*letter]*letter{}, map[*fabric.Conn]*station{}}
	for _, l := range j.letters {
		if !l.ended.came() {
			continue
		}
		if !poisoned(l.buffer.whole) {
			j.violate(MemoryReturns, "%v: its buffer was written after it ended, or out of bounds", l)
		}
		if l.result.Err != nil && !j.letterExplained(l) {
			j.violate(Cause, "%v: %v", l, l.result.Err)
		}
		if l.took() {
			g.checkArrival(l)
		}
		if isRemote(l.Kind) && l.succeeded() {
			g.identify(l, l.conn, l.target)
		}
		if l.Kind == fabric.Read && l.succeeded() && !bytes.Equal(l.got, l.target.shelf.initial[:l.Size]) {
			j.violate(Intact, "%v got other bytes than its peer has", l)
		}
	}
	g.checkMissing()
	for _, s := range j.stations {
		if s.shutdownErr != nil && !j.troubledAtAll(s.node.index) {
			j.violate(Cause, "%v: its endpoint's Shutdown failed: %v", s.node, s.shutdownErr)
		}
	}
}

// took reports whether l is a receive that got a message.
func (l *letter) took() bool {
	return l.Kind == fabric.Recv && (l.succeeded() || errors.Is(l.result.Err, fabric.ErrTruncated))
}

// blind reports whether l may have consumed a message that it did not report.
func (l *letter) blind() bool {
	return l.Kind == fabric.Recv && !l.took() && (!l.ended.came() || errors.Is(l.result.Err, fabric.ErrConsumed))
}

// message returns the send whose name the receive l got, if there is one.
func (l *letter) message() *letter {
	all := l.from.node.run.letters
	if len(l.got) < idSize {
		return nil
	}
	if id := binary.LittleEndian.Uint64(l.got); id > 0 && id <= uint64(len(all)) && all[id-1].Kind == fabric.Send {
		return all[id-1]
	}
	return nil
}

// isFor reports whether l is addressed to the lane and class that recv is on.
func (l *letter) isFor(recv *letter) bool {
	return l.To == recv.from.node.index && l.ToLane == recv.Lane && (l.Flags^recv.Flags)&fabric.Tagged == 0
}

func (g ledger) checkArrival(l *letter) {
	m, c := l.message(), l.result
	if m == nil || !m.isFor(l) || !l.anyone && !l.isFor(m) {
		g.violate(Intact, "%v got a message that was not sent to it: %+v", l, c)
		return
	}
	fits := min(m.Size, l.Size)
	mayRepeat := g.plan.Datagrams && g.Weather(m.from.node.index, m.To, 0) != Clear
	switch {
	case errors.Is(m.result.Err, fabric.ErrNotExecuted):
		g.violate(Honest, "%v arrived, though it ended with: %v", m, m.result.Err)
	case g.receiver[m] != nil && !mayRepeat:
		g.violate(Intact, "%v was received twice, the second time by %v", m, l)
	case c.Len != m.Size || (c.Err != nil) != (fits < m.Size) || !bytes.Equal(l.got, m.payload()[:fits]):
		g.violate(Intact, "%v got other bytes than those of %v: %+v", l, m, c)
	case c.Addr != m.from.addrs[m.Lane]:
		g.violate(Intact, "%v was reported as from %v", m, c.Addr)
	}
	g.receiver[m] = l
	g.identify(l, c.Conn, m.from)
	g.identify(m, m.conn, l.from)
}

// identify checks that a handle stands for one life of its peer.
func (g ledger) identify(l *letter, handle *fabric.Conn, peer *station) {
	if known := g.standsFor[handle]; handle != nil && known != nil && known != peer {
		g.violate(Restarts, "%v: one Conn has reached %v both before and after a restart", l, peer.node)
	}
	g.standsFor[handle] = peer
}

// checkMissing finds sends that succeeded and did not arrive. A fault can lose one
// that was not delivered, and each receive that consumed a message excuses one.
func (g ledger) checkMissing() {
	excused := map[*letter]bool{}
	for _, m := range g.letters {
		if m.Kind != fabric.Send || !m.succeeded() || g.receiver[m] != nil || g.mayLose(m) {
			continue
		}
		i := slices.IndexFunc(g.letters, func(l *letter) bool { return l.blind() && m.isFor(l) && !excused[l] })
		if i < 0 {
			g.violate(Intact, "%v succeeded, and was lost", m)
			return
		}
		excused[g.letters[i]] = true
	}
}

func (j judge) mayLose(m *letter) bool {
	from, to := m.from.node, j.plan.Hosts[m.To]
	if j.plan.Datagrams {
		// One that finds no receive waits in a socket, whose buffer can overflow.
		return j.Weather(from.index, m.To, 0) == Stormy || j.crowdedSocket(m)
	}
	// A C peer acknowledges a tagged message when it has it, not when it is received.
	return j.troubled(from.index, m.To) && (m.Flags&fabric.Delivered == 0 || from.Plain || to.Plain)
}

// crowdedSocket reports whether another datagram may have been in m's way.
func (j judge) crowdedSocket(m *letter) bool {
	return slices.ContainsFunc(j.letters, func(l *letter) bool {
		return l != m && l.Kind == fabric.Send && l.To == m.To && (l.began.at-m.began.at).Abs() < 5*quiet
	})
}

// troubled reports whether a connection between two hosts' stations may have broken.
func (j judge) troubled(a, b int) bool {
	return j.Weather(a, b, 0) == Stormy || slices.ContainsFunc(j.letters, func(l *letter) bool {
		from := l.from.node.index
		return l.Forget && (from == a && l.To == b || from == b && l.To == a)
	})
}

func (j judge) troubledAtAll(host int) bool {
	for peer := range j.plan.Hosts {
		if j.troubled(host, peer) {
			return true
		}
	}
	return false
}

func (j judge) letterExplained(l *letter) bool {
	host := l.from.node
	restarted := slices.ContainsFunc(j.stations, func(s *station) bool {
		return s.node.index == l.To && earliest(s.node.stopping, s.node.crashed).before(l.ended)
	})
	switch err := l.result.Err; {
	case errors.Is(err, fabric.ErrTruncated):
		return true
	case errors.Is(err, fabric.ErrTimeout) && l.expired, errors.Is(err, fabric.ErrClosed) && host.stopping.before(l.ended):
		return true
	case j.plan.RDMACM && host.unequipped.before(l.ended) && isAny(err, fabric.ErrDeviceGone, errors.ErrUnsupported):
		return true
	case j.plan.RDMACM && errors.Is(err, fabric.ErrLimit) && !l.anyone && j.Weather(host.index, l.To, 0) == Stormy:
		return true // either side cannot make its queue pair
	case errors.Is(err, fabric.ErrLimit) && !l.anyone && !isBreak(err):
		return j.troubled(host.index, l.To) && (j.backlogged(host.index, l.To, l) || j.backlogged(l.To, host.index, l))
	case errors.Is(err, fabric.ErrRejected) && !l.anyone: // libfabric's protocol has no word for a limit
		return (host.Plain || j.plan.Hosts[l.To].Plain) && j.troubled(host.index, l.To) && j.backlogged(l.To, host.index, l)
	case errors.Is(err, fabric.ErrAbandoned):
		return slices.ContainsFunc(j.letters, func(p *letter) bool { return p.Timeout > 0 && !p.succeeded() && (p.isFor(l) || l.isFor(p)) })
	case errors.Is(err, fabric.ErrRestarted), errors.Is(err, fabric.ErrStaleKey):
		// A receive from anyone fails so only if it had matched a message.
		return restarted || l.anyone && l.blind() && j.troubledAtAll(host.index)
	case errors.Is(err, fabric.ErrShutdown) && !l.anyone:
		// A C peer's abort can look like its goodbye.
		return (host.Plain || j.plan.Hosts[l.To].Plain) && j.troubled(host.index, l.To)
	case !isBreak(err) && !isAny(err, fabric.ErrRefused, fabric.ErrClosed):
		return false
	case l.anyone:
		return (l.blind() || j.plan.Datagrams) && j.troubledAtAll(host.index)
	default:
		return j.troubled(host.index, l.To)
	}
}

// backlogged reports whether a host with little room can have held messages of a peer's
// while l was under way. They keep a lost link from being made again.
func (j judge) backlogged(host, peer int, l *letter) bool {
	if h := j.plan.Hosts[host]; h.Window == 0 && h.MaxBuffered == 0 {
		return false
	}
	return slices.ContainsFunc(j.letters, func(m *letter) bool {
		sent := m.Kind == fabric.Send && m.from.node.index == peer && m.To == host && m.began.before(l.ended)
		return sent && !errors.Is(m.result.Err, fabric.ErrNotExecuted) && !slices.ContainsFunc(j.letters, func(recv *letter) bool {
			// l can share a dial whose refusal was already on its way.
			return recv.took() && recv.message() == m && recv.ended.at+slack < l.began.at
		})
	})
}

func (l *letter) row() int {
	return -(slices.Index(l.from.node.run.stations, l.from)<<8 + l.client + 3)
}

// checkLetterOrder checks the matching of every lane, which has many senders.
func (j judge) checkLetterOrder(html string) *breach {
	if j.plan.Datagrams {
		return nil
	}
	type call = entry[linearizability.Match, []uint64]
	var r replay[linearizability.Match, []uint64]
	// Lives of a host follow one another, so they can share a name.
	name := func(host, lane int) int { return 1 + host*fabric.MaxLanes + lane }
	arrived := map[*letter]bool{}
	for _, l := range j.letters {
		if l.took() {
			arrived[l.message()] = true
		}
	}
	for _, l := range j.letters {
		self, peer := name(l.from.node.index, l.Lane), name(l.To, l.ToLane)
		c := call{of: l, client: l.row(), err: l.result.Err, began: l.began, ended: l.ended}
		c.in = linearizability.Match{Kind: l.Kind, Receiver: peer, Sender: self, Message: l.id}
		switch {
		case l.Kind == fabric.Send && (arrived[l] || !j.troubled(l.from.node.index, l.To)):
		case l.Kind == fabric.Recv:
			c.in.Receiver, c.in.Sender = self, peer
			if l.anyone {
				c.in.Sender = 0
			}
			if l.took() {
				c.out = []uint64{l.message().id}
			}
		default:
			continue
		}
		c.in.Receiver = 2*c.in.Receiver + count(l.Flags&fabric.Tagged != 0)
		r.add(c)
	}
	return r.check(linearizability.Tags(), html)
}
