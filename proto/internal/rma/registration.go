package rma

import (
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/internal/list"
	"github.com/fabric/fabric/internal/mark"
	"github.com/fabric/fabric/proto/internal/region"
	"github.com/fabric/fabric/proto/internal/wire"
)

// maxLocalMRs bounds the regions that one connection has registered for its own transfers.
const maxLocalMRs = 256

type purpose uint8

const (
	localMR    purpose = iota // a region that we transfer from or to
	exportedMR                // what a key covers, leased to the peer
	messageMR                 // a message that the peer pulls
)

type registrationState uint8

const (
	registering registrationState = iota
	registered                    // or that has failed, and there is no MR
	deregistering
	closed
)

// A Registration is memory that is registered with the NIC.
type Registration struct {
	m       *Machine
	purpose purpose
	state   registrationState
	closing bool // it is to be deregistered as soon as it can be
	live    list.Node[Registration]
	node    list.Node[Registration] // among the revoked, or else the exported
	mr      core.MR
	size    int
	access  core.Access

	use         region.Use
	region, key uint64
	users       int           // our transfers that use a localMR
	writes      core.Counter  // of an exportedMR; the last are told of after its key has ended
	waited      time.Duration // since a recall was sent, or a localMR failed

	exchange uint16   // of a messageMR
	send     *core.Op // has its result, and completes when the NIC has let go
}

func (m *Machine) register(purpose purpose, memory []byte, remote core.Access) *Registration {
	r := &Registration{m: m, purpose: purpose, size: len(memory), access: remote}
	m.registrations.Push(&r.live, r)
	m.registering++
	m.nic.Register(memory, remote, r.handleRegistered)
	return r
}

func (r *Registration) handleRegistered(mr core.MR) {
	m := r.m
	m.registering--
	r.mr, r.state = mr, registered
	switch {
	case r.closing:
		m.env.Marks.Hit(mark.CloseWhileRegistering)
		r.Close()
	case r.purpose == localMR:
		m.retryWaiting()
	case r.purpose == exportedMR:
		m.answerLease(r)
	default:
		m.exported.Push(&r.node, r)
		m.tell()
	}
}

// Export begins to register the message of an exchange, so that the peer can pull it.
func (m *Machine) Export(exchange uint16, message []byte) *Registration {
	r := m.register(messageMR, message, core.MayRead)
	r.exchange = exchange
	return r
}

// CollectExport returns an exchange whose Export has succeeded or Failed.
func (m *Machine) CollectExport() (exchange uint16, ok bool) {
	r := m.exported.Pop()
	if r == nil {
		return 0, false
	}
	return r.exchange, true
}

// Failed reports whether the NIC would not take the memory.
func (r *Registration) Failed() bool { return r.mr == nil && r.state != registering }

// Span returns r's memory as a peer's NIC names it.
func (r *Registration) Span() wire.Span {
	return wire.Span{Offset: r.mr.Addr(), Len: uint64(r.size), Key: uint64(r.mr.RemoteKey())}
}

// Close takes the memory from the NIC, as soon as no transfer of ours uses it.
func (r *Registration) Close() {
	m := r.m
	if !r.closing {
		r.closing = true
		m.pin()
		r.live.Remove()
		m.env.Regions.End(&r.use)
		if m.localMRs[r.region] == r {
			delete(m.localMRs, r.region)
		}
		// A revoke that comes from now on does not find r by its key, and still has to wait.
		if r.purpose == messageMR {
			r.node.Remove()
		} else if !r.node.Linked() {
			m.env.revoked.Push(&r.node, r)
		}
	}
	switch {
	case r.state != registered || r.users > 0:
	case r.mr == nil:
		r.handleDeregistered()
	default:
		r.state = deregistering
		m.nic.Deregister(r.mr, r.handleDeregistered)
	}
}

func (r *Registration) handleDeregistered() {
	env := r.m.env
	r.state = closed
	if r.node.Linked() {
		r.node.Remove()
		env.Fences.Queue(&env.Due)
	}
	if op := r.send; op != nil {
		r.send = nil
		env.Complete(op)
	}
	r.m.unpin()
}

// CompleteWhenClosed takes the send whose buffer r is, once that has its result.
func (r *Registration) CompleteWhenClosed(send *core.Op) {
	if r.state == closed {
		r.m.env.Complete(send)
		return
	}
	r.send, send.Canceler = send, core.CancelFunc(func(*core.Op, *core.Error) {})
}

func (r *Registration) unuse() {
	r.users--
	if r.closing {
		r.Close()
	}
}

// Revoked implements region.User. A lease is recalled first, because taking the memory from
// under the peer's NIC would end the connection.
func (r *Registration) Revoked() {
	m := r.m
	if r.purpose == exportedMR && r.mr != nil && m.err == nil {
		m.env.revoked.Push(&r.node, r)
		m.env.Regions.End(&r.use)
		m.notify(keyFrame(wire.Recall, r.key))
		return
	}
	if r.purpose == exportedMR {
		m.deny(r)
	}
	r.Close()
	m.retryWaiting()
}

// localMR returns the registration of the region that holds memory, or nil if there is none
// to be had. It has no MR while it is being registered.
func (m *Machine) localMR(memory []byte) *Registration {
	regions := m.env.Regions
	id := regions.Holding(memory)
	r := m.localMRs[id]
	if r == nil && id != 0 && len(m.localMRs) < maxLocalMRs && m.err == nil && !m.retired {
		r = m.register(localMR, regions.Memory(id), 0)
		r.region, r.key = id, id
		regions.Watch(&r.use, r, id)
		if m.localMRs == nil {
			m.localMRs = map[uint64]*Registration{}
		}
		m.localMRs[id] = r
	}
	if r != nil && r.Failed() {
		return nil
	}
	return r
}

// Age takes back the leases whose recall has gone unanswered for the timeout. After as
// long, a local MR or a lease that could not be had may be tried again.
func (m *Machine) Age(passed, timeout time.Duration) {
	m.leases.age(passed, timeout)
	for r := m.registrations.Front(); r != nil; {
		next := r.live.Next()
		if r.purpose == exportedMR && r.node.Linked() || r.purpose == localMR && r.Failed() {
			r.waited += passed
			if r.waited >= timeout {
				r.Close()
			}
		}
		r = next
	}
}

// Reachable reports whether a NIC may still touch memory through a key that has been revoked.
// A key of 0 stands for all of the region's. With force set it stops waiting for peers,
// which ends the connection of one that is still at work.
func (env *Env) Reachable(region, key uint64, force bool) (reachable bool) {
	for r := env.revoked.Front(); r != nil; {
		next := r.node.Next()
		if r.region == region && (key == 0 || r.key == key) {
			if force {
				env.Marks.Hit(mark.RevokeForced)
				r.Close()
			}
			reachable = reachable || r.state != closed
		}
		r = next
	}
	return reachable
}
