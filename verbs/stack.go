// Package verbs runs the protocols on RDMA queue pairs. Its driver turns raw verbs
// into what package proto asks for, and is the same on rdma-core and on the
// simulated NIC.
//
// Programs use package fabric. This package exports only the wiring.
package verbs

import (
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/verbs/internal/rdmacore"
)

// System returns this machine's RDMA devices, or says which of Linux, cgo, the
// libraries and a device is missing. It fits core.Host.Device.
func System() (core.Device, *core.Error) { return rdmacore.Load() }

// absentFor is how long a host that was found to have no NIC is not searched again.
const absentFor = 5 * time.Second

type stack struct {
	host   core.Host
	want   core.RDMAChoice
	absent atomic.Pointer[absence]
}

// An absence is why the last search found no NIC.
type absence struct {
	err   *core.Error
	until core.Time
}

// New returns the RDMA stack of a host. It looks for nothing until it is asked.
func New(host core.Host, want core.RDMAChoice) core.RDMAStack { return &stack{host: host, want: want} }

var errNoDevice = &core.Error{Code: core.Unsupported, Detail: "this machine has no RDMA device"}

// device returns the host's Device and the names of its NICs, of which there is at least one.
func (s *stack) device() (core.Device, []string, *core.Error) {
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
	s.absent.Store(&absence{err, s.host.Runtime.Now().Add(absentFor)})
	return device, names, err
}

// attachments lists the attachments of every NIC that can be opened.
func (s *stack) attachments() (core.Device, []attachment, *core.Error) {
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

// attach picks the device, port and GID for a local address.
func (s *stack) attach(local netip.Addr, want core.RDMAChoice) (core.Device, attachment, *core.Error) {
	device, all, err := s.attachments()
	if err != nil {
		return nil, attachment{}, err
	}
	interfaces, _ := s.host.Runtime.Interfaces() // without them, only a GID's own address fits
	at, err := choose(all, interfaces, local, want)
	return device, at, err
}

func (s *stack) Ports() ([]core.RDMAPort, *core.Error) {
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

var errNoCM = &core.Error{Code: core.Unsupported, Detail: "librdmacm is not installed"}

func (s *stack) newCMChannel() (core.CMChannel, *core.Error) {
	device, _, err := s.device()
	if err != nil {
		return nil, err
	}
	channel, errno := device.NewCMChannel()
	switch errno {
	case 0:
		return channel, nil
	case core.ENOSYS:
		return nil, errNoCM
	}
	return nil, failure("open rdma_cm", errno)
}
