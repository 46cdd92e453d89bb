package sim

import "net/netip"

// DefaultSources implements core.Runtime. A host reaches every other through eth0.
func (p *program) DefaultSources() []netip.Addr { return p.host.machine.Addrs() }
