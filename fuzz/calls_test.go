package fuzz

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

const (
	// callSize is the number of input bytes for one call. It is fixed, so that a change to
	// one call leaves the others alone.
	callSize = 16
	maxCalls = 64
)

// choices are the bytes of one call. Zeros choose what is valid and usual.
type choices []byte

func (c *choices) next() (b int) {
	if len(*c) > 0 {
		b, *c = int((*c)[0]), (*c)[1:]
	}
	return b
}

func (c *choices) flag() bool { return c.next()%2 == 1 }

func oneOf[T any](c *choices, all ...T) T { return all[c.next()%len(all)] }

// rarely returns usual, except for one choice in eight.
func rarely[T any](c *choices, usual T, others ...T) T {
	if b := c.next(); b%8 == 7 {
		return others[b/8%len(others)]
	}
	return usual
}

// A program makes calls on two Fabrics. It keeps every object that it has made, closed
// or not, and any call can be given any of them.
type program struct {
	*sim.World
	*ledger
	ctx        context.Context
	nic        sim.NICKind
	hosts      [2]*sim.Host
	fabrics    []*fabric.Fabric
	tasks      []*sim.Task
	transcript []string

	listeners []*fabric.Listener
	requests  []*fabric.Request
	conns     []*fabric.Conn
	endpoints []*fabric.Endpoint
	queues    []*fabric.Queue
	regions   []*exposed
	keys      []fabric.Key
	addrs     []fabric.Addr
}

// setUp gives each Fabric one of everything, so that a short input can do much.
func (p *program) setUp(cfg fabric.Config) {
	for _, host := range p.hosts {
		f := open(host, cfg)
		p.fabrics = append(p.fabrics, f)
		p.queues = append(p.queues, must(f.NewQueue(fabric.QueueOptions{Depth: 8})))
		p.addListener(must(f.Listen(p.ctx, fmt.Sprint(host.IPv4(), ":0"), fabric.ListenOptions{UDP: !cfg.Plain})))
		p.addEndpoint(must(f.Endpoint(p.ctx, fmt.Sprint(host.IPv4(), ":0"), fabric.EndpointOptions{})))
		check(p.register(f, regionSize+long, fabric.RegionOptions{Access: fabric.RemoteRead | fabric.RemoteWrite | fabric.RemoteAtomic}))
	}
	p.conns = make([]*fabric.Conn, 2)
	accepting := p.Go("accept", func() {
		p.requests = append(p.requests, must(p.listeners[1].Next(p.ctx)))
		p.conns[1] = must(p.requests[0].Accept(p.ctx, fabric.AcceptOptions{Queue: p.queues[1]}))
		p.answer(p.requests[0])
	})
	p.conns[0] = must(p.fabrics[0].Dial(p.ctx, p.listeners[1].Addr().String(), fabric.DialOptions{Queue: p.queues[0]}))
	check(accepting.Wait(p.ctx))
	// After this, the key and the endpoint at index i belong to the peer of connection i.
	slices.Reverse(p.keys)
	slices.Reverse(p.addrs)
}

// step starts one call in a task of its own, so that the next can overlap with it.
func (p *program) step(c choices) {
	call := oneOf(&c, calls...)
	timing := c.next()
	limit := []time.Duration{time.Hour, time.Hour, patience / 2, time.Millisecond, 10 * time.Microsecond, 0}[timing%6]
	pause := []time.Duration{time.Millisecond, time.Millisecond, 0, 0, 0, 5 * time.Microsecond, 40 * time.Microsecond, patience / 2}[timing/6%8]
	index := len(p.tasks)
	p.tasks = append(p.tasks, p.Go(call.name, func() {
		ctx, cancel := p.WithTimeout(p.ctx, limit)
		defer cancel()
		start := p.Now()
		p.logf("%d: %s %v, within %v", index, call.name, c, limit)
		err := call.run(p, ctx, &c)
		p.logf("%d: %s gave %v", index, call.name, err)
		explained(err)
		allowed := lull
		if call.blocks {
			allowed += limit
		}
		if call.name == "Close" { // it waits until the peer has what was sent
			allowed += patience
		}
		if p.nic != sim.NoNIC { // a cancel waits for posted work, and a region for its leases
			allowed += 2 * patience
		}
		ensure(p.Now()-start <= allowed, "call %d took %v", index, p.Now()-start)
	}))
	if pause > 0 {
		check(p.Sleep(p.ctx, pause))
	}
}

func (p *program) logf(format string, args ...any) {
	if p.transcript != nil {
		p.transcript = append(p.transcript, fmt.Sprint(p.Now(), " ")+fmt.Sprintf(format, args...))
	}
}

// finish closes the Fabrics, which must end every call and every operation.
func (p *program) finish() {
	check(p.Sleep(p.ctx, lull))
	for _, f := range p.fabrics {
		explained(f.Close()) // it can tell of a loss
	}
	limited, cancel := p.WithTimeout(p.ctx, lull)
	defer cancel()
	for i, task := range p.tasks {
		ensure(task.Wait(limited) == nil, "call %d outlived its Fabric", i)
	}
	for _, q := range p.queues {
		var err error
		for err == nil {
			err = p.wait(limited, q, 8, 1)
		}
		ensure(errors.Is(err, fabric.ErrClosed), "a queue of a closed Fabric gave %v", err)
	}
	for _, f := range p.fabrics {
		s := f.Stats()
		ensure(s.Conns == 0 && s.PendingHandshakes == 0, "something is left: %+v", s)
	}
	p.balance()
}

// runCalls returns the program, so that a failure can be told again with a transcript.
func runCalls(setting uint8, input []byte, transcript []string) (*program, error) {
	p := &program{World: sim.New(sim.Config{Seed: fuzzingSeed, MaxLatency: 20 * time.Microsecond}), ledger: newLedger(), transcript: transcript}
	p.nic = []sim.NICKind{sim.NoNIC, sim.NoNIC, sim.NoNIC, sim.RoCE}[setting%4]
	cfg := []fabric.Config{tight, {}, asPlain, {MaxConns: 2, MaxKeys: 3, MaxBuffered: 1, MaxRequests: 1}}[setting/4%4]
	cfg.Loops, cfg.Spin, cfg.PeerTimeout = 1+int(setting/16%2), time.Duration(setting/32%2)-1, patience
	for i := range p.hosts {
		p.hosts[i] = p.AddHost(fmt.Sprint("host", i), sim.HostConfig{NIC: sim.NICConfig{Kind: p.nic}})
	}
	return p, p.Run(func(ctx context.Context) {
		p.ctx = ctx
		p.setUp(cfg)
		for c := range slices.Chunk(input[:min(len(input), maxCalls*callSize)], callSize) {
			p.step(c)
		}
		p.finish()
	})
}

// stories are sequences of calls that random input seldom finds.
var stories = [][]string{
	{"Dial", "Listener.Next", "Request.Reject", "Request.Accept"},
	{"Listener.Next", "Dial", "Request.Accept", "Request.Reject"},
	{"Region.Grant", "Region.Revoke", "Region.Revoke"},
	{},
}

// randomCalls returns a story, and then any calls.
func randomCalls(seed uint64) (setting uint8, input []byte) {
	r := rand.New(rand.NewPCG(seed, 0))
	input = make([]byte, (4+r.IntN(maxCalls/2))*callSize)
	for i := range input {
		if i%callSize < 2 || r.IntN(3) > 0 {
			input[i] = byte(r.Uint32())
		}
	}
	for i, name := range stories[r.IntN(len(stories))] {
		clear(input[i*callSize:][:callSize])
		input[i*callSize] = byte(slices.IndexFunc(calls, func(c apiCall) bool { return c.name == name }))
	}
	return uint8(seed), input
}

// callSeeds is enough for every call to succeed in some, and to fail if it can.
const callSeeds = 96

// FuzzCalls makes any calls in any order: on what is closed, on another Fabric's objects,
// twice, at the same time, and with arguments that make no sense.
func FuzzCalls(f *testing.F) {
	for seed := range uint64(callSeeds) {
		setting, input := randomCalls(seed)
		f.Add(setting, input)
	}
	f.Fuzz(func(t *testing.T, setting uint8, input []byte) {
		if _, err := runCalls(setting, input, nil); err != nil {
			p, _ := runCalls(setting, input, []string{})
			t.Fatalf("%v\n%s", err, strings.Join(p.transcript, "\n"))
		}
	})
}

// A target whose calls are all refused would pass, and test nothing.
func TestTheSeedsOfFuzzCallsReachEveryCall(t *testing.T) {
	var all strings.Builder
	messages := 0
	for seed := range uint64(callSeeds) {
		setting, input := randomCalls(seed)
		p, err := runCalls(setting, input, []string{})
		check(err)
		all.WriteString(strings.Join(p.transcript, "\n"))
		messages += len(p.arrived)
	}
	for _, call := range calls {
		if !strings.Contains(all.String(), ": "+call.name+" gave <nil>") {
			t.Errorf("%s never succeeds", call.name)
		}
	}
	if messages < callSeeds/8 {
		t.Errorf("only %d messages arrived", messages)
	}
}
