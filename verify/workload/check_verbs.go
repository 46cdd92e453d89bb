package workload

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/fabric/fabric"
)

// A Path is what lies between the NICs of two hosts.
type Path uint8

// The paths.
const (
	NoPath     Path = iota // connections must be on TCP
	ScantyPath             // memory to register may run out
	PlainPath              // connections must be on verbs, unless the fault level is Breaking
	AtomicPath             // and the NICs have atomics
)

func (e *end) verbs() bool { return e.info.Transport == "verbs" }

func (j judge) path(l *link) Path {
	if j.Path == nil {
		return NoPath
	}
	return j.Path(l.From, l.To)
}

func (j judge) checkTransport(e *end) {
	switch path := j.path(e.link); {
	case e.peer != nil && e.verbs() != e.peer.verbs():
		j.violate(Cause, "%v is on %s, and its peer is not", e, e.info.Transport)
	case e.verbs() && (path == NoPath || e.plain()):
		j.violate(Cause, "%v is on verbs, which cannot work", e)
	case e.verbs() || e.plain():
	case j.plan.RDMACM || path >= PlainPath && j.FaultLevel(e.link.From, e.link.To, 0) != Breaking:
		j.violate(Cause, "%v has fallen back to TCP: %v", e, e.info.Fallback)
	case e.info.Fallback == nil && j.env.Simulated(): // real hosts are on loopback, which never tries
		j.violate(Cause, "%v does not say why it is on TCP", e)
	}
}

// byNIC reports whether a NIC can have had o's memory, or done o. A cancel then waits
// for it, and the target's processor learns of a write only afterwards.
func (o *op) byNIC() bool {
	switch {
	case !o.end.verbs():
		return false
	case isAtomic(o.Kind):
		return o.area.NICAtomics
	case o.Kind == fabric.Send:
		peer := o.end.peer
		return peer != nil && peer.Registered && (o.Size > o.end.info.EagerLimit || peer.node.cramps(o.Size))
	default:
		return o.buffer.registered
	}
}

// cramps reports whether a message may cost over half of a window that cannot grow. It
// then waits for its receive like a long one.
func (h *Host) cramps(size int) bool {
	const overhead = 512
	window := h.Window
	if h.MaxBuffered > 0 {
		window = min(cmp.Or(window, ownCredit), ownCredit)
	}
	return size > 0 && window > 0 && overhead+2*size > window/2
}

// dropped reports whether l's rejection can be that of a kernel whose listener is gone.
func (j judge) dropped(l *link, calm bool) bool {
	var failure *fabric.Error
	return j.plan.RDMACM && !calm && errors.As(l.err, &failure) && len(failure.Data) == 0
}

// beyondNIC reports whether o is an atomic that is left to a NIC which cannot do it.
func (j judge) beyondNIC(o *op) bool {
	l := o.end.link
	able := o.end.verbs() && j.path(l) == AtomicPath && j.faultLevel(l) != Breaking
	return isAtomic(o.Kind) && o.area.NICAtomics && (!able || o.area.once() || !slices.Contains(nicKinds, o.Kind))
}

// ambushed reports whether one of e's revokes stopped waiting for the peer, whose NIC
// had been or was then given work on that key. That can end the connection.
func (e *end) ambushed(when moment) bool {
	return e != nil && slices.ContainsFunc(e.loans, func(a *area) bool {
		return a.Grant && a.Revoke && !a.Patient && a.recallBegan.before(when) && slices.ContainsFunc(a.ops, func(o *op) bool {
			return o.byNIC() && o.began.before(when) && o.executed() && !o.succeeded()
		})
	})
}

// mayGoUncounted reports whether the word of a NIC's write can have come too late for
// its area: the connection was cut, or the revoke did not wait.
func (j judge) mayGoUncounted(o *op) bool {
	a, e := o.area, o.end
	hasty := a.Grant && a.Revoke && !a.Patient
	cut := j.faultLevel(e.link) == Breaking || e.ambushed(moment{}) || e.peer.ambushed(moment{}) ||
		earliest(e.closeBegan, e.node.stopping).before(e.shutdownEnded) && e.Quit != Stay ||
		e.peer.quitting().before(e.peer.finishing)
	return o.byNIC() && !o.has(fabric.WithData) && (hasty || cut)
}

// checkReturned checks memory that the library has just handed back. Poison shows only
// the touches that happen, and a NIC seldom has one due at that very moment.
func (n *node) checkReturned(owner fmt.Stringer, memory []byte) {
	if nics, ok := n.run.env.(Inspector); ok && nics.NICReaches(n.index, memory) {
		n.run.violate(MemoryReturns, "%v has ended, and the NIC can still reach its memory", owner)
	}
}
