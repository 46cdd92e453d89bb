// Package loop wraps concurrency around the single-threaded engine.
//
// A Fabric is a Group of loops. Each has one engine, one poller and one mutex, and
// nobody holds two of those mutexes. A waiting caller drives its loop itself for a
// short spin; after that it parks, and the loop's background task takes over.
//
// The lock order is a loop, then a queue or a region.
package loop

import (
	"cmp"
	"context"
	"math/rand/v2"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/netio"
	"github.com/fabric/fabric/proto"
)

// MaxLoops is the most loops in a Group, so that a set of them fits one word.
const MaxLoops = 1 << loopBits

const loopBits = 6

// Config is what a Group is made from. Every limit is set and valid.
type Config struct {
	Loops             int
	Spin              time.Duration
	MaxConns, MaxKeys int
	RDMA              core.RDMAStack // nil to do without
	Engine            core.Config    // its limits; the Group supplies the rest
}

// A Group is the loops of one Fabric, and what they share.
type Group struct {
	host        core.Host
	rdma        core.RDMAStack // may be nil
	loops       []*Loop
	picked      atomic.Uint32
	incarnation uint64
	spin        time.Duration
	spinners    budget
	keys        budget
	budgets     []*budget // the budgets that the engines share
	keyIDs      keyIDs
	thresholds  core.Spares // for every waitList

	mu        sync.Mutex
	closed    bool
	resources list.List[resource]
}

// A resource is a queue, a region or a Cond, which closes with its Group.
type resource struct {
	node  list.Node[resource]
	close func()
}

var errClosed = &core.Error{Code: core.Closed}

// Start starts the loops.
func Start(host core.Host, cfg Config) (*Group, *core.Error) {
	defer hold(host.Kernel)()
	random := rand.NewChaCha8(host.Runtime.Seed())
	g := &Group{host: host, rdma: cfg.RDMA, incarnation: random.Uint64() | 1, spin: min(max(cfg.Spin, 0), busyPoll/controlSpins)}
	g.keyIDs.init(random)
	g.thresholds = g.newSpares()
	// Half of the processors stay free for the rest of the program.
	g.spinners.Give(max(host.Runtime.Procs()/2, 1))
	g.keys.Give(cfg.MaxKeys)

	engine := cfg.Engine
	engine.Incarnation, engine.Keys, engine.Sessions = g.incarnation, &g.keys, newDirectory()
	engine.Buffered, engine.Idle, engine.Kept = g.newBudget(engine.MaxBuffered), g.newBudget(engine.MaxBuffered/2), g.newBudget(engine.MaxBuffered)
	engine.Conns, engine.SharedBudget = g.newBudget(cfg.MaxConns), g.newBudget(engine.MaxShared)
	engine.Life, engine.Traffic = engine.Life.And(host.Observer).And(host.Life), engine.Traffic.And(host.Observer)
	engine.Loops, engine.Marks, engine.KeyLife = cfg.Loops, host.Marks, cmp.Or(host.KeyLife, core.DefaultKeyLife)
	for index := range cfg.Loops {
		poller, errno := host.Sys.NewPoller()
		if errno != 0 {
			g.Abort()
			return nil, &core.Error{Code: core.System, Errno: errno, Detail: "create a poller"}
		}
		l := &Loop{group: g, index: index, set: 1 << index, poller: poller, driver: netio.New(host.Sys, poller, engine.ChunkSize, host.Marks), observers: engine.Observers}
		l.syncOps, l.syncPairs = g.newSpares(), g.newSpares()
		engine.Loop, engine.FileIO, engine.Callouts = index, l.offloadFileIO, l.offloadCallout
		engine.IO, engine.Random = l.driver, rand.NewChaCha8(host.Runtime.Seed()).Uint64
		if cfg.RDMA != nil {
			engine.RDMA = cfg.RDMA.Driver(core.RDMALoop{
				Index: index, Sockets: l.driver, Background: l.offload, Random: engine.Random,
				Forward: func(to int, work func()) { l.engine.Forward(to, work) },
			})
		}
		l.start(proto.New(engine))
		g.loops = append(g.loops, l)
	}
	if host.Opened != nil {
		host.Opened(g.Abort)
	}
	return g, nil
}

func (g *Group) newBudget(n int) *budget {
	b := newBudget(n)
	g.budgets = append(g.budgets, b)
	return b
}

func (g *Group) newSpares() core.Spares {
	if g.host.NewSpares != nil {
		return g.host.NewSpares()
	}
	return new(sync.Pool)
}

// Enter begins a call that reads or changes shared state before it takes a loop's
// lock, so that the simulator can order that too.
func (g *Group) Enter() {
	if g.host.Enter != nil {
		g.host.Enter()
	}
}

// enterKernel is called before a loop's lock is taken, in the simulator.
func (g *Group) enterKernel() {
	if g.host.Gate != nil {
		g.host.Gate()
	}
	if g.host.Kernel != nil {
		g.host.Kernel.Lock()
	}
}

// Hold lets the caller use the host's Sys and Device without a loop's lock, until release.
func (g *Group) Hold() (release func()) { return hold(g.host.Kernel) }

func hold(kernel sync.Locker) (release func()) {
	if kernel == nil {
		return func() {}
	}
	kernel.Lock()
	return kernel.Unlock
}

// Deadline returns the time at which timeout will have passed.
func (g *Group) Deadline(timeout time.Duration) core.Time {
	g.Enter()
	return g.host.Runtime.Now().Add(timeout)
}

// Incarnation distinguishes this Group from every other, past or present. It is never 0.
func (g *Group) Incarnation() uint64 { return g.incarnation }

// Pick returns each loop in turn.
func (g *Group) Pick() *Loop {
	g.Enter()
	return g.loops[(g.picked.Add(1)-1)%uint32(len(g.loops))]
}

// Stats sums the engines' figures.
func (g *Group) Stats() (sum core.Stats) {
	for _, l := range g.loops {
		one := reflect.ValueOf(*l.Lock().Stats())
		l.Unlock()
		for i := range one.NumField() {
			figure, total := one.Field(i), reflect.ValueOf(&sum).Elem().Field(i)
			if figure.CanInt() {
				total.SetInt(total.Int() + figure.Int())
			} else {
				total.SetUint(total.Uint() + figure.Uint())
			}
		}
	}
	return sum
}

// VisitConns calls visit for each connection, under the lock of its loop.
func (g *Group) VisitConns(visit func(*proto.Conn)) {
	for _, l := range g.loops {
		for c := range l.Lock().Conns {
			visit(c)
		}
		l.Unlock()
	}
}

// Close ends every call at once, waits for all that was sent to be delivered, and then does
// Abort. It returns a loss that no call has reported.
func (g *Group) Close() *core.Error {
	g.refuseResources()
	closes := beginAll(g.loops, func(_ int, e *proto.Engine, op *core.Op) { e.Close(op) })
	_ = ControlAll(g.loops, func(_ int, e *proto.Engine, op *core.Op) { e.AwaitFinalEvents(op) }) // it cannot fail
	g.closeResources()
	loss := awaitAll(closes)
	g.Abort()
	if g.host.Audit != nil {
		g.host.Audit(g.unreturned())
	}
	return loss
}

// unreturned returns how far the shared budgets are from what they started with.
func (g *Group) unreturned() (n int) {
	for _, b := range g.budgets {
		n += max(b.size-b.Left(), b.Left()-b.size)
	}
	return n
}

// Abort ends everything at once, and waits for the background tasks.
func (g *Group) Abort() {
	g.refuseResources()
	for _, l := range g.loops {
		l.close()
	}
	g.closeResources()
	if g.rdma != nil {
		g.Enter()
		defer g.Hold()()
		g.rdma.Close()
	}
}

func (g *Group) refuseResources() {
	g.Enter()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
}

// closeResources is called after the engines have ended their operations, so that the queues get their last completions.
func (g *Group) closeResources() {
	for {
		g.mu.Lock()
		m := g.resources.Pop()
		g.mu.Unlock()
		if m == nil {
			return
		}
		m.close()
	}
}

func (g *Group) join(m *resource, closeResource func()) *core.Error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return errClosed
	}
	m.close = closeResource
	g.resources.Push(&m.node, m)
	return nil
}

func (g *Group) leave(m *resource) {
	g.mu.Lock()
	defer g.mu.Unlock()
	m.node.Remove()
}

var (
	errTimeout  = &core.Error{Code: core.Timeout}
	errCanceled = &core.Error{Code: core.Canceled}
)

// ContextError says why ctx ended, or returns nil if it has not.
func ContextError(ctx context.Context) *core.Error {
	switch ctx.Err() {
	case nil:
		return nil
	case context.DeadlineExceeded:
		return errTimeout
	default:
		return errCanceled
	}
}
