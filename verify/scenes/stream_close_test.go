package scenes

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

// How long a stream's Close waits for a peer that does not read, and for a network that is silent.
const (
	readerStall  = 500 * time.Millisecond
	transitStall = peerTimeout / 4
)

// smallWindow lets a story fill a stream quickly, and makes long pieces wait for their receive.
var smallWindow = fabric.Config{Window: 32 << 10}

// stuff writes to a stream whose peer does not read until that has to wait.
func (s *scene) stuff(stream *fabric.Stream) {
	s.Helper()
	check(stream.SetWriteDeadline(s.after(moment)))
	_, err := stream.Write(noise(1 << 20))
	wantErr(s, "a write to a full stream", err, os.ErrDeadlineExceeded)
	check(stream.SetWriteDeadline(time.Time{}))
}

// wantStream requires the rest of a stream to be want, and then io.EOF.
func (s *scene) wantStream(stream io.Reader, want []byte) {
	s.Helper()
	got, err := io.ReadAll(stream)
	if !bytes.Equal(got, want) {
		s.Fatalf("read %d bytes that are not the %d written, and then %v", len(got), len(want), err)
	}
	wantErr(s, "the end of the stream", err, nil)
}

// roundTrip makes the way between two nodes and back take d longer.
func (s *scene) roundTrip(a, b *node, d time.Duration) {
	s.Delay(a.Host, b.Host, d/2)
	s.Delay(b.Host, a.Host, d/2)
}

// The power goes as soon as Close has returned, so not even a kernel sends anything more.
func TestStreamWriteCloseAndExitLosesNothing(t *testing.T) {
	for name, c := range map[string]struct {
		way       way
		cfg       fabric.Config
		size      int
		roundTrip time.Duration
		lag       time.Duration // between reads
	}{
		"one byte":                   {size: 1},
		"more than a window at once": {size: 1 << 20},
		"over verbs":                 {way: way{nic: roce}, size: 300_000},
		"to a plain peer":            {cfg: plain, size: 300_000},
		"a long round trip":          {size: 100_000, roundTrip: 1200 * time.Millisecond},
		"a long one, and offers":     {cfg: smallWindow, size: 100_000, roundTrip: 1200 * time.Millisecond},
		"a slow reader":              {cfg: smallWindow, size: 300_000, lag: readerStall / 2},
	} {
		t.Run(name, func(t *testing.T) {
			stage(t, 4, func(s *scene) {
				client, server := s.nodeWith("client", c.cfg, c.way.nic, ""), s.nodeWith("server", c.cfg, c.way.nic, "")
				near, far := s.streams(client, server)
				s.roundTrip(client, server, c.roundTrip)
				data := noise(c.size)
				reading := s.Go("read", func() { s.wantStream(laggingReader{s, far, c.lag}, data) })
				must(near.Write(data))
				check(near.Close())
				client.die((*sim.Host).PowerOff)
				check(reading.Wait(s.ctx))
			})
		})
	}
}

type laggingReader struct {
	scene *scene
	io.Reader
	lag time.Duration
}

// Read lags in proportion to the bytes, by r.lag for 64 KiB.
func (r laggingReader) Read(b []byte) (int, error) {
	n, err := r.Reader.Read(b)
	r.scene.sleep(r.lag * time.Duration(n) / (64 << 10))
	return n, err
}

// The path moves 4 KiB in a round trip, so only heartbeats confirm the bytes, for many stalls on end.
func TestStreamCloseWaitsOnASlowPath(t *testing.T) {
	playWithBuffers(t, 4<<10, func(s *scene) {
		client, server := s.node("client", fabric.Config{}), s.node("server", fabric.Config{})
		near, far := s.streams(client, server)
		s.roundTrip(client, server, 400*time.Millisecond)
		data, start := noise(120_000), s.Now()
		must(near.Write(data))
		check(near.Close())
		wantBetween(s, "the Close", s.Now()-start, 3*transitStall, 3*peerTimeout)
		client.die((*sim.Host).PowerOff)
		s.wantStream(far, data)
	})
}

func TestStreamCloseWithNothingOutstandingDoesNotWait(t *testing.T) {
	stage(t, 4, func(s *scene) {
		client, server := s.node("client", fabric.Config{}), s.node("server", fabric.Config{})
		near, far := s.streams(client, server)
		must(near.Write([]byte("hello")))
		s.sleep(peerTimeout / 5) // a heartbeat confirms it
		resume := server.Pause()
		s.within(moment, "the Close", func() { check(near.Close()) })
		resume()
		s.wantStream(far, []byte("hello"))
	})
}

// net/http closes its connections one by one, so the stalls must not add up.
func TestClosingStalledStreamsInTurnTakesOneStall(t *testing.T) {
	for name, silent := range map[string]bool{"unread": false, "cut off": true} {
		t.Run(name, func(t *testing.T) {
			stage(t, 2, func(s *scene) {
				client, server := s.node("client", fabric.Config{}), s.node("server", smallWindow)
				l := must(server.ListenStream(s.ctx, ":1", fabric.ListenOptions{}))
				var near, far [30]net.Conn
				for i := range near {
					near[i], far[i] = must(client.DialStream(s.ctx, "server:1", fabric.DialOptions{})), must(l.Accept())
				}
				data, heal := noise(100_000), func() {}
				if silent {
					heal = s.Partition(client.Host, server.Host)
				}
				for _, stream := range near {
					must(stream.Write(data))
				}
				s.within(transitStall+moment, "all the Closes", func() {
					for _, stream := range near {
						wantLoss(s, "a Close that stops waiting", stream.Close(), fabric.ErrTimeout)
					}
				})
				heal()
				for _, stream := range far {
					s.wantStream(stream, data) // they have gone on in the background
				}
			})
		})
	}
}

// Each loss is told by the first call that can, and then not again by Fabric.Close.
func TestAStreamsLossIsToldOnce(t *testing.T) {
	crash := func(server *node) { server.die((*sim.Host).Crash) }
	for name, c := range map[string]struct {
		story func(s *scene, near *fabric.Stream, server *node)
		left  error // for Fabric.Close to tell
	}{
		"by a Close that waits": {story: func(s *scene, near *fabric.Stream, server *node) {
			s.later(moment, func() { crash(server) })
			wantLoss(s, "the Close", near.Close(), fabric.ErrReset)
		}},
		"by a later Close": {story: func(s *scene, near *fabric.Stream, server *node) {
			crash(server)
			s.sleep(peerTimeout)
			wantLoss(s, "the Close", near.Close(), fabric.ErrReset)
		}},
		"by a Close that finds an abort": {story: func(s *scene, near *fabric.Stream, server *node) {
			server.Abort()
			wantLoss(s, "the Close", near.Close(), fabric.ErrReset)
		}},
		"by a Write": {story: func(s *scene, near *fabric.Stream, server *node) {
			crash(server)
			_, err := near.Write(noise(1 << 20))
			wantErr(s, "the Write", err, fabric.ErrReset)
		}},
		"of a stream that is never closed": {left: fabric.ErrReset, story: func(_ *scene, _ *fabric.Stream, server *node) {
			crash(server)
		}},
		"of one that fails in the background": {left: fabric.ErrReset, story: func(s *scene, near *fabric.Stream, server *node) {
			wantLoss(s, "a Close that stops waiting", near.Close(), fabric.ErrTimeout)
			crash(server)
		}},
		"of one that gives up in the background": {left: fabric.ErrTimeout, story: func(s *scene, near *fabric.Stream, _ *node) {
			wantLoss(s, "a Close that stops waiting", near.Close(), fabric.ErrTimeout)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			stage(t, 2, func(s *scene) {
				client, server := s.node("client", fabric.Config{}), s.node("server", smallWindow)
				near, _ := s.streams(client, server)
				s.stuff(near)
				c.story(s, near, server)
				s.sleep(7 * peerTimeout)
				s.within(moment, "Fabric.Close", func() { wantErr(s, "Fabric.Close", client.Close(), c.left) })
			})
		})
	}
}

// The end of the stream may find the peer gone, which loses no bytes.
func TestStreamsThatCloseTogetherReportNoLoss(t *testing.T) {
	stageProtocols(t, 20, func(s *scene, cfg fabric.Config) {
		near, far := s.streams(s.node("client", cfg), s.node("server", cfg))
		var tasks []*sim.Task
		for i, stream := range []*fabric.Stream{near, far} {
			tasks = append(tasks, s.Go(fmt.Sprint("side ", i), func() {
				must(stream.Write(noise(100)))
				must(io.ReadFull(stream, make([]byte, 100)))
				s.within(moment, "the Close", func() { check(stream.Close()) })
			}))
		}
		for _, task := range tasks {
			check(task.Wait(s.ctx))
		}
	})
}
