package scenes

import (
	"encoding/binary"
	"io"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// A mockGo is a bare socket that has shaken hands as a Go peer. It reads no frames.
type mockGo struct {
	*sim.Socket
	scene *scene
}

// joinAsGo connects a mock whose hello has the given timeout, and returns the server's end too.
func (s *scene) joinAsGo(server *node, timeout time.Duration, opts fabric.AcceptOptions) (m mockGo, far *fabric.Conn) {
	const request, proof, ready = 0, 0x81, 0x82
	const incarnation, peerTimeoutField, credit, eager, requests = 4, 5, 6, 7, 8
	accepting := s.Go("accept", func() { far = must(must(server.listener.Next(s.ctx)).Accept(s.ctx, opts)) })
	m = mockGo{must(s.AddHost("mock", sim.HostConfig{}).Dial(s.ctx, addrOf(server.Host))), s}
	s.atEnd(m.Close)
	var hello []byte
	for _, field := range [][2]uint64{{incarnation, 1}, {peerTimeoutField, uint64(timeout)}, {credit, 32 << 10}, {eager, 1024}, {requests, 1}} {
		hello = binary.LittleEndian.AppendUint64(append(hello, byte(field[0]), 8), field[1])
	}
	m.greet(request, nil)
	m.skipGreeting()
	m.greet(proof, hello)
	m.skipGreeting()
	m.greet(ready, nil)
	check(accepting.Wait(s.ctx))
	return m, far
}

func (m mockGo) greet(kind byte, extension []byte) {
	header := make([]byte, 32)
	header[0], header[1], header[4], header[5], header[24] = 3, kind, 1, 1, 1
	copy(header[8:], "GOFABREQ")
	binary.BigEndian.PutUint16(header[16:], uint16(len(extension)))
	check(m.Write(m.scene.ctx, append(header, extension...)))
}

func (m mockGo) Read(buf []byte) (int, error) { return m.Socket.Read(m.scene.ctx, buf) }

func (m mockGo) skipGreeting() {
	header := make([]byte, 32)
	must(io.ReadFull(m, header))
	must(io.ReadFull(m, make([]byte, binary.BigEndian.Uint16(header[16:]))))
}

// goFrame spells a frame out, so that a mock shares no mistake with the codec.
func goFrame(op byte, flags uint16, payload string, words ...uint64) []byte {
	size := 16 + 8*len(words)
	b := binary.LittleEndian.AppendUint16([]byte{3, op}, flags)
	b = binary.LittleEndian.AppendUint64(append(b, 0, 0, byte(size), 0), uint64(size+len(payload)))
	for _, word := range words {
		b = binary.LittleEndian.AppendUint64(b, word)
	}
	return append(b, payload...)
}

const goOffer, goChunk, goAbort, goHeartbeat, goWantAck = 5, 7, 0x81, 0x85, 0x4

// Virtual time stands still while a loop runs, so a turn is measured in bytes.
func TestPlainPeerThatPausesItsLinkGetsBoundedTurns(t *testing.T) {
	const writes, size, turn = 768, 8 << 10, 2 << 20
	playWithBuffers(t, 8<<20, func(s *scene) {
		server := s.node("server", fabric.Config{Loops: 1, Window: 1 << 10, MaxRequests: 1})
		near, _ := s.connect(s.node("client", fabric.Config{Plain: true, MaxRequests: writes}), server)
		_, key := server.expose(size)
		resume := server.Pause()
		for range writes {
			check(near.post(fabric.Op{Kind: fabric.Write, Key: key, Buf: make([]byte, size)}))
		}
		s.sleep(time.Second)

		var total, sincePoll, longest int
		s.onEvent = func(e sim.Event) {
			switch {
			case e.Host != "server":
			case e.Call == "epoll_wait":
				sincePoll = 0
			case e.Call == "read" && e.Errno == "":
				total, sincePoll = total+e.N, sincePoll+e.N
				longest = max(longest, sincePoll)
			}
		}
		resume()
		for _, done := range s.collect(near.queue, writes) {
			check(done.Err)
		}
		if total < writes*size || longest > turn {
			s.Fatalf("the loop read %d of %d bytes without a look at its other sockets, want at most %d", longest, total, turn)
		}
	})
}

// Each side's answers lie behind its requests, so neither may stop reading at those.
func TestPlainPeersReadFromEachOtherThroughASmallWindow(t *testing.T) {
	const reads, size = 32, 64 << 10
	playWithBuffers(t, 16<<10, func(s *scene) {
		cfg := fabric.Config{Plain: true, Window: 1 << 10, MaxRequests: reads}
		a, b := s.node("a", cfg), s.node("b", cfg)
		near, far := s.connect(a, b)
		_, keyA := a.expose(size)
		_, keyB := b.expose(size)
		for range reads {
			check(near.post(fabric.Op{Kind: fabric.Read, Key: keyB, Buf: make([]byte, size)}))
			check(far.post(fabric.Op{Kind: fabric.Read, Key: keyA, Buf: make([]byte, size)}))
		}
		for _, e := range []*end{near, far} {
			for _, done := range s.collect(e.queue, reads) {
				if done.Err != nil || done.N != size {
					s.Fatalf("a read ended with %+v", done)
				}
			}
		}
	})
}

func TestPeerHasAFastPaceOnlyWhileItKeepsIt(t *testing.T) {
	const pace, heartbeatSize = 10 * time.Millisecond, 16
	stage(t, 2, func(s *scene) {
		server := s.node("server", fabric.Config{})
		m, _ := s.joinAsGo(server, pace, fabric.AcceptOptions{})
		beatsDuring := func(step func()) uint64 {
			before := server.Stats().BytesSent
			step()
			return (server.Stats().BytesSent - before) / heartbeatSize
		}
		for range 2 {
			s.sleep(moment)
			if n := beatsDuring(func() { s.sleep(peerTimeout / 2) }); n < 4 || n > 6 {
				s.Fatalf("a silent peer got %d heartbeats in half of our timeout, want about 5", n)
			}
			n := beatsDuring(func() {
				for range 20 {
					check(m.Write(s.ctx, goFrame(goHeartbeat, 0, "")))
					s.sleep(pace / 2)
				}
			})
			if n < 50 {
				s.Fatalf("a peer that keeps its pace got %d heartbeats in 10 of its timeouts, want about 100", n)
			}
		}
	})
}

func TestStalledOffersGiveSharedReceivesBack(t *testing.T) {
	const receives, unusedID = 4, 999
	for name, chatter := range map[string][]byte{
		"heartbeats":        goFrame(goHeartbeat, 0, ""),
		"aborts of nothing": goFrame(goAbort, 0, "", unusedID),
		"chunks of nothing": goFrame(goChunk, 0, "dropped", unusedID),
		"empty chunks":      goFrame(goChunk, 0, "", 0),
	} {
		t.Run(name, func(t *testing.T) {
			play(t, 0, func(s *scene) {
				server := s.node("server", fabric.Config{})
				shared, q := must(server.SharedEndpoint()), must(server.NewQueue(fabric.QueueOptions{}))
				_, honest, _ := s.share("honest", server, shared)
				m, far := s.joinAsGo(server, peerTimeout, fabric.AcceptOptions{Shared: shared})
				for id := range uint64(receives) {
					must(q.Post(fabric.Op{Kind: fabric.Recv, Endpoint: shared, Buf: make([]byte, 64)}))
					check(m.Write(s.ctx, goFrame(goOffer, goWantAck, "", 0, 1<<20, id)))
				}
				s.sleep(moment)
				check(honest.Send(s.ctx, []byte("hello")))

				// A worker posts its receive again when that fails.
				done := make([]fabric.Completion, 1)
				for start := s.Now(); done[0].N == 0; s.sleep(peerTimeout / 25) {
					if s.Now()-start > peerTimeout*3/2 {
						s.Fatal("offers whose bytes never come still hold every receive")
					}
					_ = m.Write(s.ctx, chatter) // it fails once the server has hung up
					if must(q.Wait(s.ctx, done, 0)) > 0 {
						wantBetween(s, "the hold on the receives", s.Now()-start, peerTimeout*9/10, peerTimeout*3/2)
						must(q.Post(fabric.Op{Kind: fabric.Recv, Endpoint: shared, Buf: make([]byte, 64)}))
					}
				}
				if done[0].Err != nil || done[0].N != len("hello") {
					s.Fatalf("the honest message ended with %+v", done[0])
				}
				wantErr(s, "a send to the stalled peer", far.Send(s.ctx, nil), fabric.ErrUnreachable)
			})
		})
	}
}
