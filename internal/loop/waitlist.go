package loop

import (
	"cmp"
	"math"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
)

// A waitList holds callers that wait for a count to reach their threshold. Its
// owner's mutex guards it.
type waitList struct {
	waiting, spare list.List[threshold]
}

type threshold struct {
	waiter *waiter // own, or one that several lists share
	own    waiter
	node   list.Node[threshold]
	need   uint64
}

// add enters shared, or with nil a waiter of the list's own.
func (wl *waitList) add(rt core.Runtime, need uint64, shared *waiter) *threshold {
	t := wl.spare.Pop()
	if t == nil {
		t = &threshold{own: waiter{signal: rt.NewSignal()}}
	}
	t.need, t.waiter = need, cmp.Or(shared, &t.own)
	t.own.state.Store(running)
	wl.waiting.Push(&t.node, t)
	return t
}

func (wl *waitList) remove(t *threshold) { wl.spare.Push(&t.node, t) }

// wake finishes those whose threshold count has reached.
func (wl *waitList) wake(count uint64, by *Loop) {
	for t := wl.waiting.Front(); t != nil; {
		next := t.node.Next()
		if t.need <= count {
			t.node.Remove()
			t.waiter.finish(by)
		}
		t = next
	}
}

func (wl *waitList) wakeAll() { wl.wake(math.MaxUint64, nil) }
