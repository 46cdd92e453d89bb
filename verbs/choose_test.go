package verbs

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/netio"
	"github.com/fabric/fabric/verify/vmtest"
)

func roceRow(nic string, index int, version core.GIDType, ip, netdev string) attachment {
	return attachment{
		nic:  nic,
		port: core.PortInfo{State: core.PortActive, Link: core.LinkEthernet},
		gid:  core.GIDEntry{GID: netip.MustParseAddr(ip).As16(), Port: 1, Index: index, Type: version, Netdev: netdev},
	}
}

func infiniBandRow(port uint8, state core.PortState, netdev string) attachment {
	return attachment{
		nic:  "ib",
		port: core.PortInfo{State: state, Link: core.LinkInfiniBand, LID: uint16(port)},
		gid:  core.GIDEntry{Port: port, Netdev: netdev},
	}
}

func interfaceWith(name string, ips ...string) core.Interface {
	found := core.Interface{Name: name}
	for _, ip := range ips {
		found.Addrs = append(found.Addrs, netip.MustParseAddr(ip))
	}
	return found
}

func TestChoose(t *testing.T) {
	interfaces := []core.Interface{
		interfaceWith("eth0", "10.9.0.1"),
		interfaceWith("net1", "10.1.0.5", "fe80::5"),
		interfaceWith("net2", "10.2.0.5", "fe80::5", "fd00::5"),
		interfaceWith("ib1", "10.3.0.5"),
	}
	pod := []attachment{
		roceRow("a", 4, core.GIDRoCEv1, "fe80::5", "net1"), roceRow("a", 5, core.GIDRoCEv2, "fe80::5", "net1"),
		roceRow("a", 6, core.GIDRoCEv1, "10.1.0.5", "net1"), roceRow("a", 7, core.GIDRoCEv2, "10.1.0.5", "net1"),
	}
	two := slices.Concat(pod, []attachment{
		roceRow("b", 0, core.GIDRoCEv2, "fe80::5", "net2"), roceRow("b", 1, core.GIDRoCEv2, "fd00::5", "net2"),
		roceRow("b", 2, core.GIDRoCEv2, "10.2.0.5", "net2"), roceRow("b", 3, core.GIDRoCEv1, "10.2.0.5", "net2"),
	})
	down := roceRow("a", 7, core.GIDRoCEv2, "10.1.0.5", "net1")
	down.port.State = core.PortDown
	ib := []attachment{infiniBandRow(1, core.PortActive, ""), infiniBandRow(2, core.PortActive, "ib1")}
	iwarp := []attachment{roceRow("w", 0, core.GIDInfiniBand, "200:0:1::", "net1")}
	iwarp[0].transport = core.TransportIWARP

	for _, c := range []struct {
		name  string
		all   []attachment
		local string
		want  core.RDMAChoice
		gives string
	}{
		{"a table that starts at 4", pod, "10.1.0.5", core.RDMAChoice{}, "a port 1 GID 7 (RoCE v2)"},
		{"a mapped address", pod, "::ffff:10.1.0.5", core.RDMAChoice{}, "a port 1 GID 7"},
		{"only v1", pod[:3], "10.1.0.5", core.RDMAChoice{}, "a port 1 GID 6 (RoCE v1)"},
		{"v2 listed first", two, "10.2.0.5", core.RDMAChoice{}, "b port 1 GID 2"},
		{"IPv6", two, "fd00::5", core.RDMAChoice{}, "b port 1 GID 1"},
		{"a zone", two, "fe80::5%net2", core.RDMAChoice{}, "b port 1 GID 0"},
		{"an address of no NIC", two, "10.9.0.1", core.RDMAChoice{}, "error: no RDMA device has the address 10.9.0.1"},
		{"a port that is down", []attachment{down}, "10.1.0.5", core.RDMAChoice{}, "error: a port 1 is not active: its link is down"},
		{"no NIC", nil, "10.1.0.5", core.RDMAChoice{}, "error: there is no RDMA device"},

		{"a chosen GID", pod, "10.1.0.5", core.RDMAChoice{GID: 6, HasGID: true}, "a port 1 GID 6"},
		{"a chosen GID 0", two, "10.2.0.5", core.RDMAChoice{HasGID: true}, "b port 1 GID 0"},
		{"a chosen NIC", two, "10.9.0.1", core.RDMAChoice{Device: "b"}, "b port 1 GID 2"},
		{"a chosen port", ib, "10.3.0.5", core.RDMAChoice{Port: 1}, "ib port 1"},
		{"a GID that is not there", pod, "10.1.0.5", core.RDMAChoice{Device: "a", HasGID: true}, "error: there is no RDMA device a with GID 0"},

		{"IPoIB", ib, "10.3.0.5", core.RDMAChoice{}, "ib port 2 GID 0 (InfiniBand)"},
		{"InfiniBand beside Ethernet", ib, "10.9.0.1", core.RDMAChoice{}, "ib port 1"},
		{"the active port", []attachment{infiniBandRow(1, core.PortInit, ""), ib[1]}, "10.9.0.1", core.RDMAChoice{}, "ib port 2"},
		{"RoCE before unrelated InfiniBand", slices.Concat(ib, pod), "10.1.0.5", core.RDMAChoice{}, "a port 1 GID 7"},
		{"iWARP", iwarp, "10.1.0.5", core.RDMAChoice{}, "w port 1 GID 0 (iWARP)"},
		{"iWARP on another interface", iwarp, "10.9.0.1", core.RDMAChoice{}, "error: no RDMA device has"},
	} {
		chosen, err := choose(c.all, interfaces, netip.MustParseAddr(c.local), c.want)
		got := chosen.String()
		if err != nil {
			got = "error: " + err.Detail
		}
		if !strings.HasPrefix(got, c.gives) {
			t.Errorf("%s: got %q, want %q", c.name, got, c.gives)
		}
	}
}

func TestChooseAmongRealNICs(t *testing.T) {
	for driver, rest := range map[vmtest.Driver]string{vmtest.RXE: " port 1 GID 1 (RoCE v2)", vmtest.SIW: " port 1 GID 0 (iWARP)"} {
		vmtest.Run(t, driver, func(t *testing.T, ends [2]vmtest.End) {
			all := realAttachments(t)
			interfaces, err := netio.Runtime().Interfaces()
			if err != nil {
				t.Fatal(err)
			}
			for _, end := range ends {
				if got, err := choose(all, interfaces, end.Addr, core.RDMAChoice{}); err != nil || got.String() != end.NIC+rest {
					t.Errorf("%v is on %v (%v), want %s", end.Addr, got, err, end.NIC+rest)
				}
			}
		})
	}
}

func realAttachments(t *testing.T) (all []attachment) {
	device, err := System()
	if err != nil {
		t.Fatal(err)
	}
	names, errno := device.List()
	if errno != 0 {
		t.Fatal(errno.Name())
	}
	for _, name := range names {
		nic, errno := device.Open(name)
		if errno != 0 {
			t.Fatal(errno.Name())
		}
		found, errno := attachmentsOf(name, nic)
		if closed := nic.Close(); errno != 0 || closed != 0 {
			t.Fatalf("%s: query %s, close %s", name, errno.Name(), closed.Name())
		}
		all = append(all, found...)
	}
	return all
}
