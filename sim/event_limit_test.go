package sim_test

import (
	"context"
	"errors"
	"net/netip"
	"testing"

	"github.com/fabric/fabric/sim"
)

func TestEventLimitEndsABusyRun(t *testing.T) {
	const limit = 500
	w := sim.New(sim.Config{EventLimit: limit})
	a, b := w.AddHost("a", sim.HostConfig{}), w.AddHost("b", sim.HostConfig{})
	err := w.Run(func(ctx context.Context) {
		for range 10 * limit {
			if _, err := a.Dial(ctx, netip.AddrPortFrom(b.IPv4(), 1)); err == nil {
				t.Error("a dial reached a port with no listener")
			}
		}
	})
	if events := w.Stats().Events; !errors.Is(err, sim.ErrHang) || events < limit || events > limit+10 {
		t.Fatalf("got %v after %d events, want a hang at %d", err, events, limit)
	}
}
