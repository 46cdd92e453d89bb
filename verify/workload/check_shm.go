package workload

import (
	"errors"
	"strings"

	"github.com/fabric/fabric"
)

func (e *end) shm() bool { return e.info.Transport == "shm" }

// checkSharedMemory is checkTransport for hosts on one machine. Only a budget or a fault may keep them on TCP.
func (j judge) checkSharedMemory(e *end) {
	l, why := e.link, e.info.Fallback
	budgeted := j.plan.Hosts[l.From].MaxSharedMemory+j.plan.Hosts[l.To].MaxSharedMemory > 0
	switch {
	case e.peer != nil && e.shm() != e.peer.shm() && j.faultLevel(l) < Interrupting:
		j.violate(Cause, "%v is on %s, and its peer is not", e, e.info.Transport)
	case e.shm() && e.plain():
		j.violate(Cause, "%v is in shared memory, which cannot work", e)
	case e.shm() || e.plain() || j.faultLevel(l) >= Interrupting:
	case why == nil:
		j.violate(Cause, "%v does not say why it is on TCP", e)
	case !budgeted || !errors.Is(why, fabric.ErrLimit) && !strings.Contains(why.Error(), "MaxSharedMemory"):
		j.violate(Cause, "%v has fallen back to TCP: %v", e, why)
	}
}
