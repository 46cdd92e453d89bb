package group

import (
	"context"
	"slices"
)

// Each of these takes ceil(log2(size)) rounds, and reports false if the group has ended.

// reducePiece is the most bytes that are received before they are combined. It bounds the scratch
// memory, and is a multiple of every element's size. Each piece waits a round trip for its receive.
const reducePiece = 1 << 20

// agree returns once every rank is known to be in the same call.
func (g *Group) agree(ctx context.Context) bool {
	for _, r := range g.rounds {
		if !g.exchange(ctx, r.behind, span{}, r.ahead, span{}) {
			return false
		}
	}
	return true
}

// gather gives every rank every block, from each having its own. Before a round, a rank has the
// blocks of skip ranks from itself on, and after it those of reach ranks.
func (g *Group) gather(ctx context.Context, l *layout) bool {
	for _, r := range g.rounds {
		n := r.reach - r.skip
		if !g.exchange(ctx, r.behind, l.blocks(g.rank, n), r.ahead, l.blocks(g.rank+r.skip, n)) {
			return false
		}
	}
	return true
}

// gatherAndReduce has every rank combine all the data, in the order of the ranks.
func (g *Group) gatherAndReduce(ctx context.Context, op Op, combine combiner, buf []byte) bool {
	n := len(buf)
	all := layout{buf: g.scratchOf(n * g.size), ranks: g.size, unit: n, each: 1}
	copy(all.buf[g.rank*n:], buf)
	if !g.gather(ctx, &all) {
		return false
	}
	copy(buf, all.buf)
	for rank := 1; rank < g.size; rank++ {
		combine(op, buf, all.buf[rank*n:][:n])
	}
	return true
}

// reduceScatter leaves each rank with the result for its own block. It is gather in reverse: before a
// round, a rank has partial results for reach ranks from itself on, and it hands on all but skip of them.
func (g *Group) reduceScatter(ctx context.Context, op Op, combine combiner, l *layout) bool {
	for _, r := range slices.Backward(g.rounds) {
		n := r.reach - r.skip
		out, kept := l.blocks(g.rank+r.skip, n), l.blocks(g.rank, n)
		for offset := 0; offset < max(out.len(), kept.len()); offset += reducePiece {
			piece, into := out.cut(offset, reducePiece), kept.cut(offset, reducePiece)
			in := g.scratchOf(into.len())
			if !g.trade(ctx, r.ahead, piece, r.behind, span{head: in}) {
				return false
			}
			combine(op, into.head, in)
			combine(op, into.tail, in[len(into.head):])
		}
	}
	return true
}

// scatter gives each rank its block from the origin, down a tree. On the way, a rank also gets the
// blocks that it passes on.
func (g *Group) scatter(ctx context.Context, l *layout) bool {
	place := l.place(g.rank)
	holder, end := 0, g.size // the place that has this rank's block, and where its blocks end
	for _, r := range slices.Backward(g.rounds) {
		heir := holder + r.skip
		if heir >= end {
			continue
		}
		part := l.blocks(l.origin+heir, end-heir)
		if place == holder && !g.trade(ctx, r.ahead, part, nil, span{}) || place == heir && !g.trade(ctx, nil, span{}, r.behind, part) {
			return false
		}
		if place >= heir {
			holder = heir
		} else {
			end = heir
		}
	}
	return true
}

// scattered returns how many blocks, from its own on, scatter leaves with the rank at a place.
func (g *Group) scattered(place int) int {
	holder, end := 0, g.size
	for _, r := range slices.Backward(g.rounds) {
		switch heir := holder + r.skip; {
		case place == holder:
			return end - holder
		case place >= heir:
			holder = heir
		default:
			end = min(end, heir)
		}
	}
	return end - holder
}

// gatherScattered is gather without the blocks that scatter has left with their receivers. So each
// rank gets each byte once, and the origin's data is never written.
func (g *Group) gatherScattered(ctx context.Context, l *layout) bool {
	for _, r := range g.rounds {
		lacks := func(rank int) span {
			has := min(max(g.scattered(l.place(rank)), r.skip), r.reach)
			return l.blocks(rank+has, r.reach-has)
		}
		if !g.trade(ctx, r.behind, lacks(g.rank-r.skip), r.ahead, lacks(g.rank)) {
			return false
		}
	}
	return true
}

// trade is exchange for ranks that are known to agree, and so need no empty messages.
func (g *Group) trade(ctx context.Context, to *link, out span, from *link, in span) bool {
	if out.len() == 0 {
		to = nil
	}
	if in.len() == 0 {
		from = nil
	}
	return to == nil && from == nil || g.exchange(ctx, to, out, from, in)
}

// scratchOf returns n bytes that are aligned for any Number, and valid until its next call.
func (g *Group) scratchOf(n int) []byte {
	if len(g.scratch) < n {
		const widest = 16
		g.scratch = bytesOf(make([]complex128, (n+widest-1)/widest))
	}
	return g.scratch[:n]
}
