package main

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/fabric/fabric/cmd/fabric/internal/check"
	"github.com/fabric/fabric/verify/cmdtest"
	"github.com/fabric/fabric/verify/vmtest"
)

// A cable joins the two devices of a virtual machine. Clients are at its near end.
type cable struct {
	near, far vmtest.End
	protocol  string
}

func TestVerbs(t *testing.T) {
	cmdtest.Fabric(t) // built outside the machine
	vmtest.Run(t, vmtest.RXE, func(t *testing.T, ends [2]vmtest.End) {
		c := newCable(t, ends, "RoCE")
		t.Run("info", c.info)
		t.Run("rdma_cm", c.throughCM)
		t.Run("one port for all", c.onePortForAll)
		t.Run("chosen device", c.chosenDevice)
		t.Run("blocked", c.blocked)
		t.Run("pingpong", c.pingpong)
	})
	vmtest.Run(t, vmtest.SIW, func(t *testing.T, ends [2]vmtest.End) {
		c := newCable(t, ends, "iWARP")
		t.Run("info", c.info)
		t.Run("rdma_cm", c.throughCM)
		t.Run("plain address", c.plainOnIWARP)
		t.Run("pingpong", c.pingpong)
	})
}

func newCable(t *testing.T, ends [2]vmtest.End, protocol string) cable {
	// Without this, a client that binds no address would take the server's.
	ip(t, "rule add pref 0 iif lo to "+ends[1].Addr.String()+" lookup 1")
	return cable{ends[0], ends[1], protocol}
}

func ip(t *testing.T, args string) {
	t.Helper()
	vmtest.Exec(t, "ip", strings.Fields(args)...)
}

// patient is command for an emulated machine, which can stall for seconds.
func patient(t *testing.T, args string) cmdtest.Command {
	t.Helper()
	return command(t, args).With("--peer-timeout", "1m")
}

func (c cable) serve(t *testing.T, scheme string) (*cmdtest.Process, string) {
	t.Helper()
	return cmdtest.ServeOn(t, command(t, ""), scheme+c.far.Addr.String()+":0", "--peer-timeout", "1m")
}

func (c cable) info(t *testing.T) {
	text := run(t, command(t, "info"), 0, "tcp connected\n", "verbs connected\n").Stdout
	var got, wanted []string
	for _, end := range []vmtest.End{c.near, c.far} {
		if line := fmt.Sprintf("%s port 1 (%s) on %s, MTU", end.NIC, c.protocol, end.Netdev); !strings.Contains(text, line) {
			t.Errorf("want %q in:\n%s", line, text)
		}
		wanted = append(wanted, fmt.Sprint(end.NIC, " 1 ", c.protocol, " ", end.Netdev, " ", end.Addr))
	}
	for text := range strings.Lines(run(t, command(t, "info --json --transport verbs --type connected"), 0).Stdout) {
		var line struct {
			Device, Protocol, Interface string
			Port                        int
			Addrs                       []netip.Addr
		}
		must(t, json.Unmarshal([]byte(text), &line))
		for _, addr := range slices.DeleteFunc(line.Addrs, netip.Addr.Is6) {
			got = append(got, fmt.Sprint(line.Device, " ", line.Port, " ", line.Protocol, " ", line.Interface, " ", addr))
		}
	}
	slices.Sort(got)
	if !slices.Equal(got, wanted) {
		t.Errorf("got the devices %q; want %q", got, wanted)
	}
}

// checkOnVerbs wants the device to have done the check's reads and writes.
func (c cable) checkOnVerbs(t *testing.T, addr string) {
	t.Helper()
	r := run(t, patient(t, "check "+addr), 0, "over verbs on "+c.near.NIC, "are linearizable", "works over verbs\n")
	moved := regexp.MustCompile(`moved (\d+) bytes for this side without a copy\n`).FindStringSubmatch(r.Stdout)
	if moved == nil {
		t.Fatalf("want no failed registration from %v", r)
	}
	if n, err := strconv.Atoi(moved[1]); err != nil || n < 3*check.MaxSize {
		t.Errorf("want the longest message, write and read to be moved without a copy: %v", r)
	}
}

type linkLine struct {
	Transport, Device, Fallback string
	Port, GID                   int
	Ops, Size                   uint64
	DirectBytes                 uint64 `json:"direct_bytes"`
}

func benchOnce(t *testing.T, args string) (line linkLine) {
	t.Helper()
	r := run(t, patient(t, "bench --json --test latency --op read --size 128k --duration 1ms "+args), 0)
	must(t, json.Unmarshal([]byte(r.Stdout), &line))
	return line
}

func benchOnVerbs(t *testing.T, args, device string) {
	t.Helper()
	if got := benchOnce(t, args); got.Transport != "verbs" || !strings.HasPrefix(fmt.Sprint(got.Device, " port ", got.Port, " GID ", got.GID), device) || got.Ops == 0 || got.DirectBytes != got.Ops*got.Size {
		t.Errorf("bench %s: want %s to have moved every byte: %+v", args, device, got)
	}
}

func benchOnTCP(t *testing.T, args, why string) {
	t.Helper()
	if got := benchOnce(t, args); got.Transport != "tcp" || got.DirectBytes != 0 || !strings.Contains(got.Fallback, why) || why == "" && got.Fallback != "" {
		t.Errorf("bench %s: want TCP, for the reason %q: %+v", args, why, got)
	}
}

func (c cable) throughCM(t *testing.T) {
	server, addr := c.serve(t, "rdma://")
	if !strings.HasPrefix(addr, "rdma://") {
		t.Fatalf("the server listens on %s", addr)
	}
	c.checkOnVerbs(t, addr)
	benchOnVerbs(t, addr, c.near.NIC)
	if r := server.Stop(os.Interrupt); r.Code != 0 || r.Stderr != "" {
		t.Errorf("want no complaint from %v", r)
	}
	run(t, patient(t, "check "+addr), exitFailure, "connection refused", "fabric serve rdma://")
}

func (c cable) onePortForAll(t *testing.T) {
	_, addr := c.serve(t, "")
	c.checkOnVerbs(t, addr)
	benchOnVerbs(t, "rdma://"+addr, c.near.NIC)
	benchOnTCP(t, "tcp://"+addr, "")

	_, everywhere := cmdtest.ServeOn(t, command(t, ""), ":0", "--peer-timeout", "1m")
	benchOnVerbs(t, "rdma://"+netip.AddrPortFrom(c.far.Addr, netip.MustParseAddrPort(everywhere).Port()).String(), c.near.NIC)
}

// With no address these run on loopback, where only the flags lead to a device.
func (c cable) chosenDevice(t *testing.T) {
	benchOnVerbs(t, "--device "+c.far.NIC+" --device-port 1 --gid 1", c.far.NIC+" port 1 GID 1")
	benchOnTCP(t, "--device "+c.far.NIC+" --device-port 2", "with port 2")
	benchOnTCP(t, "--device "+c.far.NIC+" --gid 200", "with GID 200")
}

func (c cable) blocked(t *testing.T) {
	// RoCE v2 is UDP to this port. It vanishes on arrival, as behind a firewall.
	rule := " pref 0 iif " + c.far.Netdev + " ipproto udp dport 4791 blackhole"
	ip(t, "rule add"+rule)
	defer ip(t, "rule del"+rule)
	_, addr := c.serve(t, "")
	run(t, patient(t, "check "+addr), 0, "over tcp,", "fell back to TCP", "RDMA traffic may be blocked", "works over tcp\n")
}

func (c cable) plainOnIWARP(t *testing.T) {
	server, addr := c.serve(t, "")
	cmdtest.Await(t, server, `on iWARP .* run 'fabric serve rdma://HOST:PORT' on another port`)
	benchOnTCP(t, addr, "only with rdma:// addresses")
}

func (c cable) pingpong(t *testing.T) {
	pingpong := patient(t, "pingpong -p verbs -e msg -m tagged -c -I 2")
	wantRows(t, pingpong.With("-d", c.far.NIC), pingpong, "127.0.0.1", 6)
	run(t, pingpong.With("-d", "absent0"), exitFailure, "no such RDMA device")
}

// These hold with or without a device.
func TestVerbsOnAbsentDevice(t *testing.T) {
	t.Setenv("FABRIC_TRANSPORTS", "tcp,verbs")
	benchOnTCP(t, "--device absent0", "fell back to TCP")
	run(t, command(t, "pingpong -p verbs -e msg -d absent0"), exitFailure)
	run(t, command(t, "pingpong -p verbs -e msg -S 1.5g"), exitUsage, "at most 1073741824")

	_, addr := cmdtest.Serve(t, command(t, ""))
	if r := run(t, command(t, "bench --test latency --duration 1ms --gid 1 tcp://"+addr), 0); !strings.Contains(r.Stderr, "ignored with tcp://") {
		t.Errorf("want a warning from %v", r)
	}
}
