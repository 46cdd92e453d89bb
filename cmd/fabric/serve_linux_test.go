package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/cmdtest"
)

// serveWith starts a server with the given standard error. stop ends it, and returns
// the rest of its standard output.
func serveWith(t *testing.T, stderr *os.File, flags ...string) (addr string, pid int, stop func() string) {
	cmd := command(t, "serve 127.0.0.1:0").With(flags...).Cmd(cmdtest.Context(t))
	if stderr != nil {
		cmd.Stderr = stderr
	}
	pipe, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	stdout := bufio.NewReader(pipe)
	line, err := stdout.ReadString('\n')
	must(t, err)
	return strings.TrimSpace(strings.TrimPrefix(line, "listening on ")), cmd.Process.Pid, func() string {
		must(t, cmd.Process.Signal(syscall.SIGTERM))
		rest, err := io.ReadAll(stdout)
		must(t, err)
		must(t, cmd.Wait())
		return string(rest)
	}
}

func comeAndGo(t *testing.T, addr string, clients int, data string) {
	t.Helper()
	ctx, f := cmdtest.Context(t), open(t)
	for range clients {
		conn, err := f.Dial(ctx, addr, fabric.DialOptions{Data: []byte(data)})
		must(t, err)
		conn.Close()
	}
}

func TestServeStaysNearItsMemory(t *testing.T) {
	addr, pid, stop := serveWith(t, nil, "--max-memory", "128m")
	defer stop()
	for _, mib := range []int{100, 30, 70, 5, 110} {
		comeAndGo(t, addr, 4, fmt.Sprint("fabric/1 memory ", mib<<20))
	}
	_, peak, _ := strings.Cut(string(contents(t, fmt.Sprintf("/proc/%d/status", pid))), "VmHWM:")
	var kib int
	_, err := fmt.Sscan(peak, &kib)
	must(t, err)
	if kib<<10 > 128<<20+ownMemory {
		t.Errorf("the server's peak was %d MiB", kib>>10)
	}
}

func TestServeNeedsNoReader(t *testing.T) {
	t.Parallel() // most of its time is the server's patience with its output
	reader, unread, err := os.Pipe()
	must(t, err)
	defer reader.Close()
	defer unread.Close()
	fifo := filepath.Join(t.TempDir(), "trace")
	must(t, syscall.Mkfifo(fifo, 0o600))

	addr, _, stop := serveWith(t, unread, "--log", "debug", "--trace", fifo)
	comeAndGo(t, addr, 1000, "")
	if said := stop(); !regexp.MustCompile(`dropped \d+ lines of standard error`).MatchString(said) {
		t.Errorf("the server ended with %q", said)
	}

	must(t, reader.Close())
	addr, _, stop = serveWith(t, unread, "--log", "debug")
	comeAndGo(t, addr, 100, "")
	stop()
}
