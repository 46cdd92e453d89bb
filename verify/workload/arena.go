package workload

import (
	"context"
	"time"

	"github.com/fabric/fabric"
)

const (
	// spareArena is room for the buffers that no step foresees.
	spareArena = 32 << 10
	// heapEvery is how many operations there are for each that keeps out of its arena.
	heapEvery = 5
)

// An arena is a region that no peer may use. A NIC moves the buffers in it by itself.
// None is used twice, so that its poison can be checked at the end.
type arena struct {
	free   []byte
	region *fabric.Region
}

func (n *node) newArena(size int) (a arena) {
	var err error
	a.free = n.lib.Memory(size + spareArena)
	n.run.call(func() { a.region, err = n.lib.Register(n.fabric, a.free, fabric.RegionOptions{}) })
	if err != nil {
		n.expectClosed("registering buffers", err)
	}
	return a
}

// take returns n bytes for the operation id, and whether they are a's.
func (a *arena) take(lib *Library, n int, id uint64) (memory []byte, inside bool) {
	if n > len(a.free) || id%heapEvery == 0 {
		return lib.Memory(n), false
	}
	memory, a.free = a.free[:n:n], a.free[n:]
	return memory, true
}

// closeAfter closes the region, which must harm no operation whose buffer is in it.
func (a *arena) closeAfter(ctx context.Context, n *node, life time.Duration) {
	r := n.run
	ctx, cancel := r.within(ctx, life)
	defer cancel()
	_ = r.env.NewCond().Wait(ctx, func() bool { return false }) // only ctx ends it
	if a.region != nil {
		r.call(func() { _ = n.lib.CloseRegion(a.region) })
	}
}

// bufferBytes returns about how much memory the steps of s need.
func (s *Side) bufferBytes() (n int) {
	for _, steps := range s.Actors {
		for _, step := range steps {
			n += step.Size + (step.Pieces+2)*guard
		}
	}
	return n
}
