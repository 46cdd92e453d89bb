package rc

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/link"
	"github.com/fabric/fabric/proto/internal/link/qp"
	"github.com/fabric/fabric/proto/internal/timer"
	"github.com/fabric/fabric/proto/internal/wire"
)

const (
	// probeSize fills a packet of the largest MTU, because a path that loses those can
	// still pass empty ones.
	probeSize = 4096
	// A probe may take this long, or this share of PeerTimeout if that is less.
	maxProbeTime = 2 * time.Second
	probeShare   = 4
)

var errProbe = &core.Error{Code: core.Unreachable, Detail: "a probe on the queue pairs got no answer; RDMA traffic may be blocked, or the MTUs may differ"}

// An Offerer is the link.Offerer of queue pairs.
type Offerer struct {
	Env      *link.Env
	Receives wire.Receives // if not DefaultReceives
}

// Kind implements link.Offerer.
func (Offerer) Kind() wire.Links { return wire.LinkRC }

// NeedsDirect implements link.Offerer. The probe decides instead.
func (Offerer) NeedsDirect() bool { return false }

// InClear implements link.Offerer.
func (Offerer) InClear() bool { return true }

// Applies implements link.Offerer.
func (o Offerer) Applies(peer netip.Addr) (bool, *core.Error) {
	if o.Env.RDMA == nil || peer.IsLoopback() && !o.Env.AnyAddress {
		return false, nil
	}
	absent := o.Env.RDMA.Absent(o.Env.Clock.Now)
	return absent == nil, absent
}

// ProbeTime implements link.Offerer.
func (o Offerer) ProbeTime() time.Duration { return min(maxProbeTime, o.Env.PeerTimeout/probeShare) }

// Prepare implements link.Offerer.
func (o Offerer) Prepare(local netip.Addr, dialer bool, done func(*core.Error)) link.Offer {
	o.Receives = cmp.Or(o.Receives, DefaultReceives)
	f := &offer{Offerer: o, dialer: dialer, done: done}
	f.timer.Fire = func() { f.report(errProbe) }
	o.Env.RDMA.NewQueuePair(local, core.RC, func(pair core.QueuePair, err *core.Error) {
		switch {
		case err != nil:
			f.report(err)
		case f.done == nil:
			pair.Close(func() {})
		default:
			f.pipe = NewPipe(qp.New(o.Env, pair), o.Receives, f.report)
		}
	})
	return f
}

// An offer is a queue pair on trial. The dialer sends a probe on it, and the listener echoes that.
type offer struct {
	Offerer
	dialer bool
	done   func(*core.Error) // of the step under way; nil between steps, and after Close
	pipe   *Pipe
	probe  []byte // what has come of it
	timer  timer.Timer
}

// report ends the step under way.
func (f *offer) report(err *core.Error) {
	done := f.done
	f.done = nil
	f.Env.Clock.Stop(&f.timer)
	if done != nil {
		done(err)
	}
}

func (f *offer) Describe() []byte { return wire.AppendRC(nil, f.pipe.q.Pair.Info().Addr, f.Receives) }

func (f *offer) Connect(peer []byte, done func(*core.Error)) {
	addr, theirs, err := wire.ParseRC(peer)
	if err != nil {
		done(err)
		return
	}
	f.done = done
	f.pipe.SetPeer(theirs)
	f.pipe.q.Pair.Connect(addr, f.connected)
}

func (f *offer) connected(err *core.Error) {
	if err == nil && f.done != nil {
		err = f.pipe.Watch(core.Readable, f)
	}
	if err != nil || f.done == nil || !f.dialer {
		f.report(err)
		return
	}
	f.Env.Clock.Set(&f.timer, f.Env.Clock.Now.Add(f.ProbeTime()))
	f.pipe.Write([][]byte{make([]byte, probeSize)}) // a new Pipe has room, and a failure shows when it is read
}

// HandleReady implements core.Handler, for the probe.
func (f *offer) HandleReady(core.Events) {
	rest := make([]byte, probeSize-len(f.probe))
	n, err := f.pipe.Read([][]byte{rest})
	f.probe = append(f.probe, rest[:n]...)
	if err == nil && len(f.probe) < probeSize {
		return
	}
	f.pipe.Watch(0, nil)
	if f.dialer {
		f.report(err)
	} else {
		f.pipe.Write([][]byte{f.probe}) // after a failure, the missing echo makes the dialer decline
	}
}

func (f *offer) Take(socket core.Stream) link.Opener {
	f.pipe.q.Detach()
	f.pipe.q.BesideSocket(socket)
	return f.pipe.Open
}

func (f *offer) Close() {
	f.done = nil
	f.Env.Clock.Stop(&f.timer)
	if f.pipe != nil {
		f.pipe.q.Close(false)
	}
}
