//go:build linux

package conformance

import (
	"testing"

	"github.com/fabric/fabric"
)

// Each peer leaves one message and goes. MaxBuffered bounds them only if it is charged all that they hold.
func TestDepartedPeersAreChargedInFull(t *testing.T) {
	if ranAlone(t) {
		return
	}
	ctx := testContext(t)
	f, others := open(t, fabric.Config{MaxConns: 50, Loops: 1}), open(t, fabric.Config{Loops: 1})
	hub := must(f.Endpoint(ctx, "127.0.0.1:0", fabric.EndpointOptions{}))
	leave := func() {
		ep := must(others.Endpoint(ctx, "127.0.0.1:0", fabric.EndpointOptions{}))
		check(t, ep.Send(ctx, hub.Addr(), []byte{1}))
		check(t, ep.Shutdown(ctx))
	}
	const n = 1000
	leave()
	before, _ := footprint()
	for range n - 1 {
		leave()
	}
	after, _ := footprint()
	held, charged := after-before, float64(f.Stats().BufferedBytes)
	t.Logf("%d departed peers hold %.0f bytes each, and are charged %.0f", n, held/n, charged/n)
	if held > charged {
		t.Errorf("they hold %.0f bytes, and are charged %.0f", held, charged)
	}
	for range n {
		must(hub.Do(ctx, fabric.Op{Kind: fabric.Recv, Flags: fabric.NoWait, Buf: make([]byte, 1)}))
	}
	if left := f.Stats().BufferedBytes; left != 0 {
		t.Errorf("%d bytes are still charged", left)
	}
}
