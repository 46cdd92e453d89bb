package group_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/group"
	"github.com/fabric/fabric/sim"
)

// long is a number of 4-byte elements that takes the algorithms for long data, and waits for its receive.
const long = 40_001

// roomy keeps long transfers from taking many simulated packets.
func roomy(seeds int) sim.Config { return sim.Config{Seeds: seeds, MinBuffer: 128 << 10} }

func TestResultsAtEverySize(t *testing.T) {
	cfg := roomy(13)
	cfg.Faults = sim.Rates{sim.ShortRead: 0.02, sim.ShortWrite: 0.02, sim.Stall: 0.01, sim.Reorder: 0.02, sim.Loss: 0.002}
	sim.Run(t, cfg, func(ctx context.Context, w *sim.World) {
		j := job{size: 1 + int(w.Seed()%13), body: func(ctx context.Context, g *group.Group, _ *fabric.Fabric) error {
			// The rest lets the greeting be confirmed. If its receiver exited at once and its goodbye were lost,
			// Close would rightly say that it may not have arrived.
			err := greetNeighbour(ctx, g)
			sleep(ctx, 3*time.Second)
			return errors.Join(err, exercise(ctx, g, w.Seed(), 10, long))
		}}
		j.start(w).mustSucceed(ctx, t)
	})
}

func TestResetsGoUnseen(t *testing.T) {
	sim.Run(t, roomy(6), func(ctx context.Context, w *sim.World) {
		j := &job{size: 2 + int(w.Seed()%4)}
		j.body = func(ctx context.Context, g *group.Group, _ *fabric.Fabric) error {
			w.ResetAfter(j.hosts[g.Rank()], j.hosts[(g.Rank()+1)%j.size], int(w.Seed()%7)*1000)
			return exercise(ctx, g, w.Seed(), 16, long)
		}
		j.start(w).mustSucceed(ctx, t)
		if w.Stats().Faults[sim.Reset] == 0 {
			t.Error("nothing was reset")
		}
	})
}

// expectTransport checks how the live connections of f move their data.
func expectTransport(f *fabric.Fabric, want string) error {
	for _, c := range f.Conns() {
		if c.State == fabric.StateOpen && c.Transport != want {
			return fmt.Errorf("a connection is on %s, not %s: %w", c.Transport, want, c.Fallback)
		}
	}
	return nil
}

func TestTransportsComeFromTheFabricAndTheAddress(t *testing.T) {
	roce, iwarp := sim.NICConfig{Kind: sim.RoCE}, sim.NICConfig{Kind: sim.IWARP}
	for name, c := range map[string]struct {
		host         sim.HostConfig
		scheme, want string
	}{
		"secret":     {sim.HostConfig{Fabric: fabric.Config{Secret: []byte("the job's")}}, "", "tcp"},
		"verbs":      {sim.HostConfig{NIC: roce}, "", "verbs"},
		"forced TCP": {sim.HostConfig{NIC: roce}, "TCP://", "tcp"},
		"rdma_cm":    {sim.HostConfig{NIC: iwarp}, "rdma://", "verbs"},
	} {
		t.Run(name, func(t *testing.T) {
			sim.Run(t, roomy(2), func(ctx context.Context, w *sim.World) {
				j := job{size: 3, host: c.host, meet: c.scheme + meetAt, body: func(ctx context.Context, g *group.Group, f *fabric.Fabric) error {
					return errors.Join(greetNeighbour(ctx, g), expectTransport(f, c.want), exercise(ctx, g, w.Seed(), 12, long))
				}}
				j.start(w).mustSucceed(ctx, t)
			})
		})
	}
}

func TestBarrierWaitsForTheLast(t *testing.T) {
	sim.Run(t, sim.Config{Seeds: 7}, func(ctx context.Context, w *sim.World) {
		var arrived bool
		j := job{size: 7, body: func(ctx context.Context, g *group.Group, _ *fabric.Fabric) error {
			if g.Rank() == int(w.Seed()%7) {
				sleep(ctx, time.Second)
				arrived = true
			}
			err := g.Barrier(ctx)
			if !arrived {
				return errors.New("it has passed the barrier early")
			}
			return err
		}}
		j.start(w).mustSucceed(ctx, t)
	})
}

// reducesTo checks one operation, on data that is short and on data that is long.
func reducesTo[T group.Number](ctx context.Context, g *group.Group, op group.Op, own, want T) error {
	for _, n := range []int{5, 20_000} {
		data := slices.Repeat([]T{own}, n)
		if err := group.AllReduce(ctx, g, op, data); err != nil {
			return err
		}
		if slices.ContainsFunc(data, func(x T) bool { return x != want }) {
			return fmt.Errorf("the %v of %d %T begins with %v, want %v", op, n, own, data[:5], want)
		}
	}
	return nil
}

// reducesOrdered gives the three ranks -2, 3 and 5. In an unsigned type the first is the largest.
func reducesOrdered[T interface {
	group.Number
	~int | ~int8 | ~int16 | ~int32 | ~int64 | ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~uintptr | ~float32 | ~float64
}](ctx context.Context, g *group.Group) error {
	var zero T
	all := []T{zero - 2, 3, 5}
	own := all[g.Rank()]
	return errors.Join(
		reducesTo(ctx, g, group.Sum, own, 6), reducesTo(ctx, g, group.Product, own, zero-30),
		reducesTo(ctx, g, group.Min, own, slices.Min(all)), reducesTo(ctx, g, group.Max, own, slices.Max(all)))
}

func reducesComplex[T complex64 | complex128](ctx context.Context, g *group.Group) error {
	own := []T{1i, 2 + 1i, 3}[g.Rank()]
	return errors.Join(reducesTo(ctx, g, group.Sum, own, 5+2i), reducesTo(ctx, g, group.Product, own, -3+6i))
}

func TestEveryTypeAndOperation(t *testing.T) {
	onLoopback(t, 3, fabric.Config{}, func(ctx context.Context, g *group.Group, _ *fabric.Fabric) (err error) {
		for _, reduces := range []func(context.Context, *group.Group) error{
			reducesOrdered[int], reducesOrdered[int8], reducesOrdered[int16], reducesOrdered[int32], reducesOrdered[int64],
			reducesOrdered[uint], reducesOrdered[uint8], reducesOrdered[uint16], reducesOrdered[uint32], reducesOrdered[uint64],
			reducesOrdered[uintptr], reducesOrdered[float32], reducesOrdered[float64], reducesOrdered[time.Duration],
			reducesComplex[complex64], reducesComplex[complex128],
		} {
			err = errors.Join(err, reduces(ctx, g))
		}
		return err
	})
}

// The numbers differ so widely that almost any change in the order of additions changes the sum.
func TestFloatsHaveTheSameBitsOnEveryRankAndInEveryRun(t *testing.T) {
	const size = 6
	var first []uint64
	sim.Run(t, roomy(3), func(ctx context.Context, w *sim.World) {
		results := make([][]uint64, size)
		j := job{size: size, body: func(ctx context.Context, g *group.Group, _ *fabric.Fabric) error {
			random := rand.New(rand.NewPCG(1, uint64(g.Rank())))
			for _, n := range []int{100, 10_000} {
				data := make([]float64, n)
				for i := range data {
					data[i] = math.Ldexp(random.NormFloat64(), random.IntN(40))
				}
				data[0] = math.Float64frombits(math.Float64bits(math.NaN()) + uint64(g.Rank()))
				if err := group.AllReduce(ctx, g, group.Sum, data); err != nil {
					return err
				}
				for _, sum := range data {
					results[g.Rank()] = append(results[g.Rank()], math.Float64bits(sum))
				}
			}
			return nil
		}}
		j.start(w).mustSucceed(ctx, t)
		if first == nil {
			first = results[0]
		}
		for rank, got := range results {
			if !slices.Equal(got, first) {
				t.Errorf("rank %d has other bits", rank)
			}
		}
	})
}

// cost returns the operations that a call has taken on this rank, and the bytes that it has sent.
// Nothing else moves meanwhile, since the ranks rest before and after.
func cost(ctx context.Context, f *fabric.Fabric, call func() error) (ops, sent int, err error) {
	before := f.Stats()
	sleep(ctx, time.Second)
	err = call()
	after := f.Stats()
	sleep(ctx, time.Second)
	return int(after.Operations - before.Operations), int(after.BytesSent - before.BytesSent), err
}

func TestShortCallsAreLogarithmicAndLongOnesSendTheLeast(t *testing.T) {
	const bytes = 1 << 20
	for _, size := range []int{3, 8, 11} {
		rounds, others := bits.Len(uint(size-1)), float64(size-1)/float64(size)
		sim.Run(t, sim.Config{Seeds: 1, MinBuffer: 256 << 10, Unrepeatable: true}, func(ctx context.Context, w *sim.World) {
			j := job{size: size, body: func(ctx context.Context, g *group.Group, f *fabric.Fabric) error {
				one, data := []int64{1}, make([]byte, bytes/size*size)
				for i, call := range []func() error{
					func() error { return g.Barrier(ctx) },
					func() error { return group.Broadcast(ctx, g, 1, one) },
					func() error { return group.AllGather(ctx, g, one, make([]int64, size)) },
					func() error { return group.AllReduce(ctx, g, group.Max, one) },
				} {
					if ops, _, err := cost(ctx, f, call); err != nil || ops != 2*rounds {
						return fmt.Errorf("short call %d took %d sends and receives, want %d: %w", i, ops, 2*rounds, err)
					}
				}
				// A complex product is computed once for all, so it takes more than a gather.
				ops, _, err := cost(ctx, f, func() error { return group.AllReduce(ctx, g, group.Product, make([]complex64, size)) })
				if err != nil || ops != 3*2*rounds {
					return fmt.Errorf("a complex product took %d sends and receives: %w", ops, err)
				}
				for i, c := range []struct {
					most float64
					call func() error
				}{
					{2 * others, func() error { return group.Broadcast(ctx, g, 1, data) }},
					{others, func() error { return group.AllGather(ctx, g, data[:bytes/size], data) }},
					{2 * others, func() error { return group.AllReduce(ctx, g, group.Sum, data) }},
				} {
					const headers = 1.01
					if _, sent, err := cost(ctx, f, c.call); err != nil || float64(sent) > c.most*bytes*headers {
						return fmt.Errorf("long call %d sent %.2f times its data, want %.2f: %w", i, float64(sent)/bytes, c.most, err)
					}
				}
				return nil
			}}
			j.start(w).mustSucceed(ctx, t)
		})
	}
}

// The first round moves several pieces. With five ranks, some of those wrap around the end of the data.
func TestReductionOfManyPieces(t *testing.T) {
	for _, size := range []int{2, 5} {
		onLoopback(t, size, fabric.Config{}, func(ctx context.Context, g *group.Group, _ *fabric.Fabric) error {
			data := make([]int32, 1<<20+3)
			for i := range data {
				data[i] = int32(i * (g.Rank() + 1))
			}
			err := group.AllReduce(ctx, g, group.Sum, data)
			for i, sum := range data {
				if sum != int32(i*size*(size+1)/2) {
					return fmt.Errorf("element %d is %d: %w", i, sum, err)
				}
			}
			return err
		})
	}
}

func TestProgramsTagsNeverMeetTheGroups(t *testing.T) {
	sim.Run(t, sim.Config{Seeds: 2}, func(ctx context.Context, w *sim.World) {
		j := job{size: 3, body: func(ctx context.Context, g *group.Group, f *fabric.Fabric) error {
			queue, err := f.NewQueue(fabric.QueueOptions{})
			if err != nil {
				return err
			}
			// One receive would take any tag, and the message that is left over has the tag of a barrier.
			anyTag := fabric.Op{Kind: fabric.Recv, Flags: fabric.Tagged, Ignore: math.MaxUint64, Endpoint: g.Endpoint(), Buf: make([]byte, 8)}
			_, err = queue.Post(anyTag)
			err = errors.Join(err, exercise(ctx, g, w.Seed(), 5, 100))
			for range 2 {
				_, failure := g.Endpoint().Do(ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.Tagged, Addr: g.Addr((g.Rank() + 1) % 3), Buf: []byte("mine")})
				err = errors.Join(err, failure, g.Barrier(ctx))
			}
			_, failure := queue.Post(anyTag)
			done := make([]fabric.Completion, 2)
			_, late := queue.Wait(ctx, done, 2)
			if done[0].N != 4 || done[1].N != 4 {
				return fmt.Errorf("the program has received %+v", done)
			}
			return errors.Join(err, failure, late)
		}}
		j.start(w).mustSucceed(ctx, t)
	})
}
