//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/rpc"
	"github.com/fabric/fabric/verify/cmdtest"
)

const asProgram = "BLOCKCACHE_TEST_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	m.Run()
}

func blockcache(args ...string) cmdtest.Command {
	return cmdtest.Self(args...).WithEnv(asProgram + "=1")
}

func startServer(t *testing.T, bind string) (_ *cmdtest.Process, addr string) {
	server := cmdtest.Start(t, blockcache("-bind", bind, "serve"))
	return server, cmdtest.Await(t, server, `serving on (\S+)\n`)[1]
}

func TestCommand(t *testing.T) {
	ctx := cmdtest.Context(t)
	_, addr := startServer(t, "127.0.0.1:0")
	put := blockcache("put", addr, "42").Cmd(ctx)
	put.Stdin = strings.NewReader("hello")
	if out, err := put.CombinedOutput(); err != nil {
		t.Fatalf("put: %v: %s", err, out)
	}
	if r := blockcache("get", addr, "42").Run(ctx); r.Err != nil || r.Stdout != "hello"+string(make([]byte, BlockSize-5)) {
		t.Fatalf("%.200q", r)
	}
	if r := blockcache("get", addr, fmt.Sprint(42+slots)).Run(ctx); r.Code != 1 || !strings.Contains(r.Stderr, rpc.NotFound.Error()) {
		t.Fatalf("%.200q", r)
	}
}

// A tally counts the calls that began in one stretch of the test.
type tally struct{ hits, misses, puts, timeouts, failures atomic.Int64 }

func (c *tally) String() string {
	return fmt.Sprintf("%d hits, %d misses, %d puts, %d timeouts, %d other failures",
		c.hits.Load(), c.misses.Load(), c.puts.Load(), c.timeouts.Load(), c.failures.Load())
}

// A user puts and gets versions of a block of its own, and checks every byte.
type user struct {
	client  Client
	block   uint64
	buf     [BlockSize]byte
	timeout time.Duration

	latest, stored uint64          // the last version that was put, and that was acknowledged
	doubtful       map[uint64]bool // those whose put failed, which may be stored at any time
}

var poison = [BlockSize]byte(bytes.Repeat([]byte{0xDB}, BlockSize))

var noise = sync.OnceValue(func() []byte {
	b := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // it never fails
	return b
})

// fill writes a version: its number, the block's, and noise that depends on both.
func (u *user) fill(buf *[BlockSize]byte, version uint64) {
	binary.BigEndian.PutUint64(buf[:], version)
	binary.BigEndian.PutUint64(buf[8:], u.block)
	copy(buf[16:], noise()[rand.New(rand.NewPCG(u.block, version)).IntN(len(noise())-BlockSize):])
}

// step makes one call, and returns an error only for a wrong byte. Between calls the buffer
// holds poison: a late write would spoil that, and a late read would store it.
func (u *user) step(ctx context.Context, counts *tally) error {
	ctx, cancel := context.WithTimeout(ctx, u.timeout)
	defer cancel()
	var err error
	if rand.N(2) == 0 {
		err = u.put(ctx, counts)
	} else if err = u.client.Get(ctx, u.block, &u.buf); err == nil {
		counts.hits.Add(1)
		if wrong := u.checkHit(); wrong != nil {
			return wrong
		}
	}
	u.buf = poison

	// The timeout follows the time that a call takes, so that on any machine many calls
	// just succeed and many are cut off in the middle.
	switch {
	case err == nil:
		u.timeout = max(u.timeout*3/4, time.Microsecond)
	case errors.Is(err, rpc.NotFound):
		counts.misses.Add(1)
	case errors.Is(err, context.DeadlineExceeded):
		counts.timeouts.Add(1)
		u.timeout *= 2
	default:
		counts.failures.Add(1)
	}
	if err != nil {
		time.Sleep(rand.N(u.timeout)) // the server's turn, if it is late
	}
	if u.buf != poison {
		return fmt.Errorf("block %d: the buffer was written after a call had returned", u.block)
	}
	return nil
}

func (u *user) put(ctx context.Context, counts *tally) error {
	u.latest++
	u.fill(&u.buf, u.latest)
	err := u.client.Put(ctx, u.block, &u.buf)
	if err != nil {
		u.doubtful[u.latest] = true
		return err
	}
	u.stored = u.latest
	counts.puts.Add(1)
	return nil
}

func (u *user) checkHit() error {
	version := binary.BigEndian.Uint64(u.buf[:])
	if version == 0 || version != u.stored && !u.doubtful[version] {
		return fmt.Errorf("block %d: got version %#x, and %d was stored", u.block, version, u.stored)
	}
	var want [BlockSize]byte
	u.fill(&want, version)
	if u.buf != want {
		return fmt.Errorf("block %d: version %d has wrong bytes", u.block, version)
	}
	return nil
}

func newClient(t *testing.T, addr string) Client {
	f, err := fabric.Open(fabric.Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	c := Client{rpc.NewClient(f, addr, rpc.ClientOptions{})}
	t.Cleanup(c.Close)
	return c
}

func TestNoWrongByteThroughTimeoutsAndRestarts(t *testing.T) {
	const users, many, some, restarts = 1000, 2000, 100, 2
	// Nothing else takes ports on this address, so the server can have its own back.
	server, addr := startServer(t, "127.0.6.1:0")
	ctx, stop := context.WithCancelCause(t.Context())
	client := newClient(t, addr)

	var counts atomic.Pointer[tally]
	counts.Store(new(tally))
	var group sync.WaitGroup
	for block := range uint64(users) {
		u := &user{client: client, block: block, timeout: 5 * time.Millisecond, doubtful: map[uint64]bool{}}
		group.Go(func() {
			for ctx.Err() == nil {
				if err := u.step(ctx, counts.Load()); err != nil {
					t.Error(err)
					stop(err)
				}
			}
		})
	}
	defer group.Wait()
	defer stop(nil)

	await := func(stretch string, enough func(*tally) bool) {
		ctx, cancel := context.WithTimeout(ctx, cmdtest.HangTimeout)
		defer cancel()
		c := counts.Load()
		for ; !enough(c); time.Sleep(time.Millisecond) {
			if ctx.Err() != nil {
				t.Fatalf("%s: %v, after %v", stretch, context.Cause(ctx), c)
			}
		}
		t.Logf("%s: %v", stretch, c)
	}
	busy := func(c *tally) bool {
		return c.hits.Load() >= many && c.puts.Load() >= many && c.timeouts.Load() >= some
	}
	await("first server", busy)
	for range restarts {
		if r := server.Stop(os.Kill); r.Code != -1 {
			t.Fatalf("the server ended by itself: %v", r)
		}
		counts.Store(new(tally))
		await("no server", func(c *tally) bool { return c.timeouts.Load() >= some }) // calls wait for the restart
		counts.Store(new(tally))
		server, _ = startServer(t, addr)
		await("new server", func(c *tally) bool { return busy(c) && c.misses.Load() > 0 })
	}
}
