package scenes

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

// keyLife is what wearingTraffic moves in about three seconds.
const keyLife = 1 << 20

// renewalPackets is more than a renewal takes, with the traffic beside it.
const renewalPackets = 24

// A wearingHost's keys last for keyLife.
type wearingHost struct{ *sim.Host }

func (h wearingHost) Seams() core.Host {
	seams := h.Host.Seams()
	seams.KeyLife = keyLife
	return seams
}

// wearingTraffic starts mixed traffic over TLS between two such hosts. Both log to one buffer.
func (s *scene) wearingTraffic(log *bytes.Buffer) *mixedTraffic {
	logger := slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	open := func(name string) *node {
		n := &node{Host: s.AddHost(name, sim.HostConfig{}), scene: s, config: tlsOf(name)}
		n.config.Host, n.config.Logger = wearingHost{n.Host}, logger
		n.open()
		s.atEnd(func() { check(n.Close()) })
		return n
	}
	m := &mixedTraffic{scene: s, pair: pair{client: open("client"), server: open("server")}}
	m.near, m.far = s.connect(m.client, m.server)
	m.eachWay(m.near, m.far, m.server, 100*time.Millisecond)
	m.eachWay(m.far, m.near, m.client, 100*time.Millisecond)
	return m
}

// keyLives returns how many times keyLife the client has moved.
func (m *mixedTraffic) keyLives() int {
	stats := m.client.Stats()
	return int((stats.BytesSent + stats.BytesReceived) / keyLife)
}

func TestWornKeysAreRenewedUnseen(t *testing.T) {
	stage(t, 4, func(s *scene) {
		var log bytes.Buffer
		m := s.wearingTraffic(&log)
		s.sleep(3 * peerTimeout)
		m.stop()
		s.sleep(peerTimeout)
		// A worn link goes on for a tick or two, so it carries more than keyLife.
		if renewals, lives := strings.Count(log.String(), "connection resumed")/2, m.keyLives(); renewals < max(lives/2, 3) || renewals > lives {
			s.Fatalf("%d renewals in %d lives of a key", renewals, lives)
		}
		if m.near.Info().Resumptions+m.far.Info().Resumptions > 0 || strings.Contains(log.String(), "level=WARN") {
			s.Fatalf("a renewal was taken for a fault:\n%s", &log)
		}
	})
}

// awaitRenewal returns when so many packets have followed the first of the next renewal.
func (s *scene) awaitRenewal(packets int) {
	ctx, reached := s.WithCancel(s.ctx)
	began := false
	s.onEvent = func(e sim.Event) {
		if e.Packet == "syn" {
			began = true
		}
		if began && e.Packet != "" {
			packets--
		}
		if packets < 0 {
			reached()
		}
	}
	if s.Sleep(ctx, peerTimeout) == nil {
		s.Fatal("no renewal has begun")
	}
}

func TestAFaultInARenewalGoesUnseen(t *testing.T) {
	for name, strike := range map[string]func(s *scene, m *mixedTraffic){
		"a reset":           func(s *scene, m *mixedTraffic) { s.Reset(m.client.Host, m.server.Host) },
		"a closed listener": func(_ *scene, m *mixedTraffic) { check(m.server.listener.Close()) },
		"an outage": func(s *scene, m *mixedTraffic) {
			heal := s.Partition(m.client.Host, m.server.Host)
			s.sleep(longestOutage)
			heal()
		},
	} {
		t.Run(name, func(t *testing.T) {
			stage(t, renewalPackets, func(s *scene) {
				m := s.wearingTraffic(new(bytes.Buffer))
				s.awaitRenewal(int(s.seed))
				strike(s, m)
				m.stop()
			})
		})
	}
}
