package fabric

import (
	"context"
	"syscall"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/loop"
	"github.com/fabric/fabric/netio"
)

// WaitAny waits until one of the queues has a completion or is closed, and returns
// its index, the lowest if several do. It collects nothing: follow it with a
// [Queue.Wait] for 0. The queues must belong to one Fabric.
func WaitAny(ctx context.Context, queues ...*Queue) (int, error) {
	const usual = 8 // stays on the stack
	inner := make([]*loop.Queue, 0, usual)
	for _, q := range queues {
		if q == nil || q.fabric != queues[0].fabric {
			return -1, invalid("wait", "", "a queue is nil, or they belong to different Fabrics")
		}
		inner = append(inner, q.queue)
	}
	if len(inner) == 0 {
		return -1, invalid("wait", "", "there is no queue to wait for")
	}
	i, err := loop.WaitAny(ctx, inner)
	if err != nil {
		return -1, newError("wait", "", err)
	}
	return i, nil
}

// SyscallConn returns a descriptor for the program's own poll loop. It is readable
// while q has completions. Never read or close it: collect with a [Queue.Wait] for
// 0. It is closed when q is, so take it out of the poll loop first.
func (q *Queue) SyscallConn() (syscall.RawConn, error) {
	const op = "queue descriptor"
	q.readyMu.Lock()
	defer q.readyMu.Unlock()
	if q.readyFD == nil {
		readyFD, raw, err := netio.NewReadyFD()
		if err != nil {
			return nil, newError(op, "", err)
		}
		if !q.queue.SetReadyFD(readyFD) {
			readyFD.Close()
			return nil, newError(op, "", &core.Error{Code: core.Closed})
		}
		q.readyFD = raw
	}
	return q.readyFD, nil
}
