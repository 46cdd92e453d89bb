package verbs

import (
	"testing"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/netio"
	"github.com/fabric/fabric/verify/vmtest"
)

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
