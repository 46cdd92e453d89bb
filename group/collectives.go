package group

import (
	"context"
	"reflect"
	"unsafe"
)

// Every call begins with a gather, in which each rank hears of every other, directly or not, and checks
// the signature of each message. So ranks that disagree still take the same first steps, and none
// of them gets through. A call with long data begins with a gather of nothing.

const (
	// maxShortBroadcast is the most bytes that go down a tree whole. More are scattered and then
	// gathered, so that no rank sends more than twice the data.
	maxShortBroadcast = 32 << 10

	// maxShortReduce is the most bytes that a rank gathers from the others to reduce them by itself.
	maxShortReduce = 32 << 10
)

// Barrier returns once every rank has called it.
func (g *Group) Barrier(ctx context.Context) error {
	if err := g.begin(sign(barrier, reflect.Invalid, 0, 0), nil); err != nil {
		return err
	}
	return g.end(g.agree(ctx))
}

// Broadcast copies the data of rank root to the data of every other rank, which must be as long.
func Broadcast[T Number](ctx context.Context, g *Group, root int, data []T) error {
	mistake := checkCount(len(data))
	if root < 0 || root >= g.size {
		mistake = invalid("the root is %d, outside 0 to %d", root, g.size-1)
	}
	if err := g.begin(sign(broadcast, kindOf[T](), root, len(data)), mistake); err != nil {
		return err
	}
	buf := bytesOf(data)
	if len(buf) <= maxShortBroadcast || g.size <= 2 {
		whole := divide(buf, len(buf), g.size, root)
		return g.end(g.gather(ctx, &whole))
	}
	shares := divide(buf, 1, g.size, root)
	return g.end(g.agree(ctx) && g.scatter(ctx, &shares) && g.gatherScattered(ctx, &shares))
}

// AllGather fills all with every rank's own, in the order of the ranks. So all must be
// [Group.Size] times as long as own, which may be a part of it.
func AllGather[T Number](ctx context.Context, g *Group, own, all []T) error {
	mistake := checkCount(len(own))
	if len(all)%g.size != 0 || len(all)/g.size != len(own) {
		mistake = invalid("there is room for %d elements, and %d ranks give %d each", len(all), g.size, len(own))
	}
	if err := g.begin(sign(allGather, kindOf[T](), 0, len(own)), mistake); err != nil {
		return err
	}
	copy(all[g.rank*len(own):], own)
	shares := divide(bytesOf(all), len(bytesOf(own)), g.size, 0)
	return g.end(g.gather(ctx, &shares))
}

// AllReduce replaces each element of data by the result of op over that element of all ranks.
//
// Every rank gets the same bits, also with floating-point numbers. The order in which those are
// combined follows from the size of the group, the length of data and the kinds of processor, and never from timing.
func AllReduce[T Number](ctx context.Context, g *Group, op Op, data []T) error {
	kind, mistake := kindOf[T](), checkCount(len(data))
	if op < Sum || op > Max || op > Product && kind >= reflect.Complex64 {
		mistake = invalid("%v does not apply to %v", op, kind)
	}
	if err := g.begin(sign(allReduce, kind, int(op), len(data)), mistake); err != nil {
		return err
	}
	buf := bytesOf(data)
	// Two builds may round a complex product differently, and two kinds of processor make different NaNs.
	// There each result is computed only once, as for long data.
	repeatable := !g.mixed && (op != Product || kind < reflect.Complex64)
	if len(buf) <= maxShortReduce && len(buf)*(g.size-1) <= maxShortReduce && repeatable {
		return g.end(g.gatherAndReduce(ctx, op, combiners[kind], buf))
	}
	shares := divide(buf, int(unsafe.Sizeof(T(0))), g.size, 0)
	return g.end(g.agree(ctx) && g.reduceScatter(ctx, op, combiners[kind], &shares) && g.gather(ctx, &shares))
}

func checkCount(n int) error {
	if uint64(n) > maxCount {
		return invalid("%d elements are more than the limit of %d", n, uint64(maxCount))
	}
	return nil
}
