package prototest_test

import (
	"fmt"
	"testing"

	"github.com/fabric/fabric/internal/core"
	"github.com/fabric/fabric/proto/internal/prototest"
)

func TestHeldMessageArrivesOnRelease(t *testing.T) {
	a, b := prototest.Pair(t, prototest.Config{})
	a.Out.Hold()
	a.Send([]byte("hello"))
	recv := b.Recv(8).Waits()
	a.Out.Release()
	recv.Holds([]byte("hello"))
}

// A witness notes a failure, and lets the test go on.
type witness struct {
	failure string
	cleanup func()
}

func (w *witness) Helper()                           {}
func (w *witness) Cleanup(f func())                  { w.cleanup = f }
func (w *witness) Failed() bool                      { return w.failure != "" }
func (w *witness) Fatalf(format string, args ...any) { w.failure = fmt.Sprintf(format, args...) }

func TestEachCheckCanFail(t *testing.T) {
	for name, mistake := range map[string]func(*prototest.End){
		"Waits":          func(e *prototest.End) { e.Send(nil).Waits() },
		"Succeeds":       func(e *prototest.End) { e.Recv(0).Succeeds() },
		"Holds":          func(e *prototest.End) { e.Send([]byte("a")).Holds([]byte("b")) },
		"Fails":          func(e *prototest.End) { e.Recv(0).Cancel().Fails(core.Canceled) },
		"IsRefused":      func(e *prototest.End) { e.Recv(0).Cancel().IsRefused(core.Reset) },
		"Lives":          func(e *prototest.End) { e.Abort(); e.Lives() },
		"EndsWithin":     func(e *prototest.End) { e.EndsWithin(2*prototest.PeerTimeout, core.Unreachable) },
		"an endless op":  func(e *prototest.End) { e.Track(prototest.Spec{Kind: core.Send}, nil) },
		"a leaked share": func(e *prototest.End) { e.Env.Buffered.Take(1) },
	} {
		var w witness
		a, _ := prototest.Pair(&w, prototest.Config{})
		mistake(a)
		w.cleanup()
		if !w.Failed() {
			t.Errorf("%s went unnoticed", name)
		}
	}
}
