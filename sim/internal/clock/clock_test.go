package clock

import (
	"math/rand/v2"
	"testing"

	"github.com/fabric/fabric/internal/core"
)

// The heap is checked against a plain scan, under random sets, stops and steps.
func TestTimersFireInOrder(t *testing.T) {
	type due struct {
		at    core.Time
		order int
	}
	var (
		c      Clock
		timers [50]Timer
		fired  int
	)
	random := rand.New(rand.NewPCG(1, 2))
	pending := map[int]due{}
	for i := range timers {
		timers[i].Fire = func() { fired = i }
	}
	for step := range 20000 {
		i := random.IntN(len(timers))
		switch random.IntN(4) {
		case 0:
			c.Stop(&timers[i])
			delete(pending, i)
		case 1:
			want, first := -1, due{at: core.Never}
			for j, d := range pending {
				if d.at < first.at || d.at == first.at && d.order < first.order {
					want, first = j, d
				}
			}
			fired = -1
			if c.Step(core.Never) && c.Now() != first.at || fired != want {
				t.Fatalf("step %d: timer %d fired at %d, want %d at %d", step, fired, c.Now(), want, first.at)
			}
			delete(pending, want)
		default:
			at := c.Now() + core.Time(random.IntN(20)-2)
			c.Set(&timers[i], at)
			pending[i] = due{max(at, c.Now()), step}
		}
	}
}
