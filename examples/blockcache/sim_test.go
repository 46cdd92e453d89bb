package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/linearizability"
	"github.com/fabric/fabric/rpc"
	"github.com/fabric/fabric/sim"
)

// A version is the byte that fills a block. Zero stands for a miss.
type version byte

// An access is a get, a put, or the loss of a block's slot in a restart.
type access struct {
	Verb    string
	Block   uint64
	Version version // of a put
}

// cacheSpec is what one slot does. It misses only after a restart, or when another block
// has taken its place.
var cacheSpec = linearizability.Spec[access, access, version]{
	Key: func(a access) string { return fmt.Sprint("slot ", a.Block%slots) },
	Apply: func(last, a access) (access, version) {
		switch {
		case a.Verb != "get":
			return a, 0
		case a.Block == last.Block:
			return last, last.Version
		}
		return last, 0
	},
}

// Two of these share a slot.
var blocks = []uint64{1, 2, 1 + slots}

// A trial is one simulated run of a server and its clients.
type trial struct {
	*testing.T
	history   linearizability.History[access, version]
	forgetful bool // it leaves restarts out of the history

	mu    sync.Mutex
	ended []*linearizability.Call[access, version] // since the last restart
	count map[string]int
}

func (t *trial) serve(ctx context.Context, f *fabric.Fabric) error {
	t.restarted()
	listener, err := f.Listen(ctx, ":7471", fabric.ListenOptions{})
	if err != nil {
		return err
	}
	return Serve(ctx, f, listener)
}

// restarted records that the cache is empty. A put that has failed by now cannot reach the
// new server, since its grant is gone.
func (t *trial) restarted() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, call := range t.ended {
		call.Settle()
	}
	t.ended = nil
	t.count["lives"]++
	for _, block := range blocks {
		if !t.forgetful {
			t.history.Begin(0, access{Verb: "restart", Block: block}).End(0, nil)
		}
	}
}

// call makes one call, and records it.
func (t *trial) call(ctx context.Context, user int, c Client, a access) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	buf := [BlockSize]byte(bytes.Repeat([]byte{byte(a.Version)}, BlockSize))
	call, outcome := t.history.Begin(user, a), a.Verb
	var got version
	var err error
	if a.Verb == "put" {
		err = c.Put(ctx, a.Block, &buf)
	} else if err = c.Get(ctx, a.Block, &buf); errors.Is(err, rpc.NotFound) {
		outcome, err = "miss", nil
	} else if err == nil {
		if got = version(buf[0]); got == 0 || bytes.Count(buf[:], buf[:1]) != BlockSize {
			t.Errorf("block %d is no version that was put", a.Block)
		}
	}
	call.End(got, err)
	if err != nil {
		outcome = "failed " + a.Verb
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.count[outcome]++
	t.ended = append(t.ended, call)
	return err
}

// run has two users on each of two hosts get and put the same blocks, and checks what they saw.
func (t *trial) run(ctx context.Context, w *sim.World, nic sim.NICKind, midway func(server *sim.Host)) error {
	const users, calls = 4, 8
	host := sim.HostConfig{NIC: sim.NICConfig{Kind: nic}}
	server := w.Start("server", host, t.serve)
	var clients []Client
	for _, name := range []string{"a", "b"} {
		client := rpc.NewClient(w.AddHost(name, host).Fabric(), "server:7471", rpc.ClientOptions{Dial: fabric.DialOptions{WaitForListener: true}})
		defer client.Close()
		clients = append(clients, Client{client})
	}
	var group sync.WaitGroup
	for user := range users {
		group.Go(func() {
			random := rand.New(rand.NewPCG(w.Seed(), uint64(user)))
			for i := range calls {
				a := access{Verb: "get", Block: blocks[random.IntN(len(blocks))]}
				if random.IntN(2) == 0 {
					a.Verb, a.Version = "put", version(1+user*calls+i)
				}
				if t.call(ctx, 1+user, clients[user%len(clients)], a) != nil {
					time.Sleep(time.Second)
				}
			}
		})
	}
	group.Wait()
	midway(server)

	// Once the faults are over, and every dead connection has been noticed, it must serve.
	w.Calm()
	time.Sleep(time.Minute)
	for _, block := range blocks {
		if err := t.call(ctx, 1, clients[0], access{Verb: "get", Block: block}); err != nil {
			return err
		}
	}
	return t.history.Check(cacheSpec, linearizability.Options{HTML: filepath.Join(t.ArtifactDir(), "history.html")})
}

func TestLinearizableInChaos(t *testing.T) {
	const seeds = 30
	count := map[string]int{}
	sim.Run(t, sim.Config{Chaos: true, Seeds: seeds}, func(ctx context.Context, w *sim.World) {
		nic := []sim.NICKind{sim.NoNIC, sim.NoNIC, sim.RoCE}[w.Seed()%3]
		if err := (&trial{T: t, count: count}).run(ctx, w, nic, func(*sim.Host) {}); err != nil {
			t.Fatal(err)
		}
		count["runs"]++
	})
	t.Log(count)
	if count["runs"] >= seeds && min(count["get"], count["miss"], count["failed put"], count["lives"]-count["runs"]) == 0 {
		t.Error("some outcome never occurred")
	}
}

func TestTheCheckNoticesALostBlock(t *testing.T) {
	sim.Run(t, sim.Config{Seeds: 1}, func(ctx context.Context, w *sim.World) {
		trial := &trial{T: t, count: map[string]int{}, forgetful: true}
		if err := trial.run(ctx, w, sim.NoNIC, func(server *sim.Host) { server.Crash()() }); !errors.Is(err, linearizability.ErrViolation) {
			t.Errorf("got %v, want a violation", err)
		}
	})
}
