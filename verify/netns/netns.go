//go:build linux

// Package netns gives a test hosts of its own: network namespaces on a bridge, which
// is in a namespace too. Nothing is added to the machine's network, and none of them
// has a name, so they vanish with the test's processes however those end.
package netns

import (
	"context"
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
	IP netip.Addr

	// Switch is the namespace of the bridge. A packet that a rule drops there is lost on the
	// way, and its sender's kernel is not told.
	Switch *Host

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
		h.IP, h.Switch = netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)}), hub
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

// Run runs a command on h and returns its output. Spaces part its arguments. If the command
// fails, so does the test.
func (h *Host) Run(format string, args ...any) string {
	h.t.Helper()
	ctx, cancel := context.WithTimeout(h.t.Context(), cmdtest.Patience())
	defer cancel()
	r := words("nsenter --net=" + h.path + " " + fmt.Sprintf(format, args...)).Run(ctx)
	if r.Err != nil {
		h.t.Fatal(r)
	}
	return r.Stdout
}

func words(line string) cmdtest.Command { return cmdtest.Command{Args: strings.Fields(line)} }
