//go:build linux

package conformance

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabric/fabric"
)

// The wire format is written out again here, so that a mock shares no mistake with
// the library's codec.
const (
	cmHeaderSize = 32
	cmRequest    = 0
	cmAccept     = 1
	cmChallenge  = 0x80
	cmPending    = 0x88
	cmReady      = 0x82

	frameMessage   = 0
	frameTagged    = 1
	frameRead      = 2
	frameData      = 3
	frameWrite     = 4
	frameAtomic    = 0x80
	frameCredit    = 0x82
	frameStarved   = 0x83
	frameYield     = 0x84
	frameHeartbeat = 0x85
	frameReply     = 0x87
	frameResume    = 0x8f

	flagWithData = 0x1
	flagWantAck  = 0x4
)

// plainCM returns a handshake message as libfabric sends it.
func plainCM(kind byte) []byte {
	m := make([]byte, cmHeaderSize)
	m[0], m[1], m[24] = 3, kind, 1
	return m
}

// markedCM returns a handshake message of a Go peer that speaks only one version.
func markedCM(kind, version byte, extension []byte) []byte {
	m := plainCM(kind)
	m[4], m[5] = version, version
	copy(m[8:], "GOFABREQ")
	if kind == cmChallenge {
		copy(m[8:], "GOFABRSP")
	}
	binary.BigEndian.PutUint16(m[16:], uint16(len(extension)))
	return append(m, extension...)
}

// A rawFrame is a frame's header, with no regard for sense.
type rawFrame struct {
	op, spans byte
	flags     uint16
	words     []uint64
	payload   uint64 // as announced
}

func (f rawFrame) bytes() []byte {
	size := 16 + 8*len(f.words)
	b := binary.LittleEndian.AppendUint16([]byte{3, f.op}, f.flags)
	b = binary.LittleEndian.AppendUint64(append(b, 0, f.spans, byte(size), 0), uint64(size)+f.payload)
	for _, word := range f.words {
		b = binary.LittleEndian.AppendUint64(b, word)
	}
	return b
}

// filled returns the frame with the payload that it announces.
func (f rawFrame) filled() []byte { return append(f.bytes(), pattern(9, int(f.payload))...) }

// A mock is a bare socket that plays a peer.
type mock struct{ *net.TCPConn }

func dialMock(t testing.TB, addr fabric.Addr) mock {
	t.Helper()
	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(addr.AddrPort()))
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	return mock{conn}
}

// joinMock connects a mock to server, as a libfabric peer or as a Go peer.
func joinMock(t testing.TB, server side, plain bool) (mock, side) {
	t.Helper()
	l := listen(t, server.fabric, fabric.ListenOptions{})
	accepted := acceptNext(t, l, fabric.AcceptOptions{Queue: server.queue})
	m := dialMock(t, l.Addr())
	if plain {
		m.send(t, plainCM(cmRequest))
		m.wantAccept(t)
	} else {
		m.greetAsGo(t)
	}
	server.Conn = accepted()
	check(t, l.Close())
	return m, server
}

func (m mock) greetAsGo(t testing.TB) {
	t.Helper()
	const incarnation, timeout, credit, eager, requests = 4, 5, 6, 7, 8
	var hello []byte
	for field, value := range map[byte]uint64{incarnation: 1, timeout: uint64(time.Hour), credit: 32 << 10, eager: 64 << 10, requests: 256} {
		hello = binary.LittleEndian.AppendUint64(append(hello, field, 8), value)
	}
	m.send(t, markedCM(cmRequest, 2, nil))
	m.wantAccept(t)
	m.send(t, markedCM(cmReady, 2, hello))
}

func (m mock) send(t testing.TB, b []byte) {
	t.Helper()
	check(t, errOf(m.Write(b)))
}

func (m mock) read(t testing.TB, n int) []byte {
	t.Helper()
	b := make([]byte, n)
	check(t, errOf(io.ReadFull(m, b)))
	return b
}

// wantAccept passes over the note that a slow program causes.
func (m mock) wantAccept(t testing.TB) {
	t.Helper()
	got := byte(cmPending)
	for got == cmPending {
		header := m.read(t, cmHeaderSize)
		m.read(t, int(binary.BigEndian.Uint16(header[2:])+binary.BigEndian.Uint16(header[16:])))
		got = header[1]
	}
	wantEqual(t, "handshake message", got, cmAccept)
}

// awaitDrop reads until the other side closes or resets.
func (m mock) awaitDrop(t testing.TB) {
	t.Helper()
	if _, err := io.ReadAll(m); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the connection was never dropped")
	}
}

// flood sends b again and again beside the test, and never reads. It stops at the
// first error, at the latest when the test ends.
func (m mock) flood(t testing.TB, b []byte) {
	done := start(func() (err error) {
		for err == nil {
			_, err = m.Write(b)
		}
		return err
	})
	t.Cleanup(func() {
		m.Close()
		<-done
	})
}

// mockListener returns the address of a server that gives everyone the same answer.
func mockListener(t testing.TB, answer []byte) string {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	done := start(func() error {
		for {
			conn, err := l.Accept()
			if err != nil {
				return err
			}
			defer conn.Close()
			_, _ = conn.Write(answer) // the dialer's error tells if it was lost
		}
	})
	t.Cleanup(func() {
		l.Close()
		<-done
	})
	return l.Addr().String()
}

// heldPort returns an address where nobody listens. The kernel hands its port to no
// one else, but a listener that asks for it gets it.
func heldPort(t testing.TB) string {
	t.Helper()
	fd := must(unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	t.Cleanup(func() { check(t, unix.Close(fd)) })
	check(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	check(t, unix.Bind(fd, &unix.SockaddrInet4{Addr: netip.MustParseAddr(over.host).As4()}))
	return fmt.Sprintf("%s:%d", over.host, must(unix.Getsockname(fd)).(*unix.SockaddrInet4).Port)
}
