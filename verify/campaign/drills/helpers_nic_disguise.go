package drills

import (
	"slices"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/internal/core"
)

// A disguise makes a NIC report other tables and events than it has. Each function that is set changes one answer of the NIC's.
type disguise struct {
	info func(*core.NICInfo)
	gid  func(*core.GIDEntry)
	port func(*core.PortInfo)
	news []core.NICEvent // come before the NIC's own
	twin bool            // it is also listed on another network, under a name that sorts first
}

// disguised returns one of the drill's hosts with its NIC in a disguise, which the drill may change later.
func (d *drill) disguised(host int, as *disguise) fabric.Host {
	return tappedHost{d.hosts[host], func(seams *core.Host) {
		wrapDevice(seams, func(device core.Device) core.Device { return disguisedDevice{device, as} })
	}}
}

func onAnotherNetwork(e *core.GIDEntry) { e.Netdev, e.GID[10] = "other0", e.GID[10]^0xf0 }

// These pass each call on, and apply a disguise to its answer.
type (
	disguisedDevice struct {
		core.Device
		as *disguise
	}
	disguisedNIC struct {
		core.NIC
		as *disguise
	}
)

func (v disguisedDevice) List() ([]string, core.Errno) {
	names, errno := v.Device.List()
	if v.as.twin {
		names = append(slices.Clip(names), "elsewhere")
	}
	return names, errno
}

func (v disguisedDevice) Open(name string) (core.NIC, core.Errno) {
	nic, errno := v.Device.Open("sim0")
	if name != "sim0" {
		return disguisedNIC{nic, &disguise{gid: onAnotherNetwork}}, errno
	}
	return disguisedNIC{nic, v.as}, errno
}

func (n disguisedNIC) Query() (core.NICInfo, core.Errno) {
	info, errno := n.NIC.Query()
	if n.as.info != nil {
		n.as.info(&info)
	}
	return info, errno
}

func (n disguisedNIC) GIDs() ([]core.GIDEntry, core.Errno) {
	gids, errno := n.NIC.GIDs()
	for i := 0; i < len(gids) && n.as.gid != nil; i++ {
		n.as.gid(&gids[i])
	}
	return gids, errno
}

func (n disguisedNIC) Port(number uint8) (core.PortInfo, core.Errno) {
	port, errno := n.NIC.Port(number)
	if n.as.port != nil {
		n.as.port(&port)
	}
	return port, errno
}

func (n disguisedNIC) NextEvent() (event core.NICEvent, _ core.Errno) {
	if len(n.as.news) == 0 {
		return n.NIC.NextEvent()
	}
	event, n.as.news = n.as.news[0], n.as.news[1:]
	return event, 0
}
