package workload

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// Goroutines implements [Env] with real goroutines and real time, except for the method
// Machine, which its user supplies.
type Goroutines struct {
	turn    sync.Mutex
	current *life // of the task that has the turn
	lives   map[int]*life
	tasks   sync.WaitGroup
	start   time.Time
}

// A life stands for a host's tasks from one boot to the next crash.
type life struct{ ended chan struct{} }

// NewGoroutines starts the clock.
func NewGoroutines() *Goroutines { return &Goroutines{lives: map[int]*life{}, start: time.Now()} }

// Run runs main as a task, and waits for every task. If ctx ends first it reports false,
// and no task has a turn again.
func (g *Goroutines) Run(ctx context.Context, main func()) (finished bool) {
	g.Go(Nowhere, "main", main)
	done := make(chan struct{})
	go func() {
		g.tasks.Wait()
		close(done)
	}()
	select {
	case <-done:
		return true
	case <-ctx.Done():
		g.turn.Lock()
		return false
	}
}

// Go starts a task.
func (g *Goroutines) Go(host int, _ string, task func()) {
	if g.lives[host] == nil {
		g.lives[host] = &life{ended: make(chan struct{})}
	}
	l := g.lives[host]
	g.tasks.Go(func() {
		defer g.turn.Unlock()
		g.enter(l)
		task()
	})
}

// Kill ends each of a host's tasks as it next gets a turn.
func (g *Goroutines) Kill(host int) {
	close(g.lives[host].ended)
	delete(g.lives, host)
}

// Leave gives up the turn.
func (g *Goroutines) Leave() (enter func()) {
	l := g.current
	g.turn.Unlock()
	return func() { g.enter(l) }
}

func (g *Goroutines) enter(l *life) {
	g.turn.Lock()
	select {
	case <-l.ended:
		runtime.Goexit()
	default:
		g.current = l
	}
}

// Now returns the time since the start.
func (g *Goroutines) Now() time.Duration { return time.Since(g.start) }

// Sleep waits for d, or returns ctx's error.
func (g *Goroutines) Sleep(ctx context.Context, d time.Duration) error {
	ended := g.current.ended
	defer g.Leave()()
	select {
	case <-time.After(d):
	case <-ended:
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

// WithTimeout is that of package context.
func (*Goroutines) WithTimeout(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(parent, d)
}

// WithCancel is that of package context.
func (*Goroutines) WithCancel(parent context.Context) (context.Context, context.CancelFunc) {
	return context.WithCancel(parent)
}

// Simulated reports false.
func (*Goroutines) Simulated() bool { return false }

// NewCond returns a Cond for g's tasks.
func (g *Goroutines) NewCond() Cond { return &cond{env: g, changed: make(chan struct{})} }

type cond struct {
	env     *Goroutines
	changed chan struct{}
}

func (c *cond) Wait(ctx context.Context, ready func() bool) error {
	for !ready() {
		if err := ctx.Err(); err != nil {
			return err
		}
		changed, ended := c.changed, c.env.current.ended
		enter := c.env.Leave()
		select {
		case <-changed:
		case <-ended:
		case <-ctx.Done():
		}
		enter()
	}
	return nil
}

func (c *cond) Broadcast() {
	close(c.changed)
	c.changed = make(chan struct{})
}
