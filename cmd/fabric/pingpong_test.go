package main

import (
	"net"
	"os"
	"testing"

	"github.com/fabric/fabric/verify/cmdtest"
)

func TestPingpongWithItself(t *testing.T) {
	for _, tc := range []struct {
		flags, host string
		rows        int
	}{
		{"-p tcp -e msg -c -S all -I 2", "127.0.0.1", 46},
		{"-e MSG -m tagged -c -S 64k -d lo", "localhost", 1},
		{"-e msg -6 -I 1", "::1", 6},
		{"-e rdm -c", "127.0.0.1", 6},
		{"-e rdm -m tagged -c -S 1m -6", "::1", 1},
		{"-c", "127.0.0.1", 3},
		{"-e msg -I 0", "127.0.0.1", 0},
	} {
		t.Run(tc.flags, func(t *testing.T) {
			l, err := net.Listen("tcp", net.JoinHostPort(tc.host, "0"))
			if err != nil {
				cmdtest.Skip(t, err)
			}
			l.Close()
			pingpong := command(t, "pingpong "+tc.flags)
			wantRows(t, pingpong, pingpong, tc.host, tc.rows)
		})
	}
}

// wantRows plays a pingpong to its end, and counts the rows of each side's table.
func wantRows(t *testing.T, server, client cmdtest.Command, host string, rows int) {
	t.Helper()
	served, asked := cmdtest.Pingpong(cmdtest.Context(t), server, client, host)
	if served.Err != nil || asked.Err != nil || len(served.Rows()) != rows || len(asked.Rows()) != rows {
		t.Errorf("want %d rows from both:\n%v\n%v", rows, served, asked)
	}
}

// startPingpong starts a server and its client.
func startPingpong(t *testing.T, serverFlags, clientFlags string) (server, client *cmdtest.Process) {
	t.Helper()
	port := freePort(t)
	server = cmdtest.Start(t, command(t, "pingpong -v "+serverFlags).With("-B", port))
	cmdtest.Await(t, server, "waiting for a client")
	return server, cmdtest.Start(t, command(t, "pingpong "+clientFlags).With("-P", port, "127.0.0.1"))
}

func TestPingpongFlagsDiffer(t *testing.T) {
	for _, tc := range []struct{ server, client, cause string }{
		{"-e msg -S 64", "-e msg -S 65", "sent 65 bytes, not 64"},
		{"-e msg -S 64 -c", "-e msg -S 64", "wrong content"},
		{"-e msg -S 64 -I 3 --peer-timeout 1s", "-e msg -S 64 -I 2", "no message for 1s"},
	} {
		server, client := startPingpong(t, tc.server, tc.client)
		want(t, server.Wait(), exitFailure, tc.cause, "both sides need the same")
		want(t, client.Wait(), exitFailure)
	}
}

func TestPingpongInterrupted(t *testing.T) {
	waiting := cmdtest.Start(t, command(t, "pingpong -v -e msg -B "+freePort(t)))
	cmdtest.Await(t, waiting, "waiting for a client")
	want(t, waiting.Stop(os.Interrupt), exitFailure, "interrupted")

	const endless = "-e msg -I 2000000000"
	server, client := startPingpong(t, endless, endless)
	cmdtest.Await(t, server, "msg path")
	want(t, server.Stop(os.Interrupt), exitFailure, "interrupted")
	want(t, client.Wait(), exitFailure)
}

func TestPingpongOnNoInterface(t *testing.T) {
	run(t, command(t, "pingpong -d absent0"), exitFailure, "no such interface")
}
