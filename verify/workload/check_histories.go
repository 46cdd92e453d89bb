package workload

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"sort"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/linearizability"
)

// A replay builds a history after the run has ended. Only then is it known by which moment an
// operation with an unknown outcome can no longer have taken effect.
type replay[In, Out any] struct{ entries []entry[In, Out] }

// A mark is the beginning, the settling or the end of one entry.
type mark struct {
	moment
	entry, stage int
}

const (
	stageBegin = iota
	stageSettle
	stageEnd
)

// An entry is one call of a history. Moments that never came are left out.
type entry[In, Out any] struct {
	of                    fmt.Stringer // the operation; nil for a look
	client                int
	in                    In
	out                   Out
	err                   error
	began, settled, ended moment
}

func (r *replay[In, Out]) add(e entry[In, Out]) { r.entries = append(r.entries, e) }

// marks returns those of all entries, in the order in which they came.
func (r *replay[In, Out]) marks() []mark {
	marks := make([]mark, 0, 3*len(r.entries))
	for i := range r.entries {
		e := &r.entries[i]
		marks = append(marks, mark{e.began, i, stageBegin})
		if e.settled.came() {
			marks = append(marks, mark{moment{max(e.settled.seq, e.began.seq), e.settled.at}, i, stageSettle})
		}
		if e.ended.came() {
			marks = append(marks, mark{e.ended, i, stageEnd})
		}
	}
	slices.SortFunc(marks, func(a, b mark) int { return cmp.Or(int(a.seq-b.seq), a.entry-b.entry, a.stage-b.stage) })
	return marks
}

// blameTimeout bounds the check of a history's beginning, whose open calls make it slower.
const blameTimeout = 2 * time.Second

// A breach says why a history failed its check, and from when no order of the operations explains it.
type breach struct {
	err  error
	at   time.Duration
	ends fmt.Stringer // the operation whose result became known then, if any
}

func (r *replay[In, Out]) check(model linearizability.Model[In, Out], html string) *breach {
	if len(r.entries) == 0 {
		return nil
	}
	marks := r.marks()
	err := r.history(marks).Check(model, linearizability.Options{HTML: html})
	if err == nil {
		return nil
	}
	first := marks[sort.Search(len(marks)-1, func(i int) bool {
		return errors.Is(err, linearizability.ErrViolation) &&
			errors.Is(r.history(marks[:i+1]).Check(model, linearizability.Options{HTML: os.DevNull, Timeout: blameTimeout}), linearizability.ErrViolation)
	})]
	b := &breach{err: err, at: first.at}
	if first.stage == stageEnd {
		b.ends = r.entries[first.entry].of
	}
	return b
}

func (r *replay[In, Out]) history(marks []mark) *linearizability.History[In, Out] {
	history, calls := new(linearizability.History[In, Out]), make([]*linearizability.Call[In, Out], len(r.entries))
	for _, m := range marks {
		e := &r.entries[m.entry]
		switch m.stage {
		case stageBegin:
			calls[m.entry] = history.Begin(e.client, e.in)
		case stageSettle:
			calls[m.entry].Settle()
		case stageEnd:
			calls[m.entry].End(e.out, e.err)
		}
	}
	return history
}

// checkHistories checks each history for linearizability. It stops at the first violation, so
// that the file html shows that one.
func (j judge) checkHistories(html string) {
	for _, a := range j.areas {
		check := checkBytes
		if a.holdsWords() {
			check = checkWords
		}
		if j.breached(a, check(a, html)) {
			return
		}
	}
	for _, e := range j.ends {
		if j.breached(e, checkMatches(e, html)) {
			return
		}
	}
	j.breached("the endpoints", j.checkEndpointOrder(html))
}

func (j judge) breached(subject any, b *breach) bool {
	if b == nil {
		return false
	}
	if !errors.Is(b.err, linearizability.ErrViolation) { // the run fails, but proves no bug
		j.violations = append(j.violations, fmt.Errorf("the history of %v could not be checked: %w", subject, b.err))
		return true
	}
	v := j.violation(Linearizable, "%v: %v", subject, b.err)
	if b.ends != nil {
		v = j.violation(Linearizable, "%v has a result that no order explains; for %v, %v", b.ends, subject, b.err)
	}
	v.At = b.at
	j.violations = append(j.violations, v)
	return true
}

// owner is the client that stands for an area's own host.
const owner = -1

// row returns o's client number in a history. Each actor of each end has its own.
func (o *op) row() int { return o.end.index<<8 + o.client - ownClient }

// reaches reports whether o is allowed to have touched its area. All others are left
// out of the history, which so asserts that they had no effect.
func (o *op) reaches() bool {
	// The stale part of a key does not travel to a C peer.
	harmless := o.end.plain() && o.Mistake == StaleKey && len(o.refusals) == 1
	return o.executed() && (len(o.refusals) == 0 || harmless)
}

// settled returns the moment after which o can have no effect. For a file that can be after
// the connection has ended, since a read or write of the file that has begun runs to its end.
func (o *op) settled() moment {
	a := o.area
	if a.File {
		return earliest(a.recallEnded, a.node.stopped, a.node.crashed)
	}
	return earliest(a.recallEnded, o.end.peer.cutOffAt())
}

func checkBytes(a *area, html string) *breach {
	type call = entry[linearizability.Access, []byte]
	var r replay[linearizability.Access, []byte]
	for _, o := range a.ops {
		if !o.reaches() {
			continue
		}
		e := call{
			of: o, client: o.row(), in: linearizability.Access{Offset: o.Offset}, err: o.result.Err,
			began: o.began, settled: o.settled(), ended: o.ended,
		}
		e.out = o.data
		if o.Kind == fabric.Write {
			e.in.Write, e.out = o.data, nil
		}
		if o.witnessed.came() {
			e.err, e.ended = nil, o.witnessed
			if o.succeeded() {
				e.ended = earliest(o.witnessed, o.ended)
			}
		}
		r.add(e)
	}
	for _, l := range a.looks {
		r.add(call{client: owner, in: linearizability.Access{Offset: l.offset}, out: l.saw, began: l.when, ended: l.when})
	}
	return r.check(linearizability.Memory(a.initial), html)
}

func words(memory []byte) []uint64 {
	all := make([]uint64, len(memory)/wordSize)
	for i := range all {
		all[i] = binary.NativeEndian.Uint64(memory[i*wordSize:])
	}
	return all
}

func checkWords(a *area, html string) *breach {
	type call = entry[linearizability.Atomic, uint64]
	var r replay[linearizability.Atomic, uint64]
	for _, o := range a.ops {
		if o.reaches() {
			r.add(call{
				of: o, client: o.row(), out: o.result.Value, err: o.result.Err, began: o.began, settled: o.settled(), ended: o.ended,
				in: linearizability.Atomic{Kind: o.Kind, Word: o.Offset / wordSize, Operand: o.Operand, Compare: o.Compare},
			})
		}
	}
	for _, l := range a.node.run.endpointOps {
		if l.Kind == fabric.FetchAdd && l.target.counter == a {
			r.add(call{
				of: l, client: l.row(), in: linearizability.Atomic{Kind: l.Kind, Operand: l.id}, out: l.result.Value, err: l.result.Err,
				began: l.began, settled: earliest(a.node.stopped, a.node.crashed), ended: l.ended,
			})
		}
	}
	for _, l := range a.looks {
		for i, word := range words(l.saw) {
			r.add(call{client: owner, in: linearizability.Atomic{Kind: fabric.Load, Word: i}, out: word, began: l.when, ended: l.when})
		}
	}
	return r.check(linearizability.Atomics(words(a.initial)...), html)
}

// checkMatches checks the messages that came to e.
func checkMatches(e *end, html string) *breach {
	if e.peer == nil {
		return nil
	}
	var r replay[linearizability.Match, []uint64]
	r.entries = slices.Grow(r.entries, max(len(e.ops), len(e.peer.ops)))
	for _, o := range e.ops {
		if isReceive(o.Kind) && o.executed() {
			r.add(o.match())
		}
	}
	for _, m := range e.peer.ops {
		if m.Kind == fabric.Send && m.executed() {
			r.add(m.match())
		}
	}
	return r.check(linearizability.Tags(), html)
}

func (o *op) match() entry[linearizability.Match, []uint64] {
	e := entry[linearizability.Match, []uint64]{
		of: o, client: o.row(), err: o.result.Err, began: o.began, settled: o.placed, ended: o.ended,
		in: linearizability.Match{
			Kind: o.Kind, Receiver: count(o.has(fabric.Tagged)), Tag: o.Tag, Ignore: o.Ignore,
			Message: o.request.ID, Expected: o.has(fabric.Expected),
		},
	}
	if o.after != nil {
		// A chained operation starts only once the one before it has ended, so it is not
		// ordered with its actor's other operations.
		e.client, e.settled = -int(o.request.ID), moment{}
	}
	for _, got := range o.receipts {
		e.out = append(e.out, got.message.request.ID)
	}
	if o.lost > 0 {
		e.err = errors.Join(e.err, fabric.ErrConsumed)
	}
	return e
}
