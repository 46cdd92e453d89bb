package verbs

import (
	"net/netip"

	"github.com/fabric/fabric/internal/core"
)

type driver struct {
	stack      *stack
	sockets    core.Driver
	background core.Background
	random     func() uint64
}

func (s *stack) Driver(sockets core.Driver, background core.Background, random func() uint64) core.RDMA {
	return &driver{stack: s, sockets: sockets, background: background, random: random}
}

func (d *driver) Absent(now core.Time) *core.Error {
	if a := d.stack.absent.Load(); a != nil && now < a.until {
		return a.err
	}
	return nil
}

var errNeedsCM = &core.Error{Code: core.Unsupported, Detail: "an iWARP device makes only connections, and only with rdma:// addresses"}

func (d *driver) NewQueuePair(local netip.Addr, kind core.QPType, done func(core.QueuePair, *core.Error)) {
	d.newQueuePair(&strand{driver: d}, done, func(p *queuePair) *core.Error {
		device, at, err := d.stack.attach(local, d.stack.want)
		switch {
		case err != nil:
			return err
		case at.transport == core.TransportIWARP:
			return errNeedsCM
		}
		if err := p.open(device, at, kind); err != nil {
			return err
		}
		attr := core.QPAttr{Mask: core.RCToInit, State: core.QPInit, Port: at.gid.Port, Access: p.remoteAccess(), QKey: core.DatagramKey}
		if kind == core.UD {
			attr.Mask = core.UDToInit
		}
		return p.modify(&attr)
	})
}

// newQueuePair calls build in the background, and cleans up if that fails.
func (d *driver) newQueuePair(s *strand, done func(core.QueuePair, *core.Error), build func(*queuePair) *core.Error) {
	p := &queuePair{strand: s}
	p.info.Addr.PSN = uint32(d.random()) & maxPSN
	var err *core.Error
	s.run(func() {
		if err = build(p); err != nil {
			p.destroy()
		}
	}, func() {
		if err != nil {
			done(nil, err)
		} else {
			done(p, nil)
		}
	})
}

// A strand runs the slow calls of one connection one at a time, in order.
type strand struct {
	driver *driver
	jobs   []job
}

type job struct{ slow, then func() }

func (s *strand) run(slow, then func()) {
	if s.jobs = append(s.jobs, job{slow, then}); len(s.jobs) == 1 {
		s.driver.background(slow, s.next)
	}
}

func (s *strand) next() {
	then := s.jobs[0].then
	s.jobs[0], s.jobs = (job{}), s.jobs[1:]
	if len(s.jobs) > 0 {
		s.driver.background(s.jobs[0].slow, s.next)
	}
	then()
}

// A watch is a descriptor in a loop's poller.
type watch struct {
	socket core.Socket
	ready  func()
}

func (w *watch) HandleReady(core.Events) { w.ready() }

func (w *watch) start(d *driver, fd core.FD, ready func()) *core.Error {
	if w.socket == nil {
		w.socket = d.sockets.Descriptor(fd)
	}
	w.ready = ready
	err := w.socket.Watch(core.Readable, w)
	if err != nil {
		w.socket = nil
	}
	return err
}

func (w *watch) stop() {
	if w.socket != nil {
		w.socket.Watch(0, nil)
		w.socket = nil
	}
}

// failure says what the errno of a verb means.
func failure(verb string, errno core.Errno) *core.Error {
	switch errno {
	case 0:
		return nil
	case core.EIO, core.ENODEV:
		return &core.Error{Code: core.DeviceGone, Errno: errno, Detail: verb}
	case core.ENOMEM:
		return &core.Error{Code: core.Limit, Errno: errno, Detail: verb + ": too much locked memory, see ulimit -l"}
	case core.EMFILE, core.ENFILE:
		return &core.Error{Code: core.Limit, Errno: errno, Detail: verb + ": out of descriptors, see ulimit -n"}
	case core.ECONNREFUSED: // iWARP may know at once
		return &core.Error{Code: core.Refused, Errno: errno}
	case core.ECONNRESET, core.ECONNABORTED, core.ENETRESET:
		return &core.Error{Code: core.Reset, Errno: errno, Detail: verb}
	case core.ETIMEDOUT, core.EHOSTUNREACH, core.ENETUNREACH, core.EHOSTDOWN, core.ENETDOWN, core.ENONET:
		return &core.Error{Code: core.Unreachable, Errno: errno, Detail: verb}
	default:
		return &core.Error{Code: core.System, Errno: errno, Detail: verb}
	}
}
