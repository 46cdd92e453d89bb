package loop

import (
	"cmp"
	"container/heap"
	"math"
)

// A waitList holds callers that wait for a count to reach their threshold. The lowest threshold
// goes first, and among equals the oldest. Its owner's mutex guards it.
//
// A caller that will use up some of the count has a claim. From its wake-up until it is removed,
// that much of the count wakes nobody else. So whoever removes a caller that leaves a part of its
// claim in the count must then call wake.
type waitList struct {
	waiting thresholds
	added   uint64
	claimed uint64
}

type threshold struct {
	waiter      *waiter // own, or one that several lists share
	own         waiter
	need, claim uint64
	order       uint64
	place       int // in the heap, or unlisted
}

// unlisted is the place of a threshold that has left its heap.
const unlisted = -1

// add lists the waiter shared, or a waiter of the list's own if shared is nil.
func (wl *waitList) add(g *Group, need, claim uint64, shared *waiter) *threshold {
	t, ok := g.thresholds.Get().(*threshold)
	if !ok {
		t = &threshold{own: waiter{signal: g.host.Runtime.NewSignal()}}
	}
	wl.added++
	t.need, t.claim, t.order, t.waiter = need, claim, wl.added, cmp.Or(shared, &t.own)
	t.own.state.Store(running)
	heap.Push(&wl.waiting, t)
	return t
}

func (wl *waitList) remove(g *Group, t *threshold) {
	if t.place == unlisted {
		wl.claimed -= t.claim
	} else {
		heap.Remove(&wl.waiting, t.place)
	}
	g.thresholds.Put(t)
}

// wake finishes the waiters whose threshold the unclaimed part of count has reached.
func (wl *waitList) wake(count uint64, by *Loop) {
	for len(wl.waiting) > 0 {
		t := wl.waiting[0]
		reached := wl.claimed+t.need <= count
		if !reached {
			return
		}
		heap.Pop(&wl.waiting)
		wl.claimed += t.claim
		t.waiter.finish(by)
	}
}

func (wl *waitList) wakeAll() { wl.wake(math.MaxUint64, nil) }

// thresholds implements heap.Interface.
type thresholds []*threshold

func (h thresholds) Len() int { return len(h) }

func (h thresholds) Less(i, j int) bool {
	a, b := h[i], h[j]
	return a.need < b.need || a.need == b.need && a.order < b.order
}

func (h thresholds) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i, j
}

func (h *thresholds) Push(x any) {
	t := x.(*threshold)
	t.place = len(*h)
	*h = append(*h, t)
}

func (h *thresholds) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], t.place = nil, unlisted
	*h = (*h)[:last]
	return t
}
