// Package campaign runs workloads in the simulator, under faults.
//
// A [Scenario] is plain data, drawn from a seed or by a shrinker. [Scenario.Run]
// lets its faults loose on its plan, heals the world, requires progress, and checks
// the record.
package campaign

import (
	"time"

	"github.com/fabric/fabric/sim"
	"github.com/fabric/fabric/verify/campaign/drills"
	"github.com/fabric/fabric/verify/workload"
)

// A Scenario decides a whole run.
type Scenario struct {
	Jitter  uint64 // seeds the scheduler, the delays and the random faults
	Latency time.Duration
	Buffer  int // socket buffers have from this to four times as many bytes
	Procs   int
	Backlog int // zero for an ample one

	ClockTick time.Duration // of every host; zero for a fine clock

	OneMachine bool // the hosts can share memory
	Observed   bool // the Fabrics tell of all that they do, as for a trace

	NICs   []sim.NICConfig // by host
	Chokes []Choke
	Quirks []Quirk

	Rates    sim.Rates
	RatesFor time.Duration
	Faults   []Fault

	Plan  workload.Plan
	Drill drills.Name // if set, follows the plan
}

// A Fault is trouble at a set time.
type Fault struct {
	Kind       FaultKind
	At, For    time.Duration
	Host, Peer int
	N          int
	Call       int // for FailCall and Outage, which of the failures that a kernel can have

	// If there is a Cue, At counts from that operation of Host's with Peer.
	Cue      workload.Cue
	PeersCue bool // it is one of Peer's with Host

	// If there is an AtCall, At counts from when Host makes that call for the Nth time.
	AtCall sim.Call
	Nth    int
}

// A FaultKind is a kind of [Fault].
type FaultKind string

// The kinds of fault.
const (
	Partition    FaultKind = "partition"
	Block        FaultKind = "block" // from Peer to Host
	DropConnects FaultKind = "drop-connects"
	Reset        FaultKind = "reset"
	ResetAfter   FaultKind = "reset-after" // N more bytes from Peer to Host
	ResetEvery   FaultKind = "reset-every" // N bytes from Peer to Host
	BlockAfter   FaultKind = "block-after" // the connection that carries the Nth byte from Peer to Host
	DelayAfter   FaultKind = "delay-after" // the same, but its segments come late
	FailCall     FaultKind = "fail-call"   // the Nth such call
	Outage       FaultKind = "outage"      // every such call fails
	Descriptors  FaultKind = "descriptors" // only N more can be opened
	Stranger     FaultKind = "stranger"    // connects, says N bytes, and stays
	Replay       FaultKind = "replay"      // a stranger repeats the handshakes of Host's peers
	Forgery      FaultKind = "forgery"     // a stranger makes the Nth of some requests that are just valid, or just not
	Garble       FaultKind = "garble"      // one in N of Host's reads, and of its NIC's sends, has a wrong byte, and then its program starts again
	Lag          FaultKind = "lag"         // packets from Peer to Host take N milliseconds longer
	HandOver     FaultKind = "hand-over"   // Host's listener gives up its sockets, and a successor takes them
	Pause        FaultKind = "pause"
	Freeze       FaultKind = "freeze" // every host is paused, as when the machine that runs them all is suspended
	Crash        FaultKind = "crash"
	PowerOff     FaultKind = "power-off"
	Reopen       FaultKind = "reopen" // the program closes its Fabric, and opens another

	BlockRDMA FaultKind = "block-rdma" // from Peer to Host
	Unplug    FaultKind = "unplug"
	RemoveNIC FaultKind = "remove-nic"
	Memlock   FaultKind = "memlock"  // only N bytes can be registered
	SlowNIC   FaultKind = "slow-nic" // calls such as a registration take milliseconds
	FailQP    FaultKind = "fail-qp"  // the Nth queue pair
	FailCQ    FaultKind = "fail-cq"  // its completion queue
	FailSRQ   FaultKind = "fail-srq" // its shared receive queue
)

// FaultKinds returns every kind.
func FaultKinds() []FaultKind {
	return append(mixableKinds(), Replay, Forgery, Garble, Lag, HandOver, FailQP, FailCQ, FailSRQ)
}

// mixableKinds returns those that can be in a [Mix]. Each of the others needs a scenario that suits it.
func mixableKinds() []FaultKind {
	return []FaultKind{
		Partition, Block, DropConnects, Reset, ResetAfter, ResetEvery, BlockAfter, DelayAfter, FailCall, Outage, Descriptors, Stranger,
		Pause, Freeze, Crash, PowerOff, Reopen, BlockRDMA, Unplug, RemoveNIC, Memlock, SlowNIC,
	}
}
