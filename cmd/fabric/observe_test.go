//go:build unix

package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/fabric/fabric"
	"github.com/fabric/fabric/verify/cmdtest"
)

func TestServePrintsItsConnections(t *testing.T) {
	server, addr := cmdtest.Serve(t, command(t, ""), "--log", "info")
	f, err := fabric.Open(fabric.Config{Transports: []string{"tcp"}})
	must(t, err)
	defer f.Close()
	conn, err := f.Dial(cmdtest.Context(t), "fi_sockaddr_in://"+addr, fabric.DialOptions{Data: []byte("unlisted")})
	must(t, err)
	cmdtest.Await(t, server, "msg=connected")
	server.Signal(syscall.SIGUSR1)
	cmdtest.Await(t, server, `id +state +transport +local +remote +buffered +resumed +waiting for\n\d+ +open +tcp +`+
		regexp.QuoteMeta(addr)+" +"+regexp.QuoteMeta(conn.Info().Local.String())+" +0 +0 ")
	want(t, server.Stop(os.Interrupt), 0)
}

func TestTracesOfARealLinkOpenInTheViewer(t *testing.T) {
	dir := t.TempDir()
	near, far, page := filepath.Join(dir, "near"), filepath.Join(dir, "far"), filepath.Join(dir, "page")
	server, addr := cmdtest.Serve(t, command(t, ""), "--trace", far)
	bench := command(t, "bench --test latency --size 64 --duration 1ms "+addr)
	run(t, bench.With("--trace", near), 0)
	want(t, server.Stop(os.Interrupt), 0)
	run(t, command(t, "view --html").With(page, near, far), 0, "records")
	html := string(contents(t, page))
	for _, word := range []string{"frame-sent", "frame-received", "goodbye", addr} {
		if !strings.Contains(html, word) {
			t.Errorf("the page lacks %q", word)
		}
	}
	run(t, command(t, "check --trace").With(filepath.Join(dir, "absent", "trace")), exitFailure, "--trace", "no such file")
	if _, err := os.Stat("/dev/full"); err == nil {
		run(t, command(t, "bench --test latency --size 64 --duration 1ms --trace /dev/full"), exitFailure, "no space")
	}
}

func TestTheViewerJoinsFramesAcrossAResumption(t *testing.T) {
	dir := t.TempDir()
	near, far, file := filepath.Join(dir, "near"), filepath.Join(dir, "far"), filepath.Join(dir, "page")
	server, addr := cmdtest.Serve(t, command(t, ""), "--trace", far)
	run(t, command(t, "bench --test latency --size 1m --duration 1ms --trace").With(near, cutAt(t, addr, 1<<19)), 0)
	want(t, server.Stop(os.Interrupt), 0)
	run(t, command(t, "view --html").With(file, near, far), 0)

	var page struct {
		Strings  []string
		Columns  map[string][]int
		Partners []int
	}
	must(t, json.Unmarshal(regexp.MustCompile(`application/json">(.*)</script>`).FindSubmatch(contents(t, file))[1], &page))
	field := func(name string, record int) string { return page.Strings[page.Columns[name][record]] }
	resumed, framesAfter := 0, 0
	for i, partner := range page.Partners {
		switch {
		case field("name", i) == "resumed":
			resumed++
			if partner < 0 || field("name", partner) != "link-lost" || field("host", partner) != field("host", i) {
				t.Errorf("the resumption in record %d is joined to record %d", i, partner)
			}
		case field("kind", i) == "frame-received":
			framesAfter += min(resumed, 1)
			if partner < 0 || field("name", partner) != field("name", i) || field("n", partner) != field("n", i) {
				t.Errorf("the %s frame in record %d is joined to record %d", field("name", i), i, partner)
			}
		}
	}
	if resumed != 2 || framesAfter == 0 {
		t.Errorf("%d ends have resumed, and %d frames have come after that", resumed, framesAfter)
	}
}

func TestAnInterruptedServerTellsOfItsLostTrace(t *testing.T) {
	if _, err := os.Stat("/dev/full"); err != nil {
		t.Skip(err)
	}
	server, addr := cmdtest.Serve(t, command(t, ""), "--trace", "/dev/full")
	must(t, echoes(cmdtest.Context(t), dial(t, open(t), addr), 1))
	want(t, server.Stop(os.Interrupt), exitFailure, "no space")
}

func TestViewEndsOnInterrupt(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "trace")
	must(t, syscall.Mkfifo(fifo, 0o600))
	viewer := cmdtest.Start(t, command(t, "view").With(fifo))
	writer, err := os.OpenFile(fifo, os.O_WRONLY, 0) // returns once the viewer reads
	must(t, err)
	defer writer.Close()
	want(t, viewer.Stop(os.Interrupt), exitFailure, "interrupted")
}

func TestMistypedCommandKeepsAnOldTrace(t *testing.T) {
	long := strings.Repeat("old\n", 1<<18)
	old := fileWith(t, "old.jsonl", long)
	run(t, command(t, "serve 127.0.0.1:99999 --trace").With(old), exitUsage)
	if string(contents(t, old)) != long {
		t.Error("the trace has changed")
	}
	run(t, command(t, "check 127.0.0.1:"+freePort(t)+" --trace").With(old), exitFailure)
	if strings.Contains(string(contents(t, old)), "old\n") {
		t.Error("a new trace ends in the old one")
	}
}
