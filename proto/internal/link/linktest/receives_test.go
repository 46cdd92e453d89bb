package linktest

import (
	"fmt"
	"testing"

	"github.com/fabric/fabric/proto/internal/link/rc"
	"github.com/fabric/fabric/proto/internal/wire"
)

// The mock NIC counts each SEND that finds no receive, and cuts one that is too long.
func TestAQueuePairKeepsToItsPeersReceives(t *testing.T) {
	kinds := []wire.Receives{rc.DefaultReceives, wire.FewestReceives, {Slots: 5, Size: 20 << 10}}
	for _, a := range kinds {
		for _, b := range kinds {
			t.Run(fmt.Sprint(a, b), func(t *testing.T) {
				p := newPair(t, func(p *pair) { offer(p, a, b) }, false)
				for range 2 {
					for _, size := range []int{0, 1, 3 << 10, longest} {
						p.send(size)
						p.flush()
						p.want(size)
					}
					p.a, p.b = p.b, p.a
				}
				if n := p.a.nic.notReady + p.b.nic.notReady; n > 0 {
					t.Errorf("%d SENDs have found no receive", n)
				}
			})
		}
	}
}
