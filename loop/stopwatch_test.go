package loop

import (
	"testing"
	"time"

	"github.com/fabric/fabric/internal/core"
)

func TestStopwatchFollowsAClockThatMoves(t *testing.T) {
	var watch stopwatch
	var now core.Time
	for _, step := range []time.Duration{1, 300, time.Second} {
		now = now.Add(step)
		if got := watch.turn(now); got != step || watch.elapsed != now.Sub(0) {
			t.Fatalf("at %d it saw a step of %v, and shows %v", now, got, watch.elapsed)
		}
	}
}

// Otherwise a spin would last until the clock's next tick.
func TestStopwatchRunsWhileTheClockStandsStill(t *testing.T) {
	const turns = 50
	var watch stopwatch
	for range turns {
		if step := watch.turn(0); step != 0 {
			t.Fatalf("it saw a step of %v", step)
		}
	}
	watch.moved(1000 * bytesPerNanosecond)
	if want := turns*turnTime + time.Microsecond; watch.elapsed != want {
		t.Fatalf("it shows %v, want %v", watch.elapsed, want)
	}
}
