package proto

import (
	"cmp"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/session"
)

// maxGaps bounds the addresses for which a lane remembers a loss after their peers have ended.
// Beyond that, the oldest loss is left for a close or a shutdown to report.
const maxGaps = 1 << 16

// A loss is the end of a session whose sends may not all have arrived. It belongs to the address, and
// passes from one peer there to the next until a send has failed for it.
type loss struct {
	cause    *core.Error
	instance uint64 // of the peer that the sends were for
	told     bool   // a call has returned it to the program
	awaited  bool   // a close or a shutdown waits to return it, even if a send does so first
	refused  bool   // a send has failed for it
}

// untold returns the loss's error, or nil if l is nil or has been reported to the program.
func (l *loss) untold() *core.Error {
	if l == nil || l.told {
		return nil
	}
	return l.cause
}

// tell returns what untold does, and marks the loss as reported.
func (l *loss) tell() *core.Error {
	cause := l.untold()
	if cause != nil {
		l.told = true
	}
	return cause
}

// A gap records that messages to an address may have been lost. It is kept until there is a new peer at the address.
type gap struct {
	addr core.Addr
	news
	node list.Node[gap]
}

// news is what the two sides have yet to learn of a gap. Either may learn of it first.
type news struct {
	loss      *loss // nil if a send has already failed for it
	unflagged bool  // the receiver has not been told
}

// gaps holds the gaps of one lane.
type gaps struct {
	at      map[core.Addr]*gap
	order   list.List[gap]
	evicted *loss
}

func (g *gaps) add(addr core.Addr, n news) {
	if earlier := g.take(addr); earlier != nil {
		n = news{cmp.Or(n.loss, earlier.loss), n.unflagged || earlier.unflagged}
	}
	if g.order.Len() == maxGaps {
		oldest := g.take(g.order.Front().addr)
		if oldest.loss.untold() != nil {
			g.evicted = oldest.loss
		}
	}
	if g.at == nil {
		g.at = map[core.Addr]*gap{}
	}
	added := &gap{addr: addr, news: n}
	g.at[addr] = added
	g.order.Push(&added.node, added)
}

// take removes the gap at addr. It returns nil if there is none.
func (g *gaps) take(addr core.Addr) *gap {
	found := g.at[addr]
	if found != nil {
		delete(g.at, addr)
		found.node.Remove()
	}
	return found
}

// drain forgets every gap, and returns the oldest loss that has not been reported to the program.
func (g *gaps) drain() *core.Error {
	first := g.evicted.tell()
	for each := g.order.Pop(); each != nil; each = g.order.Pop() {
		first = cmp.Or(first, each.loss.tell())
	}
	g.at = nil
	return first
}

// noteVerdict checks whether the sends of p's last session have turned out delivered or lost, and acts on a loss.
func (p *peer) noteVerdict() {
	c := p.conn
	if p.parting != nil && p.parting.Settled() {
		p.parting = nil
	}
	if verdict := c.account.Loss; verdict != p.verdict {
		p.verdict = verdict
		p.refuseNextSend(&loss{cause: verdict, instance: p.instance, awaited: len(c.closes)+len(c.shutdowns) > 0})
	}
	if c.err != nil {
		p.moveGapToSuccessor()
	}
}

// moveGapToSuccessor leaves p's gap, if it has one, to the next peer at its address.
func (p *peer) moveGapToSuccessor() {
	c, ep := p.conn, p.endpoint
	a := &c.account
	if !c.refusing && !a.Gap {
		return
	}
	pending := news{unflagged: a.Gap}
	if c.refusing {
		pending.loss = p.loss
	}
	c.refusing, a.Gap = false, false
	switch next := ep.peers[p.addr]; {
	case next != nil:
		next.inherit(pending)
	case ep.closer.Queued():
		ep.gaps.add(p.addr, pending)
	}
}

// inherit gives p the gap that an earlier peer at its address has left.
func (p *peer) inherit(n news) {
	p.conn.engine.env.Marks.Hit(mark.GapInherited)
	p.conn.account.Gap = p.conn.account.Gap || n.unflagged
	if n.loss != nil {
		p.refuseNextSend(n.loss)
	}
}

// refuseNextSend makes the next send fail with l. If a send is already waiting for a new session, that send fails now.
func (p *peer) refuseNextSend(l *loss) {
	c := p.conn
	p.loss, c.refusing = l, true
	if c.session == nil || c.session.Started() {
		return
	}
	if op := c.session.FirstSend(); op != nil {
		op.Canceler.Cancel(op, p.tellLoss())
	}
}

// refuses reports whether op is the send that must fail for a loss.
func (c *Conn) refuses(op *core.Op) bool { return c.refusing && session.TellsLoss(op) }

// tellLoss returns the error for the one send that fails after a loss.
func (p *peer) tellLoss() *core.Error {
	p.conn.engine.env.Marks.Hit(mark.LossTold)
	p.conn.refusing, p.loss.refused, p.loss.told = false, true, p.loss.told || !p.loss.awaited
	return p.loss.cause
}

// KeepLoss is called after a Close whose error the program has not seen, so that a later close returns the loss, unless a send does.
func (c *Conn) KeepLoss() {
	if c.peer != nil && c.peer.loss != nil {
		loss := c.peer.loss
		loss.told, loss.awaited, c.told = loss.refused, false, false
	}
}
