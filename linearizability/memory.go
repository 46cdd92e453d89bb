package linearizability

import (
	"bytes"
	"fmt"
	"iter"
	"slices"
)

// An Access is an operation of the model [Memory]. A read's result is the bytes
// that it got, and a write has none.
type Access struct {
	Offset int
	Write  []byte // what a write stores; nil for a read
}

// Memory returns the model of remote reads and writes. They are not atomic: each
// byte is a register of its own, so a read may see part of a write, and a write
// with an unknown outcome may leave any of its bytes. Byte i starts as initial[i],
// or as zero if there is none.
//
// The more the written values differ, the more the check can see.
func Memory(initial []byte) Model[Access, []byte] { return memory(bytes.Clone(initial)) }

type memory []byte

type transfer = Call[Access, []byte]

func isWrite(t *transfer) bool { return t.in.Write != nil }

// moved returns the bytes that t is known to have read, or may have written.
func moved(t *transfer) []byte {
	switch {
	case isWrite(t):
		return t.in.Write
	case t.done():
		return t.out
	default:
		return nil
	}
}

func (initial memory) parts(calls []transfer) iter.Seq[part] {
	var edges []int
	for i := range calls {
		t := &calls[i]
		edges = append(edges, t.in.Offset, t.in.Offset+len(moved(t)))
	}
	slices.Sort(edges)
	edges = slices.Compact(edges)
	return func(yield func(part) bool) {
		for i := 1; i < len(edges); i++ {
			for p := range initial.span(covering(calls, edges[i-1]), edges[i-1], edges[i]) {
				if !yield(p) {
					return
				}
			}
		}
	}
}

func covering(calls []transfer, offset int) []*transfer {
	var found []*transfer
	for i := range calls {
		if t := &calls[i]; t.in.Offset <= offset && offset < t.in.Offset+len(moved(t)) {
			found = append(found, t)
		}
	}
	return found
}

// span yields the parts for a range of bytes that the same transfers cover. A
// register cares only which values are equal, so one byte stands for all that have
// the same pattern of equal values.
func (initial memory) span(transfers []*transfer, from, to int) iter.Seq[part] {
	return func(yield func(part) bool) {
		if !slices.ContainsFunc(transfers, func(t *transfer) bool { return !isWrite(t) }) {
			return
		}
		seen := map[string]bool{}
		values := make([]byte, 1+len(transfers))
		pattern := make([]byte, len(values))
		for offset := from; offset < to; offset++ {
			values[0] = 0
			if offset >= 0 && offset < len(initial) {
				values[0] = initial[offset]
			}
			for i, t := range transfers {
				values[1+i] = moved(t)[offset-t.in.Offset]
			}
			if renumber(pattern, values); seen[string(pattern)] {
				continue
			}
			seen[string(pattern)] = true
			if !yield(register(offset, values[0], transfers, values[1:])) {
				return
			}
		}
	}
}

// renumber replaces each value by the rank of its first appearance.
func renumber(ranks, values []byte) {
	var rank [256]uint16 // from 1; 0 if not yet seen
	var distinct uint16
	for i, v := range values {
		if rank[v] == 0 {
			distinct++
			rank[v] = distinct
		}
		ranks[i] = byte(rank[v] - 1)
	}
}

// A store is what one transfer does to one byte.
type store struct {
	write bool
	value byte
}

func (s store) String() string {
	if s.write {
		return "write"
	}
	return "read"
}

// register returns the history of one byte, in which transfers[i] moved values[i].
func register(offset int, initial byte, transfers []*transfer, values []byte) part {
	var read [256]bool
	for i, t := range transfers {
		read[values[i]] = read[values[i]] || !isWrite(t)
	}
	calls := make([]Call[store, byte], 0, len(transfers))
	for i, t := range transfers {
		// An unknown write that nobody saw might as well not have happened.
		if t.done() || read[values[i]] {
			calls = append(calls, Call[store, byte]{
				client: t.client, in: store{isWrite(t), values[i]}, out: values[i], err: t.err,
				began: t.began, settled: t.settled, ended: t.ended,
			})
		}
	}
	spec := Spec[byte, store, byte]{Init: initial, Apply: func(held byte, s store) (byte, byte) {
		if s.write {
			held = s.value
		}
		return held, held
	}}
	return spec.part(fmt.Sprint("byte ", offset), calls)
}
