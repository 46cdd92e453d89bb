//go:build linux

// Package netns gives a test hosts of its own: network namespaces on a bridge, which
// is in a namespace too. Nothing is added to the machine's network, and none of them
// has a name, so they vanish with the test's processes however those end.
package netns

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric/verify/cmdtest"
)

// A Host is a network namespace. Its link to the bridge is eth0.
type Host struct {
	IP   netip.Addr
	t    testing.TB
	path string
}

// Bridge returns up to 254 hosts that reach each other and nothing else. It skips the
// test if this machine cannot make them.
func Bridge(t testing.TB, n int) []*Host {
	t.Helper()
	for _, tool := range []string{"ip", "nft", "nsenter", "unshare"} {
		if _, err := exec.LookPath(tool); err != nil {
			cmdtest.Skip(t, err)
		}
	}
	hub := newHost(t)
	probe := hub.Command(words("ip link add name switch up type bridge")).Run(cmdtest.Context(t))
	if probe.Err != nil {
		cmdtest.Skip(t, fmt.Errorf("cannot make a bridge: %v", probe))
	}
	hosts := make([]*Host, n)
	for i := range hosts {
		h := newHost(t)
		h.IP = netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)})
		hub.Run("ip link add name port%d master switch up type veth peer name eth0 netns %s", i, h.path)
		h.Run("ip address add %v/24 dev eth0", h.IP)
		h.Run("ip link set eth0 up")
		h.Run("ip link set lo up")
		hosts[i] = h
	}
	return hosts
}

func newHost(t testing.TB) *Host {
	t.Helper()
	var namespace *os.File
	made := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that no other goroutine runs in the namespace
		err := unix.Unshare(unix.CLONE_NEWNET)
		if err == nil {
			namespace, err = os.Open("/proc/thread-self/ns/net")
		}
		made <- err
	}()
	if err := <-made; err != nil {
		cmdtest.Skip(t, fmt.Errorf("cannot make a network namespace: %w", err))
	}
	t.Cleanup(func() { namespace.Close() })
	return &Host{t: t, path: fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), namespace.Fd())}
}

// Command returns c as it runs on h. There the host's name stands for loopback, as it
// does on many real machines.
func (h *Host) Command(c cmdtest.Command) cmdtest.Command {
	const rename = `hostname localhost && exec "$@"`
	return cmdtest.Command{Args: []string{"nsenter", "--net=" + h.path, "unshare", "--uts", "sh", "-c", rename, "sh"}, Env: c.Env}.With(c.Args...)
}

// Run runs a command on h, and fails the test if that fails. Spaces part its arguments.
func (h *Host) Run(format string, args ...any) {
	h.t.Helper()
	c := words("nsenter --net=" + h.path + " " + fmt.Sprintf(format, args...))
	if r := c.Run(cmdtest.Context(h.t)); r.Err != nil {
		h.t.Fatal(r)
	}
}

func words(line string) cmdtest.Command { return cmdtest.Command{Args: strings.Fields(line)} }
