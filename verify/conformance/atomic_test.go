//go:build linux

package conformance

import (
	"math"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/fabric/fabric"
)

// atomicModels gives the word that each atomic leaves.
var atomicModels = map[fabric.Kind]func(old, operand, compare uint64) uint64{
	fabric.FetchAdd: func(old, operand, _ uint64) uint64 { return old + operand },
	fabric.Swap:     func(_, operand, _ uint64) uint64 { return operand },
	fabric.Load:     func(old, _, _ uint64) uint64 { return old },
	fabric.FetchAnd: func(old, operand, _ uint64) uint64 { return old & operand },
	fabric.FetchOr:  func(old, operand, _ uint64) uint64 { return old | operand },
	fabric.FetchXor: func(old, operand, _ uint64) uint64 { return old ^ operand },
	fabric.FetchMin: func(old, operand, _ uint64) uint64 { return min(old, operand) },
	fabric.FetchMax: func(old, operand, _ uint64) uint64 { return max(old, operand) },
	fabric.CompareSwap: func(old, operand, compare uint64) uint64 {
		if old == compare {
			return operand
		}
		return old
	},
}

func bytesOfWords(words []atomic.Uint64) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), 8*len(words))
}

func TestAtomicsFollowTheirModels(t *testing.T) {
	client, server := connect(t, fabric.Config{})
	words := make([]atomic.Uint64, 3)
	key := server.expose(t, bytesOfWords(words)).Key()
	values := []uint64{0, 1, 0x0123456789abcdef, 1 << 63, math.MaxUint64}
	for kind, model := range atomicModels {
		for _, old := range values {
			for _, operand := range values {
				words[1].Store(old)
				done := client.do(t, fabric.Op{Kind: kind, Key: key, Offset: 8, Operand: operand, Compare: 1})
				wantEqual(t, kind.String()+" returned", done.Value, old)
				wantEqual(t, kind.String()+" left", [3]uint64{words[0].Load(), words[1].Load(), words[2].Load()}, [3]uint64{1: model(old, operand, 1)})
			}
		}
	}
}

func TestAtomicMethods(t *testing.T) {
	ctx := testContext(t)
	client, server := connect(t, fabric.Config{})
	key := server.expose(t, bytesOfWords(make([]atomic.Uint64, 2))).Key()
	wantEqual(t, "Swap", must(client.Swap(ctx, key, 8, 10)), 0)
	wantEqual(t, "FetchAdd", must(client.FetchAdd(ctx, key, 8, 5)), 10)
	wantEqual(t, "CompareSwap that fails", must(client.CompareSwap(ctx, key, 8, 10, 20)), 15)
	wantEqual(t, "CompareSwap that stores", must(client.CompareSwap(ctx, key, 8, 15, 30)), 15)
	wantEqual(t, "Load", must(client.Load(ctx, key, 8)), 30)
	wantEqual(t, "Load of the other word", must(client.Load(ctx, key, 0)), 0)
}

func TestAlignmentIsThatOfTheAddress(t *testing.T) {
	client, server := connect(t, fabric.Config{})
	words := make([]atomic.Uint64, 3)
	key := server.expose(t, bytesOfWords(words)[3:]).Key()
	for offset := range uint64(12) {
		err := errOf(client.FetchAdd(testContext(t), key, offset, 1))
		if offset == 5 {
			check(t, err)
		} else {
			wantErr(t, err, fabric.ErrAlignment, fabric.ErrNotExecuted)
		}
	}
	wantEqual(t, "words", [3]uint64{words[0].Load(), words[1].Load(), words[2].Load()}, [3]uint64{0, 1, 0})
}

// The target adds to the high half of a word as fast as it can, while peers on several
// loops change the low half. An update lost on either side shows in the total.
func TestAtomicsRaceWithTheTargetsOwn(t *testing.T) {
	const peers, batch, own = 3, 200, 1 << 32
	// It runs until the two sides have met often. On one core they rarely do.
	enoughMeetings, maxBatches := 20_000, 500/slowdown
	server := newSide(t, fabric.Config{Loops: peers})
	word := make([]atomic.Uint64, 1)
	key := server.expose(t, bytesOfWords(word)).Key()
	var ops []fabric.Op
	for range batch / 5 {
		ops = append(ops,
			fabric.Op{Kind: fabric.FetchAdd, ID: 1, Operand: 1},
			// These change nothing, unless they store a word that has since moved on.
			fabric.Op{Kind: fabric.FetchAnd, Operand: math.MaxUint64}, fabric.Op{Kind: fabric.FetchOr},
			fabric.Op{Kind: fabric.FetchXor}, fabric.Op{Kind: fabric.FetchMax},
		)
	}
	clients := make([]side, peers)
	for i := range clients {
		clients[i], _ = join(t, newSide(t, fabric.Config{}), server)
	}

	var stop atomic.Bool
	defer stop.Store(true)
	var added uint32
	adding := start(func() error {
		for ; !stop.Load(); added++ {
			word[0].Add(own)
		}
		return nil
	})
	tickets := map[uint32]bool{}
	batches, meetings := 0, 0
	for ; batches < maxBatches && meetings < enoughMeetings; batches++ {
		for _, client := range clients {
			for i := range ops {
				ops[i].Conn, ops[i].Key = client.Conn, key
			}
			client.post(t, ops...)
		}
		for _, client := range clients {
			done := client.take(t, batch)
			for i, c := range done {
				check(t, c.Err)
				if c.ID == 1 {
					tickets[uint32(c.Value)] = true
				}
				if i > 0 && c.Value/own != done[i-1].Value/own {
					meetings++
				}
			}
		}
	}
	stop.Store(true)
	<-adding
	remote := peers * batches * batch / 5
	wantEqual(t, "distinct old values", len(tickets), remote)
	wantEqual(t, "word", word[0].Load(), uint64(added)*own+uint64(remote))
}
