package scenes

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

const (
	peerTimeout = 10 * time.Second // the default
	// moment covers a few round trips, and the stalls among them.
	moment = 50 * time.Millisecond
	poison = 0xDB
)

// nuisances are faults that change no outcome, and cost almost no time.
var nuisances = sim.Rates{
	sim.ShortRead: 0.2, sim.ShortWrite: 0.2, sim.Fragment: 0.2, sim.Interrupt: 0.05,
	sim.NoBuffers: 0.05, sim.Spurious: 0.05, sim.Stall: 0.01,
}

// A scene is one simulated run of a test that uses Fabrics.
type scene struct {
	*testing.T
	*sim.World
	seed     uint64
	ctx      context.Context
	cleanups []func()
	onEvent  func(sim.Event)

	stationNIC sim.NICConfig
}

// stage runs a test under several seeds, every other one with the harmless faults in
// nuisances.
func stage(t *testing.T, seeds uint64, story func(*scene)) {
	t.Helper()
	for seed := range seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { play(t, seed, story) })
	}
}

func play(t *testing.T, seed uint64, story func(*scene)) {
	t.Helper()
	playIn(t, sim.Config{Seed: seed}, story)
}

// playWithBuffers tells a story that depends on the size of the sockets' buffers.
func playWithBuffers(t *testing.T, size int, story func(*scene)) {
	t.Helper()
	playIn(t, sim.Config{MinBuffer: size, MaxBuffer: size}, story)
}

func playIn(t *testing.T, cfg sim.Config, story func(*scene)) {
	t.Helper()
	s := &scene{T: t, seed: cfg.Seed, onEvent: func(sim.Event) {}}
	cfg.OnEvent = func(e sim.Event) { s.onEvent(e) }
	s.World = sim.New(cfg)
	if s.seed%2 == 1 {
		s.SetFaults(nuisances)
	}
	run(t, s.World, func(ctx context.Context) {
		s.ctx = ctx
		story(s)
		for _, cleanup := range slices.Backward(s.cleanups) {
			cleanup()
		}
	})
}

// countData counts, from now on, the bytes of TCP payload that arrive at a host or from it.
func (s *scene) countData(host *sim.Host) *int {
	name, n := host.String(), new(int)
	s.onEvent = func(e sim.Event) {
		if e.Packet == "data" && (e.Host == name || e.Peer == name) {
			*n += e.N
		}
	}
	return n
}

// done reports whether a task has ended, without waiting for it.
func (s *scene) done(task *sim.Task) bool {
	ctx, cancel := s.WithCancel(s.ctx)
	cancel()
	return task.Wait(ctx) == nil
}

func (s *scene) atEnd(cleanup func()) { s.cleanups = append(s.cleanups, cleanup) }

func (s *scene) sleep(d time.Duration) { check(s.Sleep(s.ctx, d)) }

// within fails the test unless step takes at most d.
func (s *scene) within(d time.Duration, what string, step func()) {
	s.Helper()
	start := s.Now()
	step()
	wantBetween(s, what, s.Now()-start, 0, d)
}

// A node is a host whose Fabric listens.
type node struct {
	*sim.Host
	*fabric.Fabric
	scene    *scene
	config   fabric.Config
	scheme   string
	udp      bool
	listener *fabric.Listener
	down     bool
}

func (s *scene) node(name string, cfg fabric.Config) *node {
	return s.nodeWith(name, cfg, sim.NICConfig{}, "")
}

// byUDP stands for a scheme, though it is an option.
const byUDP = "udp"

func (s *scene) nodeWith(name string, cfg fabric.Config, nic sim.NICConfig, scheme string) *node {
	return s.nodeOn(s.AddHost(name, sim.HostConfig{NIC: nic}), cfg, scheme)
}

// localNode is a node that can share memory with the others of its kind.
func (s *scene) localNode(name string, cfg fabric.Config) *node {
	return s.nodeOn(s.AddHost(name, sim.HostConfig{Machine: "one"}), cfg, "")
}

func (s *scene) nodeOn(host *sim.Host, cfg fabric.Config, scheme string) *node {
	n := &node{Host: host, scene: s, config: cfg}
	n.scheme, n.udp = strings.CutSuffix(scheme, byUDP)
	n.config.Host = n.Host
	n.open()
	s.atEnd(func() {
		if !n.down {
			check(n.Close())
		}
	})
	return n
}

func (n *node) open() {
	n.Fabric, n.down = must(fabric.Open(n.config)), false
	n.listen(fabric.ListenOptions{UDP: n.udp})
}

func (n *node) listen(opts fabric.ListenOptions) {
	n.listener = must(n.Fabric.Listen(n.scene.ctx, fmt.Sprint(n.scheme, ":", port), opts))
}

// relisten replaces n's listener, and so drops the requests that it holds.
func (n *node) relisten(opts fabric.ListenOptions) {
	check(n.listener.Close())
	n.listen(opts)
}

// deaths are the ways to kill a host, and what a peer makes of each.
var deaths = map[string]struct {
	kill func(*sim.Host) (restart func())
	err  error
}{
	"crash":      {(*sim.Host).Crash, fabric.ErrReset},
	"power loss": {(*sim.Host).PowerOff, fabric.ErrUnreachable},
}

func (n *node) die(kill func(*sim.Host) func()) (restart func()) {
	n.down = true
	boot := kill(n.Host)
	return func() { boot(); n.open() }
}

func (n *node) dial(to *node, events *fabric.Queue) (*fabric.Conn, error) {
	return n.Fabric.Dial(n.scene.ctx, fmt.Sprint(to.scheme, to.Host, ":", port), fabric.DialOptions{Queue: events, UDP: to.udp})
}

func (n *node) accept(events *fabric.Queue) *fabric.Conn {
	ctx := n.scene.ctx
	return must(must(n.listener.Next(ctx)).Accept(ctx, fabric.AcceptOptions{Queue: events}))
}

// An end is one side of a connection. It keeps the books on its queue: each operation
// ends once, its buffer is then left alone, and nothing follows the final event.
type end struct {
	*fabric.Conn
	scene    *scene
	queue    *fabric.Queue
	pending  map[uint64][]byte
	posted   uint64
	returned [][]byte
	closed   bool
}

const endDepth = 1000

func (n *node) newEnd() *end {
	return &end{scene: n.scene, queue: must(n.NewQueue(fabric.QueueOptions{Depth: endDepth})), pending: map[uint64][]byte{}}
}

func (s *scene) connect(client, server *node) (near, far *end) {
	near, far = client.newEnd(), server.newEnd()
	accepting := s.Go("accept", func() { far.Conn = server.accept(far.queue) })
	near.Conn = must(client.dial(server, near.queue))
	check(accepting.Wait(s.ctx))
	return near, far
}

func (e *end) post(op fabric.Op) error {
	e.posted++
	op.Conn, op.ID = e.Conn, e.posted
	n, err := e.queue.Post(op)
	if n == 1 {
		e.pending[op.ID] = op.Buf
	}
	return err
}

// next waits for a completion or an event.
func (e *end) next() fabric.Completion {
	var done [1]fabric.Completion
	must(e.queue.Wait(e.scene.ctx, done[:], 1))
	c := done[0]
	buf, ok := e.pending[c.ID]
	switch {
	case e.closed:
		e.scene.Fatalf("after the final event came %+v", c)
	case c.Kind == fabric.Closed:
		e.closed = true
	case c.Kind == fabric.Notified:
	case !ok:
		e.scene.Fatalf("an operation that is not pending ended: %+v", c)
	default:
		delete(e.pending, c.ID)
		copy(buf, bytes.Repeat([]byte{poison}, len(buf)))
		e.returned = append(e.returned, buf)
	}
	return c
}

// untilClosed returns the completions up to the final event, and that event's error.
func (e *end) untilClosed() (done []fabric.Completion, _ error) {
	c := e.next()
	for ; !e.closed; c = e.next() {
		done = append(done, c)
	}
	if len(e.pending) > 0 {
		e.scene.Fatalf("the final event came with %d operations pending", len(e.pending))
	}
	e.scene.atEnd(e.audit)
	return done, c.Err
}

func (e *end) audit() {
	check(e.Close())
	e.scene.sleep(moment)
	var done [1]fabric.Completion
	if must(e.queue.Wait(e.scene.ctx, done[:], 0)) > 0 {
		e.scene.Fatalf("after the final event came %+v", done[0])
	}
	for _, buf := range e.returned {
		if bytes.Count(buf, []byte{poison}) != len(buf) {
			e.scene.Fatal("a buffer was written after its operation had ended")
		}
	}
}

// exchange passes a message each way.
func (s *scene) exchange(a, b *fabric.Conn) {
	buf := make([]byte, 8)
	for _, way := range [][2]*fabric.Conn{{a, b}, {b, a}} {
		check(way[0].Send(s.ctx, []byte("hello")))
		if got := buf[:must(way[1].Recv(s.ctx, buf))]; string(got) != "hello" {
			s.Fatalf("received %q", got)
		}
	}
}

// serves checks that a new connection is made and works, without delay.
func (s *scene) serves(client, server *node) {
	s.Helper()
	s.within(moment, "a new connection", func() {
		near, far := s.connect(client, server)
		s.exchange(near.Conn, far.Conn)
	})
}

// bystander gives n another peer, which must be served promptly to the end.
func (s *scene) bystander(n *node) {
	near, far := s.connect(s.node("bystander", n.config), n)
	ctx, stop := s.WithCancel(s.ctx)
	talking := s.Go("bystander", func() {
		for last := false; !last; {
			last = s.Sleep(ctx, 300*time.Millisecond) != nil
			s.within(moment, "the bystander's exchange", func() { s.exchange(near.Conn, far.Conn) })
		}
	})
	s.atEnd(func() { stop(); check(talking.Wait(s.ctx)) })
}

const allRights = fabric.RemoteRead | fabric.RemoteWrite | fabric.RemoteAtomic

func (n *node) expose(size int) ([]byte, fabric.Key) {
	memory := make([]byte, size)
	return memory, must(n.Register(memory, fabric.RegionOptions{Access: allRights})).Key()
}
