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
	NoPath         Path = iota // connections must be on TCP
	LowMemlockPath             // memory to register may run out
	VerbsPath                  // connections must be on verbs, unless the fault level is Breaking
	AtomicPath                 // and the NICs have atomics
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
	case j.plan.RDMACM || path >= VerbsPath && j.FaultLevel(e.link.From, e.link.To, 0) != Breaking:
		j.violate(Cause, "%v has fallen back to TCP: %v", e, e.info.Fallback)
	case e.info.Fallback == nil && j.env.Simulated(): // real hosts are on loopback, which never tries
		j.violate(Cause, "%v does not say why it is on TCP", e)
	}
}

// byNIC reports whether a NIC can have had access to o's buffer, or carried o out by itself. A
// cancel then has to wait for the NIC, and the target's program learns of a write only after
// it has landed.
func (o *op) byNIC() bool {
	switch {
	case !o.end.verbs():
		return false
	case isAtomic(o.Kind):
		return o.area.NICAtomics
	case o.Kind == fabric.Send:
		peer := o.end.peer
		return peer != nil && peer.Registered && (o.Size > o.end.info.EagerLimit || peer.node.overHalfWindow(o.Size))
	default:
		return o.buffer.registered
	}
}

// overHalfWindow reports whether a message of this size may take over half of a window that cannot
// grow. Such a message waits for its receive, as a long one does.
func (h *Host) overHalfWindow(size int) bool {
	const overhead = 512
	window := h.Window
	if h.MaxBuffered > 0 {
		window = min(cmp.Or(window, ownCredit), ownCredit)
	}
	return size > 0 && window > 0 && overhead+2*size > window/2
}

// dropped reports whether l's rejection can have come from the kernel, which rejects a request
// whose listener has gone.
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

// revokedInFlight reports whether e revoked a key without waiting for the peer, while the peer's NIC
// had work on that key or was later given some. The NIC's access then fails, which can end the
// connection.
func (e *end) revokedInFlight(when moment) bool {
	return e != nil && slices.ContainsFunc(e.loans, func(a *area) bool {
		return a.Grant && a.Revoke && !a.Patient && a.recallBegan.before(when) && slices.ContainsFunc(a.ops, func(o *op) bool {
			return o.byNIC() && o.began.before(when) && o.executed() && !o.succeeded()
		})
	})
}

// mayGoUncounted reports whether Region.Writes may have missed o. The target is told of a
// NIC's write only afterwards, and that notice is lost if the connection was cut or the revoke
// did not wait.
func (j judge) mayGoUncounted(o *op) bool {
	a, e := o.area, o.end
	hasty := a.Grant && a.Revoke && !a.Patient
	cut := j.faultLevel(e.link) == Breaking || e.revokedInFlight(moment{}) || e.peer.revokedInFlight(moment{}) ||
		earliest(e.closeBegan, e.node.stopping).before(e.shutdownEnded) && e.Quit != Stay ||
		e.peer.quitting().before(e.peer.finishing)
	return o.byNIC() && !o.has(fabric.WithData) && (hasty || cut)
}

// checkReturned checks that the NIC can no longer reach memory that the library has just
// handed back. Poison would show only an access that really happens, and a NIC seldom has one
// due at that very moment.
func (n *node) checkReturned(owner fmt.Stringer, memory []byte) {
	if nics, ok := n.run.env.(Inspector); ok && nics.NICReaches(n.index, memory) {
		n.run.violate(MemoryReturns, "%v has ended, and the NIC can still reach its memory", owner)
	}
}
