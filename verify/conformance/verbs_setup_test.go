//go:build linux && cgo

package conformance

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/vmtest"
)

func testDiscover(t *testing.T, r rig) {
	f, protocol, datagrams := open(t, fabric.Config{}), "RoCE", 2
	if r.driver == vmtest.SIW {
		protocol, datagrams = "iWARP", 0
	}
	for _, end := range []vmtest.End{r.near, r.far} {
		found := must(f.Discover(fabric.Hints{Transport: "verbs", Type: fabric.Connected, Interface: end.Netdev}))
		wantEqual(t, "offers on "+end.Netdev, len(found), 1)
		info := found[0]
		check(t, info.Unavailable)
		wantEqual(t, "device, protocol and port", [3]any{info.Device, info.Protocol, info.Port}, [3]any{end.NIC, protocol, 1})
		wantEqual(t, "it has its address", slices.Contains(info.Addrs, end.Addr), true)
	}
	wantEqual(t, "offers of datagrams", len(must(f.Discover(fabric.Hints{Transport: "verbs", Type: fabric.Datagram}))), datagrams)
}

// Each side takes the other for libfabric's verbs provider.
func testPlainPeer(t *testing.T, r rig) {
	const longest = 100 << 10
	ctx := testContext(t)
	client, server := r.connect(t, fabric.Config{Plain: true, RDMA: fabric.RDMAConfig{MaxPlainMessage: longest}})
	wantEqual(t, "version", client.Info().Version, 0)
	wantWorking(t, client.Conn, server.Conn)
	for _, size := range []int{0, 1, 20_000, longest} {
		client.post(t, fabric.Op{Kind: fabric.Send, Buf: pattern(size, size)})
		server.wantMessage(t, pattern(size, size))
		client.takeOK(t, 1)
	}
	wantErr(t, client.Send(ctx, make([]byte, longest+1)), fabric.ErrLimit, fabric.ErrNotExecuted)
	check(t, client.Send(ctx, []byte("last")))
	check(t, client.Shutdown(ctx))
	server.wantMessage(t, []byte("last"))
	wantErr(t, errOf(server.Recv(ctx, nil)), fabric.ErrShutdown)
}

func testIWARPNeedsItsScheme(t *testing.T, r rig) {
	use(t, path{host: r.near.Addr.String(), transport: "tcp"})
	client, server := connect(t, fabric.Config{})
	wantNamed(t, client.Info().Fallback, errors.ErrUnsupported, "rdma://")
	wantWorking(t, client.Conn, server.Conn)
	wantErr(t, errOf(client.fabric.Endpoint(testContext(t), at(r.near, 0), fabric.EndpointOptions{Datagram: true})), errors.ErrUnsupported)
}

func testOverrides(t *testing.T, r rig) {
	ipv4, absent := 1, 9
	for name, c := range map[string]struct {
		cfg              fabric.RDMAConfig
		host             string
		device, fallback string
	}{
		"none":      {device: r.near.NIC + " port 1 GID 1"},
		"device":    {cfg: fabric.RDMAConfig{Device: r.far.NIC, Port: 1, GID: &ipv4}, device: r.far.NIC + " port 1 GID 1"},
		"loopback":  {cfg: fabric.RDMAConfig{Device: r.far.NIC}, host: "127.0.0.1", device: r.far.NIC},
		"no device": {cfg: fabric.RDMAConfig{Device: "absent0"}, fallback: "absent0"},
		"no port":   {cfg: fabric.RDMAConfig{Port: 2}, fallback: "port 2"},
		"no GID":    {cfg: fabric.RDMAConfig{GID: &absent}, fallback: "GID 9"},
	} {
		t.Run(name, func(t *testing.T) {
			p := r.probed(false)
			if c.host != "" {
				p.host = c.host
			}
			if c.fallback != "" {
				p.transport = "tcp"
			}
			use(t, p)
			client, server := connect(t, fabric.Config{RDMA: c.cfg})
			for _, info := range []fabric.ConnInfo{client.Info(), server.Info()} {
				if c.fallback != "" {
					wantNamed(t, info.Fallback, errors.ErrUnsupported, c.fallback)
				} else if got := fmt.Sprint(info.Device, " port ", info.Port, " GID ", info.GID); !strings.HasPrefix(got, c.device) {
					t.Errorf("the device is %q, want %q", got, c.device)
				}
			}
			wantWorking(t, client.Conn, server.Conn)
		})
	}
	t.Run("off", func(t *testing.T) {
		use(t, path{host: r.near.Addr.String(), transport: "tcp"})
		client, server := join(t, newSide(t, fabric.Config{}), newSide(t, fabric.Config{RDMA: fabric.RDMAConfig{Off: true}}))
		wantNamed(t, client.Info().Fallback, errors.ErrUnsupported, "does not offer")
		wantNamed(t, errOf(server.fabric.Dial(testContext(t), at(r.near, 7000), fabric.DialOptions{})), errors.ErrUnsupported, "Off")
	})
}

func testBlockedRDMA(t *testing.T, r rig) {
	r.across(t, fabric.Config{}, "verbs") // so that both ends know their neighbour, and only the probe can tell
	r.cut(t)
	client, server := r.across(t, fabric.Config{}, "tcp")
	wantNamed(t, client.Info().Fallback, fabric.ErrUnreachable, "may be blocked")
	wantNamed(t, server.Info().Fallback, errors.ErrUnsupported, "may be blocked")
	wantWorking(t, client.Conn, server.Conn)
}

// The cable drops what exceeds the smaller MTU, so both ends must keep to that.
func testUnequalMTUs(t *testing.T, r rig) {
	// Soft-RoCE spins if the MTU falls under a live queue pair.
	vmtest.Exec(t, "ip", "link", "set", r.far.Netdev, "mtu", "1500")
	t.Cleanup(func() { vmtest.Exec(t, "ip", "link", "set", r.far.Netdev, "mtu", "4200") })
	client, server := r.across(t, fabric.Config{}, "verbs")
	mtu := func(end vmtest.End) int {
		return must(client.fabric.Discover(fabric.Hints{Transport: "verbs", Interface: end.Netdev}))[0].MTU
	}
	wantEqual(t, "MTUs", [2]int{mtu(r.near), mtu(r.far)}, [2]int{4096, 1024})
	want := client.register(t, pattern(1, 100<<10))
	key := server.expose(t, make([]byte, len(want))).Key()
	check(t, client.Write(testContext(t), key, 0, want))
	client.wantMemory(t, key, want)
}

func testDatagrams(t *testing.T, r rig) {
	opts := fabric.EndpointOptions{Datagram: true}
	a, b := stationAt(t, fabric.Config{}, at(r.near, 0), opts), stationAt(t, fabric.Config{}, at(r.far, 0), opts)
	for _, size := range []int{0, 1, fabric.MaxDatagram} {
		for _, ends := range [][2]station{{a, b}, {b, a}} {
			buf := make([]byte, size)
			check(t, ends[0].Send(a.ctx, ends[1].Addr(), pattern(size, size)))
			done := ends[1].do(fabric.Op{Kind: fabric.Recv, Buf: buf})
			wantEqual(t, "sender", done.Addr, ends[0].Addr())
			wantSame(t, "datagram", buf[:done.N], pattern(size, size))
		}
	}
	wantEqual(t, "the NIC was used", a.fabric.Stats().Doorbells > 0, true)

	l := must(b.fabric.Listen(b.ctx, r.far.Addr.String()+":0", fabric.ListenOptions{UDP: true}))
	rejected := a.Send(a.ctx, l.Addr(), nil)
	wantErr(t, rejected, fabric.ErrRejected, fabric.ErrNotExecuted)

	// The handshake succeeds, and then this side finds no way to the peer's GID.
	linkLocal := 0
	c := stationAt(t, fabric.Config{RDMA: fabric.RDMAConfig{Device: r.far.NIC, GID: &linkLocal}}, at(r.near, 0), opts)
	local := a.Send(a.ctx, c.Addr(), nil)
	wantNamed(t, local, fabric.ErrNotExecuted, "address handle")
	wantNot(t, local, fabric.ErrRejected)
	a.tell(b, "unharmed")
}
