package scenes

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

const slowBuffer, slowRate = 256 << 10, 8 << 10 // bytes, and bytes a second

// connectSlowly connects through a forwarder that swallows a buffer at once, and takes
// several timeouts to pass it on. The way back is fast.
func (s *scene) connectSlowly(client, server *node) (near, far *fabric.Conn) {
	const steps = 4 // in a second
	host := s.AddHost("forwarder", sim.HostConfig{})
	listener := must(host.Listen(port))
	s.atEnd(func() { host.Crash() })
	forward := func(from, to *sim.Socket, piece int) {
		for buf := make([]byte, slowBuffer); ; {
			n, err := from.Read(s.ctx, buf)
			if err != nil {
				return
			}
			for part := range slices.Chunk(buf[:n], piece) {
				if to.Write(s.ctx, part) != nil {
					return
				}
				if len(part) == piece {
					s.sleep(time.Second / steps)
				}
			}
		}
	}
	host.Go("forward", func() {
		front, back := must(listener.Accept(s.ctx)), must(host.Dial(s.ctx, addrOf(server.Host)))
		host.Go("answer", func() { forward(back, front, slowBuffer) })
		forward(front, back, slowRate/steps)
	})
	accepting := s.Go("accept", func() { far = server.accept(nil) })
	near = must(client.Fabric.Dial(s.ctx, addrOf(host).String(), fabric.DialOptions{}))
	check(accepting.Wait(s.ctx))
	return near, far
}

func TestSlowLinkIsNotTakenForAStuckOne(t *testing.T) {
	for name, size := range map[string]int{"all in the kernel": slowBuffer, "socket full": 5 * slowBuffer} {
		for _, kind := range []fabric.Kind{fabric.Write, fabric.Send} {
			t.Run(name+"/"+kind.String(), func(t *testing.T) {
				playWithBuffers(t, slowBuffer, func(s *scene) {
					server := s.node("server", fabric.Config{})
					near, far := s.connectSlowly(s.node("client", fabric.Config{}), server)
					memory, key := server.expose(size)
					op := fabric.Op{Kind: kind, Key: key, Buf: noise(size)}
					if kind == fabric.Send {
						op.Key, op.Flags = fabric.Key{}, fabric.Delivered
						must(must(server.NewQueue(fabric.QueueOptions{})).Post(fabric.Op{Kind: fabric.Recv, Conn: far, Buf: memory}))
					}
					start := s.Now()
					if _, err := near.Do(s.ctx, op); err != nil || !bytes.Equal(memory, op.Buf) {
						s.Fatalf("after %v the transfer is incomplete: %v", s.Now()-start, err)
					}
					ideal := time.Duration(size/slowRate) * time.Second
					wantBetween(s, "the transfer", s.Now()-start, ideal/2, 2*ideal)
					s.exchange(near, far)
				})
			})
		}
	}
}

// The kernel's buffers are small here, so what a small operation waits for is the library's own batch.
func TestSmallOperationWaitsForOneChunkAtMost(t *testing.T) {
	const buffer = 4 << 10
	for _, chunk := range []int{16 << 10, 256 << 10} {
		for _, kind := range []fabric.Kind{fabric.Read, fabric.Write} {
			playWithBuffers(t, buffer, func(s *scene) {
				cfg := fabric.Config{ChunkSize: chunk}
				client, server := s.node("client", cfg), s.node("server", cfg)
				near, _ := s.connect(client, server)
				memory, key := server.expose(32 * chunk)
				check(near.post(fabric.Op{Kind: kind, Key: key, Offset: 8, Buf: make([]byte, len(memory)-8)}))
				moved := func() int { return int(client.Stats().BytesReceived + server.Stats().BytesReceived) }
				for range 8 {
					before := moved()
					must(near.FetchAdd(s.ctx, key, 0, 1))
					if ahead := moved() - before; ahead > chunk+6*buffer {
						s.Fatalf("with chunks of %d, an atomic waited for %d bytes of a %v", chunk, ahead, kind)
					}
				}
			})
		}
	}
}
