package agenda

import (
	"testing"

	"github.com/fabric/fabric/internal/core"
)

func TestOnlyAOneWayStreamOfBatchesIsAFlood(t *testing.T) {
	const soon, late = core.Time(floodGap / 2), core.Time(floodGap)
	for name, c := range map[string]struct {
		batch    int
		gap      core.Time
		answered bool
		want     bool
	}{
		"batches":          {batch: 64, gap: soon, want: true},
		"single messages":  {batch: 1, gap: soon},
		"rare batches":     {batch: 64, gap: late},
		"answered batches": {batch: 64, gap: soon, answered: true},
	} {
		var f Flood
		var now core.Time
		for range 1000 {
			if c.answered {
				f.Sent()
			}
			now += c.gap
			f.Received(c.batch, now)
		}
		if f.On(now) != c.want || f.On(now+late) {
			t.Errorf("%s: a flood is %v, and after a silence %v; want %v and false", name, f.On(now), f.On(now+late), c.want)
		}
	}
}
