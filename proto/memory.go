package proto

import (
	"slices"

	"github.com/fabric/fabric/internal/core"
)

func (e *engine) Expose(x core.Exposure) *core.Error {
	if e.closed {
		return errClosed
	}
	to, _ := x.To.(*conn)
	switch {
	case to == nil:
		return e.data.Regions.Add(x, nil)
	case to.err != nil:
		return to.err
	}
	return e.data.Regions.Add(x, &to.peer.Grantee)
}

func (e *engine) Withdraw(region uint64)           { e.data.Regions.Withdraw(region) }
func (e *engine) Revoke(region, grant uint64) bool { return e.data.Regions.Revoke(region, grant) }
func (e *engine) Exposed(region, key uint64) bool  { return e.data.Reachable(region, key, false) }

// A fence waits until no NIC can use a revoked key.
type fence struct {
	region, key uint64
	op          *core.Op
}

func (e *engine) Fence(region, key uint64, op *core.Op) {
	op.Holder = holder(func(*core.Op, *core.Error) { e.data.Reachable(region, key, true) })
	e.fences = append(e.fences, fence{region, key, op})
	e.checkFences()
}

func (e *engine) checkFences() {
	e.fences = slices.DeleteFunc(e.fences, func(f fence) bool {
		if e.Exposed(f.region, f.key) {
			return false
		}
		e.complete(f.op)
		return true
	})
}
