// Package vmtest runs tests on the kernel's software RDMA devices, in the virtual
// machine that verbs/rdma-vm boots. Set FABRIC_VM=1 to ask for that.
package vmtest

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/fabric/fabric/verify/cmdtest"
)

// A Driver is a kind of software RDMA device.
type Driver string

// Soft-RoCE and Soft-iWARP.
const (
	RXE Driver = "rxe"
	SIW Driver = "siw"
)

const (
	askVariable = "FABRIC_VM"

	maxRun = 15 * time.Minute
	// margin is the time to boot, and for a hung test to print its stacks.
	margin = 20 * time.Second
)

// An End is one of the machine's two NICs. Traffic crosses the cable between them
// when it is bound to one's address and sent to the other's.
type End struct {
	NIC, Netdev string
	Addr        netip.Addr
}

// Run runs body as a subtest named after the driver, in a machine of its own. It
// starts the test binary again there, so the code that leads to Run runs twice. A
// boot takes seconds: put many cases in one body.
func Run(t *testing.T, driver Driver, body func(t *testing.T, ends [2]End)) {
	t.Helper()
	run(t, string(driver), driver, false, body)
}

// RunSmall is Run under another name, in a machine with one processor. Such subtests
// are parallel, which gets twice as much out of an emulator.
func RunSmall(t *testing.T, name string, driver Driver, body func(t *testing.T, ends [2]End)) {
	t.Helper()
	run(t, name, driver, true, body)
}

func run(t *testing.T, name string, driver Driver, small bool, body func(t *testing.T, ends [2]End)) {
	t.Run(name, func(t *testing.T) {
		switch inside := Driver(os.Getenv("RDMA_VM_DRIVER")); {
		case inside == driver:
			// Both ends are on one host, and would otherwise share memory.
			if err := os.Setenv("FABRIC_TRANSPORTS", "tcp,verbs"); err != nil { //nolint:usetesting // t.Setenv would forbid parallel subtests
				t.Fatal(err)
			}
			body(t, [2]End{end("RDMA_VM_"), end("RDMA_VM_PEER_")})
		case inside != "":
			t.Skipf("this machine has %s", inside)
		case os.Getenv(askVariable) == "":
			cmdtest.Skip(t, fmt.Errorf("it boots a virtual machine, which %s=1 allows", askVariable))
		case small:
			t.Parallel()
			boot(t, driver, "RDMA_VM_CPUS=1")
		default:
			boot(t, driver)
		}
	})
}

func end(prefix string) End {
	return End{os.Getenv(prefix + "DEVICE"), os.Getenv(prefix + "NETDEV"), netip.MustParseAddr(os.Getenv(prefix + "ADDR"))}
}

// Exec runs a command, such as ip or rdma, that reconfigures the virtual machine.
// Anywhere else it refuses.
func Exec(t testing.TB, name string, args ...string) {
	t.Helper()
	if os.Getenv("RDMA_VM_DRIVER") == "" {
		t.Fatalf("%s would reconfigure a real machine", name)
	}
	if out, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s %s: %v\n%s", name, strings.Join(args, " "), err, out)
	}
}

func boot(t *testing.T, driver Driver, env ...string) {
	script, err := findScript()
	if err != nil {
		t.Fatal(err)
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	limit := maxRun
	if deadline, ok := t.Deadline(); ok {
		limit = max(min(limit, time.Until(deadline)-time.Second), 2*margin)
	}
	cmd := exec.CommandContext(t.Context(), script, "--driver", string(driver), "--timeout", strconv.Itoa(int(limit.Seconds())), "--",
		self, "-test.v", "-test.run="+cmdtest.RunPattern(t.Name(), flag.Lookup("test.run").Value.String()),
		"-test.timeout="+(limit-margin).String(), "-test.short="+strconv.FormatBool(testing.Short()))
	cmd.Env = append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	// The prefix keeps tools that read our output from taking the guest's for it.
	t.Logf("in the virtual machine:\n| %s", bytes.ReplaceAll(bytes.TrimSpace(out), []byte("\n"), []byte("\n| ")))
	switch {
	case err != nil:
		t.Fatal(err)
	case bytes.Contains(out, []byte("--- SKIP: "+t.Name()+" (")):
		t.SkipNow()
	case !bytes.Contains(out, []byte("--- PASS: "+t.Name()+" (")):
		t.Fatal("the test did not run there")
	}
}

// findScript looks upwards from the package under test.
func findScript() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil; dir = filepath.Dir(dir) {
		script := filepath.Join(dir, "verbs", "rdma-vm")
		if _, missing := os.Stat(script); missing == nil {
			return script, nil
		}
		if dir == filepath.Dir(dir) {
			err = errors.New("no directory above this one holds verbs/rdma-vm")
		}
	}
	return "", err
}
