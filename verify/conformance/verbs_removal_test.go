//go:build linux

package conformance

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// The device goes while a call of every kind is blocked, and then every method is called. The
// NIC is simulated, because Linux does not take a software device from a process that has it
// open. A connection from a plain address would go on over TCP, so it has NoResume.
func TestDeviceRemovalWakesEveryCall(t *testing.T) {
	for name, c := range map[string]struct {
		kind   sim.NICKind
		scheme string
	}{
		"RoCE": {sim.RoCE, ""}, "RoCE by rdma_cm": {sim.RoCE, "rdma://"}, "InfiniBand": {sim.InfiniBand, ""}, "iWARP": {sim.IWARP, "rdma://"},
	} {
		for seed := range uint64(5) {
			t.Run(fmt.Sprint(name, " ", seed), func(t *testing.T) {
				w := sim.New(sim.Config{Seed: seed})
				check(t, w.Run(func(ctx context.Context) { removeDevice(ctx, t, w, c.kind, c.scheme) }))
			})
		}
	}
}

// removeDevice runs as a task of w, so it panics where a test would stop.
func removeDevice(ctx context.Context, t *testing.T, w *sim.World, kind sim.NICKind, scheme string) {
	cfg := sim.HostConfig{NIC: sim.NICConfig{Kind: kind}}
	loser, other := w.AddHost("loser", cfg), w.AddHost("other", cfg)
	s, peer := sideOn(must(fabric.Open(fabric.Config{Host: loser, NoResume: scheme == ""}))), sideOn(must(fabric.Open(fabric.Config{Host: other})))
	f := s.fabric
	defer f.Close()
	defer peer.fabric.Close()
	far := must(peer.fabric.Listen(ctx, scheme+"other:1", fabric.ListenOptions{}))
	w.Go("accept", func() { peer.Conn = must(must(far.Next(ctx)).Accept(ctx, fabric.AcceptOptions{})) })
	s.Conn = must(f.Dial(ctx, scheme+"other:1", fabric.DialOptions{}))
	buf := make([]byte, longSize)
	region := must(f.Register(buf, fabric.RegionOptions{}))
	key := must(peer.fabric.Register(make([]byte, longSize), fabric.RegionOptions{Access: allAccess})).Key()
	must(0, s.Write(ctx, key, 0, buf))
	l := must(f.Listen(ctx, "rdma://loser:2", fabric.ListenOptions{}))
	must(peer.fabric.Listen(ctx, "rdma://other:2", fabric.ListenOptions{})) // which never answers

	calls := []struct {
		name string
		call func() error
	}{
		{"Next", func() error { return errOf(l.Next(ctx)) }},
		{"Dial", func() error { return errOf(f.Dial(ctx, "rdma://other:2", fabric.DialOptions{})) }},
		{"Recv", func() error { return errOf(s.Recv(ctx, nil)) }},
		{"Send", func() error { return s.Send(ctx, buf) }},
		{"Write", func() (err error) {
			for err == nil {
				err = s.Write(ctx, key, 0, buf)
			}
			return err
		}},
		{"Wait", func() error {
			out := make([]fabric.Completion, 1)
			must(s.queue.Post(fabric.Op{Kind: fabric.Recv, Conn: s.Conn}))
			must(s.queue.Wait(ctx, out, 1))
			return out[0].Err
		}},
	}
	wantGone := func(name string, err error) {
		if !errors.Is(err, fabric.ErrDeviceGone) {
			t.Errorf("%s: got %v, want %q", name, err, fabric.ErrDeviceGone)
		}
	}
	var blocked []*sim.Task
	for _, c := range calls {
		blocked = append(blocked, w.Go(c.name, func() { wantGone("blocked "+c.name, c.call()) }))
	}
	for _, lane := range must(f.Endpoint(ctx, "rdma://loser:5", fabric.EndpointOptions{Lanes: 3})).Lanes() {
		blocked = append(blocked, w.Go("lane", func() { wantGone("a lane's Recv", errOf(lane.Do(ctx, fabric.Op{Kind: fabric.Recv}))) }))
	}
	if kind != sim.IWARP {
		ep := must(f.Endpoint(ctx, "rdma://loser:3", fabric.EndpointOptions{Datagram: true}))
		blocked = append(blocked, w.Go("datagram", func() { wantGone("a datagram's Recv", errOf(ep.Do(ctx, fabric.Op{Kind: fabric.Recv}))) }))
	}
	must(0, w.Sleep(ctx, 100*time.Millisecond))
	loser.RemoveNIC()
	for _, task := range blocked {
		must(0, task.Wait(ctx))
	}

	for method, call := range connCalls(ctx, s, key) {
		wantGone(method, call())
	}
	wantGone("Grant", errOf(region.Grant(s.Conn, nil, allAccess)))
	wantGone("Shutdown", s.Shutdown(ctx))
	wantGone("Next", errOf(l.Next(ctx)))
	if err := errOf(f.Listen(ctx, "rdma://loser:4", fabric.ListenOptions{})); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("Listen with no device: got %v", err)
	}
	must(0, errors.Join(region.Close(), l.Close(), s.Close()))
}
