package workload

import (
	"context"

	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/fabric/fabric"
)

// loopback runs a plan on goroutines and real sockets.
type loopback struct {
	turn  sync.Mutex
	tasks sync.WaitGroup
	start time.Time
}

func (l *loopback) Go(_ int, _ string, task func()) {
	l.tasks.Go(func() {
		l.Enter()
		defer l.Leave()
		task()
	})
}

func (l *loopback) Leave() { l.turn.Unlock() }

func (l *loopback) Enter() { l.turn.Lock() }

func (l *loopback) Now() time.Duration { return time.Since(l.start) }

func (l *loopback) Sleep(ctx context.Context, d time.Duration) error {
	l.Leave()
	defer l.Enter()
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (*loopback) WithTimeout(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(parent, d)
}

func (*loopback) WithCancel(parent context.Context) (context.Context, context.CancelFunc) {
	return context.WithCancel(parent)
}

func (l *loopback) NewCond() Cond { return &cond{env: l, changed: make(chan struct{})} }

func (*loopback) Machine(_, _ int) (fabric.Host, string) { return nil, "127.0.0.1:0" }

func (*loopback) Simulated() bool { return false }

type cond struct {
	env     *loopback
	changed chan struct{}
}

func (c *cond) Wait(ctx context.Context, ready func() bool) error {
	for !ready() {
		if err := ctx.Err(); err != nil {
			return err
		}
		changed := c.changed
		c.env.Leave()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		c.env.Enter()
	}
	return nil
}

func (c *cond) Broadcast() {
	close(c.changed)
	c.changed = make(chan struct{})
}

// onLoopback returns a finished run. A real machine can be late, so its weather is rough.
func onLoopback(t *testing.T, plan Plan) (*Run, Conditions) {
	t.Helper()
	if runtime.GOOS != "linux" {
		t.Skip("real sockets need Linux")
	}
	env := &loopback{start: time.Now()}
	var r *Run
	env.Go(Nowhere, "main", func() {
		r = Start(env, plan)
		r.Finish()
	})
	finished := make(chan struct{})
	go func() {
		env.tasks.Wait()
		close(finished)
	}()
	select {
	case <-finished:
	case <-time.After(time.Minute):
		env.Enter()
		t.Fatalf("the run hangs: %v\n%v", r.Unfinished(), r.Violations())
	}
	return r, Conditions{Weather: func(int, int, time.Duration) Weather { return Rough }}
}

func TestPlansOnRealSockets(t *testing.T) {
	// These features wait for whole PeerTimeouts, or dial where nobody listens.
	const slow = Idling | LateLinks | Refusals
	for seed := range uint64(40) {
		source := Seeded(seed)
		plan := Draw(source, DrawFeatures(source)&^slow, 300<<10)
		plan.PeerTimeout = 20 * time.Second
		r, conditions := onLoopback(t, plan)
		if err := r.Check(conditions, filepath.Join(t.ArtifactDir(), "history.html")); err != nil {
			t.Errorf("plan %d: %v", seed, err)
		}
	}
}
