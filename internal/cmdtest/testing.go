package cmdtest

import (
	"context"
	"fmt"
	"os"
	"sync"
	"testing"
	"time"
)

// NoSkipVariable names the environment variable that makes [Skip] fail.
const NoSkipVariable = "FABRIC_NO_SKIP"

// HangTimeout ends a test that would otherwise never end.
const HangTimeout = time.Minute

// Skip skips a test for want of something on this machine, except in CI.
func Skip(t testing.TB, reason error) {
	t.Helper()
	if os.Getenv(NoSkipVariable) != "" {
		t.Fatalf("%v, and %s is set", reason, NoSkipVariable)
	}
	t.Skip(reason)
}

// Context returns a context that ends with the test, or once that must have hung.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), HangTimeout)
	t.Cleanup(cancel)
	return ctx
}

// Dir is where a package's tests keep what they build. [Main] makes and removes it.
var Dir string

// Main is the body of a TestMain.
func Main(m *testing.M) {
	var err error
	if Dir, err = os.MkdirTemp("", "fabric-test-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	m.Run()
	_ = os.RemoveAll(Dir) // at worst it stays among the temporary files
}

var buildOnce = sync.OnceValues(func() (Command, error) { return BuildFabric(context.Background(), Dir) })

// Fabric returns the fabric command with the given arguments.
func Fabric(t testing.TB, args ...string) Command {
	t.Helper()
	fabric, err := buildOnce()
	if err != nil {
		t.Fatal(err)
	}
	return fabric.With(args...)
}

// Start starts a process that does not outlive the test.
func Start(t testing.TB, c Command) *Process {
	p := c.Start(Context(t))
	t.Cleanup(func() { p.Wait() })
	return p
}

// Await is [Process.Await] for a test.
func Await(t testing.TB, p *Process, pattern string) []string {
	t.Helper()
	match, err := p.Await(pattern)
	if err != nil {
		t.Fatal(err)
	}
	return match
}

// Serve starts "fabric serve" on a free port of loopback, and returns its address.
func Serve(t testing.TB, fabric Command, flags ...string) (*Process, string) {
	t.Helper()
	p := Start(t, fabric.With("serve", "127.0.0.1:0").With(flags...))
	return p, Await(t, p, `listening on (\S+)\n`)[1]
}
