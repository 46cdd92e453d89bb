package verbs

import (
	"net/netip"
	"slices"

	"github.com/fabric/fabric/internal/core"
)

func (d *driver) NewDAPLPair(local netip.Addr, psn uint32, sharing core.Sharing, done func(core.QueuePair, *core.Error)) {
	d.newQueuePair(&strand{driver: d}, done, func(p *queuePair) *core.Error {
		p.info.Addr.PSN = psn
		at, err := d.stack.attach(func(all []attachment, interfaces []core.Interface) (attachment, *core.Error) {
			return chooseForDAPL(all, interfaces, local, d.stack.want)
		})
		if err != nil {
			return err
		}
		return d.initialize(p, at, core.RC, sharing)
	})
}

// chooseForDAPL is choose for a peer that always uses the first GID of its port, which on RoCE is the
// link-local one. No other of ours could reach that. DAPL's sockets often run over a network of their own,
// so if no port has the address, the first that is active will do.
func chooseForDAPL(all []attachment, interfaces []core.Interface, local netip.Addr, want core.RDMAChoice) (attachment, *core.Error) {
	at, err := choose(all, interfaces, local, want)
	if err != nil && err.Code == core.Unsupported {
		i := slices.IndexFunc(all, func(a attachment) bool {
			return a.suits(want) && a.transport == core.TransportIB && a.port.State == core.PortActive
		})
		if i >= 0 {
			at, err = all[i], nil
		}
	}
	switch {
	case err != nil:
		return at, err
	case at.transport == core.TransportIWARP:
		return at, core.ErrDAPLDevice
	case want.HasGID:
		return at, nil
	}
	for _, a := range all {
		if a.nic == at.nic && a.gid.Port == at.gid.Port && a.gid.Index < at.gid.Index {
			at = a
		}
	}
	return at, nil
}
