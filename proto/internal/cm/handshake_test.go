package cm

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/wire"
)

var update = flag.Bool("update", false, "rewrite testdata/stories.txt")

func testEnv(secret string, plain bool, seed uint64) *Env {
	return &Env{Credit: 32 << 10, Config: &core.Config{
		Secret: []byte(secret), Plain: plain, Incarnation: seed, PeerTimeout: 10 * time.Second,
		EagerLimit: 64 << 10, MaxRequests: 256, Random: func() uint64 { seed++; return seed },
	}}
}

// A story is one handshake between two fresh peers.
type story struct {
	name             string
	dialer, listener *Env
	reject           bool
	tamper           func(*wire.CM) // with each message on its way
}

var outcomes = map[core.Code]string{core.Auth: "auth", core.Version: "version", core.Rejected: "rejected", core.Protocol: "protocol"}

func (s story) tell(t *testing.T, out *strings.Builder) {
	fmt.Fprintf(out, "# %s\n", s.name)
	defer out.WriteString("\n")
	carry := func(arrow string, m *wire.CM) *wire.CM {
		if s.tamper != nil {
			s.tamper(m)
		}
		b := m.Append(nil)
		fmt.Fprintf(out, "%s %-9v %x\n", arrow, m.Type, b)
		parsed, err := wire.ParseCM(b)
		if err != nil {
			t.Fatal(err)
		}
		return parsed
	}
	failed := func(who string, err *core.Error) bool {
		if err != nil {
			fmt.Fprintf(out, "%s fails: %s %q %q\n", who, outcomes[err.Code], err.Detail, err.Data)
		}
		return err != nil
	}
	dialer, listener := newHandshake(s.dialer, wire.Hello{}, core.OnlyTCP, netip.AddrPort{}), newHandshake(s.listener, wire.Hello{}, core.OnlyTCP, netip.AddrPort{})
	for call := dialer.request([]byte("hi")); call != nil; {
		answer, err := listener.handleCall(carry("->", call))
		switch {
		case failed("listener", err) && answer == nil, call.Type == wire.Ready:
			return
		case answer != nil:
		case s.reject:
			answer = listener.reject(wire.ByProgram, []byte("no"))
		default:
			fmt.Fprintf(out, "listener accepts %q\n", listener.Data)
			answer = listener.accept([]byte("ok"), wire.Hello{})
		}
		var done bool
		if call, done, err = dialer.handleAnswer(carry("<-", answer)); !failed("dialer", err) && done {
			fmt.Fprintf(out, "dialer has version %d and %q\n", dialer.Version, dialer.Data)
		}
	}
}

func on(t wire.CMType, change func(*wire.CM)) func(*wire.CM) {
	return func(m *wire.CM) {
		if m.Type == t {
			change(m)
		}
	}
}

// The transcript pins the bytes of version 1, HMACs included.
func TestStories(t *testing.T) {
	open := func(seed uint64) *Env { return testEnv("", false, seed) }
	keyed := func(secret string, seed uint64) *Env { return testEnv(secret, false, seed) }
	plain := func(seed uint64) *Env { return testEnv("", true, seed) }
	var out strings.Builder
	for _, s := range []story{
		{name: "Go peers", dialer: open(0x10), listener: open(0x20)},
		{name: "a reject", dialer: open(0x10), listener: open(0x20), reject: true},
		{name: "a libfabric listener", dialer: open(0x10), listener: plain(0x20)},
		{name: "a libfabric dialer", dialer: plain(0x10), listener: open(0x20)},
		{name: "a later release that still speaks version 1", dialer: open(0x10), listener: open(0x20), tamper: on(wire.Request, func(m *wire.CM) { m.Newest = 9 })},
		{name: "a later release that does not", dialer: open(0x10), listener: open(0x20), tamper: on(wire.Request, func(m *wire.CM) { m.Oldest, m.Newest = 8, 9 })},
		{name: "a secret", dialer: keyed("s", 0x10), listener: keyed("s", 0x20)},
		{name: "a reject under a secret", dialer: keyed("s", 0x10), listener: keyed("s", 0x20), reject: true},
		{name: "different secrets", dialer: keyed("s", 0x10), listener: keyed("t", 0x20)},
		{name: "only the dialer has a secret", dialer: keyed("s", 0x10), listener: open(0x20)},
		{name: "only the listener has a secret", dialer: open(0x10), listener: keyed("s", 0x20)},
		{name: "a secret, and a libfabric listener", dialer: keyed("s", 0x10), listener: plain(0x20)},
		{name: "a secret, and a libfabric dialer", dialer: plain(0x10), listener: keyed("s", 0x20)},
		{name: "the request is changed on its way", dialer: keyed("s", 0x10), listener: keyed("s", 0x20), tamper: on(wire.Request, func(m *wire.CM) { m.Data = []byte("ho") })},
		{name: "the accept is changed on its way", dialer: keyed("s", 0x10), listener: keyed("s", 0x20), tamper: on(wire.Accept, func(m *wire.CM) { m.Data = []byte("oh") })},
	} {
		s.tell(t, &out)
	}
	const path = "testdata/stories.txt"
	if *update {
		if err := os.WriteFile(path, []byte(out.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil || strings.ReplaceAll(string(want), "\r", "") != out.String() {
		t.Errorf("the transcript differs (%v); rewrite it with -update, and read the diff:\n%s", err, out.String())
	}
}
