// Package prototest joins sessions by links in memory, so that a test of the protocol fits on a
// screen. It has no goroutines. Time stands still until the test calls Sleep, and bytes move only
// in Run, which Sleep and the checks of an [Op] call.
//
//	a, b := prototest.Pair(t, prototest.Config{})
//	a.Out.Hold()
//	a.Send([]byte("hello"))
//	recv := b.Recv(8).Waits()
//	a.Out.Release()
//	recv.Holds([]byte("hello"))
//
// When the test is over, every session is closed. Each operation must then have ended, and all
// credit and buffers must be back in the budget.
//
// There is no handshake, loop or NIC here. Tests that need those are in verify/scenes.
package prototest

import (
	"cmp"
	"math"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/region"
	"github.com/fabric/fabric/proto/internal/session"
)

const (
	// PeerTimeout is that of every Host.
	PeerTimeout = 10 * time.Second
	// Tick is how often a session looks at its liveness and credit.
	Tick = PeerTimeout / 10
	// maxTurns ends a Run that would never come to rest.
	maxTurns = 1 << 20
)

// T is the part of testing.TB that the fixture uses.
type T interface {
	Helper()
	Cleanup(func())
	Failed() bool
	Fatalf(format string, args ...any)
}

// Config describes a Host and its links. Limits that are zero have the library's defaults.
type Config struct {
	// Libfabric makes the links speak libfabric's tcp protocol, as between connectionless
	// endpoints: with tags and rendezvous.
	Libfabric bool
	NoResume  bool

	Window, MaxBuffered, MaxRequests, EagerLimit, ChunkSize int

	SocketBuffer int // bytes that can be in flight from the Host on one link; 64 KiB by default
	MaxIO        int // bytes that one read or write moves, if not zero
}

// A world is the hosts of one test, and their clock.
type world struct {
	t     T
	now   core.Time
	hosts []*Host
}

// A Host stands for one engine. Its sessions share an Inbox, the regions and the budget.
type Host struct {
	*world
	Env    session.Env
	Events []*core.Op // raised so far; they hold their credit until the test is over

	config             Config
	inbox              *session.Inbox
	budget, idle, kept budget
	ends               []*End
	ops                []*Op
	files              []*File
	started            *fileCall // by the file I/O that is being run
	keys               uint64
	paused             bool
}

// NewHost returns the first Host of a test.
func NewHost(t T, cfg Config) *Host {
	w := &world{t: t}
	t.Cleanup(w.audit)
	return w.NewHost(cfg)
}

// NewHost adds a Host that has the same clock.
func (w *world) NewHost(cfg Config) *Host {
	cfg.MaxBuffered, cfg.SocketBuffer = cmp.Or(cfg.MaxBuffered, 256<<20), cmp.Or(cfg.SocketBuffer, 64<<10)
	cfg.MaxIO = cmp.Or(cfg.MaxIO, math.MaxInt)
	h := &Host{world: w, config: cfg, budget: budget{cfg.MaxBuffered}, idle: budget{cfg.MaxBuffered / 2}, kept: budget{cfg.MaxBuffered}}
	w.hosts = append(w.hosts, h)
	h.Env.Init(&core.Config{
		FileIO: h.startFileIO, Incarnation: uint64(len(w.hosts)), PeerTimeout: PeerTimeout,
		Window: cmp.Or(cfg.Window, 8<<20), LibfabricWindow: cmp.Or(cfg.Window, core.MaxWindow), MaxRequests: cmp.Or(cfg.MaxRequests, 256),
		EagerLimit: cmp.Or(cfg.EagerLimit, 64<<10), ChunkSize: cmp.Or(cfg.ChunkSize, 256<<10),
		MaxBuffered: cfg.MaxBuffered, Buffered: &h.budget, Idle: &h.idle, Kept: &h.kept, Keys: &budget{math.MaxInt},
	})
	h.Env.Clock.Now, h.Env.Fences.Run, h.inbox = w.now, func() {}, session.NewInbox(&h.Env)
	return h
}

// Now returns how long the test has slept.
func (w *world) Now() time.Duration { return time.Duration(w.now) }

// Run gives the hosts turns until none has anything to do.
func (w *world) Run() {
	w.t.Helper()
	for range maxTurns {
		busy := false
		for _, h := range w.hosts {
			if !h.paused && h.turn() {
				busy = true
			}
		}
		if !busy {
			return
		}
	}
	w.t.Fatalf("the sessions are still busy after %d turns", maxTurns)
}

// Sleep moves the clock, and stops to Run at each timer on the way.
func (w *world) Sleep(d time.Duration) {
	w.t.Helper()
	w.Run()
	for end := w.now.Add(d); w.now < end; w.Run() {
		w.now = end
		for _, h := range w.hosts {
			if !h.paused {
				w.now = min(w.now, h.Env.Clock.Next())
			}
		}
	}
}

// Pause stops h as SIGSTOP would: its kernel still answers. When it resumes, its timers fire
// before it has looked at its sockets.
func (h *Host) Pause() (resume func()) {
	h.paused = true
	return func() { h.paused = false }
}

// turn does what a loop would, and reports whether there was anything to do.
func (h *Host) turn() (busy bool) {
	env := &h.Env
	env.Clock.Now = h.now
	env.Turn++
	busy = h.flush()
	env.Clock.Expire()
	for _, f := range h.files {
		busy = f.poll() || busy
	}
	for _, e := range h.ends {
		busy = e.socket.poll() || busy
	}
	return h.flush() || busy
}

func (h *Host) flush() (busy bool) {
	for env := &h.Env; ; busy = true {
		switch {
		case env.Due.Len() > 0:
			env.Due.Pop().Run()
		case env.Output.Len() > 0:
			env.Output.Pop().Run()
		case env.Completed.Len > 0:
			if op := env.Completed.Pop(); op.Event {
				h.Events = append(h.Events, op)
			}
		default:
			return busy
		}
	}
}

// Expose lets every peer read, write and apply atomics to memory.
func (h *Host) Expose(memory []byte) core.Key { return h.expose(core.Exposure{Memory: memory}, nil) }

func (h *Host) expose(x core.Exposure, to *region.Grantee) core.Key {
	h.keys++
	x.ID, x.Access = h.keys, core.MayRead|core.MayWrite|core.MayAtomic
	if err := h.Env.Regions.Add(x, to); err != nil {
		h.t.Fatalf("exposing: %v", err)
	}
	return core.Key{Incarnation: h.Env.Incarnation, ID: x.ID}
}

// Withdraw ends a key.
func (h *Host) Withdraw(key core.Key) { h.Env.Regions.Withdraw(key.ID) }

// Borrowed returns how much of Config.MaxBuffered is in use.
func (h *Host) Borrowed() int { return h.config.MaxBuffered - h.budget.left }

// audit closes everything, and checks that nothing is left.
func (w *world) audit() {
	if w.t.Failed() {
		return
	}
	for _, h := range w.hosts {
		h.paused = false
		for _, e := range h.ends {
			e.Abort()
		}
		h.inbox.FailReceives(nil, errClosed)
		for _, f := range h.files {
			f.Resume()
		}
	}
	w.Run()
	for _, h := range w.hosts {
		for _, event := range h.Events {
			h.Env.Collected(event)
		}
		for _, op := range h.ops {
			if !op.Done {
				w.t.Fatalf("a %v has outlived its session", op.Kind)
			}
		}
		if held := h.Env.Stats.BufferedBytes; held != 0 || h.Borrowed() != 0 {
			w.t.Fatalf("closed sessions hold %d bytes of credit, and %d of the budget", held, h.Borrowed())
		}
		if all := h.config.MaxBuffered; h.idle.left != all/2 || h.kept.left != all {
			w.t.Fatalf("closed sessions hold %d bytes of idle credit, and %d for output", all/2-h.idle.left, all-h.kept.left)
		}
	}
}

// A budget is a core.Budget for one goroutine.
type budget struct{ left int }

func (b *budget) Take(n int) bool {
	if n > b.left {
		return false
	}
	b.left -= n
	return true
}

func (b *budget) TakeShare(held, n int) bool { return held+n <= b.left-n && b.Take(n) }

func (b *budget) Give(n int) { b.left += n }
func (b *budget) Left() int  { return b.left }

// Noise returns n bytes that have no short period, so that a piece in the wrong place shows.
func Noise(n int) []byte {
	data, state := make([]byte, n), uint32(n)
	for i := range data {
		state = state*1664525 + 1013904223
		data[i] = byte(state >> 24)
	}
	return data
}
