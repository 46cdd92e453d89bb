package workload

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/fabric/fabric"
)

// checkResult checks the fields of a last completion that say nothing of the bytes.
func (j judge) checkResult(o *op) {
	c := o.result
	if o.succeeded() && (c.Addr != o.end.info.Remote || !isReceive(o.Kind) && (c.Len != c.N || isAtomic(o.Kind) && c.N != 0)) ||
		c.Flags&fabric.Gap != 0 || !o.executed() && c.N != 0 {
		j.violate(Intact, "%v ended with %+v", o, c)
	}
	if failure, ok := errors.AsType[*fabric.Error](c.Err); ok {
		j.checkWording(o, failure)
		if (failure.Len != 0) != o.failedWith(fabric.ErrTruncated) || failure.Len != 0 && failure.Len != c.Len {
			j.violate(Honest, "%v has an error with the length %d, and ended with %+v", o, failure.Len, c)
		}
	}
	if o.has(fabric.Multi) && o.lost == 0 {
		j.checkParts(o)
	}
}

// checkWording finds an error whose text has been put together wrongly.
func (j judge) checkWording(subject any, err error) {
	if err == nil {
		return
	}
	if text := err.Error() + ":"; strings.Contains(text, "%!") || strings.Contains(text, ": :") || strings.Contains(text, "  ") {
		j.violate(Honest, "%v has the garbled error %q", subject, err)
	}
}

// checkParts requires that a Multi receive has filled its buffer with no gap, for as long as it had MinFree.
func (j judge) checkParts(o *op) {
	parts, used, minFree := slices.Clone(o.receipts), 0, max(o.MinFree, 1)
	slices.SortStableFunc(parts, func(a, b receipt) int { return a.Offset + min(a.N, 1) - b.Offset - min(b.N, 1) })
	for _, part := range parts {
		if part.Offset != used || o.Size-used < minFree && part.N > 0 || part.N < part.Len && used > 0 {
			j.violate(Intact, "%v had used %d bytes, and took %+v", o, used, part.Completion)
		}
		used += part.N
	}
	if o.succeeded() && o.Size-used >= minFree && !slices.ContainsFunc(o.end.peer.opsOrNone(), func(m *op) bool { return o.takes(m) && m.Size > o.Size-used }) {
		j.violate(Cause, "%v has ended after %d bytes, though any message would have fitted", o, used)
	}
}

// checkTerms requires that Info gives the limits, abilities and addresses that the two hosts have.
func (j judge) checkTerms(e *end) {
	info, own, theirs := e.info, e.node.Host, j.plan.Hosts[e.peerHost()]
	eager, requests, caps := 0, own.maxRequests(), fabric.CapMessages|fabric.CapRMA
	if !own.Plain && !theirs.Plain {
		eager, requests = min(own.eagerLimit(), theirs.eagerLimit()), min(requests, theirs.maxRequests())
		caps |= fabric.CapTagged | fabric.CapAtomics
	}
	onNIC := info.Device != "" && info.Port > 0 && info.Protocol != ""
	// The kernel may have failed to tell an address, and a later link has others.
	paired := e.peer == nil || j.faultLevel(e.link) > Faultless || j.mayBeEvicted(e.link) || !j.env.Simulated() || info.Local == e.peer.info.Remote
	bound := !e.link.source.IsValid() || e.side == 1 || info.Local == fabric.Addr{} || info.Local.AddrPort().Addr() == e.link.source
	if info.EagerLimit != eager || info.MaxRequests != requests || info.Caps != caps || onNIC != e.verbs() || !paired || !bound ||
		info.Fallback != nil && info.Transport != "tcp" {
		j.violate(Honest, "%v should have an EagerLimit of %d and %d requests, and has %+v", e, eager, requests, info)
	}
	final := e.final
	if e.finished.came() && (final.Transport != info.Transport && final.Fallback == nil || errors.Is(e.closeErr, fabric.ErrLost) && final.Lost == nil) {
		j.violate(Honest, "%v began on %s, its Close returned %v, and it ended as %+v", e, info.Transport, e.closeErr, final)
	}
	atStake := slices.ContainsFunc(e.ops, func(o *op) bool { return o.Kind == fabric.Send && o.succeeded() && !o.has(fabric.Delivered) })
	if e.closeErr != nil && !errors.Is(e.closeErr, fabric.ErrLost) || final.Lost != nil && !atStake {
		j.violate(Honest, "%v: its Close returned %v, and it has the loss %v", e, e.closeErr, final.Lost)
	}
	for _, err := range [...]error{info.Fallback, final.Fallback, final.Lost, final.Err, e.shutdownErr, e.link.err} {
		j.checkWording(e, err)
	}
	if e.done != nil && e.finished.came() && !isClosed(e.done) {
		j.violate(OneEnding, "%v has been closed, and is not Done", e)
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// inspect compares Info with the operations that are under way, once the actors have finished or got stuck.
func (e *end) inspect() (info fabric.ConnInfo) {
	r := e.node.run
	done, open, moments := isClosed(e.done), e.open, e.moments
	r.call(func() { info = e.node.lib.Info(e.conn) })
	if done && info.Err == nil || (info.Err != nil) != (info.State == fabric.StateEnded) || info.State == fabric.StateClosing && !e.quitting().came() {
		r.violate(Honest, "%v is %s, and Done is %t, with the error %v", e, info.State, done, info.Err)
	}
	if e.moments == moments && (info.Sending > open[0] || info.Receiving > open[1]) {
		r.violate(Honest, "%v has %v operations under way, and counts %d and %d", e, open, info.Sending, info.Receiving)
	}
	e.stalled, e.stallInfo = r.now(), info
	return info
}

// checkStall requires that Info counts what is stuck, and names a reason for it.
func (j judge) checkStall(e *end) {
	seen, info := e.stalled, e.stallInfo
	if info.State != fabric.StateOpen || j.faultLevel(e.link) != Faultless || !j.env.Simulated() || e.peer == nil {
		return
	}
	sending, receiving, unreceived := 0, 0, false
	for _, o := range e.ops {
		if !o.began.before(seen) || o.began.at > seen.at-quiet || o.ready.at <= seen.at || o.Paired || o.canceled.before(seen) {
			continue
		}
		// A cancelled send keeps its receive until the news of that has arrived.
		mayHaveMatched := slices.ContainsFunc(e.peer.ops, func(m *op) bool {
			return o.takes(m) && m.began.before(seen) && (seen.before(m.ended) || m.failed() && seen.at-m.ended.at < quiet)
		})
		// A send whose receive had begun may have ended just then, before its caller could wake.
		// A receive that fails with it does not count as its receiver.
		justFailed := o.Kind == fabric.Send && o.failed() && o.ready.at-seen.at < slack
		sending += count(!isReceive(o.Kind) && (o.receiver == nil && !justFailed || o.receiver != nil && seen.before(o.receiver.began)))
		receiving += count(isReceive(o.Kind) && o.after == nil && o.failedWith(fabric.ErrCanceled) && !mayHaveMatched && !e.plain())
		unreceived = unreceived || o.Kind == fabric.Send && o.Size > info.EagerLimit && o.after == nil && !e.plain() &&
			o.receiver != nil && seen.before(o.receiver.began)
	}
	if info.Sending < sending || info.Receiving < receiving || unreceived && info.Waiting == "" {
		j.violate(Honest, "%v stood still with %d sends and %d receives, counted %d and %d, and waited for %q",
			e, sending, receiving, info.Sending, info.Receiving, info.Waiting)
	}
}

// checkAfterlife requires that a closed connection refuses what it is asked, and has nothing more to report.
func (e *end) checkAfterlife() {
	r, lib := e.node.run, e.node.lib
	var sent, received, closed error
	r.call(func() {
		_, sent = lib.Do(e.conn, context.Background(), fabric.Op{Kind: fabric.Send})
		_, received = lib.Do(e.conn, context.Background(), fabric.Op{Kind: fabric.Recv})
		closed = lib.CloseConn(e.conn)
	})
	if !errors.Is(sent, fabric.ErrNotExecuted) || !endsConn(received) || closed != nil {
		r.violate(Order, "%v has been closed, and then a send, a receive and a Close returned %v, %v and %v", e, sent, received, closed)
	}
}

// checkUntold requires that a loss which Fabric.Close reports is one that no other call has told or waived.
func (j judge) checkUntold(n *node) {
	untold := func(e *end) bool { return e.node == n && !e.closeEnded.before(n.stopping) }
	streams := slices.ContainsFunc(j.streams, func(s *stream) bool { return s.nodes[0] == n || s.nodes[1] == n })
	if n.closeErr != nil && (!errors.Is(n.closeErr, fabric.ErrLost) || n.endpoint == nil && !streams && !slices.ContainsFunc(j.ends, untold)) {
		j.violate(Honest, "%v had closed each connection, and its Fabric's Close returned: %v", n, n.closeErr)
	}
}

// checkDiscovery requires that Discover lists each transport that a connection has had.
func (n *node) checkDiscovery() {
	r := n.run
	var found []fabric.Info
	var err error
	r.call(func() { found, err = n.fabric.Discover(fabric.Hints{Type: fabric.Connected}) })
	for _, e := range r.ends {
		lists := func(i fabric.Info) bool {
			return i.Transport == e.info.Transport && i.Unavailable == nil && i.Device == e.info.Device && i.Port == e.info.Port && strings.HasPrefix(e.info.Protocol, i.Protocol)
		}
		if e.node == n && !n.nicRemoved.came() && !slices.ContainsFunc(found, lists) {
			r.violate(Honest, "%v was on %s, and Discover finds %+v: %v", e, e.info.Transport, found, err)
			return
		}
	}
}
