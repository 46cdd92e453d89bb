package sim_test

import (
	"context"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim"
)

// Each of the world's checks must catch the mistake that it is for, and name it.
func TestRunCatches(t *testing.T) {
	type scene struct {
		*rig
		w *sim.World
		h *sim.Host
	}
	for name, c := range map[string]struct {
		main func(context.Context, scene)
		want error
		text string
	}{
		"a leak": {func(_ context.Context, s scene) {
			s.listen()
			s.poller.Close()
		}, sim.ErrLeak, "a listener on 127.0.0.1"},
		"a double close": {func(_ context.Context, s scene) {
			fd := s.socket(local4, core.TCP)
			s.Close(fd)
			s.Close(fd)
		}, sim.ErrMisuse, "EBADF: close on descriptor 4"},
		"an empty buffer": {func(_ context.Context, s scene) {
			s.Write(s.socket(local4, core.TCP), [][]byte{nil})
		}, sim.ErrMisuse, "empty buffer"},
		"use after a crash": {func(_ context.Context, s scene) {
			gate := s.h.Seams().Gate
			s.h.Crash()
			gate()
		}, sim.ErrMisuse, "after its host a crashed"},
		"a spin": {func(_ context.Context, s scene) {
			s.poller.Add(s.socket(local4, core.TCP), in, 1)
			for s.poller.Arm(true); ; s.poll() {
				s.poller.Sleep()
			}
		}, sim.ErrSpin, "unconnected TCP socket stays ready"},
		"a lost wake-up": {func(_ context.Context, s scene) {
			s.h.Go("loop", s.poller.Sleep)
		}, sim.ErrHang, "a/loop:\n\tkernel.(*poller).Sleep"},
		"the time limit": {func(ctx context.Context, s scene) {
			check(s.w.Sleep(ctx, time.Hour))
		}, sim.ErrHang, "time limit, 10m0s\nmain:\n\tsim.(*World).Sleep"},
		"a panic": {func(_ context.Context, s scene) {
			s.h.Go("worker", func() { panic("oops") })
		}, sim.ErrPanic, "a/worker: oops"},
	} {
		t.Run(name, func(t *testing.T) {
			w, a, _ := twoHosts(sim.Config{})
			err := w.Run(func(ctx context.Context) { c.main(ctx, scene{newModelRig(t, a), w, a}) })
			wantErr(t, "run", err, c.want)
			if !strings.Contains(err.Error(), c.text) {
				t.Fatalf("the error lacks %q:\n%v", c.text, err)
			}
		})
	}
}

func TestRunRefuses(t *testing.T) {
	for text, w := range map[string]*sim.World{
		"MinBuffer":     sim.New(sim.Config{MinBuffer: 2, MaxBuffer: 1}),
		`"crash"`:       sim.New(sim.Config{Faults: sim.Rates{sim.Crash: 0.5}}),
		"rate 2":        sim.New(sim.Config{Faults: sim.Rates{sim.Loss: 2}}),
		"World.WithCan": sim.New(sim.Config{}),
	} {
		err := w.Run(func(ctx context.Context) {
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			check(w.Sleep(ctx, time.Second))
		})
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want an error with %s", err, text)
		}
	}
}

func TestFailCallListsTheCalls(t *testing.T) {
	w := sim.New(sim.Config{})
	w.AddHost("a", sim.HostConfig{}).FailCall("send", 1, syscall.EIO)
	if err := w.Run(func(context.Context) {}); err == nil || !strings.Contains(err.Error(), " read write ") {
		t.Errorf("got %v", err)
	}
}

func TestContexts(t *testing.T) {
	type key struct{}
	w := sim.New(sim.Config{})
	run(t, w, func(ctx context.Context) {
		outer, cancel := w.WithTimeout(ctx, time.Second)
		defer cancel()
		inner, cancel := w.WithTimeout(context.WithValue(outer, key{}, 7), time.Minute)
		defer cancel()
		wantErr(t, "sleep", w.Sleep(context.WithValue(inner, key{}, 8), time.Hour), context.DeadlineExceeded)
		wantBetween(t, "the outer timeout", w.Now(), time.Second, time.Second)
		first, _ := outer.Deadline()
		if second, ok := inner.Deadline(); !ok || !second.Equal(first) || inner.Value(key{}) != 7 {
			t.Fatalf("the inner context has the deadline %v and the value %v", second, inner.Value(key{}))
		}
		<-inner.Done()

		open, cancel := w.WithCancel(ctx)
		w.Go("canceller", cancel)
		wantErr(t, "wait", w.NewCond().Wait(open, func() bool { return false }), context.Canceled)
	})
}

func TestPauseAndCrashStopTasks(t *testing.T) {
	w, a, _ := twoHosts(sim.Config{})
	run(t, w, func(ctx context.Context) {
		var ticks []time.Duration
		unwound := false
		ticker := a.Go("ticker", func() {
			defer func() { unwound = true }()
			for w.Sleep(ctx, 2*time.Second) == nil {
				ticks = append(ticks, w.Now()/time.Second)
			}
		})
		check(w.Sleep(ctx, 3*time.Second))
		resume := a.Pause()
		check(w.Sleep(ctx, 4*time.Second))
		resume()
		check(w.Sleep(ctx, 3*time.Second))
		a.Pause()
		restart := a.Crash()
		check(ticker.Wait(ctx))
		if !slices.Equal(ticks, []time.Duration{2, 7, 9}) || !unwound {
			t.Fatalf("ticked at seconds %d; unwound: %t", ticks, unwound)
		}
		runs := 0
		check(a.Go("while down", func() { runs += 10 }).Wait(ctx))
		restart()
		check(a.Go("after the restart", func() { runs++ }).Wait(ctx))
		if runs != 1 {
			t.Fatalf("runs = %d, want 1", runs)
		}
	})
}

func TestSeedsOrderTasks(t *testing.T) {
	order := func(seed uint64) (names string) {
		w := sim.New(sim.Config{Seed: seed})
		run(t, w, func(context.Context) {
			for _, name := range []string{"x", "y", "z"} {
				w.Go(name, func() { names += name })
			}
		})
		return names
	}
	seen := map[string]bool{}
	for seed := range uint64(50) {
		first := order(seed)
		seen[first] = true
		if order(seed) != first {
			t.Fatalf("seed %d does not replay", seed)
		}
	}
	if len(seen) != 6 {
		t.Fatalf("50 seeds gave only the orders %v", seen)
	}
}
