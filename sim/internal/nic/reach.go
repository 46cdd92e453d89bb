package nic

import (
	"slices"

	"github.com/fabric/fabric/internal/core"
)

// Reaches reports whether a may still read or write any of memory: a peer may name it,
// or a send, read, write or atomic that is under way does.
func (a *Adapter) Reaches(memory []byte) bool {
	for c := a.contexts.Front(); c != nil; c = c.inAdapter.Next() {
		for m := c.mrs.Front(); m != nil; m = m.inContext.Next() {
			if m.access&(core.RemoteRead|core.RemoteWrite|core.RemoteAtomic) != 0 && overlap(m.memory, memory) {
				return true
			}
		}
		for q := c.qps.Front(); q != nil; q = q.inContext.Next() {
			for r := q.reporting; r != nil; r = r.inRequester.Next() {
				if !r.copied && slices.ContainsFunc(r.segments[:r.count], func(s core.Segment) bool { return overlap(s.Buf, memory) }) {
					return true
				}
			}
		}
	}
	return false
}

func overlap(a, b []byte) bool {
	return max(addressOf(a), addressOf(b)) < min(addressOf(a)+uintptr(len(a)), addressOf(b)+uintptr(len(b)))
}
