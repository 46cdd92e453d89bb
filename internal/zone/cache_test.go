package zone

import (
	"net"
	"net/netip"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

func TestInterfacesAreListedRarelyAndNotStaleForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		interfaces, listings := []net.Interface{{Index: 4321, Name: "eth0"}}, 0
		c := cache{list: func() ([]net.Interface, error) {
			listings++
			return interfaces, nil
		}}
		want := func(name string, index uint32, wantListings int) {
			t.Helper()
			if got, _ := c.index(name); got != index || listings != wantListings {
				t.Fatalf("%s is %d after %d listings, want %d after %d", name, got, listings, index, wantListings)
			}
		}
		want("eth0", 4321, 1)
		want("missing", 0, 2)
		ip := netip.MustParseAddr("fe80::1")
		if allocs := testing.AllocsPerRun(100, func() { c.index(ip.WithZone(c.name(4321)).Zone()) }); allocs > 0 {
			t.Errorf("%v allocations for a known zone", allocs)
		}
		want("missing", 0, 2)

		interfaces = []net.Interface{{Index: 5, Name: "eth0"}, {Index: 6, Name: "new"}}
		want("new", 6, 3)
		interfaces = []net.Interface{{Index: 7, Name: "eth0"}}
		time.Sleep(maxAge)
		want("eth0", 7, 4)

		for i := range 10 * maxMisses {
			c.index("stranger" + strconv.Itoa(i))
		}
		want("eth0", 7, 3+maxMisses)
	})
}
