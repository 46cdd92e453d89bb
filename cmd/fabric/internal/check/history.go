package check

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/cmd/fabric/internal/service"
	"github.com/fabric/fabric/linearizability"
)

// The memory is small so that operations collide. Its words come first, and then
// the bytes for reads and writes, which must stay off the words.
const (
	words      = 4
	wordSize   = 8
	plainStart = words * wordSize
	plainSize  = 32
)

const (
	racers     = 6 // each on its own connection, so that the server's loops race too
	maxRounds  = 200
	maxRaceFor = time.Second // for a link with a long round trip
)

// A race is many clients acting on one piece of the server's memory.
type race struct {
	key       fabric.Key
	atomics   linearizability.History[linearizability.Atomic, uint64]
	transfers linearizability.History[linearizability.Access, []byte]
	ops       [racers]int
}

func history(ctx context.Context, remote service.Remote) (string, error) {
	var r race
	err := remote.Use(ctx, service.Memory, plainStart+plainSize, func(owner *service.Client) error {
		r.key = owner.Key
		return r.connect(ctx, remote, nil)
	})
	if err != nil {
		return "", err
	}
	if err := r.atomics.Check(linearizability.Atomics(), linearizability.Options{}); err != nil {
		return "", fmt.Errorf("atomics: %w", err)
	}
	if err := r.transfers.Check(linearizability.Memory(nil), linearizability.Options{}); err != nil {
		return "", fmt.Errorf("reads and writes: %w", err)
	}
	total := 0
	for _, n := range r.ops {
		total += n
	}
	return fmt.Sprintf("%d concurrent reads, writes and atomics on %d connections are linearizable", total, racers), nil
}

// connect adds connections until every racer has one, so that all start together.
func (r *race) connect(ctx context.Context, remote service.Remote, conns []*fabric.Conn) error {
	if len(conns) < racers {
		// Only a client of the memory service tells the server that it is busy.
		return remote.Use(ctx, service.Memory, 0, func(c *service.Client) error {
			return r.connect(ctx, remote, append(conns, c.Conn))
		})
	}
	group, ctx := errgroup.WithContext(ctx)
	for id, conn := range conns {
		group.Go(func() error { return r.run(ctx, id, conn) })
	}
	return group.Wait()
}

func (r *race) run(ctx context.Context, id int, conn *fabric.Conn) error {
	var seen [words]uint64
	start := time.Now()
	for range maxRounds {
		if err := r.atomic(ctx, id, conn, &seen); err != nil {
			return err
		}
		if err := r.transfer(ctx, id, conn); err != nil {
			return err
		}
		r.ops[id] += 2
		if time.Since(start) > maxRaceFor {
			break
		}
	}
	return nil
}

// atomic compares with the value last seen, so that some compare-swaps succeed.
func (r *race) atomic(ctx context.Context, id int, conn *fabric.Conn, seen *[words]uint64) error {
	a := linearizability.Atomic{
		Kind:    fabric.FetchAdd + rand.N(fabric.FetchMax-fabric.FetchAdd+1),
		Word:    rand.N(words),
		Operand: rand.Uint64(),
	}
	a.Compare = seen[a.Word]
	call := r.atomics.Begin(id, a)
	done, err := conn.Do(ctx, fabric.Op{Kind: a.Kind, Key: r.key, Offset: uint64(a.Word * wordSize), Operand: a.Operand, Compare: a.Compare})
	call.End(done.Value, err)
	seen[a.Word] = done.Value
	return err
}

func (r *race) transfer(ctx context.Context, id int, conn *fabric.Conn) error {
	access := linearizability.Access{Offset: rand.N(plainSize)}
	op := fabric.Op{Kind: fabric.Read, Key: r.key, Offset: uint64(plainStart + access.Offset), Buf: randomBytes(1 + rand.N(plainSize-access.Offset))}
	if rand.N(2) == 0 {
		op.Kind, access.Write = fabric.Write, op.Buf
	}
	call := r.transfers.Begin(id, access)
	_, err := conn.Do(ctx, op)
	call.End(op.Buf, err)
	return err
}
