package nic

import (
	"slices"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim/internal/kernel"
)

// maxEvents bounds the events that wait behind one descriptor. A program that lets
// so many pile up has stopped reading them.
const maxEvents = 1 << 16

// An object is what all that a program can close have in common.
type object struct {
	process *kernel.Process
	what    string
	gone    *bool // whether its NIC has been removed; nil if it has none
	users   int   // open objects that refer to it
	closed  bool
}

// child returns the object for something new, which keeps o open until it is closed.
func (o *object) child(what string) object {
	o.users++
	return object{process: o.process, what: what, gone: o.gone}
}

// enter begins a verb on o, and returns the error that it is to fail with, if any.
func (o *object) enter(c kernel.Call) core.Errno {
	errno := o.process.EnterVerb(c)
	switch {
	case o.process.Dead():
		return core.EBADF
	case o.closed:
		o.process.Misuse("%v on %s that is closed", c, o.what)
		return core.EBADF
	case o.lost():
		return core.EIO
	}
	return errno
}

func (o *object) lost() bool { return o.gone != nil && *o.gone }

// leave ends a verb that achieves one thing if it succeeds.
func (o *object) leave(c kernel.Call, errno core.Errno) core.Errno {
	if errno != 0 {
		return o.process.LeaveVerb(c, 0, errno)
	}
	return o.process.LeaveVerb(c, 1, 0)
}

// misuse fails the run, and returns the error for the verb.
func (o *object) misuse(format string, args ...any) core.Errno {
	o.process.Misuse(format, args...)
	return core.EINVAL
}

// close is the whole of a Close. Like that of a descriptor, it frees o whatever error
// is injected.
func (o *object) close(release func()) core.Errno {
	errno := o.enter(kernel.VerbDestroy)
	switch {
	case o.closed || o.process.Dead():
	case o.users > 0:
		o.process.Misuse("closing %s while %d objects refer to it", o.what, o.users)
		errno = core.EBUSY
	default:
		o.closed = true
		release()
	}
	return o.leave(kernel.VerbDestroy, errno)
}

// A mailbox is a queue of events, and the descriptor that tells of them.
type mailbox[E any] struct {
	*kernel.Notifier
	owner  *object
	events []E
}

func (m *mailbox[E]) open(owner *object, released func()) (errno core.Errno) {
	m.owner = owner
	m.Notifier, errno = owner.process.NewNotifier(owner.what, released)
	return errno
}

// update keeps the descriptor of a NIC that was removed ready for ever, as Linux does.
func (m *mailbox[E]) update() { m.Set(len(m.events) > 0 || m.owner.lost()) }

func (m *mailbox[E]) push(event E) {
	if len(m.events) == maxEvents {
		m.owner.process.Misuse("%s has %d events that nobody reads", m.owner.what, maxEvents)
		return
	}
	m.events = append(m.events, event)
	m.update()
}

// next is the whole of a NextEvent.
func (m *mailbox[E]) next(c kernel.Call) (event E, _ core.Errno) {
	errno := m.owner.enter(c)
	switch {
	case len(m.events) > 0 && (errno == 0 || errno == core.EIO && m.owner.lost()):
		event, errno = m.events[0], 0
		m.events = slices.Delete(m.events, 0, 1)
		m.update()
	case errno == 0:
		errno = core.EAGAIN
	}
	return event, m.owner.leave(c, errno)
}

// extract removes and returns the events that match.
func (m *mailbox[E]) extract(match func(E) bool) (taken []E) {
	m.events = slices.DeleteFunc(m.events, func(event E) bool {
		if match(event) {
			taken = append(taken, event)
			return true
		}
		return false
	})
	m.update()
	return taken
}

// A ring is a queue of fixed capacity.
type ring[T any] struct {
	slots      []T
	start, len int
}

func newRing[T any](capacity int) ring[T] { return ring[T]{slots: make([]T, capacity)} }

func (r *ring[T]) at(i int) *T { return &r.slots[(r.start+i)%len(r.slots)] }

func (r *ring[T]) push(value T) {
	*r.at(r.len) = value
	r.len++
}

func (r *ring[T]) pop() T {
	value := *r.at(0)
	r.start, r.len = (r.start+1)%len(r.slots), r.len-1
	return value
}
