//go:build linux && !race

package conformance

import (
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/cmdtest"
)

// Under the race detector a sync.Pool drops items on purpose, so these tests cannot hold there.

// wantNoAllocs counts for the whole process, so it covers both peers and their loops.
// Its test must begin with ranAlone.
func wantNoAllocs(t *testing.T, round func()) {
	t.Helper()
	if allocs := cmdtest.SteadyAllocs(50, round); allocs > 0 {
		t.Errorf("a round makes %v allocations", allocs)
	}
}

// A steadyCase is an operation, and what the peer posts for it, if anything.
type steadyCase struct {
	op, peer fabric.Op
	events   int // that the peer gets
}

func steadyCases(plain bool, key fabric.Key, size int) map[string]steadyCase {
	out, in := make([]byte, size), make([]byte, size)
	recv := fabric.Op{Kind: fabric.Recv, Buf: in}
	cases := map[string]steadyCase{
		"send":      {op: fabric.Op{Kind: fabric.Send, Buf: out}, peer: recv},
		"delivered": {op: fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered | fabric.WithData, Buf: out}, peer: recv},
		"recv":      {op: recv, peer: fabric.Op{Kind: fabric.Send, Buf: out}},
		"gather":    {op: fabric.Op{Kind: fabric.Send, Bufs: pieces(out, 4)}, peer: fabric.Op{Kind: fabric.Recv, Bufs: pieces(in, 3)}},
		"multi":     {op: fabric.Op{Kind: fabric.Send, Buf: out}, peer: fabric.Op{Kind: fabric.Recv, Flags: fabric.Multi, Buf: in}, events: 1},
		"read":      {op: fabric.Op{Kind: fabric.Read, Key: key, Buf: in}},
		"write":     {op: fabric.Op{Kind: fabric.Write, Key: key, Buf: out}},
		"notify":    {op: fabric.Op{Kind: fabric.Write, Flags: fabric.WithData, Key: key, Buf: out}, events: 1},
	}
	if !plain {
		cases["tagged"] = steadyCase{op: fabric.Op{Kind: fabric.Send, Flags: fabric.Tagged, Tag: 5, Buf: out}, peer: taggedRecv(0, 5, 0, in)}
		cases["masked"] = steadyCase{op: fabric.Op{Kind: fabric.Send, Flags: fabric.Tagged | fabric.Expected, Tag: 5, Buf: out}, peer: taggedRecv(0, 4, 1, in)}
		for kind := range atomicModels {
			cases[kind.String()] = steadyCase{op: fabric.Op{Kind: kind, Key: key}}
		}
	}
	return cases
}

// A meter posts and collects without allocating.
type meter struct {
	side
	t   *testing.T
	out [2]fabric.Completion
}

func (m *meter) submit(ops ...fabric.Op) {
	for i := range ops {
		ops[i].Conn = m.Conn
	}
	check(m.t, errOf(m.queue.Post(ops...)))
}

func (m *meter) finish(n int) {
	check(m.t, errOf(m.queue.Wait(m.t.Context(), m.out[:n], n)))
	for _, c := range m.out[:n] {
		check(m.t, c.Err)
	}
}

func newMeters(t *testing.T, cfg fabric.Config) (client, server *meter) {
	a, b := connect(t, cfg)
	return &meter{side: a, t: t}, &meter{side: b, t: t}
}

func TestOperationsAllocateNothing(t *testing.T) {
	if ranAlone(t) {
		return
	}
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		ctx := testContext(t)
		client, server := newMeters(t, cfg)
		for _, size := range []int{64, 20 << 10, 300 << 10} {
			for name, c := range steadyCases(cfg.Plain, server.expose(t, make([]byte, size)).Key(), size) {
				for style, run := range map[string]func(){
					"blocking": func() { must(client.Do(ctx, c.op)) },
					"posted":   func() { client.submit(c.op); client.finish(1) },
				} {
					t.Run(fmt.Sprint(style, " ", name, " ", size), func(t *testing.T) {
						wantNoAllocs(t, func() {
							due := c.events
							if c.peer.Kind != 0 {
								server.submit(c.peer)
								due++
							}
							run()
							if due > 0 {
								server.finish(due)
							}
						})
					})
				}
			}
		}
	})
}

func TestOtherSteadyWorkAllocatesNothing(t *testing.T) {
	if ranAlone(t) {
		return
	}
	ctx, buf, memory := testContext(t), make([]byte, 64), make([]byte, 64)
	client, server := newMeters(t, fabric.Config{})
	region := server.expose(t, memory)
	key, tag := region.Key(), uint64(0)
	for name, round := range map[string]func(){
		"a message that is kept": func() {
			check(t, client.Send(ctx, buf))
			must(server.Do(ctx, fabric.Op{Kind: fabric.Peek}))
			must(server.Recv(ctx, buf))
		},
		"a pooled receive": func() {
			check(t, client.Send(ctx, buf))
			must(server.RecvBuffer(ctx)).Release()
		},
		"ever new tags": func() {
			tag++
			check(t, client.SendTagged(ctx, tag, buf))
			must(server.RecvTagged(ctx, tag, buf))
		},
		"a chain": func() {
			client.submit(fabric.Op{Kind: fabric.Read, Key: key, Buf: buf}, fabric.Op{Kind: fabric.Write, Flags: fabric.Chained, Key: key, Buf: buf})
			client.finish(2)
		},
		"a grant": func() {
			grant := must(region.Grant(server.Conn, memory, allAccess))
			check(t, client.Write(ctx, grant, 0, buf))
			check(t, region.Revoke(ctx, grant))
		},
		"WaitAny and WaitWrites": func() {
			writes := region.Writes()
			client.submit(fabric.Op{Kind: fabric.Write, Key: key})
			check(t, region.WaitWrites(ctx, writes+1))
			must(fabric.WaitAny(ctx, client.queue))
			client.finish(1)
		},
	} {
		t.Run(name, func(t *testing.T) { wantNoAllocs(t, round) })
	}
}

func TestStreamDoesNotAllocate(t *testing.T) {
	if ranAlone(t) {
		return
	}
	client, server := connectStreams(t, fabric.Config{})
	for _, size := range []int{64, 100_000} {
		buf := make([]byte, size)
		wantNoAllocs(t, func() {
			check(t, server.SetDeadline(time.Now().Add(patience)))
			check(t, errOf(client.Write(buf)))
			check(t, errOf(io.ReadFull(server, buf)))
		})
	}
}

func TestEndpointOperationsDoNotAllocate(t *testing.T) {
	if ranAlone(t) {
		return
	}
	protocols(t, func(t *testing.T, cfg fabric.Config) {
		a, b, buf := newStation(t, cfg), newStation(t, cfg), make([]byte, 64)
		key := must(b.fabric.Register(make([]byte, 64), fabric.RegionOptions{Access: allAccess})).Key()
		opts := fabric.EndpointOptions{Datagram: true}
		c, d := stationAt(t, cfg, "127.0.0.1:0", opts), stationAt(t, cfg, "127.0.0.1:0", opts)
		pass := func(from, to station, flags fabric.Flags) {
			must(from.Do(from.ctx, fabric.Op{Kind: fabric.Send, Flags: flags, Addr: to.Addr(), Buf: buf}))
			must(to.Do(to.ctx, fabric.Op{Kind: fabric.Recv, Flags: flags, Buf: buf}))
		}
		done := make([]fabric.Completion, 1)
		for name, step := range map[string]func(){
			"message":  func() { pass(a, b, 0) },
			"tagged":   func() { pass(a, b, fabric.Tagged) },
			"datagram": func() { pass(c, d, 0) },
			"write":    func() { must(a.Do(a.ctx, fabric.Op{Kind: fabric.Write, Addr: b.Addr(), Key: key, Buf: buf})) },
			"posted read": func() {
				must(a.queue.Post(fabric.Op{Kind: fabric.Read, Endpoint: a.Endpoint, Addr: b.Addr(), Key: key, Buf: buf}))
				must(a.queue.Wait(a.ctx, done, 1))
				check(t, done[0].Err)
			},
		} {
			if allocs := cmdtest.SteadyAllocs(200, step); allocs > 0 {
				t.Errorf("a %s makes %v allocations", name, allocs)
			}
		}
	})
}
