// Package verbs runs the protocols on RDMA queue pairs. Its driver turns raw verbs
// into what package proto asks for, and is the same on rdma-core and on the
// simulated NIC.
//
// Programs use package fabric. This package exports only the wiring.
package verbs

import (
	"net/netip"
	"sync/atomic"

	"github.com/fabric/fabric/internal/core"
)

// A Stack is the RDMA stack of one host, as all its loops share it. It is safe for
// concurrent use, and its methods are slow.
type Stack struct {
	host   core.Host
	want   override
	absent atomic.Pointer[core.Error]
}

// NewStack looks for nothing until it is asked.
func NewStack(host core.Host, choice core.RDMAChoice) *Stack {
	s := &Stack{host: host, want: override{nic: choice.Device, port: choice.Port, gid: choice.GID, hasGID: choice.HasGID}}
	if host.Device == nil {
		s.absent.Store(errNoDevice)
	}
	return s
}

var errNoDevice = &core.Error{Code: core.Unsupported, Detail: "this machine has no RDMA device"}

// device returns the stack and the names of its NICs, of which there is at least one.
func (s *Stack) device() (core.Device, []string, *core.Error) {
	if s.host.Device == nil {
		return nil, nil, errNoDevice
	}
	device, err := s.host.Device()
	var names []string
	if err == nil {
		var errno core.Errno
		if names, errno = device.List(); errno != 0 && errno != core.ENOSYS {
			return nil, nil, failure("list the RDMA devices", errno)
		}
		if len(names) == 0 {
			err = errNoDevice
		}
	}
	s.absent.Store(err)
	return device, names, err
}

// attachments lists those of every NIC that opens.
func (s *Stack) attachments() (core.Device, []attachment, *core.Error) {
	device, names, err := s.device()
	var all []attachment
	for _, name := range names {
		nic, errno := device.Open(name)
		if errno == 0 {
			var own []attachment
			own, errno = attachmentsOf(name, nic)
			all = append(all, own...)
			nic.Close()
		}
		if errno != 0 {
			err = failure("open "+name, errno)
		}
	}
	if len(all) > 0 {
		err = nil
	}
	return device, all, err
}

// attach picks the way onto the network for a local address.
func (s *Stack) attach(local netip.Addr, want override) (core.Device, attachment, *core.Error) {
	device, all, err := s.attachments()
	if err != nil {
		return nil, attachment{}, err
	}
	interfaces, _ := s.host.Runtime.Interfaces() // without them, only a GID's own address fits
	at, err := choose(all, interfaces, local, want)
	return device, at, err
}

// Ports describes each port of each NIC.
func (s *Stack) Ports() ([]core.RDMAPort, *core.Error) {
	_, all, err := s.attachments()
	var ports []core.RDMAPort
	for i, at := range all {
		if i > 0 && all[i-1].nic == at.nic && all[i-1].gid.Port == at.gid.Port {
			continue
		}
		port := core.RDMAPort{
			Device: at.nic, Port: int(at.gid.Port), Protocol: at.protocol(), Interface: at.gid.Netdev,
			MTU: at.port.MTU.Bytes(), Datagrams: at.transport == core.TransportIB,
		}
		if at.isRoCE() {
			port.Protocol = "RoCE" // the version belongs to each GID
		}
		if at.port.State != core.PortActive {
			port.Err = core.Errorf(core.Unreachable, "%s port %d is not active", at.nic, at.gid.Port)
		}
		ports = append(ports, port)
	}
	return ports, err
}

type driver struct {
	stack      *Stack
	sockets    core.Driver
	background core.Background
	random     func() uint64
}

// Driver returns the RDMA of one loop. It watches its descriptors with sockets.
func (s *Stack) Driver(sockets core.Driver, background core.Background, random func() uint64) core.RDMA {
	return &driver{stack: s, sockets: sockets, background: background, random: random}
}

func (d *driver) Absent() *core.Error { return d.stack.absent.Load() }

var errNeedsCM = &core.Error{Code: core.Unsupported, Detail: "an iWARP device makes only connections, and only with rdma:// addresses"}

func (d *driver) NewPair(local netip.Addr, kind core.QPType, done func(core.Pair, *core.Error)) {
	d.newPair(&strand{driver: d}, done, func(p *pair) *core.Error {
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

// newPair calls build in the background, and cleans up if that fails.
func (d *driver) newPair(s *strand, done func(core.Pair, *core.Error), build func(*pair) *core.Error) {
	p := &pair{strand: s}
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
	if s.jobs[0], s.jobs = (job{}), s.jobs[1:]; len(s.jobs) > 0 {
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
	return w.socket.Watch(core.Readable, w)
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
	case core.ECONNRESET:
		return &core.Error{Code: core.Reset, Errno: errno, Detail: verb}
	case core.ETIMEDOUT, core.EHOSTUNREACH, core.ENETUNREACH:
		return &core.Error{Code: core.Unreachable, Errno: errno, Detail: verb}
	default:
		return &core.Error{Code: core.System, Errno: errno, Detail: verb}
	}
}
