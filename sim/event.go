package sim

import (
	"fmt"
	"time"

	"github.com/fabric/fabric/sim/internal/kernel"
)

// A Call is a system call or a verb: "connect", "accept", "read", "write", "epoll_add",
// "ibv_reg_mr" and so on. [Stats.Calls] has those that a run made, and [Host.FailCall]
// lists all if it is given an unknown one.
type Call string

// An Event is a system call, a packet's arrival or a fault. Exactly one of Call,
// Packet and Fault is set.
type Event struct {
	Time   time.Duration
	Host   string
	Call   Call
	Packet string // "syn", "syn-ack", "ack", "data", "fin", "probe", "rst", "datagram" or "rdma"
	Fault  Fault

	Peer  string // the host that sent a packet, or that a fault of a link lies towards
	FD    int    // of a call; -1 if it has none
	N     int    // bytes, packets or ready sockets
	Errno string // the name of a call's error, such as "EAGAIN"; empty on success
}

// String returns e as one line of a transcript.
func (e Event) String() string {
	head := fmt.Sprintf("%12.6fms %-8s ", e.Time.Seconds()*1e3, e.Host)
	switch {
	case e.Fault != "":
		return head + fmt.Sprintf("! %s %s", e.Fault, e.Peer)
	case e.Packet != "":
		return head + fmt.Sprintf("< %s %d from %s", e.Packet, e.N, e.Peer)
	case e.Errno != "":
		return head + fmt.Sprintf("%s(%d) = %s", e.Call, e.FD, e.Errno)
	default:
		return head + fmt.Sprintf("%s(%d) = %d", e.Call, e.FD, e.N)
	}
}

// Stats counts what has happened in a World.
type Stats struct {
	Events  int // calls, packets and faults together
	Packets int
	Calls   map[Call]int
	Faults  map[Fault]int

	// Marks counts the library's rare branches that were taken, such as a cancel in the
	// middle of a frame. It shows how hard a test has pressed. The names are for people.
	Marks map[string]int

	// Hash covers every event, its time and the bytes written. Two runs that have the
	// same hash did the same things.
	Hash uint64
}

// Stats returns the figures so far.
func (w *World) Stats() Stats {
	defer w.enter()()
	r := w.net.Record()
	s := Stats{Events: r.Events, Packets: r.Packets, Hash: r.Hash, Calls: map[Call]int{}, Faults: map[Fault]int{}}
	for c, n := range r.Calls {
		if n > 0 {
			s.Calls[Call(kernel.Call(c).String())] = n
		}
	}
	for f, n := range r.Faults {
		if n > 0 {
			s.Faults[Fault(kernel.Fault(f).String())] = n
		}
	}
	s.Marks = w.marks.Hits()
	return s
}
