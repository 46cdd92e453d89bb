package group_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/group"
	"github.com/fabric/fabric/sim"
)

const (
	meetAt      = "rank0:7470"
	peerTimeout = 10 * time.Second // the default
)

// A job is ranks on simulated hosts, and what became of each.
type job struct {
	size   int
	host   sim.HostConfig
	meet   string
	before func(ctx context.Context, rank int, opts *group.Options) context.Context // runs ahead of Join
	body   func(ctx context.Context, g *group.Group, f *fabric.Fabric) error

	hosts   []*sim.Host
	errs    []error     // of Join or the body
	endedAt []time.Time // when that returned
	closing []error
}

// start starts every rank. One that is restarted after a crash does nothing.
func (j *job) start(w *sim.World) *job {
	j.errs, j.closing, j.endedAt = make([]error, j.size), make([]error, j.size), make([]time.Time, j.size)
	for rank := range j.size {
		started := false
		j.hosts = append(j.hosts, w.Start(fmt.Sprint("rank", rank), j.host, func(ctx context.Context, f *fabric.Fabric) error {
			if !started {
				started = true
				j.runRank(ctx, f, rank)
			}
			return nil
		}))
	}
	return j
}

func (j *job) runRank(ctx context.Context, f *fabric.Fabric, rank int) {
	opts := group.Options{Rank: rank, Size: j.size, Meet: meetAt}
	if j.meet != "" {
		opts.Meet = j.meet
	}
	if j.before != nil {
		ctx = j.before(ctx, rank, &opts)
	}
	g, err := group.Join(ctx, f, opts)
	if err == nil {
		defer func() { j.closing[rank] = g.Close() }()
		err = j.body(ctx, g, f)
	}
	j.errs[rank], j.endedAt[rank] = err, time.Now()
}

// wait waits for all ranks but the given ones, and returns those.
func (j *job) wait(ctx context.Context, t *testing.T, except ...int) (ranks []int) {
	t.Helper()
	for rank, h := range j.hosts {
		if !slices.Contains(except, rank) {
			if err := h.Wait(ctx); err != nil {
				t.Fatal(err)
			}
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

func (j *job) mustSucceed(ctx context.Context, t *testing.T) {
	t.Helper()
	for _, rank := range j.wait(ctx, t) {
		if err := errors.Join(j.errs[rank], j.closing[rank]); err != nil {
			t.Fatalf("rank %d of %d: %v", rank, j.size, err)
		}
	}
}

// mustBlame checks that every rank but the given ones has failed in one way, by one rank's fault.
func (j *job) mustBlame(ctx context.Context, t *testing.T, culprit int, kind error, except ...int) {
	t.Helper()
	for _, rank := range j.wait(ctx, t, except...) {
		if e, ok := errors.AsType[*group.Error](j.errs[rank]); !ok || e.Rank != culprit || !errors.Is(e, kind) {
			t.Fatalf("rank %d of %d got %v, want that rank %d %v", rank, j.size, j.errs[rank], culprit, kind)
		}
	}
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// numbers returns what a rank brings to a call.
func numbers(seed uint64, rank, n int) []uint32 {
	random := rand.New(rand.NewPCG(seed, uint64(rank)))
	data := make([]uint32, n)
	for i := range data {
		data[i] = random.Uint32()
	}
	return data
}

var errWrong = errors.New("wrong result")

// exercise makes calls that the seed chooses, of up to longest elements, and checks each result.
func exercise(ctx context.Context, g *group.Group, seed uint64, calls, longest int) error {
	random := rand.New(rand.NewPCG(seed, 0))
	for range calls {
		seed, root := random.Uint64(), random.IntN(g.Size())
		n := []int{0, 1, random.IntN(2 * g.Size()), random.IntN(longest), longest}[random.IntN(5)]
		var got, want []uint32
		var err error
		call := []string{"Barrier", "Broadcast", "AllGather", "AllReduce"}[random.IntN(4)]
		switch call {
		case "Barrier":
			err = g.Barrier(ctx)
		case "Broadcast":
			got, want = numbers(seed, g.Rank(), n), numbers(seed, root, n)
			err = group.Broadcast(ctx, g, root, got)
		case "AllGather":
			n = (n + g.Size() - 1) / g.Size()
			for rank := range g.Size() {
				want = append(want, numbers(seed, rank, n)...)
			}
			got = make([]uint32, len(want))
			err = group.AllGather(ctx, g, numbers(seed, g.Rank(), n), got)
		case "AllReduce":
			got, want = numbers(seed, g.Rank(), n), make([]uint32, n)
			for rank := range g.Size() {
				for i, x := range numbers(seed, rank, n) {
					want[i] += x
				}
			}
			err = group.AllReduce(ctx, g, group.Sum, got)
		}
		if err != nil {
			return err
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("%w of %s, with %d elements and root %d", errWrong, call, n, root)
		}
	}
	return nil
}

// exerciseForever returns only an error.
func exerciseForever(ctx context.Context, g *group.Group, seed uint64, longest int) error {
	return exercise(ctx, g, seed, math.MaxInt, longest)
}

// greetNeighbour passes a message round the ring on the program's endpoint.
func greetNeighbour(ctx context.Context, g *group.Group) error {
	if err := g.Endpoint().Send(ctx, g.Addr((g.Rank()+1)%g.Size()), fmt.Append(nil, g.Rank())); err != nil {
		return err
	}
	buf, previous := make([]byte, 8), (g.Rank()+g.Size()-1)%g.Size()
	n, from, err := g.Endpoint().Recv(ctx, buf)
	if err == nil && (from != g.Addr(previous) || string(buf[:n]) != fmt.Sprint(previous)) {
		err = fmt.Errorf("%w: %q from %v", errWrong, buf[:n], from)
	}
	return err
}
