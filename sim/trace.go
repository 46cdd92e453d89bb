package sim

import (
	"fmt"
	"io"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/trace"
	"github.com/fabric/fabric/sim/internal/kernel"
)

// startTrace returns the function that the kernel calls with each event, or nil if neither a
// trace nor a callback is wanted.
func (w *World) startTrace(each func(Event), lines io.Writer) func(kernel.Event) {
	if lines != nil {
		w.trace = trace.NewWriter(lines)
		w.trace.Header()
	} else if each == nil {
		return nil
	}
	return func(k kernel.Event) {
		e := Event{
			Time: time.Duration(k.Time), Host: k.Host, Call: Call(k.Call), Packet: k.Packet, Fault: Fault(k.Fault),
			Peer: k.Peer, FD: int(k.FD), N: k.N, Errno: k.Errno,
		}
		if each != nil {
			each(e)
		}
		if w.trace != nil {
			w.record(e.record())
		}
	}
}

func (w *World) record(r trace.Record) {
	w.traceMu.Lock()
	defer w.traceMu.Unlock()
	w.trace.Record(r)
}

func (e Event) record() trace.Record {
	r := trace.Record{Time: e.Time, Host: e.Host, Peer: e.Peer, N: int64(e.N), Error: e.Errno}
	switch {
	case e.Fault != "":
		r.Kind, r.Name = trace.Fault, string(e.Fault)
	case e.Packet != "":
		r.Kind, r.Name = trace.Packet, e.Packet
	default:
		r.Kind, r.Name, r.FD = trace.Call, string(e.Call), int64(e.FD)
	}
	return r
}

// observer returns what traces the Fabrics of h, or nil.
func (h *Host) observer() core.Observer {
	w := h.world
	if w.trace == nil {
		return nil
	}
	return func(o core.Observation) { w.record(trace.Observed(time.Duration(w.clock.Now()), h.name, &o)) }
}

// endTrace writes down why the run failed, if it did, and adds the trace's own failure.
func (w *World) endTrace(at time.Duration, failure error) error {
	w.traceMu.Lock()
	defer w.traceMu.Unlock()
	switch {
	case w.trace == nil:
	case failure != nil:
		_ = w.trace.Violation(at, "", failure) // the run's failure matters more
	case w.trace.Err() != nil:
		return fmt.Errorf("sim: writing the trace: %w", w.trace.Err())
	}
	return failure
}

// Note adds a line of the caller's own to [Config.Trace], if that is set. It shows
// on the timeline of the named host, or with an empty name across all of them.
func (w *World) Note(host, text string) {
	if w.trace != nil {
		w.record(trace.Record{Time: w.Now(), Host: host, Kind: trace.Note, Text: text})
	}
}
