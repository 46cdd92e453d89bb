package verbs

import (
	"net/netip"
	"testing"

	"github.com/fabric/fabric/internal/core"
)

func TestDAPLTakesTheFirstGIDOfItsPort(t *testing.T) {
	interfaces := []core.Interface{interfaceWith("eth0", "10.9.0.1"), interfaceWith("net2", "10.2.0.5")}
	down := roceRow("down", 0, core.GIDRoCEv2, "fe80::4", "net0")
	down.port.State = core.PortDown
	all := []attachment{
		down,
		roceRow("a", 4, core.GIDRoCEv1, "fe80::5", "net1"), roceRow("a", 5, core.GIDRoCEv2, "10.1.0.5", "net1"),
		roceRow("b", 0, core.GIDRoCEv1, "fe80::6", "net2"), roceRow("b", 3, core.GIDRoCEv2, "10.2.0.5", "net2"),
	}
	for name, c := range map[string]struct {
		local string
		want  core.RDMAChoice
		nic   string
		gid   int
	}{
		"the port with the address": {local: "10.2.0.5", nic: "b"},
		"else the first that is up": {local: "10.9.0.1", nic: "a", gid: 4},
		"a device that is named":    {local: "10.2.0.5", want: core.RDMAChoice{Device: "a"}, nic: "a", gid: 4},
		"a GID that is named":       {local: "10.2.0.5", want: core.RDMAChoice{GID: 3, HasGID: true}, nic: "b", gid: 3},
	} {
		got, err := chooseForDAPL(all, interfaces, netip.MustParseAddr(c.local), c.want)
		if err != nil || got.nic != c.nic || got.gid.Index != c.gid {
			t.Errorf("%s: got %v and %v, want GID %d of %s", name, got, err, c.gid, c.nic)
		}
	}
	if _, err := chooseForDAPL(all, interfaces, netip.MustParseAddr("10.2.0.5"), core.RDMAChoice{Device: "c"}); err == nil {
		t.Error("a device that is named and missing was replaced by another")
	}
}
