//go:build linux && cgo

package rdmacore

import (
	"errors"
	"net"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/verify/cmdtest"
)

func TestMissingLibraryIsNamed(t *testing.T) {
	for library, load := range map[string]func(string) *core.Error{"libibverbs": loadVerbs, "librdmacm": loadCM} {
		err := load("libabsent.so.1")
		if err == nil || err.Code != core.Unsupported || !strings.Contains(err.Detail, library) || !strings.Contains(err.Detail, "libabsent") {
			t.Errorf("loading %s from a file that does not exist: %v", library, err)
		}
	}
}

func TestNetdevOf(t *testing.T) {
	infiniBand := netip.MustParseAddr("fe80::2:c903:1:2345").As16()
	interfaces := []net.Interface{
		{Index: 1, Name: "lo"},
		{Index: 2, Name: "eth0", HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, 1}},
		{Index: 3, Name: "ib0", HardwareAddr: append(net.HardwareAddr{0x80, 0, 2, 8}, infiniBand[:]...)},
		{Index: 4, Name: "ib0.8001", HardwareAddr: append(net.HardwareAddr{0x80, 0, 2, 9}, infiniBand[:]...)},
	}
	for _, c := range []struct {
		gid   core.GID
		index int
		want  string
	}{
		{infiniBand, 2, "eth0"},
		{infiniBand, 9, ""},
		{infiniBand, 0, "ib0 ib0.8001"},
		{core.GID{2, 0, 0, 0, 0, 1}, 0, "eth0"},
		{core.GID{2, 0, 0, 0, 0, 2}, 0, ""},
	} {
		if got := strings.Join(netdevsOf(c.gid, c.index, interfaces), " "); got != c.want {
			t.Errorf("GID %x with index %d is on %q, want %q", c.gid, c.index, got, c.want)
		}
	}
}

func TestSettingsAreReadAsTheKernelWritesThem(t *testing.T) {
	sys := fstest.MapFS{
		"kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_tos": {Data: []byte("106\n")},
		"class/net/ib0.8001/pkey":                               {Data: []byte("0x8001\n")},
	}
	got := [4]int{
		int(defaultTrafficClass(sys, "mlx5_0", 1)), int(defaultTrafficClass(sys, "mlx5_0", 2)),
		int(partitionOf(sys, "ib0.8001")), int(partitionOf(sys, "eth0")),
	}
	if want := [4]int{106, 0, 0x8001, 0}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSockaddrRoundTrip(t *testing.T) {
	for _, text := range []string{"192.0.2.1:7471", "[2001:db8::1]:1", "[fe80::1%7]:65535"} {
		if want := netip.MustParseAddrPort(text); addrOf(sockaddrOf(want)) != want {
			t.Errorf("%v came back as %v", want, addrOf(sockaddrOf(want)))
		}
	}
}

func TestMissingDeviceIsNamed(t *testing.T) {
	if nics, _ := filepath.Glob("/sys/class/infiniband/*"); len(nics) > 0 {
		t.Skip("this machine has an RDMA device")
	}
	if err := verbsLoaded(); err != nil {
		cmdtest.Skip(t, errors.New(err.Detail))
	}
	if _, err := Load(); err == nil || !strings.Contains(err.Detail, "no RDMA device") {
		t.Errorf("got %v", err)
	}
}
