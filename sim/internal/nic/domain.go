package nic

import (
	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/sim/internal/kernel"
)

// A domain is a protection domain.
type domain struct {
	object
	context *context
	adapter *Adapter
}

func (c *context) NewDomain() (core.Domain, core.Errno) {
	if errno := c.leave(kernel.VerbNewDomain, c.enter(kernel.VerbNewDomain)); errno != 0 {
		return nil, errno
	}
	return &domain{object: c.child("a protection domain"), context: c, adapter: c.adapter}, 0
}

func (d *domain) Close() core.Errno { return d.close(func() { d.context.users-- }) }

// accepts reports whether o, which belongs to owner, may be used with d.
func (d *domain) accepts(o *object, owner *domain) bool {
	if o.closed || owner != d {
		d.process.Misuse("using %s that is closed, or is another protection domain's", o.what)
		return false
	}
	return true
}

type ah struct {
	object
	domain *domain
	cable  *cable
	global bool
}

func (d *domain) NewAH(path core.Path) (core.AH, core.Errno) {
	errno := d.enter(kernel.VerbNewAH)
	if errno == 0 && d.adapter.flavour == IWARP {
		errno = core.EOPNOTSUPP
	}
	var route *cable
	if errno == 0 {
		route, errno = d.context.route(path)
	}
	if d.leave(kernel.VerbNewAH, errno) != 0 {
		return nil, errno
	}
	return &ah{object: d.child("an address handle"), domain: d, cable: route, global: path.Global}, 0
}

func (h *ah) Close() core.Errno { return h.close(func() { h.domain.users-- }) }
