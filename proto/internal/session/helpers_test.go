package session_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/prototest"
)

type (
	config = prototest.Config
	spec   = prototest.Spec
)

const (
	peerTimeout, tick = prototest.PeerTimeout, prototest.Tick
	// bulk is several chunks, and far more than a socket holds.
	bulk = 1 << 20
	// overhead is the credit that an empty message costs.
	overhead = 512
	poison   = 0xDB
)

var (
	noise = prototest.Noise
	hello = []byte("hello")
)

func ordinal(n int) []byte { return binary.LittleEndian.AppendUint64(nil, uint64(n)) }

func poisoned(n int) []byte { return bytes.Repeat([]byte{poison}, n) }

// wholeAndInPieces runs a test twice: with reads and writes that move all they can, and with short ones,
// which cut headers and payloads at odd places.
func wholeAndInPieces(t *testing.T, cfg config, test func(t *testing.T, a, b *prototest.End)) {
	t.Helper()
	for _, cfg.MaxIO = range []int{0, 251} {
		t.Run(fmt.Sprint("MaxIO ", cfg.MaxIO), func(t *testing.T) {
			a, b := prototest.Pair(t, cfg)
			test(t, a, b)
		})
	}
}

// inBothDialects is wholeAndInPieces between Go peers, and again in libfabric's protocol.
func inBothDialects(t *testing.T, cfg config, test func(t *testing.T, a, b *prototest.End)) {
	t.Helper()
	t.Run("native", func(t *testing.T) { wholeAndInPieces(t, cfg, test) })
	cfg.Libfabric = true
	t.Run("libfabric", func(t *testing.T) { wholeAndInPieces(t, cfg, test) })
}

func forKinds(t *testing.T, kinds []core.Kind, test func(t *testing.T, kind core.Kind)) {
	t.Helper()
	for _, kind := range kinds {
		t.Run(kind.String(), func(t *testing.T) { test(t, kind) })
	}
}

var (
	accesses  = []core.Kind{core.Write, core.Read}
	transfers = []core.Kind{core.Write, core.Read, core.Send}
)

// transfer posts an operation between a's buffer and b's memory. A send is Delivered, into a receive.
func transfer(a, b *prototest.End, kind core.Kind, buf, memory []byte) *prototest.Op {
	if kind == core.Send {
		b.Do(spec{Kind: core.Recv}, memory)
		return a.Do(spec{Kind: kind, Flags: core.Delivered}, buf)
	}
	return a.Do(spec{Kind: kind, Key: b.Expose(memory)}, buf)
}

// carrier returns the pipe that the bytes of a's transfer take.
func carrier(a *prototest.End, kind core.Kind) *prototest.Pipe {
	if kind == core.Read {
		return a.In
	}
	return a.Out
}

func wantBytes(t *testing.T, what string, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Fatalf("%s has the wrong bytes: %.16q, want %.16q", what, got, want)
	}
}

func wantCount(t *testing.T, what string, got, least, most int) {
	t.Helper()
	if got < least || got > most {
		t.Fatalf("%s: %d, want %d to %d", what, got, least, most)
	}
}

// wantNoMessage checks that nothing with the tag has come.
func wantNoMessage(t *testing.T, e *prototest.End, tag uint64) {
	t.Helper()
	e.Run()
	e.Do(spec{Kind: core.Peek, Flags: core.Tagged | core.NoWait, Tag: tag}, nil).IsRefused(core.NoMessage)
}
