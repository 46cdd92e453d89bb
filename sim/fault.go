package sim

import (
	"fmt"
	"maps"
	"slices"
	"syscall"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim/internal/kernel"
)

// A Fault is a kind of trouble. Its value is its name in reports.
type Fault string

// The faults that a correct program rides out, at the cost of time. The comments
// say what a rate is the chance of.
const (
	ShortRead   Fault = "short-read"  // a read takes less than it could
	ShortWrite  Fault = "short-write" // a write takes less than it could
	Fragment    Fault = "fragment"    // a TCP segment is split, and its parts arrive apart
	Interrupt   Fault = "eintr"       // a poll, read, write, accept or connect gives EINTR
	NoBuffers   Fault = "enobufs"     // a read or write gives ENOBUFS or ENOMEM
	Spurious    Fault = "spurious"    // a poll reports a socket that is not ready, or a sleep ends early
	PollError   Fault = "poll-error"  // a poll gives ENOMEM or EIO
	AcceptError Fault = "accept"      // an accept fails, which may cost the connection
	Stall       Fault = "stall"       // a task loses the processor, for up to 2 ms, before it takes a lock
	Loss        Fault = "loss"        // a packet vanishes; TCP sends it again after 200 ms or more
	Duplicate   Fault = "duplicate"   // a datagram arrives twice
	Reorder     Fault = "reorder"     // a datagram is overtaken, or a TCP segment is, by those of other connections
)

// The faults that can cost a connection, a dial, a listen or an open.
const (
	Reset          Fault = "reset"           // a connection is reset at some byte of a TCP segment
	ConnectTimeout Fault = "connect-timeout" // every SYN of a connect vanishes
	NoDescriptors  Fault = "emfile"          // making a socket or poller, or an accept, gives EMFILE or ENFILE
	WatchError     Fault = "watch-error"     // adding a socket to a poller gives ENOMEM or ENOSPC
)

// The faults that only a script causes. They are counted, and have no rate.
const (
	FailedCall Fault = "failed-call" // [Host.FailCall]
	Partition  Fault = "partition"   // [World.Partition], [World.Block], [Host.DropConnects] and their like for RDMA
	Pause      Fault = "pause"       // [Host.Pause]
	Crash      Fault = "crash"       // [Host.Crash]
	PowerLoss  Fault = "power-loss"  // [Host.PowerOff]
	NICRemoval Fault = "nic-removal" // [Host.RemoveNIC]
)

// RandomFaults returns the faults that can have a rate.
func RandomFaults() []Fault {
	faults := make([]Fault, kernel.NumRandomFaults)
	for f := range kernel.NumRandomFaults {
		faults[f] = Fault(f.String())
	}
	return faults
}

// Rates gives faults their chances, from 0 to 1.
type Rates map[Fault]float64

// SetFaults replaces [Config.Faults]. Nil ends all random faults.
func (w *World) SetFaults(rates Rates) {
	var table kernel.Rates
	for _, name := range slices.Sorted(maps.Keys(rates)) {
		f, ok := kernel.RandomFaultNamed(string(name))
		if rate := rates[name]; ok && rate >= 0 && rate <= 1 {
			table[f] = rate
		} else {
			w.Fail(fmt.Errorf("sim: the fault %q cannot have the rate %v", name, rate))
		}
	}
	w.net.SetRates(table)
}

// Block silently drops every packet from one host to another, until heal. Blocks
// add up, and a second heal does nothing.
func (w *World) Block(from, to *Host) (heal func()) { return from.machine.Block(to.machine) }

// Partition is [World.Block] in both directions.
func (w *World) Partition(a, b *Host) (heal func()) {
	there, back := w.Block(a, b), w.Block(b, a)
	return func() { there(); back() }
}

// DropConnects silently drops every SYN that comes to h, until heal.
func (h *Host) DropConnects() (heal func()) { return h.machine.DropConnects() }

// Reset resets every connection between two hosts at both ends, now.
func (w *World) Reset(a, b *Host) { a.machine.Reset(b.machine) }

// ResetAfter lets n more bytes of TCP payload arrive from one host at another, and
// then resets the connection that carried the last. With n zero it resets the next
// that carries any. Several calls take turns: each counts from the reset before it.
func (w *World) ResetAfter(from, to *Host, n int) *Trap {
	return &Trap{from.machine.ResetAfter(to.machine, n)}
}

// Carried returns how many bytes of TCP payload have arrived from one host at another.
func (w *World) Carried(from, to *Host) int { return from.machine.Carried(to.machine) }

// FailCall makes the nth such call from now, counting from 1, fail with errno. An
// error that Linux gives only for a broken connection also breaks it, and a failed
// close still frees its descriptor.
func (h *Host) FailCall(call Call, nth int, errno syscall.Errno) *Trap {
	c, ok := kernel.CallNamed(string(call))
	if !ok || nth < 1 || errno == 0 {
		h.world.Fail(fmt.Errorf("sim: cannot fail call %d of %q with errno %d; the calls are %v", nth, call, uintptr(errno), kernel.CallNames()))
	}
	return &Trap{h.machine.FailCall(c, nth, core.Errno(errno))}
}

// A Trap is a scripted fault that waits for its moment.
type Trap struct{ trap *kernel.Trap }

// Sprung reports whether the fault has happened.
func (t *Trap) Sprung() bool { return t.trap.Sprung }

// Repeat sets t again each time that it springs, until Disarm. It returns t.
func (t *Trap) Repeat() *Trap {
	t.trap.Repeats = true
	return t
}

// Disarm keeps the fault from happening.
func (t *Trap) Disarm() { t.trap.Disarmed = true }
