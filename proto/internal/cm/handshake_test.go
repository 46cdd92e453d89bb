package cm

import (
	"flag"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/link"
	"github.com/fabric/fabric/proto/internal/wire"
)

var update = flag.Bool("update", false, "rewrite the transcripts in testdata")

func testEnv(secret string, plain bool, seed uint64) *Env {
	return &Env{Credit: 32 << 10, Env: &link.Env{Config: &core.Config{
		Secret: []byte(secret), Plain: plain, Incarnation: seed, PeerTimeout: 10 * time.Second,
		EagerLimit: 64 << 10, MaxRequests: 256, Random: func() uint64 { seed++; return seed },
	}}}
}

// A story is one handshake between two fresh peers.
type story struct {
	name             string
	dialer, listener *Env
	reject, udp      bool
	verbs            bool
	declines         wire.CMType    // the message that says why the data stays on TCP
	tamper           func(*wire.CM) // with each message on its way
}

var outcomes = map[core.Code]string{core.Auth: "auth", core.Version: "version", core.Rejected: "rejected", core.Protocol: "protocol", core.Unsupported: "unsupported"}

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
	for _, h := range []*handshake{&dialer, &listener} {
		h.peer = netip.MustParseAddrPort("192.0.2.1:7471")
		if s.verbs {
			h.local.Verbs = 1
		}
		if s.udp {
			h.useUDP()
		}
	}
	for call := dialer.request([]byte("hi")); call != nil; {
		answer, err := listener.handleFromDialer(carry("->", call))
		if !failed("listener", err) && answer == nil {
			answer = s.answer(&listener, call, out)
		}
		if answer == nil {
			break
		}
		if call, err = dialer.handleFromListener(carry("<-", answer)); !failed("dialer", err) && call == nil {
			call = s.call(&dialer, answer, out)
		}
	}
	if s.verbs {
		fmt.Fprintf(out, "dialer has queue pair %d, listener %d\n", numberIn(dialer.theirs), numberIn(listener.theirs))
		failed("dialer's RDMA", dialer.fallback)
		failed("listener's RDMA", listener.fallback)
	}
}

var errNoNIC = &core.Error{Code: core.Unsupported, Detail: "no NIC"}

// A mockOffer describes a queue pair.
type mockOffer struct {
	link.Offer
	number uint32
}

func (mockOffer) Close() {}

func (o mockOffer) Describe() []byte {
	return wire.AppendPair(nil, core.QueuePairAddr{QP: o.number, PSN: 7, MTU: 3, Reads: 16})
}

func numberIn(description []byte) uint32 {
	addr, _ := wire.ParsePair(description) // none gives 0
	return addr.QP
}

// answer plays the listener's owner.
func (s story) answer(listener *handshake, call *wire.CM, out *strings.Builder) *wire.CM {
	switch {
	case call.Type == wire.Ready:
		return listener.linked()
	case call.Type == wire.PairOffer:
		listener.ours = mockOffer{number: 2}
		if s.declines == wire.PairAnswer {
			listener.declineOr(func() {})(errNoNIC)
		}
		return listener.answer()
	case s.reject:
		return listener.reject(wire.ByProgram, []byte("no"))
	}
	fmt.Fprintf(out, "listener accepts %q\n", listener.Data)
	if s.udp {
		return listener.accept([]byte("ok"), wire.Hello{Port: 7471, Token: [2]uint64{3, 4}})
	}
	return listener.accept([]byte("ok"), wire.Hello{})
}

// call plays the dialer's.
func (s story) call(dialer *handshake, answer *wire.CM, out *strings.Builder) *wire.CM {
	switch answer.Type {
	case wire.Linked:
		return nil
	case wire.Accept:
		fmt.Fprintf(out, "dialer has version %d and %q\n", dialer.Version, dialer.Data)
		if s.declines == wire.Ready {
			dialer.declineOr(func() {})(errNoNIC)
		}
		if dialer.offering() {
			dialer.ours = mockOffer{number: 1}
			return dialer.offer()
		}
	}
	return dialer.ready()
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
		{name: "over UDP", dialer: open(0x10), listener: open(0x20), udp: true},
		{name: "queue pairs", dialer: open(0x10), listener: open(0x20), verbs: true},
		{name: "queue pairs over UDP, with a secret", dialer: keyed("s", 0x10), listener: keyed("s", 0x20), verbs: true, udp: true},
		{name: "the dialer has no queue pair", dialer: open(0x10), listener: open(0x20), verbs: true, declines: wire.Ready},
		{name: "the listener has no queue pair", dialer: open(0x10), listener: open(0x20), verbs: true, declines: wire.PairAnswer},
		{name: "the offer is changed on its way", dialer: keyed("s", 0x10), listener: keyed("s", 0x20), verbs: true, tamper: on(wire.PairOffer, func(m *wire.CM) { m.Extension[0]++ })},
		{name: "ready is made to decline", dialer: keyed("s", 0x10), listener: keyed("s", 0x20), verbs: true, tamper: on(wire.Ready, func(m *wire.CM) { m.Data = []byte("no") })},
	} {
		s.tell(t, &out)
	}
	wantTranscript(t, "testdata/stories.txt", out.String())
}
