package workload

import (
	"context"
	"time"

	"github.com/fabric/fabric"
)

const (
	// spareArena is the room in an arena for buffers that belong to no step of the plan.
	spareArena = 32 << 10
	// One operation in heapEvery takes its buffer from the heap, so that registered and
	// unregistered buffers mix.
	heapEvery = 5
)

// An arena is a registered region that no peer may use. Operations take their buffers from it
// so that the NIC moves them directly. No buffer is used twice, so its poison can be checked
// at the end of the run.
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
