package scenes

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

func TestAPostedReceiveGetsPast16000Messages(t *testing.T) {
	const unreceived, late, wanted = 16_000, 1, 2
	for _, size := range []int{0, 1000, 8193, 64 << 10, 64<<10 + 1, 1 << 20} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			playWithBuffers(t, 1<<20, func(s *scene) {
				p := s.tcpPair(fabric.Config{})
				q, data := must(p.client.NewQueue(fabric.QueueOptions{Depth: unreceived + 1})), noise(size)
				send := fabric.Op{Kind: fabric.Send, Flags: fabric.Tagged, Conn: p.near.Conn, Tag: late, Buf: data}
				must(q.Post(slices.Repeat([]fabric.Op{send}, unreceived)...))
				send.Tag = wanted
				must(q.Post(send))
				s.sleep(moment)
				s.within(time.Second, "the receive", func() {
					got := make([]byte, size)
					if n := must(p.far.RecvTagged(s.ctx, wanted, got)); !bytes.Equal(got[:n], data) {
						s.Fatalf("received %d other bytes", n)
					}
				})
				p.client.Abort()
			})
		})
	}
}

func TestARequestWithinEagerLimitTakesOneRoundTrip(t *testing.T) {
	const roundTrip = 100 * time.Millisecond
	for _, size := range []int{8193, 64 << 10} {
		playWithBuffers(t, 1<<20, func(s *scene) {
			p := s.tcpPair(fabric.Config{})
			s.roundTrip(p.client, p.server, roundTrip)
			s.Go("serve", func() {
				for buf := make([]byte, size); errOf(p.far.Recv(s.ctx, buf)) == nil; {
					check(p.far.Send(s.ctx, buf))
				}
			})
			for _, pause := range []time.Duration{0, 0, 0, time.Second, 0, 3 * peerTimeout, 0} {
				s.sleep(pause)
				s.within(roundTrip*11/10, fmt.Sprint(size, " bytes after a pause of ", pause), func() {
					check(p.near.Send(s.ctx, noise(size)))
					must(p.near.Recv(s.ctx, make([]byte, size)))
				})
			}
			check(p.near.Shutdown(s.ctx))
		})
	}
}

// A throttle is a proxy for one connection. After a while it passes the client's bytes only one at a time.
type throttle struct {
	left int // bytes until then
	gap  time.Duration
}

// throttled returns the address of a throttle in front of server.
func (s *scene) throttled(server *node, th *throttle) string {
	host := s.AddHost("proxy", sim.HostConfig{})
	l := must(host.Listen(port))
	pump := func(to, from *sim.Socket, th *throttle) {
		for buf := make([]byte, 4096); ; {
			room := min(max(th.left, 1), len(buf))
			if th.left <= 0 {
				s.sleep(th.gap)
			}
			n, err := from.Read(s.ctx, buf[:room])
			if err != nil || to.Write(s.ctx, buf[:n]) != nil {
				return
			}
			th.left -= n
		}
	}
	host.Go("proxy", func() {
		client := must(l.Accept(s.ctx))
		l.Close()
		target := must(host.Dial(s.ctx, addrOf(server.Host)))
		host.Go("down", func() { pump(client, target, &throttle{left: bulk}) })
		pump(target, client, th)
	})
	s.atEnd(func() { host.PowerOff() })
	return addrOf(host).String()
}

// The server has one receive for all its peers, and a long message that stops coming has matched it.
func TestAStalledPeerGivesUpASharedReceive(t *testing.T) {
	for name, gap := range map[string]time.Duration{"stalled": 100 * peerTimeout, "trickling": 300 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			stageProtocols(t, 2, func(s *scene, cfg fabric.Config) {
				const long = 200_000
				server, slow := s.node("server", cfg), s.node("slow", cfg)
				shared := must(server.SharedEndpoint())
				_, brisk, _ := s.share("brisk", server, shared)
				s.Go("accept", func() { must(must(server.listener.Next(s.ctx)).Accept(s.ctx, fabric.AcceptOptions{Shared: shared})) })
				holder := must(slow.Fabric.Dial(s.ctx, s.throttled(server, &throttle{left: long / 2, gap: gap}), fabric.DialOptions{}))

				buf := make([]byte, long)
				receiving := s.Go("receive", func() {
					if done := must(shared.Do(s.ctx, fabric.Op{Kind: fabric.Recv, Buf: buf})); string(buf[:done.N]) != "brisk" {
						s.Fatalf("received %d other bytes", done.N)
					}
				})
				s.sleep(moment)
				sending := s.Go("send", func() {
					if errOf(holder.Do(s.ctx, fabric.Op{Kind: fabric.Send, Flags: fabric.Delivered, Buf: noise(long)})) == nil {
						s.Fatal("the stalled message counts as delivered")
					}
				})
				s.sleep(moment)
				check(brisk.Send(s.ctx, []byte("brisk")))
				start := s.Now()
				check(receiving.Wait(s.ctx))
				wantBetween(s, "the other peer's wait", s.Now()-start, moment, peerTimeout*5/4)
				slow.Abort()
				check(sending.Wait(s.ctx))
			})
		})
	}
}

// Beside them, a healthy stream on a path with a round trip of 20 ms keeps at least half its speed.
func TestUnreadStreamsLeaveAHealthyOneItsShare(t *testing.T) {
	const size = 16 << 20
	data := make([]byte, size)
	for _, unread := range []int{40, 400} {
		t.Run(fmt.Sprint(unread), func(t *testing.T) {
			playWithBuffers(t, 2<<20, func(s *scene) {
				server, hog, client := s.node("server", fabric.Config{}), s.node("hog", fabric.Config{}), s.node("client", fabric.Config{})
				s.roundTrip(client, server, 20*time.Millisecond)
				l := must(server.ListenStream(s.ctx, ":1", fabric.ListenOptions{}))
				connect := func(from *node) (near, far net.Conn) {
					return must(from.DialStream(s.ctx, "server:1", fabric.DialOptions{})), must(l.Accept())
				}
				transfer := func() time.Duration {
					near, far := connect(client)
					start := s.Now()
					s.Go("write", func() { check(errors.Join(errOf(near.Write(data)), near.Close())) })
					if n := must(io.Copy(io.Discard, far)); n != size {
						s.Fatalf("%d bytes have arrived", n)
					}
					check(far.Close())
					return s.Now() - start
				}
				alone := transfer()
				for range unread {
					near, _ := connect(hog)
					s.Go("hog", func() { wantErr(s, "an unread write", errOf(near.Write(data)), net.ErrClosed) })
				}
				s.sleep(peerTimeout / 5)
				beside := transfer()
				s.Logf("%v alone, and %v beside %d MiB unread", alone, beside, server.Fabric.Stats().BufferedBytes>>20)
				wantBetween(s, "the healthy transfer", beside, 0, 2*alone)
				hog.Abort()
			})
		})
	}
}
