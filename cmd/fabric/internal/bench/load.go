package bench

import (
	"context"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/cmd/fabric/internal/service"
)

// oneByOne makes blocking calls. A message and its echo count as two operations,
// each taking half of the round trip.
type oneByOne struct {
	client *service.Client
	op     fabric.Op
}

func (o oneByOne) run(ctx context.Context, duration time.Duration, times *sample) (uint64, error) {
	round := []fabric.Op{o.op}
	if o.op.Kind == fabric.Send {
		round = append(round, fabric.Op{Kind: fabric.Recv, Flags: o.op.Flags, Buf: o.op.Buf})
	}
	var ops uint64
	start := time.Now()
	for now := time.Duration(0); ops == 0 || now < duration; {
		for i := range round {
			if _, err := o.client.Do(ctx, round[i]); err != nil {
				return 0, err
			}
		}
		before := now
		now = time.Since(start)
		times.add((now - before) / time.Duration(len(round)))
		ops += uint64(len(round))
	}
	return ops, nil
}

// window keeps service.Window operations posted, and times each from its post to
// its collection.
type window struct {
	client *service.Client
	queue  *fabric.Queue
	op     fabric.Op
	total  uint64 // over all runs, as a sink counts
}

// refill is the least that is collected and posted again at once. The rest of the
// window keeps the link busy meanwhile.
const refill = service.Window / 2

func (w *window) run(ctx context.Context, duration time.Duration, times *sample) (uint64, error) {
	batch := make([]fabric.Op, service.Window)
	for i := range batch {
		batch[i] = w.op
	}
	done := make([]fabric.Completion, service.Window)
	var ops uint64
	start := time.Now()
	for posted, now := 0, time.Duration(0); ops == 0 || now < duration || posted > 0; {
		if ops == 0 || now < duration {
			free := batch[posted:]
			for i := range free {
				free[i].ID = uint64(now)
			}
			if _, err := w.queue.Post(free...); err != nil {
				return 0, err
			}
			posted = service.Window
		}
		n, err := w.queue.Wait(ctx, done, min(posted, refill))
		if err != nil {
			return 0, err
		}
		now = time.Since(start)
		for i := range n {
			if done[i].Err != nil {
				return 0, done[i].Err
			}
			times.add(now - time.Duration(done[i].ID))
		}
		posted -= n
		ops += uint64(n)
	}
	if w.op.Kind != fabric.Send {
		return ops, nil
	}
	// A send can complete before it arrives, so the clock runs until the sink has all.
	w.total += ops
	return ops, w.client.Received(ctx, w.total)
}
