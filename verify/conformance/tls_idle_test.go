//go:build linux && !fabric_portable

package conformance

import (
	"net"
	"runtime"
	"testing"

	"github.com/fabric/fabric"
)

func TestAnIdleTLSConnectionHasNoGoroutine(t *testing.T) {
	const pairs, most = 50, 48 << 10
	useTLS(t)
	ctx, cfg := testContext(t), fabric.Config{Loops: 1}
	from, to := open(t, cfg), newSide(t, cfg)
	l, key, memory := listen(t, to.fabric, fabric.ListenOptions{}), to.expose(t, make([]byte, longSize)).Key(), make([]byte, longSize)
	before := runtime.NumGoroutine()
	var conns []*fabric.Conn
	for range pairs {
		accepted := acceptNext(t, l, fabric.AcceptOptions{})
		near := must(dial(ctx, from, l.Addr().String(), fabric.DialOptions{}))
		conns = append(conns, near, accepted())
		check(t, near.Write(ctx, key, 0, memory))
		check(t, near.Read(ctx, key, 0, memory))
	}
	// Nor has a handshake that the listener has given up.
	for range pairs {
		conn := must(net.Dial("tcp", l.Addr().String()))
		must(conn.Write([]byte{22, 3, 1, 0, 1, 1}))
		conn.Close()
	}
	eventually(t, "the handshakes have ended", func() bool { return to.fabric.Stats().RefusedHandshakes == pairs })
	eventually(t, "the goroutines are back", func() bool { return runtime.NumGoroutine() <= before })
	idle := liveHeap()
	for i, conn := range conns {
		conn.Abort()
		conns[i] = nil
	}
	each := (idle - liveHeap()) / len(conns)
	runtime.KeepAlive(memory)
	t.Logf("%d bytes for each peer", each)
	if each >= most {
		t.Errorf("an idle peer takes %d bytes, want under %d", each, most)
	}
}
