//go:build linux

package conformance

import (
	"bytes"
	"context"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/cmdtest"
)

const (
	// heapSlack is what the heap may grow by for reasons that are no leak: spare buffers,
	// pools and the test's own state.
	heapSlack = 8 << 20
	poison    = 0xdb
)

// The tests in the virtual machine raise these, for its emulated processor.
var (
	// shortTimeout is the PeerTimeout of tests that wait for it to pass. It is still long
	// enough for a busy machine to send a heartbeat.
	shortTimeout = time.Second
	// slowdown divides the counts of the longest tests.
	slowdown = 1
)

func init() {
	if cmdtest.Race() {
		slowdown = 20
	}
}

// An audit makes the checks that follow every failure: each operation and connection
// ended once, no buffer was touched after its operation ended, an unrelated pair
// still works, and descriptors, goroutines and memory are back.
type audit struct {
	t       *testing.T
	ledgers []*ledger
}

// newAudit must come before anything is opened, so that it runs after all is closed.
// It counts for the whole process, so its test cannot be parallel.
func newAudit(t *testing.T) *audit {
	t.Helper()
	a := &audit{t: t}
	left, right := connect(t, fabric.Config{})
	descriptors, goroutines, heap := countDescriptors(), runtime.NumGoroutine(), liveHeap()
	t.Cleanup(func() {
		if t.Failed() {
			return
		}
		wantWorking(t, left.Conn, right.Conn)
		eventually(t, "the descriptors are back", func() bool { return countDescriptors() <= descriptors })
		eventually(t, "the goroutines are back", func() bool { return runtime.NumGoroutine() <= goroutines })
		for _, l := range a.ledgers {
			l.balance()
			*l = ledger{}
		}
		wantHeapWithin(t, heap, heapSlack)
	})
	return a
}

// audited runs a test under an audit, with each protocol.
func audited(t *testing.T, test func(*testing.T, *audit, fabric.Config)) {
	protocols(t, func(t *testing.T, cfg fabric.Config) { test(t, newAudit(t), cfg) })
}

func countDescriptors() int { return len(must(os.ReadDir("/proc/self/fd"))) }

func liveHeap() int {
	runtime.GC()
	runtime.GC() // a sync.Pool keeps its owner alive for one more cycle
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func wantHeapWithin(t testing.TB, before, growth int) {
	t.Helper()
	if grown := liveHeap() - before; grown > growth {
		t.Fatalf("the heap has grown by %d KiB, and may by %d", grown>>10, growth>>10)
	}
}

// taint fills memory that has been handed back, so that a late write shows in it and a
// late read shows at the peer.
func taint(memory []byte) {
	if len(memory) > 0 {
		memory[0] = poison
	}
	for n := 1; n < len(memory); n *= 2 {
		copy(memory[n:], memory[:n])
	}
}

func wantTainted(t testing.TB, memory []byte) {
	t.Helper()
	if touched := len(memory) - bytes.Count(memory, []byte{poison}); touched > 0 {
		t.Fatalf("%d bytes were written after the memory had been handed back", touched)
	}
}

// A ledger accounts for all that passes through a side's queue.
type ledger struct {
	t       *testing.T
	side    side
	entries []*entry // by ID
	closed  *fabric.Completion
}

// An entry is an operation, and its completion once it has ended.
type entry struct {
	fabric.Completion
	ledger *ledger
	buf    []byte
	ended  bool
}

// watch takes over s's queue.
func (a *audit) watch(s side) *ledger {
	l := &ledger{t: a.t, side: s}
	a.ledgers = append(a.ledgers, l)
	return l
}

// offer posts op, unless that is refused. Its buffer is tainted when it ends.
func (l *ledger) offer(op fabric.Op) (*entry, error) {
	op.Conn, op.ID = l.side.Conn, uint64(len(l.entries))
	if _, err := l.side.queue.Post(op); err != nil {
		return nil, err
	}
	e := &entry{Completion: fabric.Completion{ID: op.ID}, ledger: l, buf: op.Buf}
	l.entries = append(l.entries, e)
	return e, nil
}

func (l *ledger) post(op fabric.Op) *entry {
	l.t.Helper()
	e, err := l.offer(op)
	check(l.t, err)
	return e
}

// collect records the completions that are there, once there are atLeast.
func (l *ledger) collect(atLeast int) (int, error) {
	l.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	out := make([]fabric.Completion, 64)
	n, err := l.side.queue.Wait(ctx, out, atLeast)
	for _, c := range out[:n] {
		l.record(c)
	}
	return n, err
}

func (l *ledger) record(c fabric.Completion) {
	l.t.Helper()
	switch {
	case l.closed != nil:
		l.t.Fatalf("got %+v after the final event", c)
	case c.Kind == fabric.Closed:
		l.closed = &c
	case c.Kind == fabric.Notified: // it belongs to no operation of this side
	case l.entries[c.ID].ended:
		l.t.Fatalf("an operation has ended twice: %+v, then %+v", l.entries[c.ID].Completion, c)
	default:
		e := l.entries[c.ID]
		e.Completion, e.ended = c, true
		taint(e.buf)
	}
}

// await returns the operation's error, once it has ended.
func (e *entry) await() error {
	l := e.ledger
	l.t.Helper()
	for !e.ended {
		check(l.t, errOf(l.collect(1)))
	}
	return e.Err
}

func (e *entry) cancel() error {
	e.ledger.t.Helper()
	e.ledger.side.queue.Cancel(e.ID)
	return e.await()
}

// awaitClosed returns the reason in the connection's final event.
func (l *ledger) awaitClosed() error {
	l.t.Helper()
	for l.closed == nil {
		check(l.t, errOf(l.collect(1)))
	}
	return l.closed.Err
}

// balance makes the final checks of the ledger. It must be called after the Fabric has closed.
func (l *ledger) balance() {
	l.t.Helper()
	var err error
	for err == nil {
		_, err = l.collect(1)
	}
	wantErr(l.t, err, fabric.ErrClosed)
	wantEqual(l.t, "the connection has had its final event", l.closed != nil, true)
	for _, e := range l.entries {
		wantEqual(l.t, "an accepted operation has ended", e.ended, true)
		wantTainted(l.t, e.buf)
	}
}
