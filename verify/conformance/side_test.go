//go:build linux

package conformance

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/fabric/fabric"
)

const (
	allAccess = fabric.RemoteRead | fabric.RemoteWrite | fabric.RemoteAtomic

	// longSize is past the default EagerLimit and takes several chunks.
	longSize = 1<<20 + 17
)

// post posts ops on s's queue. Those with no Conn get s's.
func (s side) post(t testing.TB, ops ...fabric.Op) {
	t.Helper()
	for i := range ops {
		if ops[i].Conn == nil {
			ops[i].Conn = s.Conn
		}
		s.prepare(ops[i].Buf)
	}
	n, err := s.queue.Post(ops...)
	check(t, err)
	wantEqual(t, "operations accepted", n, len(ops))
}

// take waits for n completions.
func (s side) take(t testing.TB, n int) []fabric.Completion {
	t.Helper()
	out := make([]fabric.Completion, n)
	check(t, errOf(s.queue.Wait(testContext(t), out, n)))
	return out
}

func (s side) next(t testing.TB) fabric.Completion {
	t.Helper()
	return s.take(t, 1)[0]
}

// takeOK waits for n completions, which must be successes, and returns them by ID.
func (s side) takeOK(t testing.TB, n int) map[uint64]fabric.Completion {
	t.Helper()
	byID := map[uint64]fabric.Completion{}
	for _, c := range s.take(t, n) {
		check(t, c.Err)
		byID[c.ID] = c
	}
	return byID
}

// wantQuiet requires s's queue to be empty.
func (s side) wantQuiet(t testing.TB) {
	t.Helper()
	var out [1]fabric.Completion
	if must(s.queue.Wait(testContext(t), out[:], 0)) > 0 {
		t.Fatalf("got the completion %+v, want none", out[0])
	}
}

// do runs an operation that must succeed.
func (s side) do(t testing.TB, op fabric.Op) fabric.Completion {
	t.Helper()
	done, err := s.Do(testContext(t), op)
	check(t, err)
	return done
}

// wantMessage receives the next untagged message, which must be msg.
func (s side) wantMessage(t testing.TB, msg []byte) {
	t.Helper()
	buf := make([]byte, len(msg)+1)
	wantSame(t, "message", buf[:s.do(t, fabric.Op{Kind: fabric.Recv, Buf: buf}).N], msg)
}

// expose registers memory with every right.
func (s side) expose(t testing.TB, memory []byte) *fabric.Region {
	t.Helper()
	region, err := s.fabric.Register(memory, fabric.RegionOptions{Access: allAccess})
	check(t, err)
	return region
}

// awaitReason waits until Info says that traffic is held up for the given reason.
func (s side) awaitReason(t testing.TB, reason string) {
	t.Helper()
	eventually(t, "the connection reports "+reason, func() bool { return strings.Contains(s.Info().Waiting, reason) })
}

// awaitEnd returns why s's connection ends.
func (s side) awaitEnd(t testing.TB) error {
	t.Helper()
	eventually(t, "the connection ends", func() bool { return s.Info().Err != nil })
	return s.Info().Err
}

// wantWorking requires a message to pass each way. Whatever either side had handed to
// the kernel before has then reached the other.
func wantWorking(t testing.TB, a, b *fabric.Conn) {
	t.Helper()
	for seed, ends := range [][2]*fabric.Conn{{a, b}, {b, a}} {
		msg := pattern(seed, 100)
		check(t, ends[0].Send(testContext(t), msg))
		side{Conn: ends[1]}.wantMessage(t, msg)
	}
}

// soon returns a context for a call that can end in no other way than by its deadline.
func soon(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

// bothSizes runs a test with a size that fits one frame and with one that does not,
// under each protocol.
func bothSizes(t *testing.T, test func(t *testing.T, cfg fabric.Config, size int)) {
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		t.Run("short", func(t *testing.T) { test(t, cfg, 100) })
		t.Run("long", func(t *testing.T) { test(t, cfg, longSize) })
	})
}
