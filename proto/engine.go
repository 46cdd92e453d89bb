// Package proto is the protocols, as pure state machines.
//
// Nothing here has goroutines, locks, clocks, system calls, randomness of its own or
// a dependence on map order. The engine is given the time, acts through an injected
// core.IO, and so does the same in production and in the simulator.
//
// The driving rule: set the time, make any calls, then flush and take what has
// completed. The machines are below internal:
//
//	wire    bytes to frames and messages, and back
//	cm      the handshake, dialling and listening
//	stream  frames over a socket
//	rdma    a stream over a queue pair, and transfers by the NIC
//	data    messages, remote memory and flow control
//	match   which receive takes which message
//	region  which key reaches which memory
//	peer    which of two connections to a peer survives
//
// Programs use package fabric. This package exports only the wiring.
package proto

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/proto/internal/cm"
	"github.com/fabric/fabric/proto/internal/data"
	"github.com/fabric/fabric/proto/internal/rdma"
	"github.com/fabric/fabric/proto/internal/stream"
	"github.com/fabric/fabric/proto/internal/timer"
)

type engine struct {
	cfg     core.Config
	clock   timer.Clock
	cm      cm.Env
	links   rdma.Env
	data    data.Shared
	streams stream.Shared
	stats   *core.Stats
	closed  bool
	sources uint64

	open     list.List[task] // what Close must end
	settling list.List[task] // what Flush must look at first
	dirty    list.List[task] // and what has output
	hot      hot
	conns    list.List[conn]

	lingerers lingerers

	first, last *core.Op // completed
	chained     []*core.Op
	soon        []func()
	fences      []fence
	forwarded   []forward
}

// A task is something that can be queued once.
type task struct {
	node list.Node[task]
	run  func()
}

func (t *task) queue(in *list.List[task]) {
	if !t.node.Linked() {
		in.Push(&t.node, t)
	}
}

func (t *task) cancel() { t.node.Remove() }

type forward struct {
	to   *engine
	work func()
}

var errClosed = &core.Error{Code: core.Closed}

// New returns an engine.
func New(cfg core.Config) core.Engine {
	e := &engine{cfg: cfg, lingerers: lingerers{limit: core.Never}}
	e.data = data.Shared{Complete: e.complete, Fenced: e.checkFences, Budget: cfg.Buffered, MaxWindow: cfg.Window, EagerLimit: cfg.EagerLimit}
	e.data.Regions.Grants = cfg.Keys
	e.stats = &e.data.Stats
	e.streams.Stats, e.streams.Observer = e.stats, cfg.Traffic
	e.streams.ChunkSize, e.data.PlainWindow, e.data.Offload = cfg.ChunkSize, cfg.PlainWindow, cfg.FileIO
	e.streams.Recycle, e.data.Life = e.data.Recycle, cfg.Life
	e.streams.Marks, e.data.Marks = cfg.Marks, cfg.Marks
	e.links = rdma.Env{Config: &e.cfg, Clock: &e.clock, Stats: e.stats, Soon: func(f func()) { e.soon = append(e.soon, f) }}
	e.cm = cm.Env{Links: &e.links, Config: &e.cfg, Clock: &e.clock, Stats: e.stats, Credit: e.data.BaseWindow()}
	return e
}

func (e *engine) SetTime(now core.Time) {
	e.clock.Now = now
	e.streams.Turn++
}

func (e *engine) Expire()             { e.clock.Expire() }
func (e *engine) Deadline() core.Time { return e.clock.Next() }

func (e *engine) Flush(hold bool) {
	for {
		switch {
		case len(e.chained) > 0:
			e.startChained()
		case len(e.soon) > 0:
			last := len(e.soon) - 1
			f := e.soon[last]
			e.soon[last], e.soon = nil, e.soon[:last]
			f()
		case e.settling.Len() > 0:
			e.settling.Pop().run()
		case e.dirty.Len() > 0 && !hold:
			e.dirty.Pop().run()
		default:
			return
		}
	}
}

func (e *engine) Forwarded() (core.Engine, func(), bool) {
	if len(e.forwarded) == 0 {
		return nil, nil, false
	}
	f := e.forwarded[0]
	e.forwarded[0], e.forwarded = forward{}, e.forwarded[1:]
	return f.to, f.work, true
}

func (e *engine) Moved() uint64 { return e.stats.BytesSent + e.stats.BytesReceived }

func (e *engine) AddStats(s *core.Stats) { s.Add(e.stats) }

func (e *engine) AppendConns(to []core.ConnInfo) []core.ConnInfo {
	for c := e.conns.Front(); c != nil; c = c.inEngine.Next() {
		to = append(to, c.Info())
	}
	return to
}

func (e *engine) Close() {
	e.closed = true
	e.links.Close()
	for e.open.Len() > 0 {
		e.open.Pop().run()
	}
	e.cm.Close(errClosed)
	e.data.Close()
}
