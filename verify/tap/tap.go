// Package tap lets a test stand between the library and a simulated host's NICs or shared memory.
package tap

import "github.com/fabric/fabric/internal/core"

// Domains returns a Device that is d, except that each of its protection domains is what wrap makes of it.
func Domains(d core.Device, wrap func(core.Domain) core.Domain) core.Device { return device{d, wrap} }

// A QPMaker stands in for a Domain's NewQP.
type QPMaker func(core.Domain, core.QPConfig) (core.QP, core.Errno)

// QueuePairs returns a Device that is d, except that newQP makes its queue pairs.
func QueuePairs(d core.Device, newQP QPMaker) core.Device {
	return Domains(d, func(inner core.Domain) core.Domain { return domain{inner, newQP} })
}

type (
	device struct {
		core.Device
		wrap func(core.Domain) core.Domain
	}
	nic struct {
		core.NIC
		wrap func(core.Domain) core.Domain
	}
	domain struct {
		core.Domain
		newQP QPMaker
	}
)

func (d device) Open(name string) (core.NIC, core.Errno) {
	inner, errno := d.Device.Open(name)
	return nic{inner, d.wrap}, errno
}

func (n nic) NewDomain() (core.Domain, core.Errno) {
	inner, errno := n.NIC.NewDomain()
	return n.wrap(inner), errno
}

func (d domain) NewQP(config core.QPConfig) (core.QP, core.Errno) { return d.newQP(d.Domain, config) }

// Words returns a SharedSys that is sys, except that the loads and stores of each mapping go to what wrap makes of it.
func Words(sys core.SharedSys, wrap func(core.Mapping) core.WordModel) core.SharedSys {
	return shared{sys, wrap}
}

type shared struct {
	core.SharedSys
	wrap func(core.Mapping) core.WordModel
}

type words struct {
	core.WordModel
	original core.Mapping
}

func (s shared) Map(fd core.FD, size int) (core.Mapping, core.Errno) {
	m, errno := s.SharedSys.Map(fd, size)
	return core.Mapping{Bytes: m.Bytes, Model: &words{s.wrap(m), m}}, errno
}

func (s shared) Unmap(m core.Mapping) { s.SharedSys.Unmap(m.Model.(*words).original) }
