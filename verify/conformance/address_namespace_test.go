//go:build linux

package conformance

import (
	"net"
	"net/netip"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/netns"
)

// isolated reports whether t runs in a network namespace of its own, where eth0 has a
// carrier and no address. If not, it runs t again in one.
func isolated(t *testing.T) bool {
	if len(childPart()) > 0 {
		shell(t, "ip address flush dev eth0")
		return true
	}
	wantPassed(t, playOn(t, netns.Bridge(t, 1)[0], t.Name(), fabric.Config{}))
	return false
}

// shell changes the namespace of an isolated test.
func shell(t *testing.T, script string) {
	t.Helper()
	if out, err := exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
}

func sysctl(t *testing.T, name, value string) {
	t.Helper()
	check(t, os.WriteFile("/proc/sys/net/"+name, []byte(value), 0))
}

// awaitCarrier waits for the kernel, which notes a change of carrier up to a second late.
func awaitCarrier(t *testing.T, name string, want bool) {
	t.Helper()
	eventually(t, "the carrier of "+name+" has changed", func() bool {
		return must(net.InterfaceByName(name)).Flags&net.FlagRunning != 0 == want
	})
}

// acceptAll accepts until l closes. A failure shows as the dialer's.
func acceptAll(t *testing.T, l *fabric.Listener) *fabric.Listener {
	ctx := testContext(t)
	go func() {
		for r, err := l.Next(ctx); err == nil; r, err = l.Next(ctx) {
			_, _ = r.Accept(ctx, fabric.AcceptOptions{})
		}
	}()
	return l
}

func TestRoutesAndBindsFailWithAKind(t *testing.T) {
	if !isolated(t) {
		return
	}
	shell(t, `ip address add 10.7.0.2/24 dev eth0
		ip route add prohibit 10.1.0.0/16; ip route add blackhole 10.2.0.0/16; ip route add unreachable 10.3.0.0/16
		nft 'add table inet wall; add chain inet wall out { type filter hook output priority 0; }; add rule inet wall out udp dport 9 drop'`)
	sysctl(t, "ipv6/conf/all/disable_ipv6", "1")
	s := stationAt(t, fabric.Config{}, ":0", fabric.EndpointOptions{Datagram: true})
	for addr, errno := range map[string]error{
		"10.1.0.1:1": syscall.EACCES, "10.2.0.1:1": syscall.EINVAL, "10.3.0.1:1": syscall.EHOSTUNREACH, "[::1]:1": syscall.EADDRNOTAVAIL,
	} {
		wantErr(t, errOf(s.fabric.Dial(s.ctx, addr, fabric.DialOptions{})), fabric.ErrUnreachable, errno)
		wantErr(t, s.Send(s.ctx, must(s.fabric.Resolve(s.ctx, addr)), nil), fabric.ErrUnreachable, fabric.ErrNotExecuted)
	}
	wantErr(t, s.Send(s.ctx, must(s.fabric.Resolve(s.ctx, "127.0.0.1:9")), nil), fabric.ErrUnreachable, syscall.EPERM)
	wantErr(t, errOf(s.fabric.Listen(s.ctx, "10.7.0.3:0", fabric.ListenOptions{})), fabric.ErrInvalid, syscall.EADDRNOTAVAIL)

	l := acceptAll(t, must(s.fabric.Listen(s.ctx, "127.0.0.1:7471", fabric.ListenOptions{})))
	wantErr(t, errOf(s.fabric.Listen(s.ctx, l.Addr().String(), fabric.ListenOptions{})), fabric.ErrSystem, syscall.EADDRINUSE)
	sysctl(t, "ipv4/ip_local_port_range", "20000 20001")
	for range 2 {
		must(s.fabric.Dial(s.ctx, l.Addr().String(), fabric.DialOptions{}))
	}
	wantNamed(t, errOf(s.fabric.Dial(s.ctx, l.Addr().String(), fabric.DialOptions{})), fabric.ErrLimit, "out of local ports")
	wantNamed(t, errOf(s.fabric.Listen(s.ctx, ":0", fabric.ListenOptions{})), fabric.ErrLimit, "out of local ports")
}

func TestSelfConnectLeavesThePortFree(t *testing.T) {
	if !isolated(t) {
		return
	}
	sysctl(t, "ipv4/ip_local_port_range", "40000 40000") // so every dial connects to itself
	ctx, f := testContext(t), open(t, fabric.Config{})
	for _, addr := range []string{"127.0.0.1:40000", "[::1]:40000", "0.0.0.0:40000"} {
		wantErr(t, errOf(f.Dial(ctx, addr, fabric.DialOptions{})), fabric.ErrRefused)
		l, err := f.Listen(ctx, addr, fabric.ListenOptions{})
		check(t, err)
		check(t, l.Close())
	}
}

func TestWildcardAdvertisesWhatPeersReach(t *testing.T) {
	if !isolated(t) {
		return
	}
	ctx, f := testContext(t), open(t, fabric.Config{})
	want := func(advertise, ip string) {
		t.Helper()
		ep, err := f.Endpoint(ctx, ":0", fabric.EndpointOptions{Advertise: advertise})
		check(t, err)
		wantEqual(t, "the address for "+advertise, ep.Addr().AddrPort().Addr().String(), ip)
	}
	wantRefusal := func(advertise string, kind error, words string) {
		t.Helper()
		wantNamed(t, errOf(f.Endpoint(ctx, ":0", fabric.EndpointOptions{Advertise: advertise})), kind, words)
	}
	wantRefusal("eth9", fabric.ErrUnreachable, "neither an interface") // first, while no route leads to a name server
	shell(t, `for pair in eth1 guest idle; do ip link add $pair up type veth peer name $pair-far; done
		ip link set eth1-far up; ip link set guest-far up
		ip link add docker0 up type bridge; ip link set guest master docker0; ip address add 172.17.0.1/16 dev docker0
		ip address add 10.9.0.1/24 dev idle
		ip address add fd00::2/64 dev eth0 nodad`)
	for _, name := range []string{"eth0", "eth1", "docker0"} {
		awaitCarrier(t, name, true)
	}
	awaitCarrier(t, "idle", false)
	want("", "fd00::2") // with no default route, neither a busy docker0 nor an idle link counts

	shell(t, `ip address add fd01::2/64 dev eth1 nodad; ip address add fd01::3/64 dev eth1 nodad preferred_lft 0`)
	wantRefusal("", fabric.ErrInvalid, "set EndpointOptions.Advertise")
	shell(t, `ip route add default via fd01::1`)
	want("", "fd01::2")

	shell(t, `ip address add 10.6.0.2/24 dev eth0; ip address add 10.7.0.2/24 dev eth0; ip address add 10.7.0.3/24 dev eth0
		ip address add 10.8.0.2/24 dev eth1
		ip route add default via 10.9.0.9 metric 1; ip route add default via 10.7.0.1 metric 2; ip route add default via 10.8.0.1 metric 3`)
	want("", "10.7.0.2")
	for advertise, ip := range map[string]string{
		"eth0": "10.7.0.2", "eth1": "10.8.0.2", "docker0:7471": "172.17.0.1", "lo": "127.0.0.1",
		"10.0.0.0/8": "10.7.0.2", "10.8.0.0/16:7471": "10.8.0.2", "10.7.0.3/24": "10.7.0.3", "fd00::/16": "fd00::2",
	} {
		want(advertise, ip)
	}
	want(" eth1\n", "10.8.0.2")
	wantRefusal("192.168.0.0/16", fabric.ErrInvalid, "the prefix 192.168.0.0/16 has none")
	wantRefusal("10.0.0.0/33", fabric.ErrInvalid, "is not a prefix")
	wantNamed(t, errOf(f.Endpoint(ctx, "10.8.0.2:0", fabric.EndpointOptions{Advertise: "eth0"})), fabric.ErrInvalid, "the interface eth0 has none")

	shell(t, `ip route flush default; ip route add default via 10.7.0.1 src 10.7.0.3`)
	want("", "10.7.0.3")
	shell(t, `ip route replace default nexthop via 10.8.0.1 nexthop via 10.7.0.1`)
	want("", "10.8.0.2")
	shell(t, `ip route flush default`)
	wantRefusal("10.0.0.0/8", fabric.ErrInvalid, "on several interfaces")
}

func TestUDPAnswersComeFromTheDialledAddress(t *testing.T) {
	if !isolated(t) {
		return
	}
	// Every answer would come from the dialer's own address if the kernel chose.
	shell(t, `ip address add 10.7.0.2/24 dev eth0; ip address add fd00::2/64 dev eth0 nodad; ip address add fe80::2/64 dev eth0 nodad
		ip address add fe80::3/64 dev eth0 nodad
		nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; }; add rule inet wall in udp sport 7471 ct state new drop'`)
	s := stationAt(t, fabric.Config{}, ":0", fabric.EndpointOptions{Datagram: true})
	for _, wildcard := range []string{":7471", "0.0.0.0:7471"} {
		l := acceptAll(t, must(s.fabric.Listen(s.ctx, wildcard, fabric.ListenOptions{UDP: true})))
		check(t, errOf(s.fabric.Dial(s.ctx, "127.0.0.2:7471", fabric.DialOptions{UDP: true})))
		check(t, l.Close())
	}
	for from, to := range map[string]string{"127.0.0.1": "127.0.0.2", "127.0.0.3": "10.7.0.2", "::1": "fd00::2", "fe80::2%eth0": "fe80::3%eth0"} {
		client := stationAt(t, fabric.Config{}, net.JoinHostPort(from, "0"), fabric.EndpointOptions{Datagram: true})
		dialled := fabric.AddrFrom(netip.AddrPortFrom(netip.MustParseAddr(to), s.Addr().AddrPort().Port()))
		check(t, client.Send(s.ctx, dialled, []byte("ping")))
		s.hear(client.Addr(), "ping")
		check(t, s.Send(s.ctx, client.Addr(), []byte("pong")))
		client.hear(dialled, "pong")
	}

	// A peer that has not spoken hears from the advertised address, for as long as the machine has that.
	stranger := stationAt(t, fabric.Config{}, "127.0.0.1:0", fabric.EndpointOptions{Datagram: true})
	s.tell(stranger, "first")
	shell(t, "ip address del 10.7.0.2/24 dev eth0")
	check(t, s.Send(s.ctx, stranger.Addr(), []byte("second")))
	stranger.hear(fabric.AddrFrom(netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), s.Addr().AddrPort().Port())), "second")
}

func TestAddressHasOneForm(t *testing.T) {
	if !isolated(t) {
		return
	}
	shell(t, `ip link add link0 index 4321 up type veth peer name far; ip link set far up
		ip address add fe80::2/64 dev link0 nodad; ip address add fe80::3/64 dev link0 nodad`)
	awaitCarrier(t, "link0", true)
	ctx, f := testContext(t), open(t, fabric.Config{})
	for canonical, spellings := range map[string][]string{
		"[fe80::2%link0]:1": {"[fe80::2%link0]:1", "[fe80::2%4321]:1", "[FE80::2%04321]:1"},
		"[fe80::2%99]:1":    {"[fe80::2%099]:1"},
		"[fe80::2]:1":       {"[fe80::2%0]:1"},
		"[fd00::2]:1":       {"[fd00::2%link0]:1", "[fd00::2%4321]:1"},
		"169.254.0.1:1":     {"[::ffff:169.254.0.1]:1", "[::ffff:169.254.0.1%link0]:1"},
	} {
		for _, spelling := range spellings {
			raw := netip.MustParseAddrPort(spelling)
			var text, stored fabric.Addr
			check(t, text.UnmarshalText([]byte(spelling)))
			body := must(raw.MarshalBinary())
			check(t, stored.UnmarshalBinary(append([]byte{1, 0, 0, byte(len(body))}, body...))) // format 1, lane 0
			for _, addr := range []fabric.Addr{stored, fabric.AddrFrom(raw), must(f.Resolve(ctx, spelling)), must(fabric.AddrFromSockaddr(text.Sockaddr()))} {
				wantEqual(t, spelling, addr, text)
			}
			wantEqual(t, spelling, text.String(), canonical)
		}
	}
	for _, datagram := range []bool{false, true} {
		a := stationAt(t, fabric.Config{}, "[fe80::2%4321]:0", fabric.EndpointOptions{Datagram: datagram})
		b := stationAt(t, fabric.Config{}, ":0", fabric.EndpointOptions{Datagram: datagram, Advertise: "fe80::3%link0"})
		a.tell(b, "there")
		b.tell(a, "and back")
	}
	c := stationAt(t, fabric.Config{}, ":0", fabric.EndpointOptions{Advertise: "fe80::3%link0"})
	c.tell(stationAt(t, fabric.Config{}, "[fe80::2%link0]:0", fabric.EndpointOptions{}), "from another source than its name")
}

func TestListenersOwnAddressCanBeDialled(t *testing.T) {
	if !isolated(t) {
		return
	}
	ctx, f := testContext(t), open(t, fabric.Config{})
	for _, ipv6Off := range []string{"0", "1"} {
		sysctl(t, "ipv6/conf/all/disable_ipv6", ipv6Off)
		for _, wildcard := range []string{":0", "0.0.0.0:0", "[::]:0"} {
			addr := acceptAll(t, must(f.Listen(ctx, wildcard, fabric.ListenOptions{UDP: true}))).Addr().String()
			for _, udp := range []bool{false, true} {
				conn, err := f.Dial(ctx, addr, fabric.DialOptions{UDP: udp})
				check(t, err)
				wantEqual(t, addr+" leads to loopback", conn.RemoteAddr().AddrPort().Addr().IsLoopback(), true)
			}
		}
	}
	wantEqual(t, "attempts in vain", f.Stats().DialRetries, 0)
}
