package scenes

import (
	"testing"

	"github.com/fabric/fabric"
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
