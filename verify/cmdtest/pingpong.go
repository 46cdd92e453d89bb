package cmdtest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"strings"
	"time"
)

const (
	// These lie under the ephemeral range, so no socket gets one by chance.
	lowPort, highPort = 12000, 32000
	maxPortTries      = 100

	redialAfter = 10 * time.Millisecond
)

// FreePort returns a TCP port for a program that cannot pick one and tell it.
func FreePort() (port string, err error) {
	for range maxPortTries {
		port = strconv.Itoa(lowPort + rand.N(highPort-lowPort))
		var l net.Listener
		if l, err = net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			return port, l.Close()
		}
	}
	return "", fmt.Errorf("no free port: %w", err)
}

// Pingpong runs two programs that have the flags of fi_pingpong against each other,
// on a free port of host. Both are killed when ctx ends.
func Pingpong(ctx context.Context, server, client Command, host string) (served, asked Result) {
	port, err := FreePort()
	if err != nil {
		return Result{Command: server, Code: -1, Err: err}, Result{Command: client, Code: -1, Err: err}
	}
	running := server.With("-B", port).Start(ctx)
	// The server does not say when it listens. A probe would use up its only connection, so
	// the client is started again until it gets through.
	for {
		asked = client.With("-P", port, host).Run(ctx)
		if !strings.Contains(asked.Stderr, ":"+port+": connect: connection refused") && !strings.Contains(asked.Stderr, "failed to connect: Connection refused") {
			break
		}
		select {
		case <-running.ended:
			return running.Wait(), asked
		case <-time.After(redialAfter):
		}
	}
	if asked.Code != 0 {
		return running.Stop(os.Kill), asked // C would poll for ever
	}
	return running.Wait(), asked
}

// Rows returns the fields of each line of a pingpong's table, less the heading.
func (r Result) Rows() [][]string {
	var rows [][]string
	for line := range strings.Lines(r.Stdout) {
		if !strings.HasPrefix(line, "bytes") {
			rows = append(rows, strings.Fields(line))
		}
	}
	return rows
}
