//go:build linux && !fabric_portable

package main

import (
	"testing"
)

func TestCheckTakesSharedMemory(t *testing.T) {
	run(t, command(t, "check"), 0, "over shm,", "are linearizable", "works over shm\n")
}

func TestInfoListsSharedMemory(t *testing.T) {
	info := command(t, "info --transport shm")
	run(t, info, 0, "shm connected\n", "shm connectionless\n", "atomics", "this user's processes")
	run(t, info.WithEnv("FABRIC_TRANSPORTS=tcp,verbs"), 0, "unavailable", "FABRIC_TRANSPORTS leaves out shm")
	run(t, info.WithEnv("FABRIC_TRANSPORTS=sm"), exitUsage, `FABRIC_TRANSPORTS names the transport "sm"`)
}

func TestPingpongInSharedMemory(t *testing.T) {
	for flags, rows := range map[string]int{"-p shm -c": 6, "-p shm -e msg -m tagged -c -S all -I 2": 46} {
		pingpong := command(t, "pingpong "+flags)
		wantRows(t, pingpong, pingpong, "127.0.0.1", rows)
	}
}

func TestPingpongNeverLeavesItsProvider(t *testing.T) {
	server, client := startPingpong(t, "-p tcp -e msg", "-p shm -e msg")
	want(t, client.Wait(), exitFailure, "the peer does not offer shared memory")
	want(t, server.Wait(), exitFailure)
}
