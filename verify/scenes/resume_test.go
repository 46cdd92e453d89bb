package scenes

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/trace"
	"github.com/fabric/fabric/sim"
)

// longestOutage is what a connection is promised to survive.
const longestOutage = peerTimeout * 8 / 10

// mixedTraffic keeps messages, remote memory, atomics and a stream going between two nodes. Any
// failure, gap or repeat fails the run.
type mixedTraffic struct {
	pair
	scene    *scene
	tasks    []*sim.Task
	stopping bool
}

// trafficSizes take the short path, the eager one, and an offer with several chunks.
var trafficSizes = [...]int{8, 900, 5000, 20_000}

func (s *scene) startMixedTraffic(pace time.Duration) *mixedTraffic {
	m := &mixedTraffic{scene: s, pair: s.tcpPair(fabric.Config{EagerLimit: 8 << 10, ChunkSize: 4 << 10})}
	l := must(m.server.ListenStream(s.ctx, ":1", fabric.ListenOptions{}))
	stream, echo := must(m.client.DialStream(s.ctx, "server:1", fabric.DialOptions{})), must(l.Accept())
	echoing := s.Go("echo", func() {
		must(io.Copy(echo, echo))
		check(echo.Close())
	})
	s.atEnd(func() { check(errors.Join(stream.Close(), echoing.Wait(s.ctx))) })
	m.repeat("stream", pace, func(_ int, data []byte) {
		got := make([]byte, len(data))
		must(stream.Write(data))
		must(io.ReadFull(stream, got))
		m.wantSame("the echo", got, data)
	})
	m.eachWay(m.near, m.far, m.server, pace)
	m.eachWay(m.far, m.near, m.client, pace)
	return m
}

func (m *mixedTraffic) eachWay(from, to *end, target *node, pace time.Duration) {
	s := m.scene
	m.repeat("messages", pace, func(round int, data []byte) {
		sending := s.Go("send", func() {
			check(from.Send(s.ctx, data))
			check(from.Send(s.ctx, ordinal(round)))
		})
		for _, want := range [][]byte{data, ordinal(round)} {
			got := make([]byte, len(want)+1)
			m.wantSame("the message", got[:must(to.Recv(s.ctx, got))], want)
		}
		check(sending.Wait(s.ctx))
	})
	region := must(target.Register(make([]byte, trafficSizes[len(trafficSizes)-1]), fabric.RegionOptions{Access: allRights}))
	m.repeat("memory", pace, func(round int, data []byte) {
		got := make([]byte, len(data))
		check(from.Write(s.ctx, region.Key(), 0, data))
		check(from.Read(s.ctx, region.Key(), 0, got))
		m.wantSame("the memory", got, data)
		if writes := region.Writes(); writes != uint64(round+1) {
			s.Fatalf("%d writes were applied as %d", round+1, writes)
		}
	})
	_, counter := target.expose(8)
	m.repeat("atomics", pace, func(round int, _ []byte) {
		if old := must(from.FetchAdd(s.ctx, counter, 0, 1)); old != uint64(round) {
			s.Fatalf("%d additions came to %d", round, old)
		}
	})
}

// repeat runs step with other bytes each time, and once more after stop has been called.
func (m *mixedTraffic) repeat(name string, pace time.Duration, step func(round int, data []byte)) {
	m.tasks = append(m.tasks, m.scene.Go(name, func() {
		for round, last := 0, false; !last; round++ {
			last = m.stopping
			data := noise(trafficSizes[round%len(trafficSizes)])
			copy(data, ordinal(round))
			step(round, data)
			m.scene.sleep(pace)
		}
	}))
}

func (m *mixedTraffic) wantSame(what string, got, want []byte) {
	if !bytes.Equal(got, want) {
		m.scene.Fatalf("%s has %d bytes that are not the %d sent", what, len(got), len(want))
	}
}

func (m *mixedTraffic) stop() {
	m.stopping = true
	for _, task := range m.tasks {
		check(task.Wait(m.scene.ctx))
	}
}

func TestResetsGoUnseen(t *testing.T) {
	const resets = 12
	stage(t, 12, func(s *scene) {
		m, random := s.startMixedTraffic(time.Millisecond), rand.New(rand.NewPCG(s.seed, 0))
		hosts := []*sim.Host{m.client.Host, m.server.Host}
		for range resets {
			from := random.IntN(2)
			for trap := s.ResetAfter(hosts[from], hosts[1-from], random.IntN(1<<random.IntN(17))); !trap.Sprung(); {
				s.sleep(time.Millisecond)
			}
		}
		s.Reset(hosts[0], hosts[1])
		m.stop()
		if n := m.client.Fabric.Stats().Resumptions; n < resets/2 {
			s.Fatalf("%d resumptions after %d resets", n, resets)
		}
	})
}

// Each seed begins the outage at another phase of the heartbeats.
func TestAnOutageGoesUnseen(t *testing.T) {
	for name, cut := range map[string]func(s *scene, client, server *sim.Host) (heal func()){
		"both ways":     func(s *scene, client, server *sim.Host) func() { return s.Partition(client, server) },
		"to the server": func(s *scene, client, server *sim.Host) func() { return s.Block(client, server) },
		"to the client": func(s *scene, client, server *sim.Host) func() { return s.Block(server, client) },
	} {
		for load, pace := range map[string]time.Duration{"busy": 100 * time.Millisecond, "idle": 2 * peerTimeout} {
			t.Run(name+", "+load, func(t *testing.T) {
				stage(t, 6, func(s *scene) {
					m := s.startMixedTraffic(pace)
					s.sleep(time.Second + time.Duration(s.seed)*199*time.Millisecond)
					heal := cut(s, m.client.Host, m.server.Host)
					s.sleep(longestOutage)
					heal()
					s.sleep(peerTimeout / 2)
					m.stop()
				})
			})
		}
	}
}

func TestAResumptionIsCountedLoggedAndTraced(t *testing.T) {
	stage(t, 2, func(s *scene) {
		var logs, traces [2]bytes.Buffer
		var nodes [2]*node
		for i, name := range []string{"client", "server"} {
			nodes[i] = s.node(name, fabric.Config{Logger: slog.New(slog.NewTextHandler(&logs[i], nil)), Trace: &traces[i]})
		}
		near, far := s.connect(nodes[0], nodes[1])
		for range 2 {
			s.exchange(near.Conn, far.Conn)
			s.Reset(nodes[0].Host, nodes[1].Host)
			s.sleep(moment)
		}
		s.exchange(near.Conn, far.Conn)
		for i, info := range []fabric.ConnInfo{near.Info(), far.Info()} {
			counted := nodes[i].Fabric.Stats().Resumptions
			check(nodes[i].Close())
			logged, traced := strings.Count(logs[i].String(), fmt.Sprintf(`msg="connection resumed" conn=%d `, info.ID)), 0
			for _, r := range must(trace.Read(&traces[i])) {
				if r.Kind == trace.State && r.Name == "resumed" && r.Conn == info.ID {
					traced++
				}
			}
			if info.Resumptions != 2 || counted != 2 || logged != 2 || traced != 2 {
				s.Fatalf("of 2 resumptions, %v has %d in ConnInfo, %d in Stats, %d in its log and %d in its trace",
					nodes[i].Host, info.Resumptions, counted, logged, traced)
			}
		}
	})
}

func TestNoResumeOnEitherSideEndsAConnectionWithItsLink(t *testing.T) {
	stage(t, 4, func(s *scene) {
		atClient := s.seed < 2
		client, server := s.node("client", fabric.Config{NoResume: atClient}), s.node("server", fabric.Config{NoResume: !atClient})
		near, far := s.connect(client, server)
		s.sleep(moment)
		s.Reset(client.Host, server.Host)
		s.within(moment, "the end", func() {
			for _, e := range []*end{near, far} {
				wantErr(s, "the final event", errOf(e.untilClosed()), fabric.ErrReset)
			}
		})
	})
}

// These cannot be survived. The sender then learns that its message may be lost.
func TestARealLossIsTold(t *testing.T) {
	for name, c := range map[string]struct {
		befall func(s *scene, p pair, heal func())
		want   error
	}{
		"a long outage": {func(s *scene, _ pair, heal func()) { s.later(peerTimeout+time.Second, heal) }, fabric.ErrUnreachable},
		"a restart": {func(_ *scene, p pair, heal func()) {
			p.server.die((*sim.Host).PowerOff)()
			heal()
		}, fabric.ErrReset},
		"a reset with no listener": {func(s *scene, p pair, heal func()) {
			check(p.server.listener.Close())
			s.Reset(p.client.Host, p.server.Host)
			heal()
		}, fabric.ErrReset},
	} {
		t.Run(name, func(t *testing.T) {
			stage(t, 4, func(s *scene) {
				p := s.tcpPair(fabric.Config{})
				s.sleep(moment)
				heal := s.Partition(p.client.Host, p.server.Host)
				check(p.near.Send(s.ctx, []byte("lost")))
				c.befall(s, p, heal)
				s.within(peerTimeout+moment, "the end", func() { wantErr(s, "the final event", p.near.next().Err, c.want) })
				wantErr(s, "ConnInfo.Lost", p.near.Info().Lost, c.want)
				wantErr(s, "the Close", p.near.Close(), c.want)
				check(p.near.Close())
			})
		})
	}
}

// The side with the shorter timeout would end the session, so the dialer must keep to that one's pace.
func TestDialerWithALongTimeoutResumesInTime(t *testing.T) {
	for name, fault := range map[string]func(s *scene, client, server *node){
		"an outage": func(s *scene, client, server *node) {
			defer s.Partition(client.Host, server.Host)()
			s.sleep(longestOutage)
		},
		"a reset, and connects that vanish": func(s *scene, client, server *node) {
			defer server.DropConnects()()
			s.Reset(client.Host, server.Host)
			s.sleep(peerTimeout / 9)
		},
		"resets in a row": func(s *scene, client, server *node) {
			for range 10 {
				s.Reset(client.Host, server.Host)
				s.sleep(peerTimeout / 15)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			stage(t, 8, func(s *scene) {
				client, server := s.node("client", fabric.Config{PeerTimeout: time.Hour}), s.node("server", fabric.Config{})
				near, far := s.connect(client, server)
				s.exchange(near.Conn, far.Conn)
				fault(s, client, server)
				s.sleep(peerTimeout)
				s.exchange(near.Conn, far.Conn)
			})
		})
	}
}
