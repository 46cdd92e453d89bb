//go:build linux && cgo

package hardware

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/fabric/fabric/verify/standin"
)

// An operation is one message, and its cost is that of both ends. The figure best-ns is from the quickest
// batch of messages, and so holds also on a machine that is busy with other work.
func BenchmarkPingPong(b *testing.B) {
	for _, connections := range []int{1, 64} {
		b.Run(fmt.Sprint(connections, " connections"), func(b *testing.B) {
			if !standin.Inside(b, standin.Config{}) {
				return
			}
			r := open(b, oneLoop).rally(connections)
			const batch = 512
			events, start, best := standin.Count(b).Events, time.Now(), time.Duration(math.MaxInt64)
			for n := 1; b.Loop(); n++ {
				r.message()
				if n%batch == 0 {
					start, best = time.Now(), min(best, time.Since(start))
				}
			}
			if b.N >= batch {
				b.ReportMetric(float64(best)/batch, "best-ns/op")
			}
			b.ReportMetric(float64(standin.Count(b).Events-events)/float64(b.N), "events/op")
		})
	}
}
