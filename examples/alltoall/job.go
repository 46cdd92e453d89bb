package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"

	"github.com/fabric/fabric"
)

// A Job is an all-to-all, as one rank sees it.
type Job struct {
	Ranks        []fabric.Addr
	Rank         int
	Rounds, Size int
}

// Run makes every exchange on ep and shuts that down. It returns how many bytes it has
// received and checked.
func (j Job) Run(ctx context.Context, f *fabric.Fabric, ep *fabric.Endpoint) (checked int, _ error) {
	queue, err := f.NewQueue(fabric.QueueOptions{Depth: 2 * len(j.Ranks)})
	if err != nil {
		return 0, err
	}
	defer queue.Close()
	for round := range j.Rounds {
		out, in := make([][]byte, len(j.Ranks)), make([][]byte, len(j.Ranks))
		for peer := range j.Ranks {
			out[peer], in[peer] = j.block(round, j.Rank, peer), make([]byte, j.Size)
		}
		if err := j.exchange(ctx, queue, ep, out, in); err != nil {
			return checked, fmt.Errorf("round %d: %w", round, err)
		}
		for peer, got := range in {
			if !bytes.Equal(got, j.block(round, peer, j.Rank)) {
				return checked, fmt.Errorf("round %d: the block from rank %d is wrong", round, peer)
			}
			checked += len(got)
		}
	}
	// Close could lose the last blocks, which may still be on their way.
	return checked, ep.Shutdown(ctx)
}

// exchange sends out[i] to rank i, and receives in[i] from it. A rank that is a round ahead
// does no harm, because each one's messages match in order.
func (j Job) exchange(ctx context.Context, queue *fabric.Queue, ep *fabric.Endpoint, out, in [][]byte) error {
	var ops []fabric.Op
	for peer, addr := range j.Ranks {
		ops = append(ops,
			fabric.Op{Kind: fabric.Recv, Endpoint: ep, Addr: addr, Buf: in[peer]},
			fabric.Op{Kind: fabric.Send, Endpoint: ep, Addr: addr, Buf: out[peer]},
		)
	}
	if _, err := queue.Post(ops...); err != nil {
		return err
	}
	done := make([]fabric.Completion, len(ops))
	for left := len(ops); left > 0; {
		n, err := queue.Wait(ctx, done, 1)
		if err != nil {
			return err
		}
		for _, c := range done[:n] {
			if c.Err != nil {
				return c.Err
			}
		}
		left -= n
	}
	return nil
}

// block returns what one rank sends to another in a round.
func (j Job) block(round, from, to int) []byte {
	var seed [32]byte
	binary.BigEndian.PutUint64(seed[:], uint64((round*len(j.Ranks)+from)*len(j.Ranks)+to))
	block := make([]byte, j.Size)
	_, _ = rand.NewChaCha8(seed).Read(block) // it never fails
	return block
}
