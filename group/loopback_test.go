package group_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/group"
	"github.com/fabric/fabric/verify/cmdtest"
)

// onLoopback runs a job on real sockets, with a goroutine and a Fabric for each rank.
func onLoopback(t *testing.T, size int, cfg fabric.Config, body func(context.Context, *group.Group, *fabric.Fabric) error) {
	t.Helper()
	port, err := cmdtest.FreePort()
	if err != nil {
		t.Fatal(err)
	}
	ctx, meet := cmdtest.Context(t), "127.0.0.1:"+port
	var ranks sync.WaitGroup
	for rank := range size {
		f, err := fabric.Open(cfg)
		if err != nil {
			t.Fatal(err)
		}
		ranks.Go(func() {
			g, err := group.Join(ctx, f, group.Options{Rank: rank, Size: size, Meet: meet})
			if err == nil {
				err = errors.Join(body(ctx, g, f), g.Close())
			}
			if err := errors.Join(err, f.Close()); err != nil {
				t.Errorf("rank %d: %v", rank, err)
			}
		})
	}
	ranks.Wait()
}

func TestShortCallsAllocateNothing(t *testing.T) {
	const runs = 200
	onLoopback(t, 2, fabric.Config{}, func(ctx context.Context, g *group.Group, _ *fabric.Fabric) (err error) {
		data, all := []float64{0}, []float64{0, 0}
		calls := func() {
			err = errors.Join(err, g.Barrier(ctx), group.Broadcast(ctx, g, 1, data), group.AllGather(ctx, g, data, all), group.AllReduce(ctx, g, group.Sum, data))
		}
		if g.Rank() == 1 {
			for range runs + 1 {
				calls()
			}
		} else if n := testing.AllocsPerRun(runs, calls); n > 0 {
			return fmt.Errorf("four calls allocate %v times", n)
		}
		return err
	})
}
