package drills

import (
	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
)

// An oddKernel differs from the simulator's in one way that bears on shared memory.
type oddKernel struct {
	core.SharedSys
	oddity  string
	refused *int // counts the sockets that take no more descriptors
}

func (k oddKernel) StrictOvercommit() bool { return k.oddity == "strict" }

func (k oddKernel) User() uint32 {
	return map[string]uint32{"stranger": 1, "nobody": 65534}[k.oddity]
}

func (k oddKernel) PeerUser(core.FD) (uint32, core.Errno) {
	return map[string]uint32{"nobody": 65534}[k.oddity], 0
}

func (k oddKernel) Seal(fd core.FD) core.Errno {
	if k.oddity == "unsealed" {
		return 0
	}
	return k.SharedSys.Seal(fd)
}

func (k oddKernel) OrdinaryPages(core.FD) (bool, core.Errno) { return k.oddity != "huge", 0 }

func (k oddKernel) Resize(fd core.FD, size int) core.Errno {
	return k.SharedSys.Resize(fd, size+map[string]int{"oversized": 4 << 10}[k.oddity])
}

func (k oddKernel) SendFD(fd core.FD, token []byte, passed core.FD) (int, core.Errno) {
	switch k.oddity {
	case "forger":
		token = make([]byte, len(token))
	case "empty-handed":
		return k.UnixSend(fd, token)
	}
	return k.SharedSys.SendFD(fd, token, passed)
}

func (k oddKernel) RefuseFDs(fd core.FD) {
	*k.refused++
	k.SharedSys.RefuseFDs(fd)
}

// sharing requires that memory is shared only where that is safe. Otherwise the connection stays on TCP, and says why.
func (d *drill) sharing() {
	var kernels [2]oddKernel
	var configs [2]fabric.Config
	for host := range kernels {
		change := func(seams *core.Host) { kernels[host].SharedSys, seams.Shared = seams.Shared, &kernels[host] }
		configs[host] = fabric.Config{Host: tappedHost{d.hosts[host], change}, Loops: 1, MaxSharedMemory: 64 << 10}
	}
	a, l := d.open(0, configs[0]), d.listen(d.open(1, configs[1]), fabric.ListenOptions{})
	for _, c := range []struct{ dialer, listener, why string }{
		{"", "", ""}, {"strict", "", "overcommit"}, {"", "strict", "overcommit"},
		{"stranger", "", "has not come"}, {"", "stranger", "different users"}, {"", "nobody", "65534"},
		{"", "unsealed", "not sealed"}, {"huge", "", "ordinary pages"}, {"", "oversized", "too small"},
		{"", "forger", "has not come"}, {"", "empty-handed", "out of descriptors"},
	} {
		refused := 0
		for host, oddity := range []string{c.dialer, c.listener} {
			kernels[host].oddity, kernels[host].refused = oddity, &refused
		}
		near, far := d.connect(a, "", l, fabric.AcceptOptions{})
		requireTransport(near, "shm", c.why)
		requireTransport(far, "shm", c.why)
		require(c.why != "" || refused == 2, "only %d ends of a link refuse descriptors", refused)
		d.exchange(near, far)
		near.Abort()
		far.Abort()
	}
}
