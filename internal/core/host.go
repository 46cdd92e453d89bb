package core

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"github.com/fabric/fabric/internal/mark"
)

// A Host is everything that a Fabric takes from outside.
type Host struct {
	Name    string // of a simulated host
	Sys     Sys
	Shared  SharedSys // nil if it has no shared memory
	Runtime Runtime
	// Device returns the RDMA devices or says what is missing. It is slow the first
	// time, so a Fabric that needs no RDMA does not call it.
	Device func() (Device, *Error)
	// Gate, if set, is called with no lock held before a loop's lock is taken. The
	// simulator switches tasks there.
	Gate func()
	// SlowGate, if set, is called likewise before a worker's slow call, so that other tasks can overtake the call.
	SlowGate func()
	// Enter, if set, orders goroutines that the simulator did not start. One of them has
	// its turn from Enter or Gate until it returns to the program, and only then may it
	// touch what others can see. It is called with no lock held.
	Enter func()
	// SeesMutexes is set with Enter if the simulator's time can pass while such a goroutine waits for a mutex.
	SeesMutexes bool
	// Kernel is set for such goroutines, also if they run freely and there is neither Gate
	// nor Enter. It is taken before any other lock, and held while Sys or Device is used.
	// Its holder may lock it again, and gives it up while it waits on a Signal.
	Kernel sync.Locker
	// Opened, if set, is given a function that closes a new Fabric. A goroutine cannot be
	// killed, so that is how a simulated crash ends its calls.
	Opened func(closeFabric func())
	// Audit, if set, is called after a Fabric's Close, with the amount that has not come back to its budgets.
	Audit func(unreturned int)
	// NewSpares, if set, makes what replaces a sync.Pool. The runtime holds on to a sync.Pool for two
	// collections, and in the simulator that would keep each finished world.
	NewSpares func() Spares
	// KeyLife, if set, replaces DefaultKeyLife, so that a test can wear out the keys of TLS.
	KeyLife int64
	// Observer and Marks, if set, are the simulator's view of a Fabric.
	// Life is like Observer, but is not told of traffic, which so keeps to its short paths.
	Observer, Life Observer
	Marks          *mark.Counts
}

// Runtime is the clock, the scheduler and the rest of the process. No method is
// called with a lock held, except Now, NewSignal and Signal.Notify.
type Runtime interface {
	// Now never goes back, but may stand still for many milliseconds, as it does on
	// Windows. A Poller's alarm is due only once Now has reached it.
	Now() Time
	// At returns what Now will say, or has said, at a date.
	At(date time.Time) Time
	// Seed returns fresh secret randomness.
	Seed() [32]byte
	// Procs returns how many tasks can run at once.
	Procs() int
	// Lookup resolves a host name.
	Lookup(ctx context.Context, name string, deadline Time) ([]netip.Addr, error)
	// Interfaces lists the network interfaces that are up.
	Interfaces() ([]Interface, error)
	// DefaultSources returns the source address of each default route that it knows of,
	// the preferred route of each family first.
	DefaultSources() []netip.Addr
	// Go starts a task.
	Go(task func())
	NewSignal() Signal
}

// Spares are values that wait for reuse, as in a sync.Pool.
type Spares interface {
	Get() any // nil if there is none
	Put(spare any)
}

// A Signal parks one task. It is the only way in which the library blocks, apart
// from Poller.Sleep, Poller.Yield and Lookup.
type Signal interface {
	// Notify ends the current Wait, or the next one. It never blocks.
	Notify()
	// Wait reports true if it consumed a Notify, and false if ctx ended.
	Wait(ctx context.Context) bool
}

// An Interface is a network interface.
type Interface struct {
	Name  string
	MTU   int
	Addrs []netip.Addr
	// NoCarrier means that nothing is connected to it, as on a bridge with no ports.
	NoCarrier bool
}

// A ReadyFD shows whether a queue has completions. Set is called only for a change.
type ReadyFD interface {
	Set(ready bool)
	Close()
}
