package sim_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/sim"
)

func TestANegativeHostConfigFailsTheRun(t *testing.T) {
	w := sim.New(sim.Config{})
	w.AddHost("host", sim.HostConfig{Procs: -1})
	if err := w.Run(func(context.Context) {}); err == nil || !strings.Contains(err.Error(), "negative") {
		t.Fatalf("the run ended with %v", err)
	}
}

func TestAHostIsDownUntilEachCrashHasHadItsRestart(t *testing.T) {
	w, boots := sim.New(sim.Config{}), 0
	run(t, w, func(ctx context.Context) {
		host := w.Start("host", sim.HostConfig{}, func(ctx context.Context, _ *fabric.Fabric) error {
			boots++
			return w.Sleep(ctx, time.Minute)
		})
		check(w.Sleep(ctx, time.Second))
		first, second := host.Crash(), host.PowerOff()
		for i, restart := range []func(){first, first, second} {
			restart()
			check(w.Sleep(ctx, time.Second))
			if boots != 1+i/2 {
				t.Fatalf("%d boots after restart %d", boots, i)
			}
		}
	})
}

func TestACoarseClockMovesInTicks(t *testing.T) {
	const tick = 15625 * time.Microsecond
	w := sim.New(sim.Config{})
	run(t, w, func(ctx context.Context) {
		clock := w.AddHost("host", sim.HostConfig{ClockTick: tick}).Seams().Runtime
		last, steps := clock.Now(), 0
		for range 100 {
			check(w.Sleep(ctx, tick/10))
			now := clock.Now()
			if step := now.Sub(last); step == tick {
				steps++
			} else if step != 0 {
				t.Fatalf("the clock moved by %v", step)
			}
			last = now
		}
		if steps != 10 {
			t.Fatalf("the clock moved %d times in 10 ticks", steps)
		}
	})
}
