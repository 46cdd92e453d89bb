// Package kernel models Linux's sockets, and the network between machines.
//
// It models mechanisms, such as buffers, windows, backlogs, descriptor tables and
// retransmission, and most errors follow from those. It injects only what can happen
// at any time. It leaves out congestion control, Nagle's algorithm, TIME_WAIT, ICMP
// and routes.
//
// It is not safe for concurrent use, and it has no scheduler: whoever drives it runs
// one task at a time, and steps the clock.
package kernel

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim/internal/clock"
	"github.com/fabric/fabric/sim/internal/dice"
)

// The mistakes of a program that the kernel detects.
var (
	ErrLeak   = errors.New("descriptor leak")
	ErrMisuse = errors.New("misuse")
	ErrSpin   = errors.New("busy loop")
)

// Tasks is what the kernel needs of a scheduler.
type Tasks interface {
	NewSignal() core.Signal
	// Switch lets other tasks run, for at least delay.
	Switch(delay time.Duration)
}

// Config is what a Network is made from.
type Config struct {
	Clock *clock.Clock
	Tasks Tasks
	Dice  *dice.Dice

	MaxLatency           time.Duration
	MinBuffer, MaxBuffer int

	Fail  func(error) // is told of ErrMisuse and ErrSpin
	Trace func(Event) // may be nil
}

// A Network is a set of machines.
type Network struct {
	Config
	rates    Rates
	record   Record
	alarm    alarm
	machines []*Machine
	owners   map[netip.Addr]*Machine
	stores   uint64     // in shared memory, so far
	spare    []*segment // never more than were once in flight together
}

// New returns a network with no machines.
func New(cfg Config) *Network { return &Network{Config: cfg, owners: map[netip.Addr]*Machine{}} }

// SetRates replaces the rates of the random faults.
func (n *Network) SetRates(rates Rates) { n.rates = rates }

// CheckLeaks fails if a live process holds a descriptor, or shared memory.
func (n *Network) CheckLeaks() error {
	for _, m := range n.machines {
		for _, p := range m.processes {
			if p.mappings > 0 && p.open == 0 {
				return fmt.Errorf("%w: %s still has %d mappings of shared memory", ErrLeak, m.name, p.mappings)
			}
			for fd, f := range p.files {
				if f != nil {
					return fmt.Errorf("%w: %s still holds %d, the first being %d: %v", ErrLeak, m.name, p.open, fd+firstFD, f)
				}
			}
		}
	}
	return nil
}
