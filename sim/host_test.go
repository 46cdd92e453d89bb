package sim_test

import (
	"context"
	"strings"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

func TestAHostIsDownUntilEachCrashHasHadItsRestart(t *testing.T) {
	play(t, 0, func(s *scene) {
		boots := 0
		host := s.Start("host", sim.HostConfig{}, func(ctx context.Context, _ *fabric.Fabric) error {
			boots++
			return s.Sleep(ctx, peerTimeout)
		})
		s.sleep(moment)
		first, second := host.Crash(), host.PowerOff()
		for i, restart := range []func(){first, first, second} {
			restart()
			s.sleep(moment)
			if boots != 1+i/2 {
				s.Fatalf("%d boots after restart %d", boots, i)
			}
		}
	})
}

func TestAWildcardListenerWorksWithoutIPv6(t *testing.T) {
	play(t, 0, func(s *scene) {
		server := &node{Host: s.AddHost("server", sim.HostConfig{NoIPv6: true}), scene: s}
		server.config.Host = server.Host
		server.open()
		defer server.Close()
		if addr := server.listener.Addr().AddrPort().Addr(); !addr.Is4() {
			s.Fatalf("it listens on %v", addr)
		}
		s.serves(s.node("client", fabric.Config{}), server)
	})
}

func TestANegativeHostConfigFailsTheRun(t *testing.T) {
	w := sim.New(sim.Config{})
	w.AddHost("host", sim.HostConfig{Procs: -1})
	if err := w.Run(func(context.Context) {}); err == nil || !strings.Contains(err.Error(), "negative") {
		t.Fatalf("the run ended with %v", err)
	}
}
