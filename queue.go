package fabric

import (
	"cmp"
	"context"
	"sync"
	"syscall"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/loop"
)

const (
	defaultDepth = 1024
	maxDepth     = 1 << 24
)

// QueueOptions configures [Fabric.NewQueue].
type QueueOptions struct {
	// Depth bounds the operations that are posted and not yet collected. Events need
	// no room. The default is 1,024, and the most is 16,777,216. Memory follows use.
	Depth int

	// BusyPoll makes [Queue.Wait] poll the network for as long as it waits. That
	// gives the lowest latency, and takes a whole core.
	BusyPoll bool
}

// A Queue takes operations in batches, for any number of connections, and collects
// their completions. It cannot overflow, because posting reserves the room.
type Queue struct {
	fabric *Fabric
	queue  *loop.Queue
	depth  int

	lampMu sync.Mutex
	lamp   syscall.RawConn // made by SyscallConn
}

// NewQueue returns an empty queue. It is cheap, and lasts until it or f is closed.
func (f *Fabric) NewQueue(opts QueueOptions) (*Queue, error) {
	if opts.Depth < 0 || opts.Depth > maxDepth {
		return nil, invalid("new queue", "", "QueueOptions.Depth is %d, outside 0 to %d", opts.Depth, maxDepth)
	}
	depth := cmp.Or(opts.Depth, defaultDepth)
	q, err := f.group.NewQueue(depth, opts.BusyPoll)
	if err != nil {
		return nil, newError("new queue", "", err)
	}
	return &Queue{fabric: f, queue: q, depth: depth}, nil
}

// Post starts ops in order, and never blocks. It returns how many it accepted; each
// of those will have one final completion. The error tells why ops[n] was refused.
// With [ErrFull], collect some completions and post the rest again: a chain is
// never cut for want of room.
func (q *Queue) Post(ops ...Op) (n int, err error) {
	for n < len(ops) {
		accepted, cause := q.postRun(ops[n:])
		n += accepted
		if cause != nil {
			return n, ops[n].refusal(cause)
		}
	}
	return n, nil
}

// postRun posts, under one lock, the leading ops that belong to the same loop.
func (q *Queue) postRun(ops []Op) (int, *core.Error) {
	l, n, stop := q.run(ops)
	if n == 0 {
		return 0, stop
	}
	batch, err := q.queue.Begin(l)
	if err != nil {
		return 0, err
	}
	defer batch.End()
	if room := batch.Room(); room < n {
		n, stop = q.cut(ops[:n], room)
	}
	for i := range n {
		ops[i].lower(batch.Op())
		if err := batch.Post(ops[i].target()); err != nil {
			return i, err
		}
	}
	return n, stop
}

var errFull = &core.Error{Code: core.Full}

// cut returns how many of ops fit into room without parting a chain, and why the
// next does not.
func (q *Queue) cut(ops []Op, room int) (int, *core.Error) {
	start, end := room, room+1
	for ops[start].Flags&Chained != 0 {
		start--
	}
	for end < len(ops) && ops[end].Flags&Chained != 0 {
		end++
	}
	if end-start > q.depth {
		return start, core.Errorf(core.Limit, "a chain of %d is longer than QueueOptions.Depth, %d", end-start, q.depth)
	}
	return start, errFull
}

var (
	errOtherFabric = &core.Error{Code: core.Invalid, Detail: "the Op's connection or endpoint belongs to another Fabric"}
	errNoChain     = &core.Error{Code: core.Invalid, Detail: "Chained needs an Op before it, with the same Op.Conn"}
)

// run counts the leading ops that are sound and share a loop, and finds the next one's mistake.
func (q *Queue) run(ops []Op) (l *loop.Loop, n int, _ *core.Error) {
	for n := range ops {
		op := &ops[n]
		if err := op.check(); err != nil {
			return l, n, err
		}
		switch own := op.loop(); {
		case own.Group() != q.fabric.group:
			return l, n, errOtherFabric
		case op.Flags&Chained != 0 && (n == 0 || op.Conn == nil || ops[n-1].Conn != op.Conn):
			return l, n, errNoChain
		case n == 0:
			l = own
		case own != l:
			return l, n, nil
		}
	}
	return l, len(ops), nil
}

// Wait moves completions into out, and returns how many. It waits until there are
// atLeast, so 0 polls. If ctx ends or q is closed first, it returns those that it
// has, with an error.
func (q *Queue) Wait(ctx context.Context, out []Completion, atLeast int) (int, error) {
	if atLeast < 0 || atLeast > len(out) {
		return 0, invalid("wait", "", "cannot wait for %d completions with room for %d", atLeast, len(out))
	}
	taken, err := q.queue.Wait(ctx, atLeast, len(out))
	n := 0
	for op := taken.First; op != nil; op = op.Next {
		out[n].raise(op)
		n++
	}
	q.queue.Release(taken)
	if err != nil {
		return n, newError("wait", "", err)
	}
	return n, nil
}

// Cancel ends q's operations that have the given ID. Each still has its one
// completion, which is [ErrCanceled] or the result that it had reached first. That is
// ready when Cancel returns, unless an RDMA device has yet to let go of the buffer.
func (q *Queue) Cancel(id uint64) { q.queue.Cancel(id) }

// Close cancels q's operations, with [ErrClosed], and refuses new ones. Wait returns
// the completions that are left, and then ErrClosed. Later events are dropped. A
// second Close does nothing.
func (q *Queue) Close() error {
	q.queue.Close()
	return nil
}

func (f *Fabric) checkQueue(q *Queue) *core.Error {
	if q != nil && q.fabric != f {
		return core.Errorf(core.Invalid, "the Queue belongs to another Fabric")
	}
	return nil
}

// sink returns where l is to deliver events for q, which may be nil.
func (q *Queue) sink(l *loop.Loop) core.Sink {
	if q == nil {
		return nil
	}
	q.queue.Follow(l)
	return q.queue
}
