package main

import (
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/fabric/fabric/verify/cmdtest"
)

func TestMain(m *testing.M) { cmdtest.Main(m) }

// command returns the built command, with arguments that are split at spaces.
func command(t *testing.T, args string) cmdtest.Command {
	t.Helper()
	return cmdtest.Fabric(t, strings.Fields(args)...)
}

// want checks the exit status, and that the output has each phrase: standard output
// on success, and standard error otherwise.
func want(t *testing.T, r cmdtest.Result, code int, phrases ...string) {
	t.Helper()
	output := r.Stdout
	if code != 0 {
		output = r.Stderr
	}
	if r.Code != code || strings.Contains(r.Stderr, "goroutine ") {
		t.Fatalf("want exit %d and no stack trace from %v", code, r)
	}
	for _, phrase := range phrases {
		if !strings.Contains(output, phrase) {
			t.Fatalf("want %q from %v", phrase, r)
		}
	}
}

func run(t *testing.T, c cmdtest.Command, code int, phrases ...string) cmdtest.Result {
	t.Helper()
	r := c.Run(cmdtest.Context(t))
	want(t, r, code, phrases...)
	return r
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func freePort(t *testing.T) string {
	t.Helper()
	port, err := cmdtest.FreePort()
	must(t, err)
	return port
}

func TestHelp(t *testing.T) {
	for args, phrase := range map[string]string{
		"--help":       "exit status",
		"serve --help": "--max-clients",
		"info --help":  "--json",
		"test --help":  "go help test",
		"check -h":     "--secret-file",
		"help bench":   "latency|rate|bandwidth",
		"pingpong -h":  "msg|rdm|dgram",
	} {
		run(t, command(t, args), 0, "Usage:", "Examples:", phrase)
	}
}

func TestBadUsage(t *testing.T) {
	for args, cause := range map[string]string{
		"":                         "a command is needed",
		"info --type fast":         "connected|connectionless|datagram",
		"chek":                     "check",
		"check --fast":             "--fast",
		"check a b":                "at most 1",
		"check 127.0.0.1:seven":    "not a number",
		"check 127.0.0.1:0":        "port 0",
		"check ftp://127.0.0.1:1":  "scheme",
		"check --peer-timeout 0":   "above zero",
		"check --peer-timeout 1ms": "the least is 10ms",
		"serve 127.0.0.1:99999":    "65535",
		"serve --max-clients 0":    "at least 1",
		"serve --max-size lots":    "not a size",
		"bench --test speed":       "latency|rate|bandwidth",
		"bench --op copy":          "send|tagged|write|read|atomic",
		"bench --size 64q":         "not a size",
		"bench --size 4,096":       "not 4,096",
		"serve --secret-file=":     "name of a file",
		"completion tcsh":          "tcsh",
		"completion":               "a shell is needed",
		"bench --size -1":          "not a size",
		"bench --size 100g":        "too large",
		"bench --duration 5":       "such as 500ms",
		"pingpong -p psm":          "tcp|net|udp|verbs",
		"pingpong -p verbs":        "needs -e msg",
		"check --device-port 0":    "from 1 to 255",
		"bench --service-level 16": "from 0 to 15",
		"info --pkey 0x10000":      "up to 0xffff",
		"serve --gid -1":           "from 0 to 255",
		"pingpong -p tcp":          "needs -e msg",
		"pingpong -p udp -e msg":   "needs -e dgram",
		"pingpong -m tagged":       "no tags",
		"pingpong -S 2k":           "at most 1472",
		"pingpong -e msg -S some":  "not a size",
		"pingpong -e msg -I -1":    "-I must be",
		"pingpong -e msg -B 70000": "out of range",
	} {
		if r := run(t, command(t, args), exitUsage, cause, "--help"); r.Stdout != "" {
			t.Errorf("want nothing on standard output from %v", r)
		}
	}
}

func TestNobodyListens(t *testing.T) {
	port := freePort(t)
	for _, args := range []string{"check 127.0.0.1:" + port, "bench localhost:" + port, "pingpong -e msg 127.0.0.1 -P " + port} {
		run(t, command(t, args), exitFailure, "connection refused", port)
	}
}

func TestSecret(t *testing.T) {
	file := func(content string) string { return fileWith(t, "secret", content) }
	_, addr := cmdtest.Serve(t, command(t, ""), "--secret-file", file("open sesame\n"))
	bench := command(t, "bench --test latency --duration 1ms "+addr)

	run(t, bench.With("--secret-file", file("open sesame")), 0)
	run(t, bench.With("--secret-file", file("open sesame\r\n")), 0)
	run(t, bench.With("--secret-file", file("\ufeffopen sesame \r\n  \n")), 0)
	run(t, bench.With("--secret-file", file("\xff\xfe"+strings.Join(strings.Split("open sesame\r\n", ""), "\x00")+"\x00")), 0) // UTF-16
	run(t, bench.WithEnv("FABRIC_SECRET=open sesame\n"), 0)
	run(t, bench.WithEnv("FABRIC_SECRET=wrong").With("--secret-file", file("open sesame")), 0)
	run(t, command(t, "bench --test latency --duration 1ms --secret-file").With(file("own\x00peer")), 0)

	run(t, bench, exitFailure, "authentication failed", "--secret-file")
	run(t, command(t, "check "+addr).WithEnv("FABRIC_SECRET=open  sesame"), exitFailure, "authentication failed")
	run(t, bench.WithEnv("FABRIC_SECRET="), exitFailure, "$FABRIC_SECRET is empty")
	kept := file("open sesame")
	run(t, bench.With("--secret-file", kept, "--trace", kept), exitFailure, "overwrite")
	run(t, bench.With("--secret-file", kept), 0)
	run(t, bench.With("--secret-file", file("\n")), exitFailure, "is empty")
	run(t, bench.With("--secret-file", file(strings.Repeat("x", maxSecretFile+1))), exitFailure, "longer than")
	run(t, bench.With("--secret-file", filepath.Join(t.TempDir(), "absent")), exitFailure, "no such file")
}

func TestWithPort(t *testing.T) {
	for addr, want := range map[string]string{
		"host": "host:7471", "host\n": "host:7471", "host:1": "host:1", ":1": ":1", "127.0.0.1": "127.0.0.1:7471",
		"::1": "[::1]:7471", "[::1]": "[::1]:7471", "[::1]:1": "[::1]:1", "fe80::1%lo": "[fe80::1%lo]:7471",
		"tcp://host": "tcp://host:7471", "TCP://::1": "TCP://[::1]:7471", "": "",
	} {
		if got := withPort(addr); got != want {
			t.Errorf("withPort(%q) = %q; want %q", addr, got, want)
		}
	}
}

func TestVersionAndCompletion(t *testing.T) {
	printed := run(t, command(t, "version"), 0, "fabric ", runtime.Version()).Stdout
	run(t, command(t, "--version"), 0, printed)
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		run(t, command(t, "completion "+shell), 0, "__complete")
	}
	run(t, command(t, "__complete pi"), 0, "pingpong")
	run(t, command(t, "__complete bench --op").With(""), 0, "tagged\nwrite\n")
}
