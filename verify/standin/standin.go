//go:build linux

// Package standin runs a test on a stand-in for libibverbs, so that the layer which calls rdma-core
// is tested with no device and no virtual machine. Its NICs live in the test's process, take no time,
// and count what they are asked. Its source is in testdata.
package standin

import (
	"bytes"
	"cmp"
	"embed"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"testing"

	"github.com/fabric/fabric/verify/cmdtest"
)

// Addr is the address of the first RoCE device, and OtherAddr one of the same host that no device has.
const (
	Addr      = "192.0.2.1"
	OtherAddr = "198.51.100.1"
)

// A Profile is the limits and quirks of a driver.
type Profile string

// The profiles. All but EFA are RoCE, unless Config.InfiniBand is set.
const (
	MLX5   Profile = "mlx5"    // shared receive queues, memory windows of up to 2 GiB, and 256 bytes inline
	BnxtRe Profile = "bnxt_re" // windows that cannot be made, and 96 bytes inline, beyond which it sets no errno
	IRDMA  Profile = "irdma"   // no shared receive queues or atomics, and 101 bytes inline, from one segment
	ERDMA  Profile = "erdma"   // none of those, and no windows, completion queues that cannot grow, and 96 bytes inline
	EFA    Profile = "efa"     // no reliable queue pairs
)

// Config describes the devices. The zero Config is one of MLX5.
type Config struct {
	Profile    Profile
	Devices    int
	InfiniBand bool // with no IP interface; each port has the partition keys 0x7fff, 0x8005 and 0x8006
	NoManager  bool // so the ports never become active
	Deaf       bool // all packets are lost
	Memlock    int  // bounds the registered bytes
}

// Counts are what the NICs of this process have been asked.
type Counts struct {
	Opens            int64
	Registrations    int64
	Relaxed          int64 // registrations with relaxed ordering
	Locked           int64 // bytes that are registered now, in whole pages
	CompletionQueues int64 // that exist now
	Events           int64 // of those, each of which is an interrupt
	Vectors          int64 // a bit for each that a completion queue has had

	// Of the last queue pair.
	TrafficClass, ServiceLevel, PartitionIndex int64
}

const countsVariable = "STANDIN_COUNTS"

// Count returns the Counts so far. It is for use inside.
func Count(t testing.TB) (c Counts) {
	t.Helper()
	file, err := os.ReadFile(os.Getenv(countsVariable))
	if err == nil {
		_, err = binary.Decode(file, binary.NativeEndian, &c)
	}
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// Inside reports whether the caller is on the stand-in. If it is not, Inside runs the test or benchmark
// again where it is, in a process and a network namespace of its own, and takes over its verdict.
// The caller then returns.
func Inside(t testing.TB, cfg Config) bool {
	t.Helper()
	if os.Getenv(countsVariable) != "" {
		return true
	}
	selection := []string{"-test.v", "-test.run=" + cmdtest.RunPattern(t.Name(), flag.Lookup("test.run").Value.String())}
	b, benchmark := t.(*testing.B)
	if benchmark {
		selection = []string{"-test.run=^$", "-test.bench=" + cmdtest.RunPattern(t.Name(), "")}
	}
	for _, name := range []string{"test.short", "test.timeout", "test.benchtime"} {
		selection = append(selection, "-"+name+"="+flag.Lookup(name).Value.String())
	}
	out, err := Command(t, cfg, cmdtest.Self(selection...)).Cmd(t.Context()).CombinedOutput()
	// The prefix keeps tools that read our output from taking the child's for it.
	quoted := bytes.ReplaceAll(bytes.TrimSpace(out), []byte("\n"), []byte("\n| "))
	switch {
	case err != nil:
		t.Fatalf("on the stand-in: %v\n| %s", err, quoted)
	case benchmark:
		report(b, string(out))
	case !bytes.Contains(out, []byte("--- PASS: "+t.Name()+" (")):
		t.Fatalf("the test did not run on the stand-in:\n| %s", quoted)
	default:
		t.Logf("on the stand-in:\n| %s", quoted)
	}
	return false
}

// Command returns c as it runs on the stand-in. It skips the test if this machine lacks
// a compiler, the headers of libibverbs, or namespaces.
func Command(t testing.TB, cfg Config, c cmdtest.Command) cmdtest.Command {
	t.Helper()
	library, err := build()
	if errors.Is(err, errors.ErrUnsupported) {
		cmdtest.Skip(t, err)
	}
	dir := t.TempDir()
	counts := filepath.Join(dir, "counts")
	err = errors.Join(err, os.WriteFile(filepath.Join(dir, "libibverbs.so.1"), library, 0o600),
		os.WriteFile(counts, make([]byte, binary.Size(Counts{})), 0o600))
	if err != nil {
		t.Fatal(err)
	}
	const setUp = "ip link set lo up && ip address add " + Addr + " dev lo && ip address add " + OtherAddr + ` dev lo && exec "$@"`
	return cmdtest.Command{
		Args: []string{"unshare", "--map-root-user", "--net", "sh", "-c", setUp, "sh"},
		Env: []string{
			"FABRIC_TRANSPORTS=tcp,verbs", // shared memory would come first
			"LD_LIBRARY_PATH=" + dir, countsVariable + "=" + counts,
			fmt.Sprint("STANDIN_PROFILE=", cmp.Or(cfg.Profile, MLX5)), fmt.Sprint("STANDIN_DEVICES=", cmp.Or(cfg.Devices, 1)),
			fmt.Sprint("STANDIN_INFINIBAND=", cfg.InfiniBand), fmt.Sprint("STANDIN_NO_MANAGER=", cfg.NoManager),
			fmt.Sprint("STANDIN_DEAF=", cfg.Deaf), fmt.Sprint("STANDIN_MEMLOCK=", cfg.Memlock),
		},
	}.With(c.Args...).WithEnv(c.Env...)
}

//go:embed testdata
var source embed.FS

// build returns the library. An error that is errors.ErrUnsupported says what this machine lacks.
var build = sync.OnceValues(func() ([]byte, error) {
	const needs = `echo '#include <infiniband/verbs.h>' | cc -E - >/dev/null && unshare --map-root-user --net ip link set lo up`
	if out, err := exec.Command("sh", "-c", needs).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: the stand-in for libibverbs cannot run here: %s", errors.ErrUnsupported, out)
	}
	dir, err := os.MkdirTemp("", "standin")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := os.CopyFS(dir, source); err != nil {
		return nil, err
	}
	compile := exec.Command("sh", "-c", "cc -O2 -Wall -Werror -shared -fPIC -Wl,--version-script=symbols.map -o library *.c")
	compile.Dir = filepath.Join(dir, "testdata")
	if out, err := compile.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building the stand-in: %w\n%s", err, out)
	}
	return os.ReadFile(filepath.Join(compile.Dir, "library"))
})

var metric = regexp.MustCompile(`\t *([\d.]+) (\S+/op)`)

// report makes the child's figures b's own.
func report(b *testing.B, out string) {
	figures := metric.FindAllStringSubmatch(out, -1)
	if figures == nil {
		b.Fatalf("the benchmark did not run on the stand-in:\n%s", out)
	}
	for b.Loop() { // so that the benchmark is called only once
	}
	for _, figure := range figures {
		value, _ := strconv.ParseFloat(figure[1], 64) // the pattern allows only a number
		b.ReportMetric(value, figure[2])
	}
}
