package scenes

import (
	"bytes"
	"errors"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// postEveryKind posts operations that cannot end without the peer, and returns how many.
func postEveryKind(e *end, key fabric.Key) int {
	const large = 1 << 20
	ops := []fabric.Op{
		{Kind: fabric.Recv, Buf: make([]byte, 8)},
		{Kind: fabric.Recv, Flags: fabric.Tagged, Tag: 1, Buf: make([]byte, 8)},
		{Kind: fabric.Recv, Flags: fabric.Multi, Buf: make([]byte, 64)},
		{Kind: fabric.Peek},
		{Kind: fabric.Send, Flags: fabric.Delivered, Buf: make([]byte, 8)},
		{Kind: fabric.Send, Flags: fabric.Tagged, Buf: make([]byte, large)},
		{Kind: fabric.Read, Key: key, Buf: make([]byte, large)},
		{Kind: fabric.Write, Key: key, Buf: make([]byte, large)},
		{Kind: fabric.Write, Flags: fabric.WithData, Key: key, Buf: make([]byte, 8)},
	}
	for kind := fabric.FetchAdd; kind <= fabric.FetchMax; kind++ {
		ops = append(ops, fabric.Op{Kind: kind, Key: key})
	}
	for _, op := range ops {
		check(e.post(op))
	}
	return len(ops)
}

// No operation may vanish when its connection closes or fails.
func TestEveryKindEndsWithItsConnection(t *testing.T) {
	story := func(want error, ending func(near *end, server *node)) func(*testing.T) {
		return func(t *testing.T) {
			stage(t, 4, func(s *scene) {
				client, server := s.node("client", fabric.Config{}), s.node("server", fabric.Config{})
				s.bystander(client)
				_, key := server.expose(1 << 20)
				near, _ := s.connect(client, server)
				defer server.Pause()()
				posted := postEveryKind(near, key)
				s.sleep(moment)
				ending(near, server)
				s.within(peerTimeout, "the end of all operations", func() {
					done, err := near.untilClosed()
					wantErr(s, "the final event", err, want)
					if len(done) != posted {
						s.Fatalf("%d completions for %d operations", len(done), posted)
					}
					for _, c := range done {
						wantErr(s, c.Kind.String(), c.Err, want)
					}
				})
			})
		}
	}
	t.Run("close", story(fabric.ErrClosed, func(near *end, _ *node) { check(near.Close()) }))
	for name, death := range deaths {
		t.Run(name, story(death.err, func(_ *end, server *node) { server.die(death.kill) }))
	}
}

// One failure gives one completion, never two. The link breaks at each byte of the request,
// and of the reply.
func TestOneCompletionWhereverTheLinkBreaks(t *testing.T) {
	for _, op := range []fabric.Op{
		{Kind: fabric.Send, Flags: fabric.Delivered}, {Kind: fabric.Read}, {Kind: fabric.Write}, {Kind: fabric.FetchAdd, Operand: 1},
	} {
		t.Run(op.Kind.String(), func(t *testing.T) {
			play(t, 0, func(s *scene) {
				breakUnder(s, op, func(a, b *sim.Host) func() bool {
					s.Reset(a, b)
					return func() bool { return true }
				})
			})
			for _, reply := range []bool{false, true} {
				cuts := 0
				for broke := true; broke; cuts++ {
					play(t, uint64(cuts), func(s *scene) {
						broke = breakUnder(s, op, func(from, to *sim.Host) func() bool {
							if reply {
								from, to = to, from
							}
							return s.ResetAfter(from, to, cuts).Sprung
						})
					})
				}
				if cuts < 16 {
					t.Fatalf("a frame had only %d bytes", cuts)
				}
			}
		})
	}
}

// breakUnder runs op under a fault, and reports whether that struck.
func breakUnder(s *scene, op fabric.Op, arm func(client, server *sim.Host) (sprung func() bool)) bool {
	client, server := s.node("client", fabric.Config{}), s.node("server", fabric.Config{})
	memory, key := server.expose(8)
	near, far := s.connect(client, server)
	if op.Kind != fabric.Send {
		op.Key = key
	}
	if op.Kind != fabric.FetchAdd {
		op.Buf = noise(8)
	}
	check(far.post(fabric.Op{Kind: fabric.Recv, Buf: make([]byte, 8)}))
	s.sleep(moment)

	sprung := arm(client.Host, server.Host)
	err := near.post(op)
	if err == nil {
		err = near.next().Err
	}
	broke := sprung()
	check(near.Close())
	_, _ = near.untilClosed()
	received, _ := far.untilClosed()

	applied := received[0].Err == nil || !bytes.Equal(memory, make([]byte, 8))
	switch {
	case err != nil && (!broke || !errors.Is(err, fabric.ErrReset)):
		s.Fatalf("the link broke: %t; the operation ended with %v", broke, err)
	case err == nil && !applied && op.Kind != fabric.Read, errors.Is(err, fabric.ErrNotExecuted) && applied:
		s.Fatalf("the operation ended with %v; applied: %t", err, applied)
	}
	return broke
}
